"""SPSS and Stata files keep their stored values and their dictionaries."""

import datetime as dt
import struct

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from unmiss import InputError
from unmiss.files import ReadOptions, read, write_frame

MARCH = (dt.date(2020, 3, 1) - dt.date(1582, 10, 14)).days * 86_400.0
DAYS = float((dt.date(2020, 3, 1) - dt.date(1960, 1, 1)).days)


def save(path, columns, **settings):
    (pyreadstat.write_dta if path.suffix == ".dta" else pyreadstat.write_sav)(pl.DataFrame(columns), path, **settings)
    return path


def load(path):
    reader = pyreadstat.read_dta if path.suffix == ".dta" else pyreadstat.read_sav
    return reader(path, user_missing=True, disable_datetime_conversion=True, output_format="dict")


def fill(path, out=None):
    document = read(path)
    document.write(document.frame.fill_null(strategy="forward"), out or path)
    return load(out or path)


@pytest.mark.parametrize(
    ("suffix", "display", "stored", "value"),
    [
        (".sav", "TIME8", 103_772.0, dt.timedelta(hours=28, minutes=49, seconds=32)),
        (".sav", "TIME11.2", 3_600.25, dt.time(1, 0, 0, 250_000)),
        (".sav", "DTIME11", -90.0, dt.timedelta(seconds=-90)),
        (".sav", "ADATE10", MARCH, dt.date(2020, 3, 1)),
        (".sav", "MOYR8", MARCH, dt.date(2020, 3, 1)),
        (".sav", "DATE11", MARCH + 777, dt.datetime(2020, 3, 1, 0, 12, 57)),
        (".sav", "DATETIME23.2", MARCH + 0.1, dt.datetime(2020, 3, 1, 0, 0, 0, 100_000)),
        (".sav", "DATE11", 1e300, 1e300),
        (".dta", "%tdnn/dd/CCYY", DAYS, dt.date(2020, 3, 1)),
        (".dta", "%td", DAYS + 0.5, dt.datetime(2020, 3, 1, 12)),
        (".dta", "%tcHH:MM", DAYS * 864e5 + 1, dt.datetime(2020, 3, 1, 0, 0, 0, 1000)),
        (".dta", "%tcHH:MM:SS", 3_600_000.0, dt.time(1)),
        (".dta", "%tcHH:MM:SS", 9e7, dt.timedelta(hours=25)),
        (".dta", "%tC", DAYS * 864e5 + 27_000, dt.datetime(2020, 3, 1)),
        (".dta", "%tm", 722.0, dt.date(2020, 3, 1)),
        (".dta", "%tq", -1.0, dt.date(1959, 10, 1)),
        (".dta", "%tw", 53.0, dt.date(1961, 1, 8)),
        (".dta", "%ty", 2020.0, 2020),
    ],
)
def test_times_keep_their_stored_values(suffix, display, stored, value, tmp_path):
    path = save(tmp_path / f"table{suffix}", {"when": [stored, None]}, variable_format={"when": display})
    document = read(path)
    assert document.frame["when"].to_list() == [value, None]
    document.write(document.frame, tmp_path / "table.parquet")
    assert pl.read_parquet(tmp_path / "table.parquet")["when"][0] == value
    values, meta = fill(path)
    assert (values["when"], meta.original_variable_types["when"]) == ([stored, stored], display)


def test_times_go_to_a_new_file(tmp_path):
    table = pl.DataFrame({"worked": [dt.timedelta(hours=25)], "at": [dt.time(6, 30)], "on": [dt.date(1, 1, 1)]})
    write_frame(table, tmp_path / "table.sav")
    assert read(tmp_path / "table.sav").frame.equals(table)
    write_frame(table, path := tmp_path / "table.dta")
    assert read(path).frame.row(0) == (90_000, *table.row(0)[1:])
    assert load(path)[1].column_labels[0] == "worked (seconds)"
    assert b"<release>118" in path.read_bytes()


def test_a_date_may_have_declared_codes(tmp_path):
    settings = {"variable_format": {"on": "DATE11"}, "missing_ranges": {"on": [{"lo": -np.inf, "hi": 0.0}, 99.0]}}
    document = read(path := save(tmp_path / "table.sav", {"on": [MARCH, -9.0, 99.0]}, **settings))
    assert document.frame["on"].to_list() == [dt.date(2020, 3, 1), None, None]
    document.write(pl.DataFrame({"on": [dt.date(2020, 3, 1), dt.date(2020, 3, 2), None]}), path)
    assert load(path)[0]["on"] == [MARCH, MARCH + 86_400, 99]
    document.write_stacked([], path)
    assert read(path).frame["on"].null_count() == 2


