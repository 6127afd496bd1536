"""What a workbook's formulas read: which rows they total, and which results a fill would outdate."""

import html
import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import polars as pl

from unmiss.files.formats.excel.package import Area, Package, area_of, attribute, element

_FORMULA = element("f")
_CORNER = r"\$?[A-Z]{1,3}\$?\d{1,7}"
_TOKEN = re.compile(
    r'"[^"]*+"|(?P<outside>\[\d++\])?(?:(?P<sheet>\'(?:[^\']|\'\')++\'|[\w.]++)!)?'
    rf"(?:(?P<area>{_CORNER}(?::{_CORNER})?|\$?[A-Z]{{1,3}}:\$?[A-Z]{{1,3}}|\$?\d{{1,7}}:\$?\d{{1,7}})(?![\w.(\[])"
    r"|(?P<name>[\w.\\]++)(?:(?P<call>\()|(?P<fields>\[(?:'.|[^][']|\[(?:'.|[^]['])*+\])*+\]))?)"
)
_SHEET_RANGE = re.compile(r"(?<![\w.!$])[\w.]++:[\w.]++!|'[^':]++:[^':]++'!")  # as in SUM(Jan:Dec!B2)
_FIELD = re.compile(r"\[((?:'.|[^]['])*+)\]")
_SUMS = {"SUM", "SUBTOTAL", "AGGREGATE"}
_SUMMARIES = {"AVERAGE", "MEDIAN", "MIN", "MAX", "COUNT", "COUNTA", "STDEV", "STDEV.S", "STDEV.P"}


@dataclass(frozen=True, slots=True)
class CellFormula:
    cells: Area  # one cell, or all of an array's
    inputs: list[Area]
    calls: set[str]
    valued: bool


