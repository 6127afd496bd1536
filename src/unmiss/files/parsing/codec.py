"""Turn a chunk's cells into a typed frame, and a changed frame back into cells."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl

from unmiss.files.options import ColumnFormat
from unmiss.files.parsing.censored import CensoredNumbers, CensoredStyle, numbers_among, rewritten
from unmiss.files.parsing.column_batches import ColumnBatch, for_batches, replaced, without
from unmiss.files.parsing.datetimes import Datetimes, DatetimeStyle
from unmiss.files.parsing.formulas import escape_formulas
from unmiss.files.parsing.infer import ColumnParser, ParsePlan, Parser
from unmiss.files.parsing.labels import Booleans, Labels, Verbatim
from unmiss.files.parsing.na_values import Markers, bare, bare_cell, trimmed
from unmiss.files.parsing.numbers import ZERO_DASH, Numbers, NumberStyle, unit_of
from unmiss.files.parsing.profile import Quick, parse_remaining, read_quickly
from unmiss.files.source import Chunk, ChunkEdit, Source, unnamed
from unmiss.table.code_values import avoid_ranges


@dataclass(frozen=True)
class Style:
    """How a column's new cells are written."""

    value: NumberStyle | CensoredStyle | DatetimeStyle | Booleans | Verbatim
    in_quotes: bool
    padding: str
    quoted_labels: frozenset[str]  # Without quotes these would be markers.


