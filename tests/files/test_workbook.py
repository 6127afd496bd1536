import datetime as dt
import re
import zipfile

import openpyxl
import polars as pl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

from unmiss import InputError
from unmiss.files import ReadOptions, read, write_frame


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, change(data.decode()) if name == member else data)


@pytest.fixture(params=[WINDOWS_EPOCH, MAC_EPOCH], ids=["1900", "1904"])
def path(request, tmp_path):
    book = openpyxl.Workbook()
    book.epoch = request.param
    book.active.title, book.active["A1"] = "Notes", "About this workbook"
    sheet = book.create_sheet("Data")
    rows = [
        ["Survey"],
        [],
        ["team", "score", "day", "at", "won", "twice"],
        ["red", 1.25, dt.date(2021, 3, 4), dt.time(9, 30), True, "=C4*2"],
        ["=blue", "n/a", None, None, None, "=C5*2"],
        [],
        [None, 3.5, dt.date(2021, 3, 9), dt.time(0), False, "=C7*2"],
        ["Total", 4.75],
    ]
    for row in rows:
        sheet.append([None, *row])
    sheet["B5"].data_type = "s"
    chart = BarChart()
    chart.add_data(Reference(sheet, 3, 4, 3, 7))
    sheet.add_chart(chart)
    book.save(path := tmp_path / "book.xlsx")
    rewrite(path, "xl/worksheets/sheet2.xml", lambda xml: re.sub("(C4.2</f>)<v ?/>", r"\1<v>2.5</v>", xml))
    return path


def test_table_is_found_and_filled_in_place(path):
    document = read(path)
    assert document.frame.rows() == [
        ("red", 1.25, dt.date(2021, 3, 4), dt.time(9, 30), True, 2.5),
        ("=blue", None, None, None, None, None),
        (None,) * 6,
        (None, 3.5, dt.date(2021, 3, 9), dt.time(0), False, None),
    ]
    assert any("Formulas" in note and "'twice'" in note for note in document.notes)
    filled = document.frame.with_columns(pl.col("score").fill_null(2.3456)).fill_null(strategy="forward")
    document.write(filled, out := path.with_name("out.xlsx"))

    sheet = openpyxl.load_workbook(out)["Data"]
    assert [cell.value for cell in sheet[5][2:]] == [2.35, dt.datetime(2021, 3, 4), dt.time(9, 30), True, "=C5*2"]
    assert (sheet["B7"].value, sheet["B7"].data_type) == ("=blue", "s")
    highlighted = {cell.coordinate for row in sheet for cell in row if cell.fill.fill_type}
    assert highlighted == {"C5", "D5", "E5", "F5", "B6", "C6", "D6", "E6", "F6", "G6", "B7"}
    assert read(out).frame["twice"][0] == 2.5
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(out) as new:
        changed = {name for name in old.namelist() if old.read(name) != new.read(name)}
        assert "xl/charts/chart1.xml" in new.namelist()
    assert changed <= {"xl/worksheets/sheet2.xml", "xl/styles.xml", "xl/workbook.xml"}


def test_cells_without_references_and_with_prefixes(tmp_path):
    write_frame(pl.DataFrame({"a": [1, 2], "b": [5, None]}), path := tmp_path / "book.xlsx")

    def terse(xml):
        return re.sub(r"<(/?)(?=\w)", r"<\1x:", re.sub(r' r="\w+"', "", xml)).replace("xmlns=", "xmlns:x=")

    rewrite(path, "xl/worksheets/sheet1.xml", terse)
    document = read(path)
    document.write(document.frame.fill_null(7), path)
    assert read(path).frame.rows() == [(1, 5), (2, 7)]


def test_sheet_is_chosen_by_name_or_number(path):
    assert read(path, ReadOptions(sheet="2")).frame.equals(read(path, ReadOptions(sheet="Data")).frame)
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read(path, ReadOptions(sheet="Dta"))


