"""`NA`, `N/A` and a dash are judged by the file and by their column, and formula-like labels stay verbatim."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import run

from unmiss import Imputer, InputError
from unmiss.files import read

ROW_COUNT = 120


def make_csv(cells, marker=""):
    """Return a file with `cells`, repeated, in column `c`, and with `marker` in a tenth of column `y`."""
    lines = (
        f"{row / 7:.2f},{marker if marker is not None and row % 10 == 3 else 70 + row % 9},{cells[row % len(cells)]}\n"
        for row in range(ROW_COUNT)
    )
    return "x,y,c\n" + "".join(lines)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("cells", "marker", "expected"),
    [
        (["EU", "APAC", "NA"], "", ["EU", "APAC", "NA"]),
        (['"EU"', '"NA"'], "NA", ["EU", "NA"]),
        (['"EU"', '"NA"', "NA"], "NA", ["EU", "NA", None]),
        (['"EU"', '"APAC"', "NA"], "NA", ["EU", "APAC", None]),
        (["M", "F", "NA"], "NA", ["M", "F", None]),
        (["YES", "NO", "NA"], "NA", ["YES", "NO", None]),
        (["NA", *["CA", "NY", "TX"] * 3], "NA", [None, "CA"]),
        (["yes", "no", "N/A"], "", ["yes", "no", "N/A"]),
        (["yes", "no", "n/a", ""], None, ["yes", "no", "n/a", None]),
        (['"yes"', '"N/A"', "NA"], "NA", ["yes", "N/A", None]),
        (["N/A", *["yes", "no", "no"] * 3], "N/A", [None, "yes"]),
        (["red", "green", "N/A"], "N/A", ["red", "green", None]),
        (["red", "green", "N/A"], None, ["red", "green", None]),
        (["N/A", "1", "5"], "N/A", [None, 1]),
        (["N/A", "170", "182"], "", [None, 170]),
        (["-", "3.5", "0.2"], "-", [None, 3.5]),
        (["-", "3.5", "0.2"], None, [None, 3.5]),
        (["-", "98.1", "101.3"], "", [None, 98.1]),
        ([" $-   ", '" $1,200.50 "', " $(3.00)"], "", [0, 1200.5, -3]),
    ],
)
def test_decided(cells, marker, expected, opened):
    assert opened(make_csv(cells, marker)).frame["c"].head(len(expected)).to_list() == expected


@pytest.mark.parametrize(
    ("cells", "marker", "value"),
    [
        (["NA", *["EU", "APAC", "LATAM"] * 3], "NA", "NA"),
        (["NA", "K", "CL"], "NA", "NA"),
        (["N/A", "yes", "no"], "N/A", "N/A"),
        (["N/A", "Agree", "Disagree"], None, "N/A"),
        (["-", '"1,200.50"', "800.25"], "", 0),
        (["N/A", "1", "2", "5"], "", "N/A"),
        ([" -   ", " 500.00 ", " 510.00 "], None, 0),
        (["-", "$500.00", "$510.00"], None, 0),
        (["\u2013", "3", "12"], "..", 0),
    ],
)
def test_ambiguous(cells, marker, value, opened):
    content, text = make_csv(cells, marker), cells[0].strip()
    with pytest.raises(InputError, match=f"--na '?c={text}.*--keep '?c={text}"):
        opened(content)
    assert opened(content, na=(("c", text),)).frame["c"][0] is None
    for column in "c", None:
        assert opened(content, keep=((column, text),)).frame["c"][0] == value


@pytest.mark.parametrize("option", ["--na", "--keep"])
@pytest.mark.parametrize(("cells", "marker"), [(["NA", "EU", "APAC"], "NA"), (["-", '"1,200.50"', "800.25", ""], "")])
def test_a_saved_model_keeps_the_answer(option, cells, marker):
    Path("in.csv").write_text(make_csv(cells, marker))
    run("fit", "in.csv", "-o", "model", option, f"c={cells[0]}")
    run("fill", "in.csv", "-o", "out.csv", "--model", "model")
    filled = pd.read_csv("out.csv", keep_default_na=False, dtype=str)["c"]
    assert (filled[:: len(cells)] == cells[0]).all() == (option == "--keep")
    assert (filled != "").all()


def test_a_label_na_keeps_its_quotes_in_fills_and_draws():
    Path("in.csv").write_text(make_csv(["EU", '"NA"', '"NA"', '"NA"', "NA"], "NA"))
    run("fill", "in.csv", "-o", "out.csv", "--method", "mode")
    assert Path("out.csv").read_text().count('"NA"') == 4 * ROW_COUNT // 5
    run("fill", "in.csv", "-o", "draws.csv", "--draws", 2)
    assert read("draws.csv").frame["c"].head(5).to_list() == ["EU", "NA", "NA", "NA", None]


def test_n_a_beside_nulls_in_a_typed_file_is_a_label():
    pl.DataFrame({"x": [1.0, None, 3.0], "c": ["yes", "N/A", "no"]}).write_parquet("in.parquet")
    assert read("in.parquet").frame["c"].to_list() == ["yes", "N/A", "no"]


def test_a_dash_beside_nulls_in_a_frame_is_ambiguous():
    rows = np.arange(ROW_COUNT)
    table = pd.DataFrame(
        {"x": np.where(rows % 9, rows, np.nan), "c": [str(row % 50) if row % 3 else "-" for row in rows]}
    )
    with pytest.raises(InputError, match=r"missing_values=\['-'\].*keep=\['-'\]"):
        Imputer().fit(table)
    assert Imputer(keep="-").fit_transform(table)["c"].equals(table["c"])
    assert "-" not in set(Imputer(missing_values="-").fit_transform(table)["c"])


def test_labels_that_a_csv_file_holds_are_written_verbatim():
    Path("in.csv").write_text(make_csv(["+ve", "-ve", "=ve", "+ve", ""]))
    run("fill", "in.csv", "-o", "out.tsv", "--cells", "cells.csv")
    run("fill", "in.csv", "-o", "draws.csv", "--draws", 2)
    run("screen", "in.csv", "--target", "x", "--top", 2, "-o", "ranking.csv", "--keep-top", "top.csv")
    for name in "out.tsv", "cells.csv", "draws.csv", "top.csv":
        assert "+ve" in Path(name).read_text()
        assert "'" not in Path(name).read_text()


@pytest.mark.parametrize(("label", "expected"), [("+ve", "+ve"), ("=1+1", "'=1+1"), ("+cmd|x", "'+cmd|x")])
def test_a_label_from_a_saved_model_is_escaped_unless_it_is_a_signed_word(label, expected):
    Path("in.csv").write_text(make_csv([label, label, "other"]))
    Path("new.csv").write_text("x,y,c\n1.5,70,\n")
    run("fit", "in.csv", "-o", "model", "--method", "mode")
    run("fill", "new.csv", "-o", "out.csv", "--model", "model")
    assert Path("out.csv").read_text() == f"x,y,c\n1.5,70,{expected}\n"


def test_a_fill_never_equals_a_named_marker(opened, written):
    document = opened("x,y\n1,1.5\n2,0\n3,-2.5\n4,0\n", na=(("y", "0"),))
    filled = document.frame.with_columns(y=pl.Series([1.5, 0.04, -2.5, -0.01]))
    assert written(document, filled) == "x,y\n1,1.5\n2,0.1\n3,-2.5\n4,-0.1\n"
    x = np.linspace(-1, 1, 201)
    table = pd.DataFrame({"x": x, "y": np.rint(99 + 20 * x)})
    assert Imputer(missing_values=99, rules=False).fit_transform(table)["y"][table["y"] == 99].isin([98, 100]).all()
