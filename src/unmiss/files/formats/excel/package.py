"""Change cells inside an .xlsx package and leave every other byte of it alone.

Loading and saving with a workbook library would drop charts, pivot tables and the stored result of every formula.
"""

import datetime
import html
import io
import math
import posixpath
import re
import zipfile
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

import polars as pl

from unmiss.files import limits
from unmiss.files.formats.excel.cells import column_letters, column_number, scan

HIGHLIGHT = "FFFFF2B3"
TEXT_TYPES = ("s", "str", "inlineStr")

_PREFIX = r"(?:\w+:)?"


def element(name: str) -> re.Pattern[str]:
    """Matches an element that does not nest in itself, as its prefix, attributes and content."""
    return re.compile(rf"<((?:\w+:)?){name}\b([^>]*?)(?:/>|>(.*?)</\1{name}>)", re.DOTALL)


_ROW, _CELL, _VALUE, _XF, _FILL = map(element, ("row", "c", "v", "xf", "fill"))
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+(?:e[-+]?[0-9]{1,2})?)?")
_CORNER = re.compile(r"(\$?)([A-Z]{0,3})(\$?)(\d{0,7})")


class Area(NamedTuple):
    """A rectangle of cells, with its last row and column."""

    sheet: str
    top: int
    left: int
    bottom: int
    right: int

    def meets(self, other: Area) -> bool:
        across = self.left <= other.right and other.left <= self.right
        return across and self.top <= other.bottom and other.top <= self.bottom and self.sheet == other.sheet


def area_of(sheet: str, reference: str, shift: tuple[int, int] = (0, 0)) -> Area:
    """The cells of A1, $A1:B$9, A:B or 1:9, as a formula that is copied so many rows and columns on would read it."""
    rows, columns = [], []
    for corner in reference.split(":"):
        if not (found := _CORNER.fullmatch(corner)):
            raise ValueError(f"{reference[:20]!r} is no range of cells")
        fixed_column, letters, fixed_row, digits = found.groups()
        if letters:
            columns.append(column_number(letters) + shift[1] * (not fixed_column))
        if digits:
            rows.append(int(digits) - 1 + shift[0] * (not (fixed_row if letters else fixed_column)))
    rows, columns = rows or [0, 1 << 20], columns or [0, 1 << 14]
    return Area(sheet, min(rows), min(columns), max(rows), max(columns))


class SheetTable(NamedTuple):
    """What Excel's "Format as Table" defines."""

    area: Area
    names: list[str]  # of its columns, casefolded
    n_totals: int


@dataclass(frozen=True)
class Change:
    row: int
    column: int
    text: Any  # as the column spells it, or the value again if the column has its own type
    value: Any
    model: int | None  # a row in which this column has a value, whose type and format to follow


