"""Excel workbooks. Any cell can hold anything, so cells are read as text and surveyed like a CSV file's."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import fastexcel
import numpy as np
import polars as pl

from unmiss.errors import InputError, listing, unknown
from unmiss.files import limits
from unmiss.files.formats.excel.cells import near, packed, squeezed
from unmiss.files.formats.excel.formulas import Formulas
from unmiss.files.formats.excel.package import TEXT_TYPES, Area, Change, Package
from unmiss.files.formats.excel.writer import write_workbook
from unmiss.files.formats.excel.xls_check import check_xls
from unmiss.files.formats.registry import Format
from unmiss.files.layout.header import HEAD_ROWS, count_footer, find_layout, note_on_footer
from unmiss.files.layout.sums import LONG
from unmiss.files.layout.totals import Ledger, note_on_totals, set_off
from unmiss.files.options import ReadOptions
from unmiss.files.parsing.column_batches import ColumnBatch, replaced, without
from unmiss.files.parsing.na_values import Markers, column_markers
from unmiss.files.source import ChunkEdit, Source, clock, differences, parsing, unnamed
from unmiss.table.na_values import NA_VALUES

_LONGEST_BREAK = 1000  # More empty rows than this, and than the table has others, are no part of it.
_DAY = 86_400_000  # milliseconds


class Workbook(Source):
    """`rows` and `columns` say where in the sheet the table's own are."""

    true_points = True

    def __init__(self, path: Path, form: Format, options: ReadOptions, whole: bool) -> None:
        self.path = path
        with parsing(path, "an Excel workbook"):
            limits.check_unpacked(path.stat().st_size)
            data = path.read_bytes()
            self.package = Package(data) if zipfile.is_zipfile(io.BytesIO(data)) and data[:2] == b"PK" else None
            if data.startswith(b"\xd0\xcf\x11\xe0"):
                check_xls(data)
            book = fastexcel.read_excel(data)
            self.sheet, notes = self._choose(book, options.sheet)
            grid = _Grid(book, self.package, self.sheet)
            self._formulas = formulas = Formulas(self.package, self.sheet) if self.package else None
        names, self.rows, layout_notes = _find_table(grid, formulas, options)
        self.columns = grid.columns
        limits.check_cells(len(self.rows), len(self.columns), limits.WORKBOOK_CELLS)
        merged_areas = self.package.find_merged_areas(self.sheet) if self.package else []
        super().__init__(form, names, self._unmerge(grid.at(self.rows).get_columns(), merged_areas))
        self.notes = [*notes, *layout_notes]
        # By position, whether each row's cell is made by a formula or hidden by a merge, and so is never written.
        fixed_areas = [formula.cells for formula in formulas.own] if formulas else []
        for area in merged_areas:
            fixed_areas += [area._replace(left=area.left + 1), area._replace(top=area.top + 1)]
        self._fixed = self._covered(fixed_areas)
        self.locked = {position: np.flatnonzero(rows).tolist() for position, rows in self._fixed.items()}
        self._typed: dict[int, np.ndarray] = {}  # by column, the sheet's rows in which it is not text
        if formulas and formulas.own:
            with parsing(path, "an Excel workbook"):
                self._follow(formulas, options)
        for position, cells in enumerate(self._cells):
            if position in grid.timed:
                self._cells[position] = _as_durations(cells, grid.durations(position, self.rows))
        if self.package:
            typed = self.package.cells(self.sheet).filter(~pl.col("type").is_in(TEXT_TYPES))
            self._typed = {own: np.array(rows) for own, rows in typed.group_by("column").agg("row").iter_rows()}
            self.package.forget_cells()

    def _choose(self, book: fastexcel.ExcelReader, wanted: str | None) -> tuple[str, list[str]]:
        names = book.sheet_names
        if wanted is not None:
            if wanted in names:
                return wanted, []
            if wanted.isdecimal() and len(wanted) < 6 and 1 <= int(wanted) <= len(names):
                return names[int(wanted) - 1], []
            raise unknown("sheet", wanted, names)
        if len(names) == 1:
            return names[0], []
        sizes = {}
        for name in names:
            if self.package:
                cells, shown = self.package.cells(name), name not in self.package.hidden
                height, width = cells["row"].n_unique(), cells["column"].n_unique()
            else:
                sheet = book.load_sheet(name, header_row=None, dtypes="string")
                height, width, shown = sheet.height, sheet.width, sheet.visible == "visible"
            sizes[name] = height * width * shown / (1 + (width < 2))
        # The first sheet, unless it is a cover or notes beside a much larger one.
        chosen = next(name for name, size in sizes.items() if 4 * size >= max(sizes.values()))
        others = listing((name for name in names if name != chosen), most=4)
        return chosen, [f"Sheet {chosen!r} is read. Pass --sheet for another: {others}."]

    def _places(self, area: Area) -> tuple[range, slice]:
        """The table's columns and rows that lie in an area of the sheet."""
        top, bottom = np.searchsorted(self.rows, (area.top, area.bottom + 1))
        return range(*np.searchsorted(self.columns, (area.left, area.right + 1))), slice(top, bottom)

    def _unmerge(self, columns: list[pl.Series], merged_areas: list[Area]) -> list[pl.Series]:
        """Repeat the value of a merged cell in every row that it spans, in its first column."""
        for area in merged_areas:
            positions, span = self._places(area._replace(right=area.left))
            if positions and span.start < span.stop and self.rows[span.start] == area.top:
                cells, rows = columns[positions[0]], pl.Series(range(span.start, span.stop))
                columns[positions[0]] = replaced(cells, rows, cells.new_from_index(span.start, len(rows)))
        return columns

    def _covered(self, areas: Iterable[Area]) -> dict[int, np.ndarray]:
        covered: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(self.rows), bool))
        for area in areas:
            positions, rows = self._places(area)
            for position in positions:
                covered[position][rows] = True
        return {position: rows for position, rows in covered.items() if rows.any()}

    def _follow(self, formulas: Formulas, options: ReadOptions) -> None:
        """Empty the cells of formulas whose results a fill would change."""
        names = [name or f"column_{at + 1}" for at, name in enumerate(self.names)]
        gaps = {
            position: _gaps(cells, markers)
            for position, (cells, markers) in enumerate(zip(self._cells, column_markers(names, options), strict=True))
            if self.names[position] or cells.count()
        }
        seeds = ((row, int(self.columns[at])) for at, own in gaps.items() for row in self.rows[own].tolist())
        stale = self._covered(formulas.find_gap_dependents(seeds))
        for position, rows in stale.items():
            self._cells[position] = without(self._cells[position], pl.Series(rows))
        counts = {
            index: int((rows & (stale.get(index, False) | gaps.get(index, False))).sum())
            for index, rows in self._covered(formula.cells for formula in formulas.own).items()
        }
        if concerned := [names[at] for at in sorted(counts) if counts[at]]:
            self.notes.append(
                f"Formulas that have no result or that read a gap count as gaps: {sum(counts.values()):,} in "
                f"{listing(concerned, most=4)}. A workbook keeps them as formulas in place of any fill."
            )

    def can_rewrite(self, form: Format) -> bool:
        return self.package is not None and form.suffix == self.form.suffix

    def rewrite(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> None:
        assert self.package
        assert self._formulas
        changes, sheet_rows = [], self.rows.tolist()
        for edit in edits:
            for position, rows, cells in differences(edit):
                (old, new), column = edit.values[position], int(self.columns[position])
                observed = self.rows[old.is_not_null().to_numpy()]
                models = [*observed[np.isin(observed, self._typed.get(column, []))][:1], *observed[:1], None]
                fixed = self._fixed.get(position)
                changes += [
                    Change(sheet_rows[row], column, cell, value, models[0])
                    for row, cell, value in zip(rows, cells, new.gather(rows), strict=True)
                    if fixed is None or not fixed[row]
                ]
        with parsing(self.path, "an Excel workbook"):
            stale_areas = self._formulas.find_stale_areas((change.row, change.column) for change in changes)
            data = self.package.changed(self.sheet, changes, stale_areas)
        file.write(data)


class _Grid:
    """A sheet's cells as `text`, without strays and long runs of nothing. `rows` and `columns` are the sheet's."""

    def __init__(self, book: fastexcel.ExcelReader, package: Package | None, sheet: str) -> None:
        self._book, self._sheet, self._package = book, sheet, package
        if package:
            cells = package.cells(sheet)
            rows, columns = cells["row"].to_numpy(), cells["column"].to_numpy()
        else:
            loaded = self._load("string")
            spans = [own.is_not_null().arg_true().to_numpy().astype(int) for own in loaded.values()]
            rows, columns = np.concatenate([np.empty(0, int), *spans]), np.repeat(list(loaded), list(map(len, spans)))
        empty = InputError(f"Sheet {sheet!r} is empty. Name another with --sheet.")
        if not len(rows):
            raise empty
        kept = near(rows) & near(columns)
        self.notes = []
        if len(strays := np.unique(rows[~kept]) + 1):
            self.notes.append(f"Cells far from the table are not data: see row {listing(strays.tolist(), most=4)}.")
        self.rows, self.columns = squeezed(rows[kept], 1), squeezed(columns[kept], 10)
        limits.check_cells(len(self.rows), len(self.columns), limits.WORKBOOK_CELLS)
        self._places = self.rows, self.columns
        if package and (rows.max() + 1) * (columns.max() + 1) > 2 * len(self.rows) * len(self.columns) + 100_000:
            self._book = fastexcel.read_excel(package.with_sheet(sheet, packed(cells, *self._places)))
            self._places = np.arange(len(self.rows)), np.arange(len(self.columns))

        batch = ColumnBatch(list(range(len(self.columns))), len(self.rows))
        text, number = (batch.join(self._read(dtype)) for dtype in ("string", "float"))
        # As text, numbers come cut to nine decimals.
        text = number.cast(pl.String).zip_with((text.cast(float, strict=False) != number).fill_null(False), text)
        # Times of day come as moments on day zero, and dates as moments at midnight.
        day_zero = "1904-01-01" if package and package.from_1904 else "1899-12-31"
        early = text.str.contains(r"^(?:18|19[0-2])\d\d?-\d\d-\d\d \d\d:") & ~text.str.starts_with(day_zero)
        self.timed = set(batch.owners(early.arg_true()))  # the columns that may have durations over a day
        text = text.str.replace(rf"^{day_zero} (\d\d:\d\d:[\d.]+)$|^(\d{{4}}-\d\d-\d\d) 00:00:00$", "${1}${2}")
        text = self._padded(text, package) if package else text
        self.text = pl.DataFrame([part.alias(str(position)) for position, part in batch.split(text)])
        self.is_used = (
            (text.str.strip_chars() != "").fill_null(False).to_numpy().reshape(-1, len(self.rows)).any(axis=0)
        )
        if not self.is_used.any():
            raise empty
        self._durations = self._read("duration") if self.timed else []

    def _padded(self, text: pl.Series, package: Package) -> pl.Series:
        """The cells, with the leading zeros that a format such as 00000 shows."""
        if not (widths := package.padded_styles()):
            return text
        cells = package.cells(self._sheet).filter(
            pl.col("style").is_in(list(widths)),
            pl.col("row").is_in(self.rows.tolist()),
            pl.col("column").is_in(self.columns.tolist()),
            type="n",
        )
        at = np.searchsorted(self.columns, cells["column"]) * len(self.rows) + np.searchsorted(self.rows, cells["row"])
        return replaced(text, pl.Series(at), text.gather(at).str.zfill(cells["style"].replace_strict(widths)))

    def _load(self, dtype: Any) -> dict[int, pl.Series]:
        sheet = self._book.load_sheet(self._sheet, header_row=None, skip_rows=0, dtypes=dtype)
        if not sheet.width or not sheet.height:
            return {}
        return dict(enumerate(unnamed(pl.DataFrame(sheet)), sheet.available_columns()[0].absolute_index))

    def _read(self, dtype: str) -> list[pl.Series]:
        loaded, (rows, columns) = self._load(dtype), self._places
        nothing = next(iter(loaded.values()), pl.Series(dtype=pl.String if dtype == "string" else pl.Float64))
        picks = without(pl.Series(rows), pl.Series(rows >= len(nothing)))
        whole = len(rows) == len(nothing) == rows[-1] + 1
        gaps = nothing.clear(len(rows))
        return [gaps if own not in loaded else loaded[own] if whole else loaded[own].gather(picks) for own in columns]

    def _picks(self, rows: np.ndarray) -> pl.Series:
        return without(pl.Series(np.searchsorted(self.rows, rows)), pl.Series(~np.isin(rows, self.rows)))

    def at(self, rows: np.ndarray) -> pl.DataFrame:
        """The text in these rows of the sheet."""
        return self.text.select(pl.all().gather(self._picks(rows)))

    def durations(self, position: int, rows: np.ndarray) -> pl.Series:
        """The cells of a column that are times without a date."""
        values = self._durations[position].gather(self._picks(rows))
        if self._package is None:
            # An old workbook's formats are not at hand. Few dates are in 1900, and fewer have a time of day.
            sizes = values.dt.total_milliseconds()
            return values if (sizes < 366 * _DAY).all() and (sizes % _DAY != 0).any() else values.clear(len(rows))
        styles = pl.col("style").is_in(self._package.clock_styles())
        timed = self._package.cells(self._sheet).filter(styles, column=int(self.columns[position]))["row"]
        return without(values, pl.Series(~np.isin(rows, timed.to_numpy())))


def _find_table(
    grid: _Grid, formulas: Formulas | None, options: ReadOptions
) -> tuple[list[str], np.ndarray, list[str]]:
    """The table's names, the sheet's rows that are its data, and notes."""
    used = np.flatnonzero(grid.is_used)
    top, bottom = int(used[0]), int(used[-1]) + 1
    layout = find_layout(_rows(grid.text[top : min(top + HEAD_ROWS, bottom)]), options, grid.rows[top:] + 1)
    start, notes = top + layout.start, [*layout.notes, *grid.notes]
    if start >= bottom:
        return layout.names, grid.rows[:0], notes
    span = range(grid.rows[start], grid.rows[-1] + 1)
    stated = np.array(sorted(formulas.totals(span) if formulas and options.totals else ()), int)
    tail = max(start, bottom - HEAD_ROWS)
    is_stated = np.isin(grid.rows, stated)
    # A total whose formulas have no results is a lone label, and may be above a footnote.
    last = [[] if is_stated[at] else row for at, row in enumerate(_rows(grid.text[tail:bottom]), tail)]
    end = bottom - count_footer(last, grid.text.width)
    rows = grid.rows[start:end][(grid.is_used & ~is_stated)[start:end]]
    if (grid.is_used & ~is_stated)[end:].any():
        notes.append(note_on_footer(max([grid.rows[end - 1], *stated]) + 1))
    if not len(rows):
        return layout.names, rows, notes

    found = np.empty(0, int)
    if options.totals:
        cells = grid.at(rows).get_columns()
        ledger = Ledger([own.head(LONG) for own in cells], options.decimal or ".")
        found, _ = ledger.search([cells]) if len(rows) > LONG else ledger.search_head()
    totals, rows = np.union1d(stated, rows[found]), np.delete(rows, found)
    breaks = np.diff(rows) - 1
    between = (breaks > 0) & (breaks <= max(_LONGEST_BREAK, len(rows)))
    empty = np.concatenate([rows[:0], *map(np.arange, rows[:-1][between] + 1, rows[1:][between], strict=True)])
    rows = np.union1d(rows, np.setdiff1d(empty, set_off(totals, rows, grid.rows[-1] + 1)))
    return layout.names, rows, notes + note_on_totals((totals + 1).tolist())


def _gaps(cells: pl.Series, markers: Markers) -> np.ndarray:
    text = cells.str.strip_chars().fill_null("")
    numbers = text.cast(pl.Float64, strict=False)
    if 2 * numbers.count() < (~text.is_in(markers.texts)).sum():
        markers = markers.for_text(na_is_gap=True)
    return (text.is_in(markers.texts) | numbers.is_in(markers.numbers).fill_null(False)).to_numpy()


def _as_durations(cells: pl.Series, durations: pl.Series) -> pl.Series:
    """The column with its own type if it has only durations and gaps, and else with its durations spelled as such."""
    durations = without(durations, cells.is_null())
    if not durations.count():
        return cells
    if cells.filter(durations.is_null()).str.strip_chars().is_in(list(NA_VALUES)).all():
        return durations
    return clock(durations).zip_with(durations.is_not_null(), cells)


def _rows(grid: pl.DataFrame) -> list[list[str]]:
    return [[(cell or "").strip() for cell in row] for row in grid.iter_rows()]


open_source, write = Workbook, write_workbook