class Codec:
    def __init__(self, source: Source, plan: ParsePlan) -> None:
        self.source, self.plan = source, plan
        self._seen: dict[int, dict[str, Any]] = {}
        self.saw_spacer = False  # a row of text or of a sheet in which not even a marker is written

    def decode(self, chunk: Chunk) -> pl.DataFrame:
        ready = {
            position: values
            for position, (quick, values) in chunk.parsed.items()
            if position in self.plan.columns and _same_parser(quick, self.plan.columns[position])
        }
        chunk.parsed.clear()
        done: dict[int, pl.Series] = {}

        def decode(key: tuple[ColumnParser, pl.DataType, bool], batch: ColumnBatch) -> None:
            column, _, is_ready = key
            values = self._values(column, batch.join(chunk.cells), batch.join(ready) if is_ready else None)
            done.update(batch.split(values))

        keys = []
        for position, column in self.plan.columns.items():
            cells = chunk.cells[position]
            if column.tidy:
                done[position] = cells
            elif position in ready and ready[position].null_count() == cells.null_count() and not column.markers.named:
                done[position] = ready[position]
            else:
                keys.append((position, (column, cells.dtype, position in ready)))
        for_batches(keys, chunk.height, decode)
        if self.source.form.kind in ("text", "workbook") and not self.saw_spacer:
            self.saw_spacer = self._has_spacer(chunk, done)
        return pl.DataFrame([done[position].alias(name) for position, name in self.plan.names.items()])

    def _has_spacer(self, chunk: Chunk, values: dict[int, pl.Series]) -> bool:
        rows = None
        for position, own in values.items():
            rows = own.is_null().arg_true() if rows is None else rows
            rows = rows.filter(
                bare(chunk.cells[position].gather(rows).cast(pl.String), self.source.quoted).fill_null("") == ""
            )
            if not len(rows):
                return False
        return True

    def _values(self, column: ColumnParser, cells: pl.Series, values: pl.Series | None) -> pl.Series:
        parser, markers = column.parser, column.markers
        if parser is None:
            return _unmarked(cells, markers)
        if isinstance(parser, Labels | Booleans | CensoredNumbers):
            if len(cells) < 10_000 or cells.head(2_000).n_unique() > 200:
                return self._labels(parser, markers, cells)
            distinct = cells.unique().drop_nulls()
            labels = self._labels(parser, markers, distinct)
            return labels.gather(cells.cast(pl.Enum(distinct)).to_physical())
        if values is None:
            values = read_quickly(parser, cells, markers, column.wrapped)
        values = parse_remaining(parser, cells, values, markers, self.source.quoted)
        return _unmarked(values, markers) if markers.named else values

    def _labels(self, parser: Labels | Booleans | CensoredNumbers, markers: Markers, cells: pl.Series) -> pl.Series:
        text = bare(cells, self.source.quoted)
        is_gap = text.is_in(markers.texts)
        if markers.unquoted:
            is_gap |= cells.str.strip_chars().is_in(list(markers.unquoted))
        if markers.numbers:
            as_number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            is_gap |= as_number.is_in(markers.numbers) & ~text.str.contains("^0[0-9]")
        return parser.parse(without(text, is_gap))

    def observe(self, chunk: Chunk, frame: pl.DataFrame, positions: Iterable[int]) -> None:
        """Note how these columns' cells look, so that new cells can look alike."""
        if not chunk.height:
            return
        values = dict(zip(self.plan.columns, unnamed(frame), strict=True))

        def observe(key: tuple[Parser, bool], batch: ColumnBatch) -> None:
            (parser, wrapped), joined, raw = key, batch.join(values), batch.join(chunk.cells)
            if isinstance(parser, CensoredNumbers):
                parser, (raw, joined) = parser.numbers, numbers_among(raw, joined)
            if isinstance(parser, Numbers) and parser.has_zero_dash:  # A dash shows nothing of the number format.
                joined = without(joined, trimmed(raw).str.contains(ZERO_DASH).fill_null(False))
            if isinstance(parser, Numbers) and len(batch.members) == 1:
                rows = parser.telling_rows(joined)
                raw, joined = raw.gather(rows), joined.gather(rows)
            if raw.null_count() < joined.null_count():
                raw = without(raw, joined.is_null())
            cells = trimmed(raw) if wrapped and isinstance(parser, Numbers | Datetimes) else raw
            table = pl.DataFrame({"raw": raw, "cell": cells, "value": joined})
            first = pl.col("raw").first(ignore_nulls=True)
            for found in batch.summarize(table, first=first, **parser.summaries(cells)):
                if found["first"] is not None:
                    _merge(self._seen.setdefault(found.pop("owner"), {}), found)

        columns = ((position, self.plan.columns[position]) for position in positions)
        for_batches(((p, (c.parser, c.wrapped)) for p, c in columns if c.parser), chunk.height, observe)

    def column_formats(self) -> list[ColumnFormat]:
        """How each column was read, for a later file to be read alike. Decimals are those that `observe` has seen."""
        column_formats = []
        for (position, column), column_format in zip(
            self.plan.columns.items(), self.plan.column_formats(), strict=True
        ):
            seen = self._seen.get(position, {})
            unit = unit_of(seen) if isinstance(column.parser, Numbers) else ""
            column_formats.append(replace(column_format, decimals=seen.get("max_decimals") or 0, unit=unit))
        return column_formats

    def changed(self, old: pl.DataFrame, new: pl.DataFrame) -> dict[int, tuple[pl.Series, pl.Series]]:
        """The columns, old and new by position, whose gaps or limits are not where they were."""
        if new.height != old.height or set(new.columns) != set(old.columns):
            raise ValueError(f"Expected the table's own {old.shape} rows and columns, not {new.shape} or other names.")
        columns = dict(zip(new.columns, unnamed(new), strict=True))
        pairs = {
            position: (series, columns[name])
            for (position, name), series in zip(self.plan.names.items(), unnamed(old), strict=True)
        }
        return {position: pair for position, pair in pairs.items() if _moved(*pair)}

    def encode(self, chunk: Chunk, old: pl.DataFrame, new: pl.DataFrame) -> ChunkEdit:
        """The chunk's cells, with those that `new` fills or empties spelled anew. `observe` must have seen the file."""
        changed = {
            position: (old_values, self._avoid_missing_codes(position, old_values, new_values))
            for position, (old_values, new_values) in self.changed(old, new).items()
        }
        before, after = ({position: pair[side] for position, pair in changed.items()} for side in (0, 1))
        result = list(chunk.cells)

        def encode(key: tuple[Style | None, str, pl.DataType, pl.DataType], batch: ColumnBatch) -> None:
            style, gap, _, _ = key
            cells, values = batch.join(chunk.cells), batch.join(after)
            is_gap, anew = values.is_null(), rewritten(batch.join(before), values)
            if style is None:
                cells = values.zip_with(anew, cells.cast(values.dtype))
            else:
                filled, emptied = (anew & ~is_gap).arg_true(), (anew & is_gap).arg_true()
                if len(filled):
                    cells = replaced(cells, filled, self._spell(style, values.gather(filled)))
                marker = pl.Series([style.padding + gap]).new_from_index(0, len(emptied))
                cells = replaced(cells, emptied, marker if gap and self.source.separator else None)
            for position, part in batch.split(cells):
                result[position] = part

        keys = (
            (p, (self._style(p, values.dtype), self.plan.columns[p].gap, before[p].dtype, values.dtype))
            for p, values in after.items()
        )
        for_batches(keys, chunk.height, encode)
        if self.source.separator and any(after[p].null_count() > before[p].null_count() for p in changed):
            _keep_rows(result, chunk, new, changed)
        return ChunkEdit(chunk, result, changed)

    def _avoid_missing_codes(self, position: int, old: pl.Series, new: pl.Series) -> pl.Series:
        """Return `new` without any fill that, once written, would be read as missing again."""
        codes = [(number, number) for number in self.plan.columns[position].markers.numbers]
        ranges = [*self.source.missing_ranges.get(position, ()), *codes]
        if not (ranges and old.dtype.is_numeric() and new.dtype.is_numeric()):
            return new
        rows = (old.is_null() & new.is_not_null()).arg_true()
        fills, style = new.gather(rows).cast(pl.Float64).to_numpy(), self._style(position, new.dtype)
        if style and isinstance(style.value, NumberStyle) and style.value.decimals:
            resolution = 10.0**-style.value.decimals
        else:  # Other fractions are written to at least six significant figures.
            resolution = 1e-5 * max(1, np.abs(fills).max(initial=0)) if (fills % 1).any() else 1
        moved = avoid_ranges(fills, ranges, resolution, cast(float, old.cast(pl.Float64).median() or 0))
        is_moved = pl.Series(moved != fills)
        return replaced(new, rows.filter(is_moved), pl.Series(moved).filter(is_moved).cast(new.dtype))

    def as_read(self, chunk: Chunk, old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
        """`new` for another format. Labels keep their own spelling, and dates of a doubtful century stay text."""
        self.changed(old, new)
        restored = []
        for position, column in self.plan.columns.items():
            name, parser = self.plan.names[position], column.parser
            if (isinstance(parser, Labels) and parser.merged) or (
                isinstance(parser, Datetimes) and parser.doubtful_century
            ):
                before, after = unnamed([old[name], new[name]])
                kept = before.is_not_null() & after.is_not_null()
                text = bare(chunk.cells[position], self.source.quoted)
                restored.append(
                    text.zip_with(kept, parser.style(self._seen.get(position, {})).spell(after)).alias(name)
                )
            elif isinstance(parser, Numbers) and (dtype := self.source.exact_dtypes.get(position)):
                before, after = unnamed([old[name], new[name]])
                text = after.cast(pl.String).zip_with(rewritten(before, after) | after.is_null(), chunk.cells[position])
                restored.append(text.cast(dtype).alias(name))
        return new.with_columns(restored)

    def _style(self, position: int, dtype: pl.DataType) -> Style | None:
        parser, seen = self.plan.columns[position].parser, self._seen.get(position, {})
        if parser is None:
            return None
        first = seen.get("first", "") if self.source.quoted else ""
        # A column without values takes its type from the model that fills it.
        mismatched = isinstance(parser, Numbers) and not dtype.is_numeric()
        value = Verbatim() if mismatched else parser.style(seen)
        return Style(
            value,
            bare_cell(first) != first.strip(),
            " " * first.startswith(" "),
            self.plan.columns[position].markers.unquoted,
        )

    def _spell(self, style: Style, values: pl.Series) -> pl.Series:
        text = style.value.spell(values)
        if self.source.quoted:
            if isinstance(style.value, Verbatim):
                text = escape_formulas(text, self.plan.formula_texts)
            text = quote(text, self.source.separator or ",", always=style.in_quotes)
            if style.quoted_labels:
                text = text.replace({label: f'"{label}"' for label in style.quoted_labels})
        return style.padding + text if style.padding else text


def quote(text: pl.Series, separator: str, *, always: bool = False) -> pl.Series:
    special = text.str.contains(f'["\r\n\\x{ord(separator):02x}]' + r"|\t" * (separator == " "))
    if not (always or special.any()):
        return text
    quoted = '"' + text.str.replace_all('"', '""', literal=True) + '"'
    return quoted if always else quoted.zip_with(special, text)


def _keep_rows(result: list[pl.Series], chunk: Chunk, new: pl.DataFrame, positions: Iterable[int]) -> None:
    """Spell out the gaps of rows that were emptied altogether, which would otherwise be read as blank lines."""
    rows = new.select(pl.all_horizontal(pl.all().is_null())).to_series().arg_true()
    for position in positions if len(rows) else ():
        lost = rows.filter(result[position].gather(rows).is_null() & chunk.cells[position].gather(rows).is_not_null())
        result[position] = replaced(result[position], lost, pl.Series(["NaN"] * len(lost), dtype=pl.String))


def _same_parser(quick: Quick, column: ColumnParser) -> bool:
    if isinstance(quick, Numbers) and isinstance(column.parser, Numbers):
        return quick.whole == column.parser.whole and (quick.whole or quick.mark == column.parser.mark)
    return quick == column.parser


def _moved(old: pl.Series, new: pl.Series) -> bool:
    gaps = old.null_count()
    return gaps != new.null_count() or (
        (gaps > 0 or old.dtype == pl.String) and not old.equals(new) and rewritten(old, new).any()
    )


def _unmarked(values: pl.Series, markers: Markers) -> pl.Series:
    """Typed values, with NaN and those that the user named as nulls."""
    dtype = values.dtype
    if dtype.is_float():
        values = without(values, values.is_nan())
    if dtype.is_numeric() and markers.numbers:
        # Compared at the column's own precision, where -99.9 is not the Float64 -99.9.
        compared = values if dtype.is_float() else values.cast(pl.Float64)
        return without(values, compared.is_in(pl.Series(markers.numbers).cast(compared.dtype).implode()))
    if markers.named and dtype in (pl.String, pl.Categorical, pl.Enum, pl.Date, pl.Datetime, pl.Time, pl.Boolean):
        text = values.cast(pl.String)
        if dtype == pl.Datetime:
            text = text.str.replace(r"\.0+$", "")
        return without(values, text.is_in(list(markers.named)))
    return values


def _merge(seen: dict[str, Any], found: dict[str, Any]) -> None:
    """Fold one chunk's summaries into the file's. A name's prefix says how."""
    if not seen:
        seen.update(found)
        return
    for end, pick in (("min", min), ("max", max)):
        if f"{end}_value" in found and pick(seen[f"{end}_value"], found[f"{end}_value"]) != seen[f"{end}_value"]:
            seen[f"{end}_cell"] = found[f"{end}_cell"]
        for name, value in found.items():
            if re.fullmatch(f"{end}_(?!cell).*", name) and value is not None:
                seen[name] = value if seen[name] is None else pick(seen[name], value)
