"""Options that several commands share. A parameter annotated with a dataclass stands for all its fields."""

import csv
import functools
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from unmiss.atomic import as_private_as
from unmiss.errors import InputError
lazy from unmiss.files import ReadOptions
lazy from unmiss.files.formats.database.location import Destination
lazy from unmiss.files.formats.registry import default_destination
lazy from unmiss.jobs.inputs import Request, select_output_table

InputPath = Annotated[
    str, Argument(metavar="IN", help="The table's file, - for standard input, or a database with --table.")
]
OutputPath = Annotated[
    str | None, Option("-o", "--output", metavar="OUT", help="Where to write; the extension picks the format.")
]
OutputTableName = Annotated[
    str | None, Option(metavar="NAME", help="Write this new table, in the database of -o or else of IN.")
]
ReportPath = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report that opens in a browser.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The seed of all random choices.")]
Jobs = Annotated[int | None, Option(min=1, metavar="N", help="Threads to use; by default, every core.")]
Transpose = Annotated[bool, Option("--transpose", help="The variables are in rows, as genes often are.")]
AsJson = Annotated[bool, Option("--json", help="Give the summary as JSON, on standard output if the table is not.")]


def _columns(meaning: str) -> Any:
    return Option(metavar="COLS", help=f"{meaning} Repeat it, or separate names with commas.")


@dataclass(frozen=True)
class Reading:
    """How to read the input."""

    na: Annotated[list[str] | None, Option(metavar="[COL=]VALUE", help="A further marker of a gap.")] = None
    keep: Annotated[list[str] | None, Option(metavar="[COL=]VALUE", help="A real value that looks like a gap.")] = None
    categorical: Annotated[list[str] | None, _columns("Columns of labels.")] = None
    numeric: Annotated[list[str] | None, _columns("Columns of numbers, not to be rounded.")] = None
    exclude: Annotated[list[str] | None, _columns("Columns neither to change nor to learn from.")] = None
    table: Annotated[str | None, Option(metavar="NAME", help="The table of an SQLite file or postgresql:// URI.")] = (
        None
    )
    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The text encoding, if not UTF-8.")] = None
    header: Annotated[bool | None, Option("--header/--no-header", help="Whether the first row holds names.")] = None
    separator: Annotated[str | None, Option(metavar="CHAR", help="What separates cells.")] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    day_first: Annotated[bool | None, Option("--day-first/--month-first", help="How to read 03/04/2021.")] = None
    no_totals: Annotated[bool, Option("--no-totals", help="Take rows that total others for data.")] = False

    def request(
        self,
        source: str,
        only: list[str] | None = None,
        *stated: Rules | Linking | Predicting,
        transposed: bool = False,
    ) -> Request:
        options = ReadOptions(
            na=_markers(self.na),
            keep=_markers(self.keep),
            categorical=names(self.categorical),
            numeric=names(self.numeric),
            exclude=names(self.exclude),
            table=self.table,
            sheet=self.sheet,
            encoding=self.encoding,
            header=self.header,
            separator=self.separator,
            decimal=self.decimal,
            day_first=self.day_first,
            totals=not self.no_totals,
        )
        return Request(
            source, options, names(only), {k: v for own in stated for k, v in own.get_settings().items()}, transposed
        )


@dataclass(frozen=True)
class Rules:
    """What fills must obey."""

    derived: Annotated[
        list[str] | None, Option(metavar="COL=EXPR", help='A column that is SQL of others: "bmi=kg / power(m, 2)".')
    ] = None
    where: Annotated[
        list[str] | None, Option(metavar="COL=EXPR", help='The rows that a column applies to: "dose=year >= 2020".')
    ] = None
    bounds: Annotated[
        list[str] | None,
        Option(metavar="COL=LOW:HIGH", help="The range of fills. An empty end keeps the observed one."),
    ] = None
    censored: Annotated[list[str] | None, _columns("Columns whose cells like <0.25 or ND to replace, or all.")] = None
    circular: Annotated[
        list[str] | None, Option(metavar="COL=PERIOD", help="A column that wraps around: heading=360.")
    ] = None
    no_circular: Annotated[bool, Option("--no-circular", help="Do not look for columns that wrap around.")] = False
    no_censored: Annotated[bool, Option("--no-censored", help="Do not allow for limits of detection.")] = False
    no_rules: Annotated[bool, Option("--no-rules", help="Do not look for sums, lookups and other rules.")] = False
    no_transforms: Annotated[bool, Option("--no-transforms", help="Do not model columns on a log scale.")] = False

    def get_settings(self) -> dict[str, Any]:
        """The library's parameters, where they differ from its defaults."""
        given: dict[str, Any] = {
            "derived": _by_column(self.derived, "derived COL=EXPR"),
            "where": _by_column(self.where, "where COL=EXPR"),
            "bounds": {name: _ends(text) for name, text in _by_column(self.bounds, "bounds COL=LOW:HIGH").items()},
        }
        if periods := _by_column(self.circular, "circular COL=PERIOD"):
            if self.no_circular:
                raise InputError("--circular cannot be used with --no-circular.")
            given["circular"] = {name: _number_or_text(text) for name, text in periods.items()}
        if censored := list(names(self.censored)):
            if self.no_censored:
                raise InputError("--censored cannot be used with --no-censored.")
            given["censored"] = censored[0] if censored in (["all"], ["auto"]) else censored
        is_disabled = {"rules": self.no_rules, "transforms": self.no_transforms, "censored": self.no_censored}
        is_disabled["circular"] = self.no_circular
        return {name: value for name, value in given.items() if value} | {
            n: False for n in is_disabled if is_disabled[n]
        }