def escaped(text: str) -> str:
    """Text with what XML cannot hold written in Excel's _x0001_ form."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)", lambda c: f"_x{ord(c[0]):04X}_", text)


def attribute(attributes: str, name: str) -> str | None:
    found = re.search(rf"""\s{name}=["']([^"']*)""", attributes)
    return found[1] if found else None


def _with_attribute(attributes: str, name: str, value: object) -> str:
    return re.sub(rf"""\s{name}=["'][^"']*["']""", "", attributes) + f' {name}="{value}"'


def _numbered(pattern: re.Pattern[str], xml: str) -> Iterator[tuple[int, re.Match[str]]]:
    """Rows or cells with their positions. One without a reference follows the one before."""
    position = -1
    for found in pattern.finditer(xml):
        if reference := attribute(found[2], "r"):
            position = int(reference) - 1 if pattern is _ROW else column_number(reference.rstrip("0123456789"))
        else:
            position += 1
        yield position, found


class Package:
    def __init__(self, data: bytes) -> None:
        self.archive = zipfile.ZipFile(io.BytesIO(data))
        limits.check_unpacked(sum(member.file_size for member in self.archive.infolist()))
        self._member_names = {name.casefold(): name for name in self.archive.namelist()}
        self.book = next(path for kind, path in self._links("").values() if kind == "officeDocument")
        links, root = self._links(self.book), ElementTree.fromstring(self.archive.read(self.book))
        self.sheets = {
            sheet.attrib["name"]: links[next(value for key, value in sheet.items() if key.endswith("}id"))]
            for sheet in root.findall("{*}sheets/{*}sheet")
        }
        self.styles = next((path for kind, path in links.values() if kind == "styles"), None)
        self.from_1904 = any(own.get("date1904") in ("1", "true") for own in root.findall("{*}workbookPr"))
        self.hidden = {
            sheet.attrib["name"]
            for sheet in root.findall("{*}sheets/{*}sheet")
            if sheet.get("state", "visible") != "visible"
        }
        self.defined: dict[str, list[str]] = defaultdict(list)  # A name may mean something else on each sheet.
        for name in root.findall("{*}definedNames/{*}definedName"):
            self.defined[name.attrib["name"].upper()].append(name.text or "")
        self._cells: dict[str, pl.DataFrame] = {}

    def _resolve_part(self, path: str) -> str:
        """Return the archive's name for a part. Part names are case-insensitive, and links percent-encode them."""
        path = posixpath.normpath(path).lstrip("/")
        return self._member_names.get(path.casefold()) or self._member_names.get(unquote(path).casefold(), path)

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        directory, name = posixpath.split(part)
        path = self._resolve_part(posixpath.join(directory, "_rels", name + ".rels"))
        root = ElementTree.fromstring(self.archive.read(path)) if path.casefold() in self._member_names else ()
        return {
            link.attrib["Id"]: (
                link.attrib["Type"].rpartition("/")[2],
                self._resolve_part(posixpath.join(directory, link.attrib["Target"])),
            )
            for link in root
        }

    def _sheet(self, name: str) -> str:
        return self.archive.read(self.sheets[name][1]).decode()

    def cells(self, name: str) -> pl.DataFrame:
        if name not in self._cells:
            self._cells[name] = scan(self._sheet(name) if self.sheets[name][0] == "worksheet" else "")
        return self._cells[name]

    def forget_cells(self) -> None:
        self._cells.clear()

    @cached_property
    def tables(self) -> dict[str, SheetTable]:
        tables = {}
        for sheet, (_, part) in self.sheets.items():
            for kind, path in self._links(part).values():
                if kind == "table":
                    root = ElementTree.fromstring(self.archive.read(path))
                    names = [own.attrib["name"].casefold() for own in root.findall("{*}tableColumns/{*}tableColumn")]
                    area, n_totals = area_of(sheet, root.attrib["ref"]), min(int(root.get("totalsRowCount", 0)), 1)
                    tables[root.attrib["displayName"].upper()] = SheetTable(area, names, n_totals)
        return tables

    def _number_formats(self) -> list[str]:
        from openpyxl.styles.numbers import BUILTIN_FORMATS

        root = ElementTree.fromstring(self.archive.read(self.styles) if self.styles else "<none/>")
        own = {int(form.attrib["numFmtId"]): form.attrib["formatCode"] for form in root.findall("{*}numFmts/{*}numFmt")}
        known = BUILTIN_FORMATS | own
        return [known.get(int(style.get("numFmtId", 0)), "") for style in root.findall("{*}cellXfs/{*}xf")]

    def padded_styles(self) -> dict[int, int]:
        """The styles that show leading zeros, and to what width."""
        return {style: len(code) for style, code in enumerate(self._number_formats()) if re.fullmatch("0{3,20}", code)}

    def clock_styles(self) -> list[int]:
        """The styles that show a time without a date."""
        codes = self._number_formats()
        shown = (re.sub(r'"[^"]*"|\\.|\[(?![hms]+\])[^][]*\]', "", code.lower()) for code in codes)
        timed = [(style, code) for style, code in enumerate(shown) if re.search(r"[hs]|\[m", code)]
        return [style for style, code in timed if not re.search("y|mmm|d.?m|m.?d", code)]

    def find_merged_areas(self, name: str) -> list[Area]:
        references = re.findall(r"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""", self._sheet(name))
        return [area_of(name, reference) for reference in references]

    def find_formula_cells(self, name: str) -> pl.DataFrame:
        """Return the `cells` that have formulas, without scanning a sheet that has none."""
        may_have_formulas = name in self._cells or re.search(r"[<:]f[\s>/]", self._sheet(name))
        return (self.cells(name) if may_have_formulas else scan("")).filter("formula")

    def with_sheet(self, name: str, xml: str) -> bytes:
        return self._zipped({self.sheets[name][1]: xml}, zipfile.ZIP_STORED)

    def changed(self, name: str, changes: list[Change], stale_areas: Iterable[Area]) -> bytes:
        """Return the package with `changes` to the sheet `name`, and without the results stored in `stale_areas`."""
        parts = {}
        if changes:
            styles = _Styles(self.archive.read(self.styles).decode() if self.styles else "")
            stale_cells: dict[str, set[tuple[int, int]]] = defaultdict(set, {name: set()})
            for area in stale_areas:
                stale_cells[area.sheet].update(self._list_cells(area))
            for sheet, stale in stale_cells.items():
                sheet_changes = changes if sheet == name else []
                parts[self.sheets[sheet][1]] = self._changed_sheet(self._sheet(sheet), sheet_changes, stale, styles)
            parts[self.book] = _recalculating(self.archive.read(self.book).decode())
            for kind, path in self._links(self.book).values():
                if kind == "pivotCacheDefinition":
                    parts[path] = _request_pivot_refresh(self.archive.read(path).decode())
            if self.styles:
                parts[self.styles] = styles.xml()
        return self._zipped(parts, zipfile.ZIP_DEFLATED)

    def _list_cells(self, area: Area) -> list[tuple[int, int]]:
        """Return the row and column of each stored cell in `area`, which for an array formula may be vast."""
        if (area.top, area.left) == (area.bottom, area.right):
            return [(area.top, area.left)]
        is_inside = pl.col("row").is_between(area.top, area.bottom) & pl.col("column").is_between(area.left, area.right)
        return self.cells(area.sheet).filter(is_inside).select("row", "column").rows()

    def _zipped(self, parts: Mapping[str, str], method: int) -> bytes:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for member in self.archive.infolist():
                content = parts[member.filename] if member.filename in parts else self.archive.read(member)
                archive.writestr(zipfile.ZipInfo(member.filename, member.date_time), content, method, 3)
        return buffer.getvalue()

    def _changed_sheet(
        self, xml: str, changes: list[Change], stale: Collection[tuple[int, int]], styles: _Styles
    ) -> str:
        by_row: dict[int, list[Change]] = {row: [] for row, _ in stale}
        for change in changes:
            by_row.setdefault(change.row, []).append(change)
        rows = dict(_numbered(_ROW, xml))
        stored = sorted(rows)
        models = {
            row: dict(_numbered(_CELL, rows[row][3] or ""))
            for row in {change.model for change in changes}
            if row is not None and row in rows
        }
        pieces, copied = [], 0
        for row in sorted(by_row):
            if row in rows:
                (prefix, attributes, content), (start, end) = rows[row].groups(""), rows[row].span()
            else:  # An empty row need not be stored.
                before = rows[stored[bisect(stored, row) - 1]]
                prefix, attributes, content, start, end = before[1], f' r="{row + 1}"', "", before.end(), before.end()
            old = dict(_numbered(_CELL, content))
            cells = {column: (cell[2], cell[3] or "") for column, cell in old.items()}
            for column, cell in old.items():
                # Programs that do not calculate would go on showing the old result.
                if (row, column) in stale:
                    cells[column] = re.sub(r"""\st=["']\w*["']""", "", cell[2]), _VALUE.sub("", cell[3] or "")
            for change in by_row[row]:
                model = None if change.model is None else models.get(change.model, {}).get(change.column)
                cells[change.column] = self._cell(change, prefix, old.get(change.column), model, styles)
            content = "".join(
                f"<{prefix}c{_with_attribute(cell, 'r', f'{column_letters(column)}{row + 1}')}"
                + (f">{inner}</{prefix}c>" if inner else "/>")
                for column, (cell, inner) in sorted(cells.items())
            )
            attributes = re.sub(r'\sspans="[^"]*"', "", attributes)
            pieces += [xml[copied:start], f"<{prefix}row{attributes}>{content}</{prefix}row>"]
            copied = end
        return "".join([*pieces, xml[copied:]])

    def _cell(
        self, change: Change, prefix: str, own: re.Match[str] | None, model: re.Match[str] | None, styles: _Styles
    ) -> tuple[str, str]:
        """The attributes and content of a changed cell."""
        own_style = attribute(own[2], "s") if own else None
        if change.value is None or change.text is None:
            return f' s="{own_style}"' if own_style else "", ""
        style = styles.highlighted(int((attribute(model[2], "s") if model else own_style) or 0))
        number = self._number(change, modelled=model is not None and attribute(model[2], "t") not in TEXT_TYPES)
        if number is None:
            # An inline string is never a formula, whatever it starts with.
            text = html.escape(escaped(change.text), quote=False)
            return (
                f'{style} t="inlineStr"',
                f'<{prefix}is><{prefix}t xml:space="preserve">{text}</{prefix}t></{prefix}is>',
            )
        return style + ' t="b"' * isinstance(change.value, bool), f"<{prefix}v>{number!r}</{prefix}v>"

    def _number(self, change: Change, modelled: bool) -> float | None:
        """What to store, or None for text. `modelled` says whether the column has a cell that is not text."""
        value, text = change.value, change.text or ""
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, to_excel

            return to_excel(value, MAC_EPOCH if self.from_1904 else WINDOWS_EPOCH) if modelled else None
        if isinstance(value, bool):
            return int(value) if modelled else None
        if modelled and re.fullmatch("0[0-9]{1,14}", text):  # The column's format supplies the zeros.
            return int(text)
        # One word among numbers makes the column text to us, but not to the sheet.
        if (modelled or not isinstance(value, str)) and _PLAIN_NUMBER.fullmatch(text):
            return int(text) if text.lstrip("-").isdecimal() else float(text)
        # A column that is all text such as "5 kg" stays so.
        return value if modelled and isinstance(value, int | float) and math.isfinite(value) else None


def _request_pivot_refresh(definition: str) -> str:
    """Have a pivot table of the workbook's own cells refreshed on opening."""
    if "worksheetSource" not in definition:
        return definition
    return re.sub(
        rf"(<{_PREFIX}pivotCacheDefinition)\b([^>]*)>",
        lambda match: f"{match[1]}{_with_attribute(match[2], 'refreshOnLoad', 1)}>",
        definition,
        count=1,
    )


def _recalculating(book: str) -> str:
    """Have formulas worked out again on opening, since their inputs changed."""
    if found := element("calcPr").search(book):
        return book.replace(found[0], f"<{found[1]}calcPr{_with_attribute(found[2], 'fullCalcOnLoad', 1)}/>")
    ends = list(
        re.finditer(
            rf"</({_PREFIX})(?:sheets|functionGroups|externalReferences|definedNames)>|<({_PREFIX})definedNames ?/>",
            book,
        )
    )
    last = ends[-1]
    return f'{book[: last.end()]}<{last[1] or last[2] or ""}calcPr fullCalcOnLoad="1"/>{book[last.end() :]}'


class _Styles:
    """A workbook's cell formats, to which highlighted copies are added."""

    def __init__(self, xml: str) -> None:
        self._xml = xml
        formats, fills = element("cellXfs").search(xml), element("fills").search(xml)
        self._formats = list(_XF.finditer(formats[3] or "")) if formats and fills else []
        self._n_fills = len(_FILL.findall(fills[3] or "")) if fills else 0
        self._copies: dict[int, int] = {}

    def highlighted(self, style: int) -> str:
        """The attribute for a cell that looks like this style, highlighted."""
        if style >= len(self._formats):
            return f' s="{style}"' if style else ""
        return f' s="{self._copies.setdefault(style, len(self._formats) + len(self._copies))}"'

    def xml(self) -> str:
        if not self._copies:
            return self._xml
        prefix, copies = self._formats[0][1], ""
        for style in self._copies:
            _, attributes, content = self._formats[style].groups("")
            attributes = _with_attribute(_with_attribute(attributes, "fillId", self._n_fills), "applyFill", 1)
            copies += f"<{prefix}xf{attributes}>{content}</{prefix}xf>"
        fill = f'<fill><patternFill patternType="solid"><fgColor rgb="{HIGHLIGHT}"/></patternFill></fill>'
        xml = _appended(self._xml, "fills", re.sub("</?", rf"\g<0>{prefix}", fill), self._n_fills + 1)
        return _appended(xml, "cellXfs", copies, len(self._formats) + len(self._copies))


def _appended(xml: str, name: str, content: str, count: int) -> str:
    def extend(found: re.Match[str]) -> str:
        prefix, attributes, old = found.groups("")
        return f"<{prefix}{name}{_with_attribute(attributes, 'count', count)}>{old}{content}</{prefix}{name}>"

    return element(name).sub(extend, xml, count=1)
