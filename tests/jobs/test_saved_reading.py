"""`fill --model` reads a new file as the fit read its own, however little the new file shows."""

from pathlib import Path

import numpy as np
import pytest
from commands import n_filled, run

import unmiss


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(header, rows, *options):
    Path("old.csv").write_text("\n".join([header] * bool(header) + rows * 10))
    run("fit", "old.csv", "-o", "model", "--method", "mode", *options)


def fill(text, *options, status=0):
    Path("new.csv").write_text(text)
    result = run("fill", "new.csv", "--model", "model", "-o", "out.csv", *options, status=status)
    return result if status else Path("out.csv").read_text()


def test_na_stays_a_gap_where_it_was_one():
    fit("size,sex", ["1,male", "NA,male", "3,female"])
    assert fill("size,sex\n3,NA\n") == "size,sex\n3,male\n"
    assert fill("size,sex\n3,NA\n", "--keep", "NA") == "size,sex\n3,NA\n"


def test_na_stays_a_label_where_it_was_one():
    fit("size,alley,roof", ["1,paved,flat", "1,paved,flat", ",NA,tile", "4,paved,flat"])
    assert fill("size,alley,roof\nNA,NA,NA\n") == "size,alley,roof\n1,NA,NA\n"
    assert fill("size,alley,roof\n1,NA,NA\n", "--na", "NA") == "size,alley,roof\n1,paved,flat\n"


def test_a_kept_marker_stays_a_label():
    fit("size,answer", ["1,yes", "2,yes", "3,?"], "--keep", "answer=?")
    assert fill("size,answer\n2,?\n") == "size,answer\n2,?\n"


def test_labels_in_another_case_or_spacing_are_the_learned_ones():
    Path("old.csv").write_text("town,gene,size\n" + "New York,AA,10\nOslo,AA,50\nOslo,Aa,50\nOslo,aa,50\n" * 30)
    run("fit", "old.csv", "-o", "model")
    assert fill("town,gene,size\nnew  YORK ,AA,\n") == "town,gene,size\nnew  YORK ,AA,10\n"
    assert fill("town,gene,size\nOSLO,aa,\n,aa,50\n") == "town,gene,size\nOSLO,aa,50\nOslo,aa,50\n"


def test_empty_and_whole_columns_keep_their_kind_and_spelling():
    fit("price;day;zip;paid", ["1,25;14/03/2021;A1;true", "1,25;14/03/2021;A1;true", "1,25;14/03/2021;007;false"])
    header = "price;day;zip;paid\n"
    assert fill(header + ";;007;\n") == header + "1,25;14/03/2021;007;true\n"
    assert fill(header + "3;01/02/2021;12;true\n;;;false\n").endswith("\n1,25;14/03/2021;A1;false\n")
    assert fill(header + "1,234;01/02/2021;;true\n").endswith("\n1,234;01/02/2021;A1;true\n")


def test_a_marker_or_its_column_may_be_absent():
    fit("a,b", ["1,5", "1,-9", "2,5", "1,6"], "--na", "b=-9", "--na", "unknown")
    assert fill("a,b\n2,6\n") == "a,b\n2,6\n"
    assert fill("b,a\n-9,unknown\n") == "b,a\n5,1\n"
    assert fill("a,b\n2,-9\n", "--keep", "-9") == "a,b\n2,-9\n"
    assert "It lacks 'b'" in fill("a\n2\n", status=2)


def test_a_lone_row_is_a_header_only_if_the_fit_had_one():
    fit("", ["yes,left", "yes,left", "no,right"])
    assert fill("no,?\n") == "no,left\n"
    assert fill("column_1,column_2\nno,\n") == "column_1,column_2\nno,left\n"
    fit("7,3", ["1.5,2.5", "1.5,2.5"], "--header")
    assert fill("7,3\n4,\n") == "7,3\n4,2.5\n"


def test_a_model_of_an_array_brings_its_markers_by_position():
    unmiss.baselines.ModeImputer(missing_values=-9).fit(np.array([[1, 2.5], [1, 2.5], [3, -9]])).save("model")
    Path("new.csv").write_text("a,b\n3,-9\n1,2\n")
    assert n_filled(run("fill", "new.csv", "--model", "model", "-o", "out.csv")) == {"b": 1}
    assert Path("out.csv").read_text() == "a,b\n3,2.5\n1,2\n"


def test_an_empty_column_keeps_its_unit_sign():
    fit("size,price,share", ["1,$10,2.5%", "2,$30,4.5%", "3,$20,3.5%"])
    assert fill("size,price,share\n1,,\n") == "size,price,share\n1,$20,3.5%\n"
