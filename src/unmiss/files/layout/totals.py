"""Find totals and subtotals among rows of text, without holding a large table in memory."""

import tempfile
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from unmiss.errors import listing
from unmiss.files.layout.sums import EMPTY, LONG, NAMED, NUMBERS, ODDNESS, Sums
from unmiss.files.parsing.column_batches import replaced
from unmiss.files.parsing.na_values import trimmed
from unmiss.files.parsing.numbers import Numbers, evidence
from unmiss.table.na_values import NA_VALUES

Columns = Sequence[pl.Series]

_JUDGED_COLUMNS, _LABEL_COLUMNS, _WATCHED_COLUMNS = 40, 6, 3
# Only a help where numbers are too few or too small to prove anything.
_NAME = r"(?i)\b(?:(?:sub|grand)?tota+l[es]?|sum|summe|gesamt|average|mean)\b"


class Ledger:
    """How to turn a table's cells into the matrix that `Sums` searches, as learned from its first rows."""

    def __init__(self, head: Columns, mark: str) -> None:
        """`mark` is the decimal mark of columns that prove none."""
        self.height, half = len(head[0]), _JUDGED_COLUMNS // 2
        used = [position for position, cells in enumerate(head) if cells.null_count() < self.height]
        self.judged = used if len(used) <= _JUDGED_COLUMNS else used[:half] + used[-half:]
        self.marks: dict[int, str] = {}
        self.head = np.empty((0, NUMBERS))
        if self.height < 3 or not used:
            return
        text = self._text(head, self.judged)
        seen = self._grid(~text.is_in(list(NA_VALUES))).sum(axis=0)
        fitting = {own: self._grid(_fits(text, own)).sum(axis=0) for own in ".,"}
        for at, position in enumerate(self.judged):
            own = max((mark, ".", ","), key=lambda own: fitting[own][at])
            if fitting[own][at] >= max(2, 0.6 * seen[at]):
                self.marks[position] = own
        self._blank_bits = self._surprise(self._grid(text == ""), 5)

        self._labelled = self.judged[:_LABEL_COLUMNS]
        text = text[: len(self._labelled) * self.height]
        words = self._grid(_is_word(text))
        self._word_bits = self._surprise(words, 8) * (words.sum(axis=0) <= 0.4 * seen[: len(self._labelled)])
        self._usual: dict[int, pl.Series] = {}
        for at, position in enumerate(self._labelled):
            labels = text.slice(at * self.height, self.height)
            if position not in self.marks and 2 * labels.n_unique() <= self.height:
                self._usual[at] = labels.filter(labels.is_duplicated() | (labels == "")).unique()
        if self.marks:
            self.head = self._matrix(head)
        watched = np.linspace(len(self.marks) - 1, 0, min(_WATCHED_COLUMNS, len(self.marks)), endpoint=False)
        self._watched = sorted(set(watched.round().astype(int).tolist()))
        self._rows, self._sums, self._peaks = 0, np.zeros(len(self.marks)), np.zeros(len(self.marks))

    @staticmethod
    def _text(columns: Columns, positions: Iterable[int]) -> pl.Series:
        return trimmed(pl.concat([columns[position].alias("") for position in positions])).fill_null("")

    def _grid(self, stacked: pl.Series, height: int | None = None) -> np.ndarray:
        return stacked.to_numpy().reshape(-1, height or self.height).T

    def _surprise(self, found: np.ndarray, most: float) -> np.ndarray:
        return np.log2(self.height / found.sum(axis=0).clip(1)).clip(0, most)

    def _matrix(self, columns: Columns) -> np.ndarray:
        height = len(columns[0])
        text = self._text(columns, self.judged)
        blank = self._grid(text == "", height)
        labels = text[: len(self._labelled) * height]
        strange = np.zeros(height, bool)
        for at, usual in self._usual.items():
            own = labels.slice(at * height, height)
            strange |= (~own.is_in(usual.implode()) & (own != "")).to_numpy()
        words = self._grid(_is_word(labels), height)
        oddness = (blank * self._blank_bits).max(axis=1) + np.maximum(
            (words * self._word_bits).max(axis=1), 3 * strange
        )
        # 1 for a total's name among labels, and 2 for one among numbers.
        weights = [1 + (position in self.marks) for position in self._labelled]
        named = (self._grid(labels.str.contains(_NAME), height) * weights).max(axis=1)
        matrix = np.empty((height, NUMBERS + len(self.marks)))
        matrix[:, :NUMBERS] = np.column_stack([oddness, named, blank.all(axis=1)])
        for mark in set(self.marks.values()):
            places, positions = zip(*((at, p) for at, p in enumerate(self.marks) if self.marks[p] == mark), strict=True)
            stacked = pl.concat([columns[position].alias("") for position in positions])
            matrix[:, NUMBERS + np.array(places)] = self._grid(_numbers(stacked, mark), height)
        matrix[np.isinf(matrix)] = np.nan
        return matrix

    def opens_with_totals(self) -> bool:
        """Whether the first rows give reason to search the whole table."""
        if not self.marks:
            return False
        sums = Sums(self.head)
        return bool(sums.totals()) or sums.opens_with_total()

    def may_hold_total(self, columns: Columns) -> bool:
        """Whether the table's next rows do. A first total after so many rows dwarfs them, which is quick to see."""
        if not self.marks or not len(columns[0]):
            return False
        found, positions = False, list(self.marks)
        for at in self._watched:
            values = _numbers(columns[positions[at]], self.marks[positions[at]]).fill_nan(None).fill_null(0).to_numpy()
            peak = max(values.max(), -values.min())
            if peak > 2 * self._peaks[at]:
                sizes = np.abs(values)
                records = np.flatnonzero(sizes[1:] > 2 * np.maximum.accumulate(sizes[:-1]).clip(self._peaks[at])) + 1
                with np.errstate(all="ignore"):
                    for row in (0, *records[:100]):
                        share = (self._sums[at] + values[:row].sum()) / values[row]
                        found |= self._rows + row >= self.height - 1 and 0.3 < share < 1.1
            with np.errstate(all="ignore"):
                self._sums[at] += values.sum()
            self._peaks[at] = max(self._peaks[at], peak)
        self._rows += len(columns[0])
        return found

    def closes_with_total(self, columns: Columns) -> bool:
        """Whether one of the table's last rows is named as a total, or dwarfs those before it in any column."""
        if not self.marks or len(columns[0]) < 4:
            return False
        tail = self._matrix([cells.tail(LONG) for cells in columns])
        sizes = np.nan_to_num(np.abs(tail[:, NUMBERS:]))
        usual = np.maximum(
            sizes[:-3].max(axis=0), np.nan_to_num(np.abs(self.head[:-3, NUMBERS:])).max(axis=0, initial=0)
        )
        return bool(tail[-3:, NAMED].any() or tail[-1, ODDNESS] >= 8 or (sizes[-3:] > 4 * usual).any())

    def search(self, chunks: Iterable[Columns]) -> tuple[np.ndarray, np.ndarray]:
        """The whole table's totals, and those rows together with the empty ones that set them off."""
        if not self.marks:
            return np.empty(0, int), np.empty(0, int)
        with tempfile.TemporaryFile() as file:
            for columns in chunks:
                if len(columns[0]):
                    self._matrix(columns).tofile(file)
            file.flush()
            matrix = np.memmap(file, float, "r").reshape(-1, self.head.shape[1])
            return _found(np.asarray(matrix))

    def search_head(self) -> tuple[np.ndarray, np.ndarray]:
        """As `search`, for a table that has no more rows."""
        return _found(self.head) if self.marks else self.search(())


