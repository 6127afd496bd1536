"""Limits of detection in files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import invoke, run
from samples import intensities, water

from unmiss.files import streaming

TABLE, NITRATE = water(120)
LOW, GAPS = TABLE["nitrate"] == "<0.25", TABLE["nitrate"].isna()
PROTEINS = (2 ** intensities(150, 6)[1]).round(1).rename_axis("protein")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("streamed", [False, True])
def test_decimal_commas_and_several_spellings(monkeypatch, streamed):
    monkeypatch.setattr(streaming, "LARGE_BYTES", 1 if streamed else 10**9)
    cells = TABLE["nitrate"].mask(LOW, np.resize(["< 0.25", "≤0.25", "<LOQ"], len(LOW))).str.replace(".", ",")
    TABLE.assign(nitrate=cells).to_csv("in.csv", sep=";", decimal=",", index=False)
    summary = run("fill", "in.csv", "-o", "kept.csv")
    assert summary["limits"] == [{"kind": "stated", "columns": ["nitrate"], "replaced": False}]
    kept = pd.read_csv("kept.csv", sep=";", dtype=str)["nitrate"]
    assert kept[~GAPS].equals(cells[~GAPS])
    assert kept[GAPS].str.fullmatch(r"\d,\d\d").all()
    run("fit", "in.csv", "-o", "model", "--censored", "nitrate")
    run("fill", "in.csv", "-o", "out.csv", "--model", "model")
    replaced = pd.read_csv("out.csv", sep=";", dtype=str)["nitrate"]
    assert replaced[~LOW].equals(kept[~LOW])
    assert replaced[LOW].str.replace(",", ".").astype(float).between(0.01, 0.2499).all()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_limits_are_replaced_in_typed_files(suffix):
    if suffix == "xlsx":
        TABLE.assign(nitrate=TABLE["nitrate"].astype(object).where(LOW | GAPS, NITRATE)).to_excel(
            "in.xlsx", index=False
        )
    else:
        TABLE.to_parquet("in.parquet")
    run("fill", f"in.{suffix}", "-o", f"out.{suffix}", "--censored", "all")
    filled = (pd.read_excel if suffix == "xlsx" else pd.read_parquet)(f"out.{suffix}")["nitrate"]
    assert filled[LOW].astype(float).between(0.01, 0.2499).all()


def test_the_summary_the_report_and_describe_say_so():
    PROTEINS.to_csv("in.csv")
    assert "Low values drop out" in invoke("fill", "in.csv", "-o", "out.csv", "--report", "report.html").err
    assert "Low values drop out" in Path("report.html").read_text()
    assert "(MNAR)" in invoke("describe", "in.csv").out
    (limit,) = run("describe", "in.csv")["limits"]
    assert (limit["features"], limit["scale"], limit["columns"]) == ("rows", "raw", list(PROTEINS))
    assert not run("fill", "in.csv", "-o", "out.csv", "--no-censored", "--only", "sample0")["limits"]
    assert "cannot be used" in run("fill", "in.csv", "--no-censored", "--censored", "all", status=2)
    PROTEINS.fillna(0).to_csv("zeros.csv")
    assert "--na 0" in invoke("describe", "zeros.csv").out


@pytest.mark.parametrize(("given", "wanted"), [("csv", "csv"), ("xlsx", "xlsx"), ("csv", "parquet")])
def test_a_transposed_file_comes_back_in_its_own_layout(given, wanted):
    table = PROTEINS.assign(gene=[f"G{k}" for k in range(150)], peptides=np.arange(150) % 17).reset_index()
    (table.to_csv if given == "csv" else table.to_excel)(f"in.{given}", index=False)
    summary = run("fill", f"in.{given}", "--transpose", "-o", f"out.{wanted}")
    assert summary["limits"][0]["features"] == "columns"
    filled = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}[wanted](f"out.{wanted}")
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    run("fill", f"in.{given}", "-o", "plain.csv")
    assert np.abs(np.log2(filled[list(PROTEINS)] / pd.read_csv("plain.csv")[list(PROTEINS)])).max().max() < 0.5


def test_a_transposed_row_of_classes_is_filled_too():
    rows = ["name,a,b,c,d,e,f,g,h", "kind,x,x,x,x,x,y,y,", "dose,1.5,,2.5,1.5,2.0,2.5,1.5,2.0"]
    Path("in.csv").write_text("\n".join(rows))
    run("fill", "in.csv", "--transpose", "-o", "out.csv")
    assert Path("out.csv").read_text().split() == [rows[0], rows[1] + "y", rows[2].replace(",,", ",1.9,")]