def test_merged_cell_holds_its_value_in_every_row(tmp_path):
    book = openpyxl.Workbook()
    for row in [["group", "x"], ["a", 1], [None, 2], ["b", 3], [None, 4]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx").frame["group"].to_list() == ["a", "a", "b", None]


def test_text_stays_text_in_a_new_workbook(opened, tmp_path):
    document = opened("=name,n\n=1+1,1\n@SUM(A1),\na\x01_x0041_,3\n")
    document.write(document.frame.fill_null(2), path := tmp_path / "book.xlsx")
    sheet = openpyxl.load_workbook(path).active
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert [cell.coordinate for row in sheet for cell in row if cell.fill.fill_type] == ["B3"]
    assert read(path).frame.equals(document.frame.fill_null(2))


def book_of(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def calculated(book, path):
    """Save with a result of 7 for every formula, as if a spreadsheet program had."""
    book.save(path)
    for number in range(1, len(book.worksheets) + 1):
        rewrite(path, f"xl/worksheets/sheet{number}.xml", lambda xml: re.sub("<v ?/>|<v></v>", "<v>7</v>", xml))
    return path


@pytest.mark.parametrize("far", ["XFD1048576", "A90000", "ZZ3", "B40"])
def test_stray_cell_is_not_data_and_stays(far, tmp_path):
    book = book_of([["a", "day"], [1, dt.date(2020, 1, 2)], [None, dt.date(2020, 1, 3)], [5, dt.date(2020, 1, 4)]])
    book.active[far] = "stray"
    book.save(path := tmp_path / "book.xlsx")
    document = read(path)
    assert document.frame.rows() == [(1, dt.date(2020, 1, 2)), (None, dt.date(2020, 1, 3)), (5, dt.date(2020, 1, 4))]
    assert len(document.notes) == 1
    document.write(document.frame.fill_null(2), path)
    sheet = openpyxl.load_workbook(path).active
    assert (sheet["A3"].value, sheet[far].value) == (2, "stray")


def test_table_far_from_its_title_is_filled_in_place(tmp_path):
    book = book_of([["A title"]])
    for row, cells in enumerate([("a", "b", "c"), (1, 2, 9), (None, 4, 8), (5, 7, 3)], 500_000):
        for column, value in enumerate(cells, 700):
            book.active.cell(row, column, value)
    book.save(path := tmp_path / "book.xlsx")
    document = read(path)
    assert document.frame.rows() == [(1, 2, 9), (None, 4, 8), (5, 7, 3)]
    document.write(document.frame.fill_null(6), path)
    assert openpyxl.load_workbook(path).active.cell(500_002, 700).value == 6


@pytest.mark.parametrize("others", [[2.5, 4.5], ["2.5", "4.5"]])
def test_numeric_fill_is_stored_as_a_number(others, tmp_path):
    book_of([["n", "x"], [1, "1.5"], [2, None], [4, others[0]], [9, others[1]]]).save(path := tmp_path / "book.xlsx")
    document = read(path)
    document.write(document.frame.fill_null(3.21), path)
    assert [cell.value for cell in openpyxl.load_workbook(path).active["B"][1:3]] == ["1.5", 3.2]


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
def test_durations_stay_durations(epoch, tmp_path):
    spans = [dt.timedelta(hours=3), None, dt.timedelta(hours=25, minutes=30), dt.timedelta(days=400, seconds=1.5)]
    book = book_of([["born", "worked"], *([dt.date(1905, 1, day), span] for day, span in enumerate(spans, 1))])
    book.epoch = epoch
    book.save(path := tmp_path / "book.xlsx")
    document = read(path)
    assert (document.frame["worked"].to_list(), document.frame["born"].dtype) == (spans, pl.Date)
    filled = document.frame.fill_null(dt.timedelta(hours=48))
    document.write(filled, text := tmp_path / "out.csv")
    assert pl.read_csv(text)["worked"].to_list() == ["3:00:00", "48:00:00", "25:30:00", "9600:00:01.5"]
    document.write(filled, path)
    write_frame(filled, new := tmp_path / "new.xlsx")
    assert read(path).frame.equals(filled)
    assert read(new).frame.equals(filled)


def test_array_formula_is_never_overwritten(tmp_path):
    book = book_of([["a", "b", "c"], [1, 5, None], [4, None, "#N/A"], [2, 6, None], [8, 3, 16]])
    book.active["C2"] = ArrayFormula("C2:C5", "=A2:A5*2")
    document = read(path := calculated(book, tmp_path / "book.xlsx"))
    assert document.locked(path) == {"c": [0, 1, 2, 3]}
    document.write(document.frame.fill_null(9), path)
    sheet = openpyxl.load_workbook(path).active
    assert [cell.value for cell in (sheet["B3"], *sheet["C"][2:])] == [9, "#N/A", None, 16]
    assert sheet["C2"].value.ref == "C2:C5"


@pytest.mark.parametrize(
    ("formula", "stale"),
    [
        ("=B{0}*2", [1]),
        ('=A{0}&"B3"', []),
        ("=LOG10(A{0})", []),
        ("=SUM(B$2:B{0})", [1, 2, 3]),
        ("=A{0}/MAX($B:$B)", [0, 1, 2, 3]),
        ("='Other sheet'!A{0}", [1]),
        ("='Other sheet'!B{0}", []),
        ("=Shop[[#This Row],[b]]", [1]),
        ("=Shop[[#This Row],[a]]/SUM(Shop[a])", []),
        ("=A{0}*rate", [0, 1, 2, 3]),
    ],
)
def test_result_that_a_fill_would_change_is_a_gap(formula, stale, tmp_path):
    rows = [
        [a, b, formula.format(row), f"=C{row}"] for row, (a, b) in enumerate([(1, 5), (4, None), (2, 6), (8, 3)], 2)
    ]
    book = book_of([["a", "b", "c", "d"], *rows])
    book.active.add_table(Table(displayName="Shop", ref="A1:D5"))
    book.defined_names["rate"] = DefinedName("rate", attr_text="Sheet!$B$3")
    other = book.create_sheet("Other sheet")
    for row in range(1, 6):
        other.append([f"=Sheet!B{row}", f"=Sheet!A{row}"])
    document = read(path := calculated(book, tmp_path / "book.xlsx"))
    expected = [None if row in stale else 7 for row in range(4)]
    assert document.frame["c"].to_list() == document.frame["d"].to_list() == expected
    assert sum("Formulas" in note for note in document.notes) == bool(stale)
    document.write(document.frame.fill_null(9), path)
    assert openpyxl.load_workbook(path).active["C3"].value == formula.format(3)
    assert read(path).frame["d"].to_list() == expected


def test_shared_formula_reads_its_own_row(tmp_path):
    book = book_of([["a", "b"], [1, "=A2*2"], [None, "=0"], [3, "=0"]])
    path = calculated(book, tmp_path / "book.xlsx")
    shared = {"<f>A2*2": '<f t="shared" ref="B2:B4" si="0">A2*2', "<f>0</f>": '<f t="shared" si="0"/>'}
    for old, new in shared.items():
        rewrite(path, "xl/worksheets/sheet1.xml", lambda xml, old=old, new=new: xml.replace(old, new))
    assert read(path).frame["b"].to_list() == [7, None, 7]


def test_formulas_and_tables_say_which_rows_are_totals(tmp_path):
    rows = [["a", 1], ["b", None], ["小计", "=SUM(B2:B3)"], [], ["c", 2], ["d", "=AVERAGE(B2,B6)", 4]]
    rows += [["小计", "=SUBTOTAL(9,B6:B7)"], ["总计", "=B4+B8"]]
    book_of([["item", "n", "m"], *rows]).save(path := tmp_path / "book.xlsx")
    document = read(path)
    assert document.frame["item"].to_list() == ["a", "b", "c", "d"]
    assert document.notes[0].startswith("Rows 4, 8, 9 are totals")

    book = book_of([["item", "n"], ["a", 1], ["b", 7], ["Antal", 2]])
    book.active.add_table(Table(displayName="Shop", ref="A1:B4", totalsRowCount=1))
    book.save(path)
    assert read(path).frame["item"].to_list() == ["a", "b"]


def save_rows(path, rows, **options):
    book = openpyxl.Workbook(**options)
    for row in rows:
        book.active.append(row)
    book.save(path)
    return book


def fill_forward(path):
    document = read(path)
    document.write(document.frame.fill_null(strategy="forward"), path)
    return openpyxl.load_workbook(path, data_only=True)


def test_no_sheet_keeps_a_result_that_a_fill_made_stale(tmp_path):
    rows = [
        ["x", "y"],
        *([row, None if row == 3 else row * row] for row in range(30)),
        ["=SUM(A2:A31)", "=SUM(B2:B31)"],
    ]
    book = save_rows(path := tmp_path / "book.xlsx", rows)
    book.create_sheet("My totals").append(["=Sheet!A32", "=Sheet!B32", "=B1*2", "=SUM(Sheet:Last!B5)", "=1+1"])
    book.create_sheet("Last").append(["='My totals'!C1"])
    book.save(path)
    for number in 1, 2, 3:
        rewrite(path, f"xl/worksheets/sheet{number}.xml", lambda xml: re.sub("<v ?/>|<v></v>", "<v>7</v>", xml))
    results = [[cell.value for cell in sheet[sheet.max_row]] for sheet in fill_forward(path)]
    assert results == [[7, None], [7, None, None, None, 7], [None]]
    assert openpyxl.load_workbook(path)["Last"]["A1"].value == "='My totals'!C1"


def test_a_fill_among_iso_dates_is_a_date(tmp_path):
    save_rows(path := tmp_path / "book.xlsx", [["x", "day"], [1, dt.date(2021, 3, 4)], [2, None]], iso_dates=True)
    assert fill_forward(path).active["B3"].value == dt.datetime(2021, 3, 4)


@pytest.mark.parametrize(("area", "expected"), [("A3:B3", [[2, None], [2, 6]]), ("A3:B4", [[2, None], [2, None]])])
def test_a_cell_that_a_merge_hides_is_not_filled(area, expected, tmp_path):
    book = save_rows(path := tmp_path / "book.xlsx", [["x", "y", "z"], [1, 5, 7], [2, None, 3], [2, 6, 1], [4, 8, 2]])
    book.active.merge_cells(area)
    book.save(path)
    fill_forward(path)
    assert read(path).frame[1:3, :2].rows() == list(map(tuple, expected))


def test_part_names_in_another_case_and_empty_styles(tmp_path):
    save_rows(path := tmp_path / "book.xlsx", [["x", "y"], [1, 5], [2, None]])
    rewrite(path, "xl/worksheets/sheet1.xml", lambda xml: xml.replace(' t="n"', ' s="" t="n"'))
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name.replace("styles", "Styles").replace("sheet1", "Sheet1"), data)
    document = read(path)
    document.write(document.frame.fill_null(6), path)
    assert read(path).frame.rows() == [(1, 5), (2, 6)]


@pytest.mark.parametrize("cells", ['<c r="XFE1"><v>1</v></c>', '<c r="AAAAA1"/>', "<c><v>1</v></c>" * 200_000], ids=len)
def test_a_sheet_of_too_many_columns(cells, tmp_path):
    save_rows(path := tmp_path / "book.xlsx", [["x", "y"], [1, 5]])
    rewrite(path, "xl/worksheets/sheet1.xml", lambda xml: xml.replace("</row>", cells + "</row>", 1))
    with pytest.raises(InputError, match="limit of 16,384 columns"):
        read(path)
