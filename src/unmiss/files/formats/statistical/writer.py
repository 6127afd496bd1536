"""Write a new SPSS, Stata or SAS transport file through pyreadstat."""

import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyreadstat

from unmiss.errors import InputError
from unmiss.files.formats.registry import Format
from unmiss.files.formats.statistical.draw_layouts import SPSS_COUNTER, for_spss, for_stata
from unmiss.files.formats.statistical.time_scales import display_for, scale_of
from unmiss.files.source import flat, unnamed
from unmiss.files.stacking import COUNTERS

PROGRAM_NAMES = {"spss": "SPSS", "stata": "Stata", "sas": "SAS"}
_RESERVED = {"all", "and", "by", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "to", "with"} | {
    *("byte", "double", "float", "if", "in", "int", "long", "using", "strl")
}
_MOST_STATA_COLUMNS = 32_767  # Format 119 holds more, and opens only in Stata/MP.
_MAX_STATA_LABEL_LENGTH = 80  # characters
_MAX_LABEL_BYTES = 255  # in SPSS and SAS
_MAX_XPORT_COLUMN_COUNT = 9_999
_MAX_XPORT_TEXT_BYTES = 32_767
_MAX_XPORT_NUMBER = 16.0**62


def _legal_names(names: list[str], legal: Collection[str]) -> dict[str, str]:
    """Names that these programs allow. The counters of draws give way to the user's own `id`."""
    wanted = {}
    for name in names:
        new = name if re.fullmatch(r"\w+", name, re.ASCII) else re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
        is_free = new[:1].isalpha() and new.lower() not in _RESERVED and not re.fullmatch(r"str\d+", new)
        wanted[name] = (new if is_free else f"v_{new}")[:32]
    given, taken = {name: name for name in legal}, {name.lower() for name in legal}
    for number, name in sorted(enumerate(names, 1), key=lambda pair: pair[1] in COUNTERS):
        if name not in given:
            new = wanted[name]
            while new.lower() in taken:
                new = f"{new[:24]}_{number}" if not new.endswith(f"_{number}") else f"v{len(taken)}{new}"[:32]
            given[name] = new
            taken.add(new.lower())
    return given


def _storable(values: pl.Series, form: Format) -> pl.Series:
    if values.dtype == pl.Object:
        return values
    if values.dtype.is_integer():
        largest = values.cast(pl.Float64).abs()
        # Both store large whole numbers as doubles, which would round them.
        if (largest >= 2**53).any():
            return values.cast(pl.String).fill_null("")
        return values.cast(pl.Int32 if form.kind == "stata" and (largest < 2e9).all() else pl.Float64)
    if values.dtype in (pl.Null, pl.Decimal):
        return values.cast(pl.Float64)
    if values.dtype.is_float() or values.dtype == pl.Boolean:
        return values
    return flat(values.to_frame("cells"))["cells"].cast(pl.String).fill_null("")


def write_table(
    columns: dict[str, pl.Series],
    file: IO[bytes],
    form: Format,
    settings: dict[str, Any],
    legal: Collection[str] = (),
    stacked: bool = False,
) -> list[str]:
    """Write a new file. A name that had to be changed becomes its variable's label.

    Returns notes on how to open `stacked` draws.
    """
    drawn: list[str] = []
    if stacked and form.kind == "spss":
        columns, legal = for_spss(columns), {*legal, SPSS_COUNTER}
    elif stacked and form.kind == "stata":
        columns, settings, drawn = for_stata(columns, settings)
    names = _legal_names(sorted(columns, key=SPSS_COUNTER.__eq__), legal)  # It takes no part in the numbering.
    labels = {name: settings.get("column_labels", {}).get(name) or (None if name in legal else name) for name in names}
    formats, cells = dict(settings.get("variable_format", {})), []
    for name, values in zip(columns, unnamed(columns.values()), strict=True):
        if scale := scale_of(display := display_for(values, form.kind), form.kind):
            values, formats[name] = scale.numbers(values), display
        elif values.dtype == pl.Duration:
            values, labels[name] = values.dt.total_microseconds() / 1e6, f"{labels[name] or name} (seconds)"
        cells.append(_storable(values, form).alias(names[name]))
    labels = {name: _truncate_label(label, form) for name, label in labels.items()}
    settings = settings | {"file_label": _truncate_label(settings.get("file_label"), form)}
    settings = {
        key: {names[name]: own for name, own in value.items() if own and name in names}
        if isinstance(value, dict)
        else value
        for key, value in (settings | {"column_labels": labels, "variable_format": formats}).items()
    }
    with tempfile.TemporaryDirectory() as folder:
        path, frame = Path(folder, "table"), pl.DataFrame(cells)
        try:
            if form.kind == "spss":
                pyreadstat.write_sav(frame, path, compress=form.suffix == ".zsav", **settings)
            elif form.kind == "sas":
                _write_xport(frame, path, settings)
            else:
                settings.setdefault("version", 14 if frame.width <= _MOST_STATA_COLUMNS else 15)
                pyreadstat.write_dta(frame, path, **settings)
        except (pyreadstat.PyreadstatError, pyreadstat.ReadstatError) as error:
            raise InputError(
                f"Cannot write this table for {PROGRAM_NAMES[str(form.kind)]} ({error}). Use .csv."
            ) from error
        with path.open("rb") as written:
            shutil.copyfileobj(written, file)
    if not drawn:
        return [f"In SPSS, begin with: SPLIT FILE LAYERED BY {SPSS_COUNTER}."] * (stacked and form.kind == "spss")
    number, row, *imputed = (names[name] for name in (*COUNTERS, *drawn))
    return [f"In Stata, begin with: mi import flong, m({number}) id({row}) imputed({' '.join(imputed)}) clear"]


def _truncate_label(label: str | None, form: Format) -> str:
    """ReadStat would cut a long label inside a character, or leave it unterminated."""
    if form.kind == "stata":
        return (label or "")[:_MAX_STATA_LABEL_LENGTH]
    return (label or "").encode()[:_MAX_LABEL_BYTES].decode(errors="ignore")


def _write_xport(frame: pl.DataFrame, path: Path, settings: dict[str, Any]) -> None:
    """Write version 5, which regulators require and every reader opens, unless the table needs version 8."""
    text_bytes = max(frame.select(pl.lit(0), pl.col(pl.String).str.len_bytes().max().fill_null(0)).row(0))
    numbers = (column for column in frame if column.dtype.is_float())
    if (
        frame.width > _MAX_XPORT_COLUMN_COUNT
        or text_bytes > _MAX_XPORT_TEXT_BYTES
        or any((column.fill_nan(None).abs() >= _MAX_XPORT_NUMBER).any() for column in numbers)
    ):
        raise InputError(
            f"A SAS transport file holds {_MAX_XPORT_COLUMN_COUNT:,} columns, texts of {_MAX_XPORT_TEXT_BYTES:,} bytes "
            f"and numbers below {_MAX_XPORT_NUMBER:.0e}, and this table exceeds that. Use .csv or .parquet."
        )
    names = [
        *frame.columns,
        settings.get("table_name", ""),
        *(re.sub(r"[\d.]*$", "", text) for text in settings["variable_format"].values()),
    ]
    is_short = all(len(label.encode()) <= 40 for label in settings["column_labels"].values())
    version: Any = 5 if is_short and text_bytes <= 200 and max(map(len, names)) <= 8 else 8
    settings = {key: value for key, value in settings.items() if key != "variable_value_labels"}
    settings["file_label"] = settings["file_label"].encode()[:40].decode(errors="ignore")
    pyreadstat.write_xport(frame, path, file_format_version=version, **settings)