def test_nominal_is_believed_unless_it_is_said_of_everything(tmp_path):
    columns = {"region": [1.0, 7.0, 3.0] * 40, "age": [20.0 + n % 50 for n in range(120)]}
    path = save(tmp_path / "table.sav", columns, variable_measure={"region": "nominal", "age": "scale"})
    assert read(path).categorical == ["region"]
    assert read(path, ReadOptions(numeric=("region",))).categorical == []
    assert read(save(path, columns, variable_measure=dict.fromkeys(columns, "nominal"))).categorical == []


def weighted(path, **settings):
    """With a weight, a response set, and a name that pyreadstat cannot write."""
    columns = {
        "essay": ["é" * 300, "", "b"],
        "w": [1.5, 2.0, 1.0],
        "Q1": [1.0, None, 0.0],
        "town": ["Århus C", "", "b"],
    }
    data = bytearray(save(path, columns, note="From 2020", **settings).read_bytes().replace(b"Q1", b"@1"))
    struct.pack_into("<i", data, 76, 77)
    sets = b"$set=C 3 Set w town\n"
    end = data.index(struct.pack("<2i", 999, 0))
    path.write_bytes(data[:end] + struct.pack("<4i", 7, 7, 1, len(sets)) + sets + data[end:])
    return path


@pytest.mark.parametrize("row_compress", [False, True])
def test_spss_keeps_its_whole_dictionary(row_compress, tmp_path):
    before = weighted(path := tmp_path / "table.sav", row_compress=row_compress).read_bytes()
    expected = {"essay": ["é" * 300] * 2 + ["b"], "w": [1.5, 2, 1], "@1": [1, 1, 0], "town": ["Århus C"] * 2 + ["b"]}
    assert fill(path, tmp_path / "table.zsav")[0] == expected
    assert fill(tmp_path / "table.zsav", tmp_path / "back.sav")[0] == expected
    assert fill(path)[0] == expected
    assert path.read_bytes().startswith(before[: before.index(struct.pack("<2i", 999, 0))])


def test_what_a_new_dictionary_would_lack_is_said(tmp_path):
    document = read(weighted(tmp_path / "table.sav"))
    note, _ = document.write_stacked([document.frame], out := tmp_path / "out.sav")
    assert "weighting, response sets" in note
    assert load(out)[1].notes == ["From 2020"]
    with pytest.raises(InputError, match=r"does not fit.*weighting"):
        document.write(document.frame.fill_null("longer than the variable"), out)


@pytest.mark.parametrize("byteorder", ["<", ">"])
@pytest.mark.parametrize("version", [114, 117, 118, 119])
def test_stata_keeps_its_version_types_and_text(version, byteorder, tmp_path):
    table = pd.DataFrame(
        {
            "small": pd.array([3, None, 5], "Int8"),
            "single": np.array([0.1, np.nan, 2], "f4"),
            "town": ["Århus", "", "b"],
            "essay": ["long", "", "other"],
            "arm": pd.Categorical(["é", None, "b"]),
        }
    )
    # Older releases of ReadStat cannot read the long texts of 119.
    settings = {"convert_strl": ["essay"]} if version in (117, 118) and byteorder == "<" else {}
    table.to_stata(path := tmp_path / "table.dta", version=version, byteorder=byteorder, write_index=False, **settings)
    before, (_, meta) = path.read_bytes(), load(path)
    values, after = fill(path)
    assert path.read_bytes()[:100] == before[:100]
    assert after.readstat_variable_types == meta.readstat_variable_types
    expected = table.replace("", None).ffill().to_dict("list")
    assert pd.read_stata(path).to_dict("list") == expected
    assert values["essay"] == expected["essay"]


def test_a_long_text_fills_only_its_own_gap(tmp_path):
    path = save(tmp_path / "table.dta", {"essay": ["a" * 3000, "", ""]}, version=14)
    read(path).write(pl.DataFrame({"essay": ["a" * 3000, "b", None]}), path)
    assert load(path)[0] == {"essay": ["a" * 3000, "b", ""]}


def test_stata_widens_a_type_for_a_fill_that_needs_it(tmp_path):
    table = pd.DataFrame({"small": pd.array([3, None], "Int8")})
    table.to_stata(path := tmp_path / "table.dta", version=117, write_index=False)
    read(path).write(pl.DataFrame({"small": [3, 101]}), path)
    assert load(path)[0] == {"small": [3, 101]}
    assert b"<release>117" in path.read_bytes()


