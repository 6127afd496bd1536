"""Typed formats, and conversion between formats."""

import datetime as dt
import json

import numpy as np
import polars as pl
import pyreadstat
import pytest
from polars.testing import assert_frame_equal

from unmiss import InputError
from unmiss.files import ReadOptions, read, write_frame

TABLE = pl.DataFrame(
    {
        "count": [3, None, 12, 5],
        "size": [0.25, 1.5e-12, None, 7.0],
        "colour": ["dark red", None, 'it\'s, "blue"', "dark red"],
        "code": ["007", "012", "007", None],
        "day": [dt.date(2021, 3, 4), None, dt.date(2021, 3, 6), dt.date(2020, 1, 1)],
        "moment": [dt.datetime(2021, 3, 4, 5, 6, 7), dt.datetime(2021, 3, 4), None, dt.datetime(2022, 1, 1, 12)],
    }
)
SUFFIXES = [
    ".csv",
    ".tsv",
    ".txt",
    ".csv.gz",
    ".parquet",
    ".arrow",
    ".xlsx",
    ".jsonl",
    ".arff",
    ".sav",
    ".zsav",
    ".dta",
]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_can_be_filled_emptied_and_converted(suffix, tmp_path):
    write_frame(TABLE, path := tmp_path / f"table [1]{suffix}")
    document = read(path)
    assert document.frame.rows() == TABLE.rows()
    filled = document.frame.fill_null(strategy="forward")
    emptied = document.frame.with_columns(pl.when(pl.int_range(4) > 0).then(pl.exclude("count")))
    for frame in (filled, emptied):
        for destination in (path, tmp_path / "other.parquet", tmp_path / "other.csv"):
            document.write(frame, destination)
            assert read(destination).frame.rows() == frame.rows()


def test_parquet_keeps_its_types_and_unfilled_cells(tmp_path):
    table = pl.DataFrame(
        {
            "small": pl.Series([1, -99, None], dtype=pl.Int8),
            "single": pl.Series([0.5, float("nan"), -99.9], dtype=pl.Float32),
            "level": pl.Series(["a", None, "b"], dtype=pl.Enum(["b", "a"])),
            "digits": ["1", "", "2"],
            "nested": [[1], None, [2, 3]],
            "price": pl.Series(["1.10", None, "2.20"]).cast(pl.Decimal(5, 2)),
        }
    )
    table.write_parquet(path := tmp_path / "table.parquet")
    document = read(path, ReadOptions(na=((None, "-99"), (None, "-99.9"))))
    assert document.frame.schema == table.schema
    assert document.frame.null_count().row(0) == (2, 2, 1, 1, 1, 1)
    document.write(document.frame.with_columns(pl.col("level").fill_null("b")), path)
    assert_frame_equal(pl.read_parquet(path), table.with_columns(pl.col("level").fill_null("b")))
    document.write(document.frame, tmp_path / "table.csv")
    assert read(tmp_path / "table.csv").frame["nested"].drop_nulls().to_list() == ["[1]", "[2, 3]"]


def test_npy_keeps_its_type_and_refuses_objects(tmp_path):
    np.save(path := tmp_path / "table.npy", np.array([[1, np.nan], [3, 4]], ">f4"))
    document = read(path)
    document.write(document.frame.fill_null(2), path)
    np.testing.assert_array_equal(np.load(path), np.array([[1, 2], [3, 4]], np.float32), strict=True)
    np.save(path, np.array([{}, 1], object))
    with pytest.raises(InputError, match="array of numbers"):
        read(path)
    with pytest.raises(InputError, match="only numbers"):
        write_frame(TABLE, path)


