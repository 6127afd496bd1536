"""Linked rows through the command: whole, streamed and in folders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import invoke, run
from samples import panel

from unmiss.files import streaming
from unmiss.files.formats.delimited import source as delimited
from unmiss.impute import panel_partitions, partitioned

TABLE = panel(60)[1].round(2)
TABLE["day"] += 1_000 * (TABLE.index // 30)  # No two patients share a day, so none needs the others.


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("in.csv", index=False)


@pytest.fixture
def large(monkeypatch):
    """Makes the table count as too large to hold."""

    def shrink():
        monkeypatch.setattr(streaming, "LARGE_BYTES", 1)
        monkeypatch.setattr(delimited, "BLOCK", 8_000)
        monkeypatch.setattr(partitioned, "MAX_IN_MEMORY_CELL_COUNT", 100)
        monkeypatch.setattr(panel_partitions, "MARGIN_ROW_COUNT", 40)

    return shrink


def test_the_summary_and_the_report_say_what_links_the_rows():
    printed = invoke("fill", "in.csv", "-o", "out.csv", "--report", "report.html").err
    assert "Rows are grouped by patient_id and ordered by day" in printed
    page = Path("report.html").read_text()
    assert "around its longest outage" in page
    assert "P10" not in page
    assert run("fill", "in.csv", "-o", "out.csv", "--independent")["links"] is None
    assert "cannot be used with --time" in run("fill", "in.csv", "--independent", "--time", "day", status=2)


def test_a_stream_in_order_gives_the_whole_result(large):
    run("fit", "in.csv", "-o", "model", "--max-gap", 2)
    whole = run("fill", "in.csv", "--model", "model", "-o", "whole.csv", "--cells", "whole-cells.csv")
    large()
    streamed = run("fill", "in.csv", "--model", "model", "-o", "streamed.csv", "--cells", "streamed-cells.csv")
    assert streamed["columns"] == whole["columns"]
    assert any("outages of over 2" in column["action"] for column in whole["columns"])
    assert Path("streamed.csv").read_text() == Path("whole.csv").read_text()
    assert pd.read_csv("streamed-cells.csv")["row"].equals(pd.read_csv("whole-cells.csv")["row"])
    assert run("fill", "in.csv", "-o", "out.csv")["links"]["time"] == "day"


def test_a_stream_out_of_order_says_what_it_needs(large):
    TABLE.sample(frac=1, random_state=0).to_csv("in.csv", index=False)
    large()
    summary = run("fill", "in.csv", "-o", "out.csv")
    assert summary["links"] is None
    assert "Sort it by 'patient_id' and then 'day'" in str(summary["notes"])
    assert "Sort it by" in run("fill", "in.csv", "-o", "out.csv", "--group", "patient_id", status=2)


def test_a_folder_gives_the_whole_result_or_says_what_it_needs(large):
    for name, size in ("whole", 600), ("split", 500):
        Path(name).mkdir()
        for start in range(0, len(TABLE), size):
            TABLE[start : start + size].to_parquet(f"{name}/{start:04}.parquet", index=False)
    TABLE.to_parquet("in.parquet", index=False)
    assert "--group auto" in str(run("fit", "in.parquet", "-o", "model")["notes"])
    run("fit", "in.parquet", "-o", "model", "--group", "auto")
    run("fill", "in.parquet", "--model", "model", "-o", "out.parquet")
    run("fill", "split", "-o", "small")
    large()
    run("fill", "whole", "--model", "model", "-o", "large")
    for name in "small", "large":
        assert np.allclose(pd.read_parquet(name)["pulse"], pd.read_parquet("out.parquet")["pulse"], atol=1e-3)
    assert "Each group must lie within one file" in run("fill", "split", "--model", "model", "-o", "no", status=2)
