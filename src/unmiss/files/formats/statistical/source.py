"""SPSS, Stata and SAS files. One that is written in its own format changes only in the cells that changed."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyreadstat

from unmiss.errors import InputError, listing
from unmiss.files import limits
from unmiss.files.formats.registry import Format
from unmiss.files.formats.statistical.dta import DtaFile, check_release
from unmiss.files.formats.statistical.sav import SavFile
from unmiss.files.formats.statistical.time_scales import TimeScale, scale_of
from unmiss.files.formats.statistical.writer import PROGRAM_NAMES, write_table
from unmiss.files.formats.statistical.xpt import XptFile
from unmiss.files.options import ReadOptions
from unmiss.files.source import ChunkEdit, Source, differences, parsing
from unmiss.files.stacking import counters

# By extension: pyreadstat's reader, and the class that changes the file's cells.
_FORMATS: dict[str, tuple[Any, type[SavFile | DtaFile | XptFile] | None]] = {
    ".sav": (pyreadstat.read_sav, SavFile),
    ".zsav": (pyreadstat.read_sav, SavFile),
    ".dta": (pyreadstat.read_dta, DtaFile),
    ".xpt": (pyreadstat.read_xport, XptFile),
    ".sas7bdat": (pyreadstat.read_sas7bdat, None),
}
_DTYPES = {"string": pl.String, "double": pl.Float64, "float": pl.Float32}  # The others are integers.
_FEW_CODES, _MANY_CODES = 20, 100
_STATA_VERSIONS = {113: 8, 114: 10, 115: 12, 117: 13}  # pyreadstat's numbers for the formats before Unicode


class Statistical(Source):
    def __init__(self, path: Path, form: Format, options: ReadOptions, whole: bool) -> None:
        reader, file_class = _FORMATS[form.suffix]
        settings = {"encoding": options.encoding, "disable_datetime_conversion": True, "output_format": "dict"}
        if form.kind != "sas":  # SAS's .A to .Z are read as nulls.
            settings["user_missing"] = True
        self.form, self.scales = form, dict[str, TimeScale]()
        with parsing(path, PROGRAM_NAMES[str(form.kind)]):
            limits.check_unpacked(path.stat().st_size)
            data = path.read_bytes() if file_class else b""
            check_release(data)
            _, meta = reader(str(path), metadataonly=True, **settings)
            self.file = file_class(data) if file_class else None
            row_count = len(data) // max(self.file.row_bytes, 1) if isinstance(self.file, XptFile) else meta.number_rows
            limits.check_cells(row_count or 0, meta.number_columns)
            self.stored, self.meta = reader(str(path), **settings)
            cells = {name: self._values(name, values) for name, values in self.stored.items()}
        super().__init__(form, list(cells), list(cells.values()))
        if isinstance(self.file, SavFile) and (weight_index := self.file.find_weight_index()) is not None:
            self.weight_name = self.names[weight_index]
        self.encoding = options.encoding or self.meta.file_encoding
        self.missing_ranges = {
            position: [(span["lo"], span["hi"]) for span in map(_closed, self.meta.missing_ranges[name])]
            for position, name in enumerate(cells)
            if name in self.meta.missing_ranges and cells[name].dtype.is_numeric()
        }
        labels = self.meta.variable_value_labels
        # Labels on a few values, such as the ends of a scale or "refused", do not make a column categorical.
        self.categorical = [
            name for name in cells if name in labels and set(cells[name].drop_nulls().unique()) <= set(labels[name])
        ]
        decided = {*self.categorical, *options.numeric}
        if nominal := [name for name in _nominal(cells, self.meta.variable_measure) if name not in decided]:
            self.categorical += nominal
            self.notes.append(
                f"The file declares {listing(nominal, most=4)} nominal, so the numbers are read as labels. "
                "Pass --numeric for one that is a measure."
            )
        self.strings = {name for name, values in cells.items() if values.dtype == pl.String}
        self.literal = self.strings.intersection(labels)
        if declared := [*self.meta.missing_ranges, *self.meta.missing_user_values]:
            self.notes.append(f"Codes that the file declares missing are gaps, in {listing(declared, most=4)}.")

    def _values(self, name: str, stored: list[Any]) -> pl.Series:
        kind = self.meta.readstat_variable_types[name]
        if codes := set(self.meta.missing_user_values.get(name, ())) | ({""} if kind == "string" else set()):
            stored = [None if value in codes else value for value in stored]
        for span in self.meta.missing_ranges.get(name, ()):
            low, high = span["lo"], span["hi"]
            # LO and HI come as NaN or as infinities.
            stored = [v if type(v) is not type(low) or v < low or v > high else None for v in stored]
        values = pl.Series(stored, dtype=_DTYPES.get(kind, pl.Int64))
        scale = None if kind == "string" else scale_of(self.meta.original_variable_types[name], self.form.kind)
        if scale is None or (times := scale.values(values)) is None:
            return values
        self.scales[name] = scale
        return times

    def _changes(self, edit: ChunkEdit) -> Iterator[tuple[int, list[int], list[Any]]]:
        """The changed cells, on the scale that the file stores."""
        cells = list(edit.cells)
        for position in edit.values:
            if (scale := self.scales.get(self.names[position])) and cells[position].dtype.is_temporal():
                cells[position] = scale.numbers(cells[position])
        return differences(ChunkEdit(edit.chunk, cells, edit.values))

    def _encode_texts(self, position: int, cells: list[Any]) -> list[Any]:
        """Return the `cells` of a string column as bytes, and those of any other column unchanged."""
        stored = self.stored[name := self.names[position]]
        if name not in self.strings:
            return cells
        if self.encoding is None and isinstance(self.file, DtaFile) and not self.file.declares_encoding:
            # The encoding is unknown, so a label is copied from a cell that has it.
            encoded = dict(zip(stored, self.file.read_texts(position), strict=True))
            return [encoded.get(cell) or (cell or "").encode("ascii") for cell in cells]
        return [(cell or "").encode(self.encoding or "utf-8") for cell in cells]

    def can_rewrite(self, form: Format) -> bool:
        return form.kind in PROGRAM_NAMES

    def rewrite(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> None:
        (edit,) = edits
        if self.file and form.kind == self.form.kind:
            changes = (
                (position, rows, self._encode_texts(position, cells)) for position, rows, cells in self._changes(edit)
            )
            try:
                data = self.file.patched(changes, form.suffix)
            except OverflowError, LookupError, TypeError, ValueError, struct.error:
                # A saved model may bring a longer label or a larger number than this file has room for.
                if self.file.extras:
                    raise InputError(
                        "A fill does not fit its variable's type or width, and a file with wider ones would lack this "
                        f"one's {', '.join(self.file.extras)}. Widen the variable, or write another format."
                    ) from None
            else:
                file.write(data)
                return
        self._write_anew([edit], {}, file, form)

    def write_stacked(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> list[str]:
        edits = list(edits)
        extra = pl.concat(counters(number, edit.chunk.height) for number, edit in enumerate(edits))
        notes = self._write_anew(edits, extra.to_dict(), file, form)
        lost = ", ".join(self.file.extras) if self.file else ""
        return [f"The draws lack the file's {lost}, which pyreadstat cannot write."] * bool(lost) + notes

    def _write_anew(
        self, edits: list[ChunkEdit], extra: dict[str, pl.Series], file: IO[bytes], form: Format
    ) -> list[str]:
        """Consecutive versions of the table, with all of its dictionary that pyreadstat can write."""
        meta, labels = self.meta, self.meta.variable_value_labels
        settings = {"file_label": meta.file_label or "", "column_labels": meta.column_names_to_labels}
        if form.kind != self.form.kind:
            columns = pl.concat(map(self.as_frame, edits), how="vertical_relaxed").to_dict()
            # Stata labels only whole numbers, and SPSS has no .a to .z.
            settings["variable_value_labels"] = {
                name: {int(code): text for code, text in own.items() if _is_code(code)}
                for name, own in labels.items()
                if name in columns and columns[name].dtype.is_numeric()
            }
            return write_table(extra | columns, file, form, settings, stacked=bool(extra))
        stored: dict[str, list[Any]] = {name: values * len(edits) for name, values in self.stored.items()}
        for number, edit in enumerate(edits):
            for position, rows, cells in self._changes(edit):
                for row, cell in zip(rows, cells, strict=True):
                    stored[self.names[position]][number * edit.chunk.height + row] = cell
        # Stata's .a to .z come as letters among the numbers, and may have labels without occurring.
        letters = {
            name: found
            for name in stored
            if form.kind == "stata" and name not in self.strings
            if (found := _letters([*meta.missing_user_values.get(name, ()), *labels.get(name, ())]))
        }
        settings["variable_value_labels"] = labels
        # A string's format is its width, which a fill may outgrow.
        formats = meta.original_variable_types
        settings["variable_format"] = {name: text for name, text in formats.items() if name not in self.strings}
        if isinstance(self.file, SavFile):
            settings |= {
                "note": meta.notes or None,
                "missing_ranges": {
                    name: [span["lo"] if span["lo"] == span["hi"] else _closed(span) for span in spans]
                    for name, spans in meta.missing_ranges.items()
                },
                "variable_display_width": meta.variable_display_width,
                "variable_measure": meta.variable_measure,
            }
            # ReadStat makes a string as wide as its longest cell, which would cut longer missing codes and labels.
            for name, width in zip(self.names, self.file.list_widths(), strict=True):
                if name in self.strings:
                    first = stored[name][0] or ""
                    stored[name][0] = first + " " * (width - len(first.encode()))
        elif isinstance(self.file, DtaFile):
            settings["missing_user_values"] = letters
            # ReadStat writes UTF-8 whatever the format, and the oldest hold texts of 244 bytes.
            texts = {text or "" for name in self.strings for text in stored[name]}
            is_plain = str(settings).isascii() and all(text.isascii() and len(text) <= 244 for text in texts)
            if is_plain and self.file.release in _STATA_VERSIONS:
                settings["version"] = _STATA_VERSIONS[self.file.release]
        else:
            settings["table_name"] = meta.table_name or "DATASET"
        columns = {
            name: pl.Series(_one_type(values), dtype=pl.Object) if name in letters else pl.Series(values, strict=False)
            for name, values in stored.items()
        }
        return write_table(
            extra | columns, file, form, settings, {name for name in stored if name[0].isalpha()}, bool(extra)
        )


def _nominal(cells: dict[str, pl.Series], measures: dict[str, str]) -> list[str]:
    """The numeric columns that are declared nominal and look it. Some writers declare that of every column."""
    numeric = {name: values.drop_nulls() for name, values in cells.items() if values.dtype.is_numeric()}
    declared = [name for name in numeric if measures.get(name) == "nominal"]
    whole = [name for name in declared if (numeric[name] % 1 == 0).all()]
    is_chosen = len(whole) == len(declared) < len(numeric)
    most = _MANY_CODES if is_chosen else _FEW_CODES
    coded = [name for name in whole if numeric[name].n_unique() <= min(most, len(numeric[name]) / 2)]
    return [] if len(coded) < len(declared) == len(numeric) else coded


def _is_code(code: Any) -> bool:
    return not isinstance(code, str) and code % 1 == 0 and abs(code) < 2e9


def _letters(codes: list[Any]) -> list[str]:
    return sorted({code for code in codes if isinstance(code, str)})


def _closed(span: dict[str, float]) -> dict[str, float]:
    ends = {"lo": float("-inf"), "hi": float("inf")}
    return {end: value if value == value else ends[end] for end, value in span.items()}


def _one_type(values: list[Any]) -> list[Any]:
    """pyreadstat would write a mixture of integers and floats as text."""
    return [float(v) if isinstance(v, int) else v for v in values] if float in set(map(type, values)) else values


open_source = Statistical


def write(frames: Iterable[pl.DataFrame], file: IO[bytes], form: Format) -> None:
    write_table(limits.gathered(frames).to_dict(), file, form, {})


def write_draws(frames: Iterable[pl.DataFrame], file: IO[bytes], form: Format) -> list[str]:
    return write_table(limits.gathered(frames).to_dict(), file, form, {}, stacked=True)