@dataclass(frozen=True)
class Linking:
    """What links the rows."""

    group: Annotated[list[str] | None, _columns("What rows share, such as a patient, or auto.")] = None
    time: Annotated[list[str] | None, _columns("What orders the rows, or auto.")] = None
    max_gap: Annotated[int | None, Option(min=1, metavar="N", help="Leave a run of more gaps than this.")] = None
    add_rows: Annotated[bool, Option("--add-rows", help="Insert and fill the rows that a series lacks.")] = False
    step: Annotated[str | None, Option("--step", metavar="STEP", help="Add rows at this step, such as 15min.")] = None
    past_only: Annotated[bool, Option("--past-only", help="Use no later row for a fill.")] = False
    independent: Annotated[bool, Option("--independent", help="Fill each row by itself.")] = False

    def get_settings(self) -> dict[str, Any]:
        given: dict[str, Any] = {
            "group": list(names(self.group)),
            "time": list(names(self.time)),
            "max_gap": self.max_gap,
            "add_rows": self.step or self.add_rows,
            "past_only": self.past_only,
        }
        given = {name: "auto" if own == ["auto"] else own for name, own in given.items() if own}
        if self.independent and given:
            raise InputError(f"--independent cannot be used with --{next(iter(given)).replace('_', '-')}.")
        return {"group": None, "time": None} if self.independent else given


@dataclass(frozen=True)
class Predicting:
    """Which columns predict as text or as a location."""

    text: Annotated[list[str] | None, _columns("Columns of text, whose words may predict.")] = None
    coordinates: Annotated[list[str] | None, Option(metavar="LAT,LON", help="The columns that locate the rows.")] = None
    no_text: Annotated[bool, Option("--no-text", help="Do not learn from words and codes.")] = False
    no_coordinates: Annotated[bool, Option("--no-coordinates", help="Do not learn from nearby rows.")] = False

    def get_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for name, value, is_disabled in (
            ("text", self.text, self.no_text),
            ("coordinates", self.coordinates, self.no_coordinates),
        ):
            if value and is_disabled:
                raise InputError(f"--{name} cannot be used with --no-{name}.")
            if is_disabled or value not in (None, [], ["auto"]):
                settings[name] = None if is_disabled else list(names(value))
        return settings


@dataclass(frozen=True)
class Sampling:
    """A survey's design."""

    weights: Annotated[str | None, Option(metavar="COL", help="A survey's sampling weights.")] = None
    strata: Annotated[list[str] | None, _columns("A survey's strata.")] = None
    cluster: Annotated[str | None, Option(metavar="COL", help="The sampled clusters, of the first stage.")] = None
    fpc: Annotated[str | None, Option(metavar="COL", help="Population sizes, or sampling fractions.")] = None

    def get_settings(self) -> dict[str, Any]:
        settings = {"weights": self.weights, "strata": names(self.strata), "cluster": self.cluster, "fpc": self.fpc}
        return {name: value for name, value in settings.items() if value}


