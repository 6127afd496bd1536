"""The same table, saved in the ways that people save it."""

import datetime as dt
import gzip

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from unmiss import InputError

CLEAN = """city,price,rooms,sold
Lyon,1250.5,3,2021-03-14
Nice,980.25,,2021-04-02
Lyon,,2,2021-05-30
,410.0,1,
Nice,2300.75,4,2021-07-01
"""
TABLE = pl.DataFrame(
    {
        "city": ["Lyon", "Nice", "Lyon", None, "Nice"],
        "price": [1250.5, 980.25, None, 410.0, 2300.75],
        "rooms": [3, None, 2, 1, 4],
        "sold": [dt.date(2021, 3, 14), dt.date(2021, 4, 2), dt.date(2021, 5, 30), None, dt.date(2021, 7, 1)],
    }
)
LINES = CLEAN.splitlines()


def each_cell(change, separator=","):
    return "".join(separator.join(map(change, line.split(","))) + "\n" for line in LINES)


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_cell(lambda cell: f'"{cell.replace(".", ",")}"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": each_cell(lambda cell: cell or "?", " "),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "all quoted": each_cell(lambda cell: f'"{cell}"'),
    "padded": each_cell(lambda cell: f" {cell}  "),
    "quoted after a space": each_cell(lambda cell: f'"{cell}"', ", "),
    "title": "House sales\n\n" + CLEAN,
    "padded title": "House sales,,,\n,,,\n" + CLEAN,
    "title with commas": "Sales, by city, 2021\n" + CLEAN,
    "details": "Exported,2021-08-01,\nBy,the office,\n\n" + CLEAN,
    "comments": "# made in 2021\n# unit: EUR, net\n" + CLEAN,
    "group names": "Where,What,,\n" + CLEAN,
    "units": "\n".join([LINES[0], ",EUR,count,", *LINES[1:], ""]),
    "blank rows": "\n".join([*LINES[:3], "", ",", "  ", *LINES[3:], ",,,", "", ""]),
    "empty rows at both ends": "\n".join([LINES[0], ",,,", *LINES[1:], *[",,,"] * 400, ""]),
    "header ends in a separator": "\n".join([LINES[0] + ",", *LINES[1:], ""]),
    "blank after each row": CLEAN.replace("\n", "\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in LINES),
    "rows end in a separator": "\n".join([LINES[0], *(line + "," for line in LINES[1:]), ""]),
    "joined files": "\n".join([*LINES[:3], LINES[0], *LINES[3:], ""]),
    "long preamble": "sensor: on\n" * 40 + "# note\n" * 150 + CLEAN,
    "total": CLEAN + "Total,4941.5,10,\n",
    "footnote": CLEAN + "\nPrices are in thousands of euros\n",
    "source": CLEAN + "Source: the land registry,,,\n",
    "other markers": each_cell(lambda cell: cell or "#N/A"),
    "NA": each_cell(lambda cell: cell or "NA"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_reads_as_the_clean_file_and_goes_back_as_it_was(text, opened, written):
    document = opened(text)
    assert_frame_equal(document.frame, TABLE)
    assert written(document) == text
    filled = TABLE.fill_null(strategy="forward")
    assert_frame_equal(opened(written(document, filled)).frame, filled)


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_can_be_written_with_another_separator(text, opened, written):
    converted = written(opened(text), name="out.tsv")
    assert "\t" in converted
    assert_frame_equal(opened(converted, "in.tsv").frame, TABLE)


def test_gzip_in_and_out(opened, tmp_path):
    document = opened(gzip.compress(CLEAN.encode()), "table.csv.gz")
    document.write(document.frame, tmp_path / "out.csv.gz")
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == CLEAN


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_named_encoding_is_kept(encoding, opened, tmp_path):
    text = CLEAN.replace("Nice", "Nîmes")
    with pytest.raises(InputError, match="--encoding cp1252"):
        opened(text.encode(encoding))
    document = opened(text.encode(encoding), encoding=encoding)
    assert document.frame["city"][1] == "Nîmes"
    document.write(document.frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == text.encode(encoding)


def test_fill_outside_the_encoding_is_refused(opened, written):
    document = opened(CLEAN, encoding="cp1252")
    with pytest.raises(InputError, match="Cannot write 'Ł'"):
        written(document, document.frame.fill_null("Łódź"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("\n".join(LINES[1:]), ["column_1", "column_2", "column_3", "column_4"]),
        ("y,n,y\nn,n,?\ny,y,y\nn,y,n\n", ["column_1", "column_2", "column_3"]),
        ("1.5 2 ?\n2.5 3 4\n", ["column_1", "column_2", "column_3"]),
        ("Ann,,,31\nBob,2,3,40\nCat,4,5,22\n", ["column_1", "column_2", "column_3", "column_4"]),
        ("name,colour\nAnn,red\nBob,blue\n", ["name", "colour"]),
        ("country,2019,2020\nChad,1.5,1.7\nPeru,2.5,2.1\n", ["country", "2019", "2020"]),
        ("0,1,2\n0.5,0.1,0.7\n0.3,0.9,0.2\n", ["0", "1", "2"]),
        (",x\n0,1.5\n1,2.5\n", ["column_1", "x"]),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n', ["column_1", "a", "b"]),
        ("gene,101,205,150\nTP53,0.1,0.5,0.2\nMYC,0.3,0.2,0.9\n", ["gene", "101", "205", "150"]),
        ("colour,n\n#ff0000,1\n#00ff00,2\n#0000ff,\n", ["colour", "n"]),
        ("id,x,y\nA,unknown,unknown\nB,3,4\nC,4,5\nD,5,6\n", ["id", "x", "y"]),
        ("#id,x\n1,2\n2,3\n", ["#id", "x"]),
        ("full name\nAnn Lee\nBob Ray\n", ["full name"]),
        ("x\n1,5\n2,25\n", ["x"]),
    ],
)
def test_header_is_told_from_data(text, names, opened):
    frame = opened(text).frame
    assert frame.columns == names
    assert frame.height == len(text.splitlines()) - (names[-1][:7] != "column_")


def test_header_can_be_stated(opened):
    assert opened("5,3\n1,2\n", header=True).frame.columns == ["5", "3"]
    assert opened("a,b\n1,2\n", header=False).frame["column_1"].to_list() == ["a", "1"]


def test_quotes_hold_separators_and_line_ends(opened, written):
    text = 'part,note\n5" pipe,"a, b"\nnut,"say ""hi""\nthen go"\nbolt,\n'
    document = opened(text)
    assert document.frame.rows() == [('5" pipe', "a, b"), ("nut", 'say "hi"\nthen go'), ("bolt", None)]
    assert written(document, document.frame.fill_null('x,"y"')) == text[:-1] + '"x,""y"""\n'


def test_empty_line_in_a_lone_column_is_a_gap(opened, written):
    document = opened("x\n\n1\n\n3\n")
    assert document.frame["x"].to_list() == [None, 1, None, 3]
    assert written(document, document.frame.fill_null(2)) == "x\n2\n1\n2\n3\n"


def test_wide_table_of_mixed_columns(opened, written):
    cells = [("1", "2", ""), ("0,5", "", "1,25"), ("AG", "AG", "NA"), ("007", "", "012")]
    text = ";".join(f"g{i}" for i in range(2000)) + "\n"
    text += "".join(";".join(cells[i % 4][row] for i in range(2000)) + "\n" for row in (0, 1, 2) * 12)
    document = opened(text)
    assert document.frame.dtypes == [pl.Int64, pl.Float64, pl.String, pl.String] * 500
    filled = document.frame.fill_null(strategy="forward")
    assert written(document, filled).splitlines()[2].split(";") == ["2", "0,5", "AG", "007"] * 500


def test_empty_row_between_data_is_a_row(opened, written):
    text = 'x,y\n,\n1,2\n,\n\n"",""\n3,4\n,\n\n'
    document = opened(text)
    assert document.frame.rows() == [(1, 2), (None, None), (None, None), (3, 4)]
    assert written(document) == text
    assert written(document, document.frame.fill_null(0)) == "x,y\n,\n1,2\n0,0\n\n0,0\n3,4\n,\n\n"


@pytest.mark.parametrize("years", [range(1995, 2015), range(2020, 1980, -5)], ids=["rising", "falling"])
@pytest.mark.parametrize("end", ["", ","])
def test_years_are_names_even_above_rows_that_only_grow(years, end, opened, written):
    rows = [["Name", *years], *([f"Isle {n}", *(900 * n + 7 * k * k for k in range(len(years)))] for n in range(1, 9))]
    text = '"Data Source","Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
    text += "".join(",".join(f'"{cell}"' for cell in row) + end + "\n" for row in rows)
    document = opened(text)
    assert (document.frame.columns, document.n_rows) == (["Name", *map(str, years)], 8)
    assert written(document) == text


def test_notes_give_row_numbers_and_no_cells(opened):
    document = opened("sep=,\nSecret title\n\n" + CLEAN + "Secret total,4941.5,10,\n\nNote: a secret\n")
    assert document.notes == [
        "The table starts on row 4. What is above it is not data.",
        "The table ends on row 10. What is below it is not data.",
        "Row 10 is a total, kept only in the file's own format. If that is data, pass --no-totals.",
    ]
