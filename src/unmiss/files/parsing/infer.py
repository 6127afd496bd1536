"""Decide from its profile how each column is spelled, and say so. What one column proves settles the doubtful ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import polars as pl

from unmiss.errors import InputError, listing
from unmiss.files.notes import Note
from unmiss.files.options import ColumnFormat, ReadOptions
from unmiss.files.parsing.censored import CensoredNumbers
from unmiss.files.parsing.datetimes import Datetimes, Order
from unmiss.files.parsing.formulas import SIGNED_WORD
from unmiss.files.parsing.labels import Booleans, Labels, match_spellings
from unmiss.files.parsing.marker_evidence import (
    MarkerUsage,
    Verdict,
    apply_verdict,
    collect_evidence,
    find_ambiguous_dashes,
    find_possible_answer,
    judge_label,
    make_ambiguity_error,
)
from unmiss.files.parsing.na_values import Markers, bare, column_markers
from unmiss.files.parsing.numbers import Numbers
from unmiss.files.parsing.profile import ColumnProfile, Form, LabelCounts, Profiler
from unmiss.files.source import Chunk, Source
from unmiss.table.cells import extract_number
from unmiss.table.censoring import parse_limit
from unmiss.table.na_values import AMBIGUOUS_LABELS, DASHES, UNIVERSAL_NA_VALUES

Parser = Numbers | CensoredNumbers | Datetimes | Booleans | Labels


@dataclass(frozen=True)
class ColumnParser:
    """How to read one column. Columns that are equal are read together."""

    parser: Parser | None  # None where the file has its own type for the column
    markers: Markers
    gap: str = ""  # how a new gap is written
    wrapped: bool = False  # values may be padded or quoted
    tidy: bool = False  # the cells are the values


@dataclass
class ParsePlan:
    columns: dict[int, ColumnParser]  # by position in the file; empty unnamed columns are absent
    names: dict[int, str]
    notes: list[str]
    n_rows: int
    separator: str = ""
    used_markers: frozenset[str] = frozenset()
    formula_texts: frozenset[str] = frozenset()  # A delimited file holds these already, so they are never escaped.

    def column_formats(self) -> list[ColumnFormat]:
        """What the reading of this file settles for later ones, as far as its spelling goes."""
        return [self._column_format(self.names[position], column) for position, column in self.columns.items()]

    def _column_format(self, name: str, column: ColumnParser) -> ColumnFormat:
        parser = column.parser.numbers if isinstance(column.parser, CensoredNumbers) else column.parser
        # A later file need not show again that these are markers.
        gaps = column.markers.usual & self.used_markers & (AMBIGUOUS_LABELS if isinstance(parser, Labels) else DASHES)
        if isinstance(parser, Labels):
            return ColumnFormat(name, gaps=gaps, text=True)
        if isinstance(parser, Datetimes):
            return ColumnFormat(name, date_format=parser.fullest, first_year=parser.first_year)
        if isinstance(parser, Numbers) and not parser.whole and self.separator:
            return ColumnFormat(name, gaps=gaps, mark=parser.mark, separator=self.separator)
        return ColumnFormat(name, gaps=gaps if parser else frozenset())


def make_plan(
    source: Source, options: ReadOptions, chunks: Callable[[], Iterable[Chunk]], whole: bool = False
) -> ParsePlan:
    names = _complete(source.names)
    options.check_columns(names)
    markers = column_markers(names, options)
    numeric = set(options.numeric)
    before = options.formats_for(names)
    text = (source.strings | {name for name, own in zip(names, before, strict=True) if own.text}) - numeric
    profiler = Profiler({}, source.quoted, whole)
    for chunk in chunks():
        if not profiler.n_rows:
            profiler.profiles = {
                position: ColumnProfile(
                    markers[position], name in text, allow_codes=name in numeric or before[position].fractional
                )
                for position, name in enumerate(names)
                if chunk.cells[position].dtype == pl.String and name not in source.literal
            }
        profiler.add(chunk)
    if not profiler.n_rows:
        raise InputError("The table has no rows of data." + " Pass --no-header if its one row is data." * source.quoted)

    decider = _Decider(source, options, names, profiler.profiles)
    carried = {*options.categorical, *options.exclude} - numeric
    decider.decide_codes(profiler, chunks, {position for position, name in enumerate(names) if name in carried})
    decider.decide_numbers()
    decider.decide_datetimes()
    decider.decide_centuries(chunks)
    if late := profiler.start_counting():
        for chunk in chunks():
            profiler.count(chunk, late)
    usage = MarkerUsage.from_profiler(profiler, len(names))
    decider.check_numeric_markers(usage, chunks)
    decider.decide_text(usage)
    columns = {
        position: decider.columns.get(position) or ColumnParser(None, markers[position])
        for position in range(len(names))
        if source.names[position] or before[position].name or not _is_blank(profiler.profiles.get(position))
    }
    kept = {position: names[position] for position in columns}
    # A saved model's label such as +ve calls no function, and a batch of one row must spell it as other batches do.
    signed_words = {label for column in before for label in column.labels if SIGNED_WORD.fullmatch(label)}
    formula_texts = frozenset((*profiler.formula_texts, *names, *signed_words) if source.quoted else ())
    notes, separator = source.notes + decider.notes, source.separator or ""
    return ParsePlan(columns, kept, notes, profiler.n_rows, separator, frozenset(decider.used), formula_texts)


def _complete(names: list[str]) -> list[str]:
    taken, complete = set(names), []
    for number, name in enumerate(names, 1):
        if not name:
            name = f"column_{number}"
            while name in taken:
                name += "_"
        complete.append(name)
    return complete


def _is_blank(profile: ColumnProfile | None) -> bool:
    return profile is not None and not profile.observed and not profile.is_text and set(profile.gaps) <= {""}


def _way_of(date_format: str) -> Order | None:
    """The reading that a format is evidence for. 2021-03-14 and 14 Mar 2021 say nothing of 03/04/2021."""
    if date_format and "%d" not in date_format:
        return Order.CLOCK
    return {"%d": Order.DAY_FIRST, "%m": Order.MONTH_FIRST}.get(date_format[:2]) if "%m" in date_format else None


class _Decider:
    def __init__(
        self, source: Source, options: ReadOptions, names: list[str], profiles: dict[int, ColumnProfile]
    ) -> None:
        self.source, self.options, self.names, self.profiles = source, options, names, profiles
        self.columns: dict[int, ColumnParser] = {}
        self.notes: list[str] = []
        self.merged: dict[str, str] = {}  # By column, an example for the notes.
        self.strays: dict[str, str] = {}
        self.mark = "."
        self.before = options.formats_for(names)
        self.forced = set(options.numeric)
        used: Counter[str] = Counter()
        for profile in profiles.values():
            if not profile.is_text:
                used.update(profile.gaps)
        self.used = used  # markers in the columns decided so far

    def _settle(self, position: int, parser: Parser, markers: Markers | None = None, tidy: bool = False) -> None:
        profile = self.profiles[position]
        markers = markers or profile.markers
        own = profile.counts.gaps if profile.counts else profile.gaps
        usable = (text for gaps in (own, self.used) for text, _ in gaps.most_common() if text in markers.usual)
        gap = next((text for text in usable if not text.startswith("#")), "")
        # Between spaces, an empty cell cannot be seen.
        self.columns[position] = ColumnParser(
            parser, markers, gap or "?" * (self.source.separator == " "), profile.wrapped, tidy
        )

    def _note(self, sentence: str, positions: Iterable[int]) -> None:
        if names := [self.names[position] for position in positions]:
            self.notes.append(sentence.replace("{}", listing(names, most=4), 1))

    def decide_codes(self, profiler: Profiler, chunks: Callable[[], Iterable[Chunk]], carried: set[int]) -> None:
        """Keep as text what a number or a date would change: the `carried` columns, 2E2, and 2% beside 0.03."""
        numeric = {position: profile for position, profile in self.profiles.items() if profile.is_numeric}
        if doubtful := [position for position, own in numeric.items() if position in carried or "%" in own.units]:
            for chunk in chunks():
                profiler.look_again(chunk, doubtful)
        mixed = []
        for position, own in self.profiles.items():
            if own.has_limits and (position in carried or position not in numeric):
                own.is_text = True
            elif position in carried and own.calendar:
                own.is_text |= not all(f.startswith("%Y-%m-%d") for forms in own.calendar.ways.values() for f in forms)
            elif position in carried and position in numeric:
                own.is_text = Form.OTHER in own.forms or own.forms >= {Form.WHOLE, Form.POINT_ZERO}
            elif position in numeric and self.names[position] not in self.forced:
                mixed += [position] * ("%" in own.units and Form.SHARE in own.forms)
                own.is_text = position in mixed or (own.has_well and not (own.has_point or own.has_comma))
        self._note("Percentages stand beside bare numbers in {}, which may be shares. Both are kept as text.", mixed)

    def decide_centuries(self, chunks: Callable[[], Iterable[Chunk]]) -> None:
        dated = {p: own.parser for p, own in self.columns.items() if isinstance(own.parser, Datetimes)}
        years: dict[int, set[int]] = {p: set() for p, own in dated.items() if any("%y" in form for form in own.formats)}
        for chunk in chunks() if years else ():
            for position, seen in years.items():
                text = bare(chunk.cells[position], self.source.quoted)
                seen.update(dated[position].parse(text).dt.year().drop_nulls().unique() % 100)
        for position, seen in years.items():
            parser, before = dated[position].with_years(seen or {0}), self.before[position]
            if "%y" in before.date_format:
                parser = replace(parser, first_year=before.first_year)
            self.columns[position] = replace(self.columns[position], parser=parser)
        doubtful = (p for p in years if getattr(self.columns[p].parser, "doubtful_century", False))
        self._note("Years in {} have two digits and no certain century, so another format gets them as text.", doubtful)

    def decide_numbers(self) -> None:
        numeric = {position: profile for position, profile in self.profiles.items() if profile.is_numeric}
        proven = {"." if t.fits_point else "," for t in numeric.values() if t.fits_point != t.fits_comma}
        proven = proven or {own.mark for own in self.before if own.mark and own.separator == self.source.separator}
        agreed = self.options.decimal or (next(iter(proven)) if len(proven) == 1 else None)
        self.mark = agreed or "."
        commas, grouped = [], []
        for position, profile in numeric.items():
            forced = self.names[position] in self.forced
            if profile.fits_point and profile.fits_comma:
                mark = self._doubtful_mark(position, agreed) if profile.marked else self.mark
            elif profile.fits_comma and self.source.separator == "," and not (agreed or forced):
                profile.is_text = True  # Beside decimal points in a comma-separated file, "1,3" is a list of answers.
                profile.stray = profile.marked
                continue
            else:
                mark = "." if profile.fits_point else ","
            before = self.before[position]
            numbers = Numbers(mark) if forced or before.fractional else profile.numbers(mark)
            numbers = replace(numbers, decimals=before.decimals, has_zero_dash=profile.has_zero_dash)
            self._settle(position, CensoredNumbers(numbers) if profile.has_limits else numbers)
            if mark == "," and profile.has_comma:
                commas.append(position)
            if profile.has_point if mark == "," else profile.has_comma:
                grouped.append(position)
        self._note("The comma is the decimal mark in {}.", commas)
        self._note("Thousands are grouped in {}. Pass --decimal if that mark is the decimal one.", grouped)
        unusual = {p: set(t.gaps) - UNIVERSAL_NA_VALUES - {"NA"} - t.markers.named for p, t in numeric.items()}
        marks = sorted(set().union(*unusual.values()))
        self._note(f"{listing(marks)} is a gap in {{}}.", (position for position, own in unusual.items() if own))

    def _doubtful_mark(self, position: int, agreed: str | None) -> str:
        """The decimal mark of a column whose every cell, like 1,234, can be read in two ways."""
        profile, separator = self.profiles[position], self.source.separator
        own, other = ".," if profile.has_point else ",."
        if own == "." and self.source.true_points and not (agreed == "," and profile.has_hundreds):
            return "."
        if self.options.decimal:
            return self.options.decimal
        before = self.before[position]
        if before.mark and before.separator == separator and agreed in (None, before.mark):
            return before.mark
        # Exactly three decimals in every cell but 950 is strange enough to ask about.
        if agreed == other or (agreed == own and (own == "." or not profile.has_hundreds)):
            return agreed
        if agreed is None and separator == ",":
            return "."
        if agreed is None and own == "." and not (profile.has_hundreds or separator == ";" or "€" in profile.units):
            return "."
        raise InputError(
            f"In column {self.names[position]!r}, {profile.marked!r} may have decimals or grouped thousands. "
            "Name the decimal mark: --decimal . or --decimal ,"
        )

    def decide_datetimes(self) -> None:
        dated = {p: t.calendar.choices() for p, t in self.profiles.items() if t.calendar and not t.is_text}
        proven = {way for p, choices in dated.items() for way in choices if self._proves_order(p)}
        stated = (
            None if self.options.day_first is None else Order.DAY_FIRST if self.options.day_first else Order.MONTH_FIRST
        )
        contrary = []
        for position, choices in dated.items():
            way, first = next(iter(choices)), self.profiles[position].first
            earlier = _way_of(self.before[position].date_format)
            if Order.CLOCK in choices and earlier == Order.CLOCK:
                way = Order.CLOCK
            elif Order.DAY_FIRST in choices and Order.MONTH_FIRST in choices:
                # Nobody writes month.day.year.
                dotted = Order.DAY_FIRST if choices[Order.DAY_FIRST].formats[0].startswith("%d.") else None
                likely = stated or dotted or (next(iter(proven)) if len(proven) == 1 else None)
                likely = likely or (earlier if earlier != Order.CLOCK else None)
                if likely is None:
                    raise InputError(
                        f"In column {self.names[position]!r}, dates such as {first!r} may have the day or the month "
                        "first, and no date settles it. Pass --day-first or --month-first."
                    )
                way = likely
            elif stated and way != stated and self._proves_order(position):
                contrary.append(position)
            if Order.CLOCK in choices and "time" in self.names[position].lower():
                way = Order.CLOCK
            self._settle(position, choices[way])
        self._note(f"Dates in {{}} cannot be read {stated}, and were read the other way.", contrary)

    def _proves_order(self, position: int) -> bool:
        calendar = self.profiles[position].calendar
        return calendar is not None and (Order.DAY_FIRST in calendar.ways) != (Order.MONTH_FIRST in calendar.ways)

    def check_numeric_markers(self, usage: MarkerUsage, chunks: Callable[[], Iterable[Chunk]]) -> None:
        """Raise InputError if a dash among numbers may be 0, or N/A among ratings may be an answer.

        Only the columns that have such a marker are read again.
        """
        dashes, answers, readers = {}, {}, {}
        for index, column in self.columns.items():
            if not isinstance(column.parser, Numbers) or self.names[index] in self.options.exclude:
                continue
            profile, readers[index] = self.profiles[index], (column.parser, column.markers)
            if undecided := DASHES.intersection(profile.gaps) - column.markers.named:
                dashes[index] = min(undecided)
            if column.parser.whole and not self.before[index].name and (answer := find_possible_answer(profile, usage)):
                answers[index] = answer
        if not (dashes or answers):
            return
        evidence = collect_evidence({index: readers[index] for index in dashes | answers}, chunks(), self.source.quoted)
        ambiguous_dashes = find_ambiguous_dashes({index: evidence[index] for index in dashes}, self.profiles, usage)
        ambiguous_answers = [index for index in answers if evidence[index].is_rating]
        for markers, indices in (dashes, ambiguous_dashes), (answers, ambiguous_answers):
            if indices:
                raise make_ambiguity_error(markers[indices[0]], [self.names[index] for index in indices])

    def _judge_labels(self, index: int, counts: LabelCounts, usage: MarkerUsage) -> dict[str, Verdict]:
        """Return the verdict on each of `AMBIGUOUS_LABELS` in a text column that no option or saved model decides."""
        markers, verdicts = self.profiles[index].markers, {}
        for marker in sorted(AMBIGUOUS_LABELS.intersection(counts.gaps) - markers.named):
            verdict = judge_label(marker, counts, usage)
            if marker in markers.kept and verdict is not Verdict.MISSING_IF_UNQUOTED:
                continue
            if marker != "NA" and self.before[index].labels:  # The saved model has no such label.
                verdict = Verdict.MISSING
            elif verdict is Verdict.AMBIGUOUS and self.names[index] in self.options.exclude:
                verdict = Verdict.VALUE
            verdicts[marker] = verdict
        return verdicts

    def decide_text(self, usage: MarkerUsage) -> None:
        counted = {position: profile.counts for position, profile in self.profiles.items() if profile.counts}
        for counts in counted.values():
            self.used.update(counts.gaps)
        na_is_gap = "NA" in usage.typed_fractions or not (usage.has_numbers or usage.label_markers)
        judged: dict[tuple[str, Verdict], list[int]] = defaultdict(list)
        for position, counts in counted.items():
            markers = self.profiles[position].markers
            if counts.n_numeric <= 0.3 * counts.n_cells:  # Among mostly numbers, every marker is one.
                markers = markers.for_text(na_is_gap=na_is_gap)
                for marker, verdict in self._judge_labels(position, counts, usage).items():
                    judged[marker, verdict].append(position)
                    markers = apply_verdict(markers, marker, verdict)
            self._settle_text(position, counts, markers)
        for (marker, verdict), positions in judged.items():
            if verdict is Verdict.AMBIGUOUS:
                raise make_ambiguity_error(marker, [self.names[position] for position in positions])
        as_value, in_numbers = judged.get(("NA", Verdict.VALUE)), usage.typed_fractions
        for position, profile in self.profiles.items():
            if position in self.columns:
                continue
            before = self.before[position]
            if profile.observed:
                self._settle(position, Booleans())
            elif before.date_format:
                self._settle(position, Datetimes((before.date_format,), before.first_year))
            elif self.names[position] in self.options.categorical or (
                as_value and "NA" in profile.gaps and not before.name
            ):
                self._settle(position, Labels(), profile.markers.for_text(na_is_gap=not as_value))
            elif not before.name and any(text.startswith("*") and text not in in_numbers for text in profile.gaps):
                self._settle(position, Labels(), profile.markers.for_text(na_is_gap=True))  # Stars of significance.
            else:
                self._settle(position, Numbers(self.mark, decimals=before.decimals, unit=before.unit))
        for sentence, examples in (
            ("Labels that differ only in case or spacing are read as one in {}.", self.merged),
            (
                "Text among the numbers or dates of {} is kept as it is. Correct such cells, or name them with --na "
                "if they mean missing.",
                self.strays,
            ),
        ):
            self.notes += [Note.of(sentence, examples)] if examples else []
        for (marker, verdict), positions in judged.items():
            if verdict is Verdict.VALUE:
                self._note(
                    f"{marker} is a label, not a gap, in {{}}. Pass --na {marker} if it means missing.", positions
                )
            elif verdict is Verdict.MISSING:
                self._note(
                    f"{marker} is a gap, in text too: {{}}. Pass --keep {marker} if it is a label there.", positions
                )
            else:
                self._note(f"{marker} is a label where it has quotes, and a gap where it has none, in {{}}.", positions)
        for position, column in self.columns.items():
            if self.names[position] in self.forced and not isinstance(column.parser, Numbers | CensoredNumbers):
                stray = self.profiles[position].stray or self.profiles[position].first
                raise InputError(
                    f"--numeric names column {self.names[position]!r}, but {stray!r} does not read as one of its "
                    "numbers. Correct that cell, or name it with --na if it means missing."
                )

    def _settle_text(self, position: int, counts: LabelCounts, markers: Markers) -> None:
        name, stray, gaps = self.names[position], self.profiles[position].stray, markers.usual | markers.named
        labels = Counter({label: n for label, n in (counts.labels or {}).items() if label not in gaps})
        merged = match_spellings(labels, self.before[position].labels)
        tidy = counts.tidy and not merged and not markers.numbers and gaps.isdisjoint(filter(None, counts.gaps))
        self._settle(position, Labels(tuple(merged.items())), markers, tidy)
        if merged:
            label, usual = next(iter(merged.items()))
            self.merged[name] = f"{label[:60]!r} for {usual[:60]!r}"
        mostly_numeric = counts.n_numeric >= max(3, min(0.9 * counts.n_cells, counts.n_cells - 1))
        # One word again and again, however often, may be a way to say that there is no number.
        repeated = counts.n_numeric >= 3 and 0 < len(counts.words) <= 3 and counts.words.total() > len(counts.words)
        words = [word for word, _ in counts.words.most_common() if not parse_limit(word)]
        example = words[0] if words else stray
        is_stray = example and extract_number(example) is None  # A number with a flag is still a number.
        if example and is_stray and (mostly_numeric or repeated) and name not in self.options.categorical:
            self.strays[name] = repr(example[:60])
