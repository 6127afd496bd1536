"""What cells mean, and how filled ones are written."""

import datetime as dt

import polars as pl
import pytest

from unmiss import InputError
from unmiss.files.options import ColumnFormat

UTC = dt.UTC


def column(*cells):
    return "id;x\n" + "".join(f"{number};{cell}\n" for number, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "values", "fill", "spelled"),
    [
        (["1", "-20"], [1, -20], 7, "7"),
        (["1.50", "2.25"], [1.5, 2.25], 1.9, "1.90"),
        (["1.5", "2.25", "3"], [1.5, 2.25, 3.0], 2.004, "2"),
        (["12.0", "15.0"], [12.0, 15.0], 13.0, "13.0"),
        (["1,50", "2,25"], [1.5, 2.25], 1.987, "1,99"),
        (["-0.5", "0.0"], [-0.5, 0.0], -0.01, "0.0"),
        (["0.5", "9.5"], [0.5, 9.5], 0.00412, "0.0041"),
        (["0.00012", "0.5"], [0.00012, 0.5], 0.000131, "0.00013"),
        (["1.5e-9", "2e-8"], [1.5e-9, 2e-8], 3.3e-9, "3.3e-9"),
        (["0.30000000000000004", "1"], [0.1 + 0.2, 1.0], 2 / 3, "0.6666666666666666"),
        (["8.3945900000000009", "7.5", "9.1"], [8.39459, 7.5, 9.1], 8.793057015, "8.79306"),
        (["1.5625", "59949449839163"], [1.5625, 59949449839163.0], 59949449839163.0, "59949449839163"),
        (["1,234.50", "12.00"], [1234.5, 12.0], 1000.5, "1,000.50"),
        (["1.234.567", "12"], [1234567, 12], 123456, "123.456"),
        (["1\xa0234,5", "2,5"], [1234.5, 2.5], 1100.26, "1\xa0100,3"),
        (["1'234.5", "2.5"], [1234.5, 2.5], 1100.0, "1'100.0"),
        (["$5.00", "-$2.50"], [5.0, -2.5], -1.0, "-$1.00"),
        (["5,00 €", "7,25 €"], [5.0, 7.25], 6.0, "6,00 €"),
        (["12%", "7.5%"], [12.0, 7.5], 9.26, "9.3%"),
        (["70 kg", "82 kg"], [70, 82], 75, "75 kg"),
        (["(12.5)", "3.5"], [-12.5, 3.5], -2.0, "(2.0)"),
        (["12-", "3"], [-12, 3], -2, "2-"),
        (["\u22124", "3"], [-4, 3], -2, "\u22122"),
        (["9007199254740993", "1"], [2**53 + 1, 1], 2**53 - 1, str(2**53 - 1)),
        (["007", "12"], ["007", "12"], "007", "007"),
        (["12345678901234567890123", "1"], ["12345678901234567890123", "1"], "1", "1"),
        (["$5", "€5"], ["$5", "€5"], "$5", "$5"),
        (["TRUE", "False"], [True, False], False, "FALSE"),
        (['"a"', '"b"'], ["a", "b"], "b", '"b"'),
        ([" a", " b"], ["a", "b"], "b", " b"),
        (["None", "none at all"], ["None", "none at all"], "None", "None"),
        (["03/04/2021", "25/04/2021"], [dt.date(2021, 4, 3), dt.date(2021, 4, 25)], dt.date(2021, 4, 9), "09/04/2021"),
        (["3/4/21", "4/25/21"], [dt.date(2021, 3, 4), dt.date(2021, 4, 25)], dt.date(2021, 4, 9), "4/9/21"),
        (["03.04.2021"], [dt.date(2021, 4, 3)], dt.date(2021, 4, 9), "09.04.2021"),
        (["3 Jan 2021", "15 May 2021"], [dt.date(2021, 1, 3), dt.date(2021, 5, 15)], dt.date(2021, 4, 9), "9 Apr 2021"),
        (["January 13, 2021"], [dt.date(2021, 1, 13)], dt.date(2021, 4, 19), "April 19, 2021"),
        (["18.00.00", "09.30.00"], [dt.time(18), dt.time(9, 30)], dt.time(10), "10.00.00"),
        (["1:05 PM", "11:30 AM"], [dt.time(13, 5), dt.time(11, 30)], dt.time(12, 1), "12:01 PM"),
        (
            ["2021-03-04", "2021-03-05 10:30:00"],
            [dt.datetime(2021, 3, 4), dt.datetime(2021, 3, 5, 10, 30)],
            dt.datetime(2021, 3, 4, 8),
            "2021-03-04 08:00:00",
        ),
        (
            ["2021-03-04T10:00:00+05:30", "2021-03-04T10:00:00Z"],
            [dt.datetime(2021, 3, 4, 4, 30, tzinfo=UTC), dt.datetime(2021, 3, 4, 10, tzinfo=UTC)],
            dt.datetime(2021, 3, 4, 6, tzinfo=UTC),
            "2021-03-04T11:30:00+05:30",
        ),
    ],
)
def test_values_and_the_spelling_of_a_fill(cells, values, fill, spelled, opened, written):
    document = opened(column(*cells, "?"))
    read = document.frame["x"].to_list()
    assert read == [*values, None]
    assert list(map(type, read[:-1])) == list(map(type, values))
    assert written(document, document.frame.with_columns(pl.col("x").fill_null(fill))) == column(*cells, spelled)