@dataclass(frozen=True)
class Planning(Sampling):
    """What an analysis plan fixes about the draws."""

    predictors: Annotated[
        list[str] | None, Option(metavar="COL=COLS", help="The only columns that inform its draws: y=arm,age.")
    ] = None
    by: Annotated[list[str] | None, _columns("Draw each arm of these columns from its own rows.")] = None
    no_detect: Annotated[bool, Option("--no-detect", help="Draw with no detector, and no search for a model.")] = False

    def get_settings(self) -> dict[str, Any]:
        """The library's parameters, where they differ from its defaults."""
        predictors: dict[str, list[str]] = {}
        for text in self.predictors or []:
            name, separator, predictor_names = map(str.strip, text.partition("="))
            if not (name and separator):
                raise InputError(f"Write --predictors COL=COLS, such as y=arm,age, not {text!r}.")
            predictors.setdefault(name, []).extend(names([predictor_names]))
        settings = {name: value for name, value in {"predictors": predictors, "by": names(self.by)}.items() if value}
        return super().get_settings() | settings | ({"detect": False} if self.no_detect else {})


def _by_column(values: list[str] | None, usage: str) -> dict[str, str]:
    parts = [[part.strip() for part in value.split("=", 1)] for value in values or []]
    if wrong := [own for own in parts if len(own) < 2 or not all(own)]:
        raise InputError(f"Write --{usage}, not {'='.join(wrong[0])!r}.")
    return dict(map(tuple, parts))  # type: ignore[arg-type]


def _ends(text: str) -> list[Any]:
    """Times have colons of their own, so the one that parts the ends is first, last or in the middle."""
    parts = text.split(":")
    cut = 1 if not parts[0] else len(parts) - 1 if not parts[-1] else len(parts) // 2
    if len(parts) < 2:
        raise InputError(f"Write --bounds COL=LOW:HIGH, such as age=18:100 or age=18:, not {text!r}.")
    return [_number_or_text(":".join(end).strip()) for end in (parts[:cut], parts[cut:])]


def _number_or_text(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return text or None


ShiftTexts = Annotated[
    list[str] | None,
    Option("--shift", metavar="COL=N", help="Add to a column's drawn values: y=2, or \"y=2 where arm = 'drug'\"."),
]


def with_condition(text: str) -> tuple[str, str | None]:
    first, *rest = re.split(r"(?i)\s+where\s+", text, maxsplit=1)
    return first.strip(), rest[0].strip() if rest else None


def shifts(values: list[str] | None) -> dict[str, dict[str | None, float]]:
    found: dict[str, dict[str | None, float]] = {}
    for text, condition in map(with_condition, values or []):
        name, _, amount = text.rpartition("=")
        if not name or not isinstance(size := _number_or_text(amount.strip()), float):
            raise InputError(f"Write --shift COL=NUMBER, such as y=-1.5 or \"y=2 where arm = 'drug'\", not {text!r}.")
        own = found.setdefault(name.strip(), {})
        own[condition] = own.get(condition, 0) + size
    return found


Only = Annotated[list[str] | None, _columns("Work on just these columns; the rest still predict.")]


def names(values: list[str] | None) -> tuple[str, ...]:
    """Names from a repeated option, split as a line of CSV: one that holds a comma goes in double quotes."""
    return tuple(name for row in csv.reader(values or [], skipinitialspace=True) for name in row)


def _markers(values: list[str] | None) -> tuple[tuple[str | None, str], ...]:
    return tuple((column or None, text) for column, _, text in (value.rpartition("=") for value in values or []))


def table_destination(source: str, output: str | None, tag: str = "filled") -> str:
    """Where a table goes: where the user said, else down the pipe, else to a new file beside the input."""
    if output is not None:
        return output
    return str(default_destination(source, tag)) if _at_terminal() and source != "-" else "-"


def select_destination(source: str, output: str | None, output_table: str | None, tag: str = "filled") -> Destination:
    """Return the database table that `output_table` names, or else the file of `table_destination`."""
    if output_table is None:
        return table_destination(source, output, tag)
    return select_output_table(source, output, output_table)


def _at_terminal() -> bool:
    return sys.stdout.isatty()


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spell out each dataclass parameter as options, and put it together again for the command."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {item.name: item.annotation for item in own if is_dataclass(item.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**given: Any) -> None:
        grouped = {name: groups[name](**{field: given.pop(field) for field in members[name]}) for name in groups}
        with as_private_as(given.get("source")):
            command(**given, **grouped)

    spelled = [item for item in own if item.name not in groups]
    spelled += [item for fields in members.values() for item in fields.values()]
    run.__signature__ = inspect.Signature([item.replace(kind=item.KEYWORD_ONLY) for item in spelled])  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in spelled}
    return run