@pytest.mark.parametrize("first", [".sav", ".dta"])
@pytest.mark.parametrize("second", [".sav", ".dta"])
def test_draws_keep_labels_formats_and_the_own_id(first, second, tmp_path):
    columns = {"id": [507, 503], "arm": [1, None], "on": [dt.date(2020, 3, 1), None]}
    labels, display = {"arm": {0: "placebo", 1: "drug"}}, "%tdCCYY" if first == ".dta" else "ADATE10"
    settings = {"column_labels": {"arm": "Arm"}, "variable_value_labels": labels, "variable_format": {"on": display}}
    document = read(save(tmp_path / f"table{first}", columns, **settings))
    out = tmp_path / f"out{second}"
    (note,) = document.write_stacked([document.frame.fill_null(strategy="forward")], out)
    assert ("BY Imputation_" if second == ".sav" else "flong, m(imp) id(id_2) imputed(arm on)") in note
    assert read(out).frame.to_dict(as_series=False) == {
        **({"Imputation_": [0, 0, 1, 1]} if second == ".sav" else {}),
        "imp": [0, 0, 1, 1],
        "id_2": [1, 2, 1, 2],
        "id": [507, 503] * 2,
        "arm": [1, None, 1, 1],
        "on": [dt.date(2020, 3, 1), None, dt.date(2020, 3, 1), dt.date(2020, 3, 1)],
    }
    _, meta = load(out)
    assert (meta.variable_value_labels, meta.column_names_to_labels["arm"]) == (labels, "Arm")
    assert (meta.original_variable_types["on"] == display) == (first == second)


@pytest.mark.parametrize("version", [117, 118, 119])
def test_long_texts_are_rebuilt_whichever_cell_owned_them(version, tmp_path):
    rng, path = np.random.default_rng(version), tmp_path / "table.dta"
    table = pd.DataFrame(rng.choice(["alpha", "beta", "gamma", ""], (30, 2)), columns=["a", "b"])
    table.loc[0, "a"] = "confidential"
    table.to_stata(path, version=version, convert_strl=["a", "b"], write_index=False)
    expected = table.replace("", "beta").mask((rng.random((30, 2)) < 0.3) & (table != ""), "")
    expected.loc[:1, "a"] = ["", "" if table["a"][1] else "beta"]
    document = read(path)
    document.write(pl.from_pandas(expected).select(pl.all().replace("", None)), path)
    assert pd.read_stata(path).equals(expected)
    assert load(path)[0] == expected.to_dict("list")
    assert b"confidential" not in path.read_bytes()
    assert path.read_bytes().count(b"GSO") == 3


@pytest.mark.parametrize(("value", "expected"), [(-127, "int8"), (100, "int8"), (-128, "int32"), (101, "int32")])
def test_a_stata_byte_is_widened_only_outside_its_range(value, expected, tmp_path):
    pd.DataFrame({"a": pd.array([1, None], "Int8")}).to_stata(path := tmp_path / "t.dta", write_index=False)
    document = read(path)
    document.write(document.frame.fill_null(value), path)
    values, meta = load(path)
    assert (values["a"], meta.readstat_variable_types["a"]) == ([1, value], expected)


@pytest.mark.parametrize(("suffix", "length"), [(".dta", 80), (".sav", 127)])
def test_a_long_name_is_truncated_between_characters(suffix, length, tmp_path):
    write_frame(pl.DataFrame({"é" * 300: [1.0], "b": [2.0]}), path := tmp_path / f"table{suffix}")
    assert load(path)[1].column_labels[0] == "é" * length


def test_stata_header(tmp_path):
    table, path = pd.DataFrame({"a": [1.5, None]}), tmp_path / "table.dta"
    table.to_stata(path, version=114, write_index=False, data_label=" " * 42 + "MSF")
    assert fill(path)[0] == {"a": [1.5, 1.5]}
    table.to_stata(path, version=118)
    path.write_bytes(path.read_bytes().replace(b"<release>118", b"<release>121"))
    with pytest.raises(InputError, match="format 121"):
        read(path)


def test_a_fill_is_never_a_declared_missing_code(tmp_path):
    ranges = {"a": [{"lo": 97.0, "hi": 98.0}, 99.0], "b": [{"lo": float("-inf"), "hi": -1.0}]}
    columns = {"a": [90.0, 91.0, 120.0, None, 99.0, 98.0], "b": [0.0, 1.0, 2.0, None, -9.0, -1.0]}
    document = read(path := save(tmp_path / "table.sav", columns, missing_ranges=ranges))
    fills = pl.DataFrame({"a": [99.0, 98.0, 95.0], "b": [-1.0, -5.0, 3.0]})
    document.write(pl.concat([document.frame.head(3), fills]), path)
    assert read(path).frame.tail(3).rows() == [(100, 0), (96, 0), (95, 3)]


def test_draws_keep_the_width_of_a_string(tmp_path):
    path = save(
        tmp_path / "table.sav", {"hand": ["R", "PADDING"], "x": [1.0, None]}, missing_ranges={"hand": ["REFUSED"]}
    )
    path.write_bytes(path.read_bytes().replace(b"PADDING", b"L      "))
    document = read(path)
    document.write_stacked([document.frame.fill_null(2.0)], path)
    values, meta = load(path)
    assert (values["hand"], meta.original_variable_types["hand"]) == (["R", "L"] * 2, "A7")