def test_fraction_from_a_saved_model_is_not_rounded_to_a_whole_number(opened, written):
    document = opened(column("0", "1", ""))
    assert written(document, document.frame.with_columns(pl.col("x").fill_null(1 / 3))) == column("0", "1", "0.333333")


@pytest.mark.parametrize(("fill", "spelled"), [("red", "red"), (2.5, "2.5"), (dt.date(2021, 1, 2), "2021-01-02")])
def test_empty_column_takes_any_type(fill, spelled, opened, written):
    document = opened(column("", "NA"))
    assert written(document, document.frame.with_columns(x=pl.lit(fill))) == column(spelled, spelled)


def test_emptied_cells_take_the_marker_that_the_file_uses(opened, written):
    document = opened("a,b,c\n1,x,5\n?,y,6\n3,x,7\n")
    emptied = document.frame.with_columns(pl.when(pl.col("c") < 7).then(pl.col("a", "b")))
    assert written(document, emptied) == "a,b,c\n1,x,5\n?,y,6\n?,?,7\n"
    # An empty cell here would turn the NA into a label.
    document = opened("a,b\nNA,x\nu,y\n")
    assert written(document, document.frame.with_columns(b=pl.Series(["x", None]))) == "a,b\nNA,x\nu,NA\n"
    # And an empty row would be no row.
    document = opened("a,b\n1,2\n3,\n")
    assert written(document, document.frame.with_columns(a=pl.Series([1, None]))) == "a,b\n1,2\nNaN,\n"


@pytest.mark.parametrize(
    ("text", "is_gap"),
    [
        ("n,land\n1,NA\nNA,FR\n", True),
        ("n,land\n1,NA\n,FR\n", False),
        ("n,land\n1,NA\n2,FR\n", False),
        ("s,land\nx,NA\ny,FR\n", True),
        ("s,land\nx,NA\n?,FR\n", False),
        ('"n","land"\n1,NA\n2,"FR"\n', True),
    ],
)
def test_na_among_labels(text, is_gap, opened):
    document = opened(text)
    assert document.frame["land"][0] == (None if is_gap else "NA")
    assert any("NA is a" in note and "'land'" in note for note in document.notes)
    assert opened(text, keep=((None, "NA"),)).frame["land"][0] == "NA"
    assert opened(text, na=(("land", "NA"),)).frame["land"][0] is None