class _AreaSet:
    """A set of areas that can say quickly whether another meets one of them."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._blocks: list[Area] = []

    def add(self, area: Area) -> None:
        if (area.top, area.left) == (area.bottom, area.right):
            insort(self._rows[area.sheet][area.left], area.top)
        else:
            self._blocks.append(area)

    def meets(self, area: Area) -> bool:
        marked, span = self._rows[area.sheet], range(area.left, area.right + 1)
        for column in span if len(span) < len(marked) else marked:
            if column in span and (rows := marked.get(column)):
                at = bisect_left(rows, area.top)
                if at < len(rows) and rows[at] <= area.bottom:
                    return True
        return any(map(area.meets, self._blocks))


class Formulas:
    def __init__(self, package: Package, sheet: str) -> None:
        self.package, self.sheet = package, sheet
        self._sheets = {name.casefold(): name for name in package.sheets}
        self.own = list(self._read(sheet))

    def _read(self, sheet: str) -> Iterator[CellFormula]:
        shared: dict[str | None, tuple[str, int, int]] = {}
        cells = self.package.find_formula_cells(sheet)
        valued = pl.col("valued") | ((pl.col("type") == "str") & pl.col("xml").str.contains(r"[<:]v[\s/>]"))
        for row, column, xml, has_value in cells.select("row", "column", "xml", valued).iter_rows():
            if not (found := _FORMULA.search(xml)):
                continue
            kind, text, origin = attribute(found[2], "t"), html.unescape(found[3] or ""), (row, column)
            if kind == "shared":
                text, *first = shared.setdefault(attribute(found[2], "si"), (text, row, column))
                origin = (first[0], first[1])
            own = Area(sheet, row, column, row, column)
            if kind in ("array", "dataTable") and (reference := attribute(found[2], "ref")):
                own = area_of(sheet, reference)
            inputs, calls = self._parse(text, own, (row - origin[0], column - origin[1]))
            if kind == "dataTable" or calls & {"INDIRECT", "OFFSET"} or _SHEET_RANGE.search(text):
                inputs.append(area_of(self.sheet, "A:XFD"))  # They may read anything.
            yield CellFormula(own, inputs, calls, has_value)

    def _parse(self, text: str, own: Area, shift: tuple[int, int], depth: int = 0) -> tuple[list[Area], set[str]]:
        inputs, calls = [], set()
        for token in _TOKEN.finditer(text):
            named = token["sheet"] and token["sheet"].removeprefix("'").removesuffix("'").replace("''", "'")
            sheet = self._sheets.get(named.casefold()) if named else own.sheet
            name = (token["name"] or "").upper()
            if token["outside"] or sheet is None:
                continue
            if token["area"]:
                inputs.append(area_of(sheet, token["area"], shift))
            elif token["call"]:
                calls.add(name.removeprefix("_XLFN."))
            elif name in self.package.tables:
                inputs.append(self._fields(name, token["fields"] or "", own))
            elif name in self.package.defined and depth < 3:
                for meaning in self.package.defined[name]:
                    more, called = self._parse(meaning, own, (0, 0), depth + 1)
                    inputs, calls = inputs + more, calls | called
        return inputs, calls

    def _fields(self, name: str, text: str, own: Area) -> Area:
        """The cells of a reference such as Sales[[#This Row],[price]:[tax]]."""
        table = self.package.tables[name]
        fields = [re.sub("'(.)", r"\1", field).casefold() for field in _FIELD.findall(text)]
        columns = [table.area.left + table.names.index(field) for field in fields if field in table.names]
        area = table.area._replace(left=min(columns), right=max(columns)) if columns else table.area
        if "#this row" in fields:
            return area._replace(top=own.top, bottom=own.bottom)
        return area if "#totals" in fields or "#all" in fields else area._replace(bottom=area.bottom - table.n_totals)

    def totals(self, rows: range) -> set[int]:
        """Those of these rows that the sheet calls totals, or that sum cells of their own column."""
        found = {
            table.area.bottom - back
            for table in self.package.tables.values()
            if table.area.sheet == self.sheet
            for back in range(table.n_totals)
        }
        summing = set()
        for formula in self.own:
            own, inputs = formula.cells, formula.inputs
            in_column = all(area.sheet == own.sheet and area.left == area.right == own.left for area in inputs)
            if not (inputs and in_column and own.top == own.bottom) or any(map(own.meets, inputs)):
                continue
            # An average of its neighbours may be a gap that somebody filled.
            summarizes = formula.calls & _SUMMARIES and own.top not in self._typed_rows
            of_totals = len(inputs) > 1 and all(area.top == area.bottom and area.top in summing for area in inputs)
            if formula.calls & _SUMS or summarizes or of_totals:
                summing.add(own.top)
        # In most rows, such a formula is the rule of a series.
        return {row for row in found | (summing if 3 * len(summing) <= 2 * len(rows) else set()) if row in rows}

    @cached_property
    def _typed_rows(self) -> set[int]:
        return set(self.package.cells(self.sheet).filter(~pl.col("formula"), type="n")["row"])

    def find_gap_dependents(self, gaps: Iterable[tuple[int, int]]) -> list[Area]:
        """Return the sheet's formulas that have no result, or that read one of its `gaps`, directly or not."""
        formulas, sheets = list(self.own), {self.sheet}
        for formula in formulas:  # The list grows by each sheet that is read.
            for sheet in {area.sheet for area in formula.inputs} - sheets:
                sheets.add(sheet)
                formulas.extend(self._read(sheet))
        return [area for area in self._propagate(gaps, formulas) if area.sheet == self.sheet]

    def find_stale_areas(self, changed_cells: Iterable[tuple[int, int]]) -> list[Area]:
        """Return the formulas of every sheet whose stored results the sheet's `changed_cells` make stale."""
        other_sheets = (sheet for sheet in self.package.sheets if sheet != self.sheet)
        return self._propagate(changed_cells, [*self.own, *chain.from_iterable(map(self._read, other_sheets))])

    def _propagate(self, cells: Iterable[tuple[int, int]], waiting: list[CellFormula]) -> list[Area]:
        if not waiting:
            return []
        outdated, stale = _AreaSet(), []
        for row, column in cells:
            outdated.add(Area(self.sheet, row, column, row, column))
        while True:
            fresh = []
            for formula in waiting:
                if (not formula.valued and formula.cells.sheet == self.sheet) or any(
                    map(outdated.meets, formula.inputs)
                ):
                    outdated.add(formula.cells)
                    stale.append(formula.cells)
                else:
                    fresh.append(formula)
            if len(fresh) == len(waiting):
                return stale
            waiting = fresh[::-1]  # A chain that runs upwards then takes one pass too.
