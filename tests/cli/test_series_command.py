"""The command's options for series: added rows, past-only fills and circular columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import invoke, run

import unmiss

HEADER = ["# exported", "time;site;level", "local;;m"]


@pytest.fixture(autouse=True)
def lines(tmp_path, monkeypatch):
    """Write in.csv without three of its hourly rows, and return all its data lines."""
    monkeypatch.chdir(tmp_path)
    times, levels = pd.date_range("2024-01-20", periods=80, freq="h"), 20 + np.sin(np.arange(80) / 9)
    lines = [
        f"{time:%d.%m.%Y %H:%M};007;{level:.2f}".replace(f"{level:.2f}", f"{level:.2f}".replace(".", ","))
        for time, level in zip(times, levels, strict=True)
    ]
    Path("in.csv").write_bytes(
        "\r\n".join([*HEADER, *lines[:30], *lines[33:50], "# serviced", *lines[50:], ""]).encode()
    )
    return lines


def test_absent_rows_are_counted():
    assert run("describe", "in.csv")["n_absent_rows"] == 3
    assert "3 rows at steps of 1 hour in time are absent" in invoke("fill", "in.csv", "-o", "out.csv").err


def test_added_rows_are_written_as_the_file_is(lines):
    assert run("fill", "in.csv", "-o", "out.csv", "--add-rows")["series"]["n_added_rows"] == 3
    written = Path("out.csv").read_bytes().decode().split("\r\n")
    assert written[:3] == [HEADER[0], f"{HEADER[1]};row_was_added", f"{HEADER[2]};"]
    assert written.pop(53) == "# serviced"
    for index, (actual, expected) in enumerate(zip(written[3:-1], lines, strict=True)):
        if 30 <= index < 33:
            assert (actual[:-7], actual[-5:]) == (expected[:-2], ";true")
        else:
            assert actual == f"{expected};false"


def test_a_saved_step_applies_to_another_format():
    run("fit", "in.csv", "-o", "model", "--step", "30min")
    run("fill", "in.csv", "-o", "out.parquet", "--model", "model")
    frame = unmiss.files.read("out.parquet").frame
    assert (frame.height, frame["row_was_added"].sum(), frame["level"].null_count()) == (159, 82, 0)


def test_past_only_and_circular_reach_the_model():
    Path("in.csv").write_text("step,heading\n1,\n2,350\n3,355\n4,\n5,5\n6,\n")
    summary = run("fill", "in.csv", "-o", "out.csv", "--past-only", "--circular", "heading=360", "--time", "step")
    assert summary["series"] == {"n_absent_rows": None, "n_added_rows": 0, "n_before_start": 0, "n_after_end": 1}
    assert [structure["source"] for structure in summary["structures"] if structure["kind"] == "circular"] == ["user"]
    headings = pd.read_csv("out.csv")["heading"]
    assert np.isnan(headings[0])
    assert ((headings[1:] + 20) % 360).max() < 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--add-rows", "--independent"], "--independent cannot be used with --add-rows"),
        (["--past-only", "--draws", 2], "--past-only is for a single fill"),
        (["--step", "1s"], "over 100 times as many"),
        (["--circular", "level"], "Write --circular COL=PERIOD"),
        (["--circular", "level=north"], "must be a number above 0"),
    ],
)
def test_conflicts_are_named(options, message):
    assert message in run("fill", "in.csv", "-o", "out.csv", *options, status=2)