def test_named_markers_match_by_value_and_are_written_back(opened, written):
    text = "a;b;c;d\n-200;-200,0;-200;1900-01-01\n5;1,5;x;2020-01-01\n"
    document = opened(text, na=((None, "-200"), ("d", "1900-01-01")))
    assert document.frame.row(0) == (None, None, None, None)
    assert written(document) == text
    assert opened(text, na=((None, "-200"),), keep=(("b", "-200.0"),)).frame.row(0)[:2] == (None, -200.0)
    with pytest.raises(InputError, match="Unknown column 'e'"):
        opened(text, na=(("e", "1"),))


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["Male", "male", "Male", "MALE", "Female"], {"Male", "Female"}),
        (["New York", "New  York", "New York", "new york"], {"New York"}),
        (["Zo\xeb", "Zoe\u0308", "Zo\xeb", "Max"], {"Zo\xeb", "Max"}),
        (["M"] * 9 + ["m", "F"], {"M", "F"}),
        (["a", "A", "b", "B"] * 3, {"a", "A", "b", "B"}),
        (["AA"] * 30 + ["Aa", "aa"], {"AA", "Aa", "aa"}),
        (["AaBb", "AABb", "aabb", "AaBb", "x"], {"AaBb", "AABb", "aabb", "x"}),
    ],
)
def test_labels_are_unified_but_written_as_read(cells, labels, opened, written, tmp_path):
    document = opened(column(*cells))
    assert set(document.frame["x"]) == labels
    assert written(document) == column(*cells)
    document.write(document.frame, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet")["x"].to_list() == cells


@pytest.mark.parametrize(
    ("cells", "message", "option", "value"),
    [
        (["1.234", "950"], "--decimal", {"decimal": ","}, 1234),
        (["1,234", "2,500"], "--decimal", {"decimal": ","}, 1.234),
        (["01/02/2024", "03/04/2024"], "--day-first or --month-first", {"day_first": False}, dt.date(2024, 1, 2)),
    ],
)
def test_ambiguity_stops_and_names_the_option(cells, message, option, value, opened):
    with pytest.raises(InputError, match=f"'x'.*{cells[0]}.*{message}"):
        opened(column(*cells))
    assert opened(column(*cells), **option).frame["x"][0] == value


def test_other_columns_settle_an_ambiguous_one(opened):
    frame = opened("a;b;c;d\n1.234;0,5;01/02/2024;25/02/2024\n950;1,5;03/04/2024;26/02/2024\n").frame
    assert frame.row(0)[::2] == (1234, dt.date(2024, 2, 1))
    assert opened('a,b\n"1,3",0.5\n"2,4",1.5\n').frame["a"].to_list() == ["1,3", "2,4"]


@pytest.mark.parametrize(("good", "stray"), [("{}.5", "about 3"), ("{}.5", "3,5"), ("2021-02-1{}", "2021-02-31")])
def test_stray_cell_is_named(good, stray, opened):
    text = column(*map(good.format, range(9)), stray)
    assert any(repr(stray) in note and "--na" in note for note in opened(text).notes)
    assert opened(text, na=((None, stray),)).frame["x"].dtype != pl.String
    with pytest.raises(InputError, match=stray):
        opened(text, numeric=("x",))


def test_forced_kinds(opened, written):
    assert opened(
        column("1", "true", "2"), column_formats=(ColumnFormat("id", text=True), ColumnFormat("absent"))
    ).frame["id"].to_list() == ["0", "1", "2"]
    document = opened(column("007", "120", ""), numeric=("x",))
    assert document.frame["x"].to_list() == [7.0, 120.0, None]
    assert written(document, document.frame.with_columns(pl.col("x").fill_null(30.0))) == column("007", "120", "030")


def test_one_finer_cell_far_down_a_long_column_sets_the_decimals(opened, written):
    cells = [f"{row % 97}.5" for row in range(9_000)]
    cells[7_000], cells[8_000] = "3.125", ""
    document = opened("id,x\n" + "".join(f"a,{cell}\n" for cell in cells))
    assert written(document, document.frame.fill_null(1.23456)).splitlines()[8_001] == "a,1.235"


@pytest.mark.parametrize("unit", [" kwh", " KWH", "Kg", " ML"])
def test_a_unit_is_read_in_any_case_and_written_as_it_was(unit, opened, written):
    document = opened(column(f"30.5{unit}", f"7.2{unit}", "?"))
    assert document.frame["x"].to_list() == [30.5, 7.2, None]
    assert written(document, document.frame.fill_null(9.14)) == column(f"30.5{unit}", f"7.2{unit}", f"9.1{unit}")