def test_json_lines_change_only_where_filled(opened, written):
    text = '{"a": 1.50, "b": "x", "c": {"k": [1.0]}}\r\n\n{"b":null , "a" : "NA"}\n{}\n'
    document = opened(text, "table.jsonl")
    assert document.frame["a"].to_list() == [1.5, None, None]
    filled = document.frame.with_columns(pl.col("a").fill_null(2.0), pl.col("b").fill_null('é"'))
    expected = '{"a": 1.50, "b": "x", "c": {"k": [1.0]}}\r\n\n{"b":"é\\"" , "a" : 2.00}\n{"a":2.00,"b":"é\\""}\n'
    assert written(document, filled, "out.jsonl") == expected
    nested = written(document, document.frame.fill_null(strategy="forward"), "out.jsonl")
    assert json.loads(nested.splitlines()[-1])["c"] == {"k": [1.0]}
    with pytest.raises(InputError, match="Line 2 is not one JSON object"):
        opened('{"a": 1}\n{"a": ', "table.jsonl")


def test_arff_keeps_comments_and_declares_new_levels(opened, written):
    head = "% about\n@RELATION r\n@attribute 'the size' REAL\n@attribute grade {1, 2,'?'}\n@data\n"
    document = opened(head + "1.50, 1 % first\n?, '?'\n2.25, ?\n", "table.arff")
    assert document.frame.rows() == [(1.5, "1"), (None, "?"), (2.25, None)]
    assert document.categorical == ["grade"]
    filled = document.frame.fill_null(2.0).fill_null("top one")
    expected = head.replace("}", ",'top one'}") + "1.50, 1 % first\n2.00, '?'\n2.25, 'top one'\n"
    assert written(document, filled, "out.arff") == expected


def test_arff_keeps_the_weights_of_rows(opened, written):
    head = "@relation r\n@attribute a numeric\n@attribute b {x,y}\n@data\n"
    document = opened(head + "1,x,{0.5}\n?,? {2} % heavy\n3,'y', {1e-3}\n4,y\n", "table.arff")
    assert document.frame.rows() == [(1, "x"), (None, None), (3, "y"), (4, "y")]
    assert "weights" in document.notes[0]
    filled = document.frame.fill_null(strategy="forward")
    assert written(document, filled, "out.arff") == head + "1,x,{0.5}\n1,x {2} % heavy\n3,'y', {1e-3}\n4,y\n"


def test_arff_draws_keep_declarations_and_weights(opened, tmp_path):
    document = opened("@relation r\n@attribute b {y,z,x}\n@data\nx,{2}\n?", "table.arff")
    document.write_stacked([document.frame.fill_null("w")], path := tmp_path / "draws.arff")
    head = "@relation r\n@attribute .imp numeric\n@attribute .id numeric\n@attribute b {y,z,x,w}\n@data\n"
    assert path.read_text() == head + "0,1,x,{2}\n0,2,?\n1,1,x,{2}\n1,2,w\n"


@pytest.mark.parametrize(
    ("pattern", "cell", "value"),
    [
        ("", "2021-03-04T05:06:07", dt.datetime(2021, 3, 4, 5, 6, 7)),
        ("dd/MM/yyyy", "03/04/2021", dt.date(2021, 4, 3)),
        ("'M/d/yy'", "3/4/62", dt.date(1962, 3, 4)),
        ("yyyyMMdd % compact", "20210304", dt.date(2021, 3, 4)),
        ("yyyy-MM", "2021-03", dt.date(2021, 3, 1)),
        ("\"EEE d MMM yyyy 'at' h:mm a\"", "'Thu 4 Mar 2021 at 5:06 PM'", dt.datetime(2021, 3, 4, 17, 6)),
        ("HH:mm:ss.SSS", "05:06:07.080", dt.time(5, 6, 7, 80_000)),
        ("yyyy-MM-dd_HH:mmXXX", "2021-03-04_05:30+05:30", dt.datetime(2021, 3, 4, tzinfo=dt.UTC)),
    ],
)
def test_arff_dates_follow_their_declared_format(pattern, cell, value, opened, written):
    head = f"@relation r\n@attribute on DATE {pattern}\n@data\n"
    document = opened(f"{head}{cell}\n?\n", "table.arff")
    assert document.frame["on"].to_list() == [value, None]
    assert written(document, document.frame.fill_null(strategy="forward"), "out.arff") == f"{head}{cell}\n{cell}\n"