def _found(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    totals = np.array(Sums(matrix).totals(), int)
    return totals, set_off(totals, np.flatnonzero(matrix[:, EMPTY] == 0), len(matrix))


def set_off(totals: np.ndarray, used: np.ndarray, height: int) -> np.ndarray:
    """These rows, and the rows on either side of them up to the next that is used."""
    edges = np.concatenate([[-1], used, [height]])
    before, after = edges[np.searchsorted(edges, totals) - 1], edges[np.searchsorted(edges, totals, "right")]
    return np.unique(np.concatenate([totals, *map(np.arange, before + 1, after, strict=True)]))


def _is_word(text: pl.Series) -> pl.Series:
    return ~text.str.contains("[0-9]") & ~text.is_in(list(NA_VALUES))


def _fits(text: pl.Series, mark: str) -> pl.Series:
    return text.to_frame().select(evidence(pl.first())["fits_point" if mark == "." else "fits_comma"]).to_series()


def _numbers(cells: pl.Series, mark: str) -> pl.Series:
    text = trimmed(cells) if cells.head(50).str.contains('[" ]').any() else cells
    if mark == ",":
        text = text.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    rows = (values.is_null() & cells.is_not_null()).arg_true()
    text = trimmed(cells.gather(rows))
    fits = _fits(text, mark)
    return replaced(values, rows.filter(fits), Numbers(mark).parse(text.filter(fits))) if fits.any() else values


def note_on_totals(rows: Sequence[int]) -> list[str]:
    """`rows` are numbered as the file's own, from 1."""
    which = f"Rows {listing(rows, most=4)} are totals" if len(rows) > 1 else f"Row {listing(rows)} is a total"
    return [f"{which}, kept only in the file's own format. If that is data, pass --no-totals."] if rows else []