def test_spss_keeps_labels_and_declared_codes(tmp_path):
    table = pl.DataFrame({"vote": [1.0, 2.0, 9.0, 9.0], "income": [10.0, 98.0, 30.0, None]})
    labels = {"vote": {1.0: "yes", 2.0: "no", 9.0: "refused"}, "income": {98.0: "unsure"}}
    missing = {"vote": [9.0], "income": [{"lo": 97.0, "hi": 99.0}]}
    path = tmp_path / "table.sav"
    pyreadstat.write_sav(table, path, "Poll", ["Vote", "Income"], variable_value_labels=labels, missing_ranges=missing)
    document = read(path)
    assert document.frame.null_count().row(0) == (2, 2)
    assert document.categorical == ["vote"]
    document.write(document.frame.with_columns(vote=pl.Series([1.0, 2.0, 2.0, None])), path)
    values, meta = pyreadstat.read_sav(path, user_missing=True, output_format="dict")
    assert values == {"vote": [1.0, 2.0, 2.0, 9.0], "income": [10.0, 98.0, 30.0, None]}
    assert (meta.file_label, meta.column_labels, meta.variable_value_labels) == ("Poll", ["Vote", "Income"], labels)
    assert meta.missing_ranges["income"] == missing["income"]


@pytest.mark.parametrize("vote", [[1, 2, 2, None], [1, 2, 2, 1]])
def test_stata_keeps_labels_and_extended_missing_values(vote, tmp_path):
    table = pl.DataFrame([pl.Series("vote", [1, 2, "a", "a"], pl.Object)])
    path, labels = tmp_path / "table.dta", {"vote": {1: "yes", 2: "no", "a": "refused"}}
    pyreadstat.write_dta(table, path, variable_value_labels=labels, missing_user_values={"vote": ["a"]})
    document = read(path)
    assert document.frame["vote"].to_list() == [1, 2, None, None]
    document.write(pl.DataFrame({"vote": vote}), path)
    values, meta = pyreadstat.read_dta(path, user_missing=True, output_format="dict")
    assert values["vote"] == [value or "a" for value in vote]
    assert meta.variable_value_labels == labels


def test_names_are_made_legal_for_spss(tmp_path):
    write_frame(pl.DataFrame({"Mass (g)": [1], "mass_g": [2], ".imp": [3], "by": [4]}), path := tmp_path / "table.sav")
    _, meta = pyreadstat.read_sav(path, output_format="dict")
    assert meta.column_names_to_labels == {"Mass_g": "Mass (g)", "mass_g_2": "mass_g", "imp": ".imp", "v_by": "by"}


def test_stacked_draws_are_plain_csv_with_na(opened, tmp_path):
    document = opened("Title\na;b\n1,5;x\n;y\n2,5;\n")
    document.write_stacked([document.frame.fill_null(strategy="forward")], path := tmp_path / "draws.csv")
    assert path.read_text() == ".imp,.id,a,b\n0,1,1.5,x\n0,2,NA,y\n0,3,2.5,NA\n1,1,1.5,x\n1,2,1.5,y\n1,3,2.5,y\n"


@pytest.mark.parametrize(
    ("name", "shape", "gaps"),
    [
        ("AirQualityUCI.csv", (9357, 15), 16_701),
        ("AirQualityUCI.xlsx", (9357, 15), 16_701),
        ("AmesHousing.tsv", (2930, 82), 719),
        ("electric.sav", (240, 13), 160),
        ("horse-colic.data", (300, 28), 1605),
        ("house-votes-84.data", (435, 17), 392),
        ("penguins_raw.csv", (344, 17), 336),
        ("soybean.arff", (683, 36), 2337),
        ("titanic3.xls", (1309, 14), 3855),
    ],
)
def test_public_files(name, shape, gaps, data_folder, tmp_path):
    document = read(data_folder / "incomplete" / name, ReadOptions(na=((None, "-200"),) * name.startswith("Air")))
    assert (document.frame.shape, sum(document.frame.null_count().row(0))) == (shape, gaps)
    filled = document.frame.fill_null(strategy="forward").fill_null(strategy="backward")
    document.write(filled, path := tmp_path / (name + "x" * name.endswith(".xls")))
    assert_frame_equal(read(path).frame, filled)
