"""What the command's outputs give away, and how it ends when they cannot be written."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from commands import invoke, run

from unmiss.example import example_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use Linux's devices and permissions")
UNMISS = [sys.executable, "-m", "unmiss"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example_table(120).write_csv("in.csv")
    return example_table(120)


def test_no_output_quotes_a_private_cell(table):
    rows = np.arange(120)
    table.with_columns(
        full_name=pl.Series([f"Secret Q{row % 30}x" if row != 7 else "SECRET Q7X" for row in rows]),
        email=pl.Series([None if row % 9 == 0 else f"secret{row % 5}@example.org" for row in rows]),
        salary=pl.Series(["secret leave" if row % 40 == 0 else str(30_000 + 17 * row) for row in rows]),
        ward=pl.Series(["secret ward", "Secret ward", "secret ward", "other"] * 30),
        remark=pl.Series([f"a secret remark about day {row}" for row in rows]),
    ).write_csv("in.csv")
    commands = "describe", "fill -o out.csv", "screen --target satisfied -o r.csv", "compare --methods mode --repeats 1"
    for command in commands:
        verb, *options = command.split()
        printed = invoke(verb, "in.csv", *options, "--exclude", "salary,ward", "--report", "r.html", "--json")
        assert "salary" in printed.out
        assert "secret" not in (printed.out + Path("r.html").read_text()).lower()
    run("fit", "in.csv", "-o", "model", "--exclude", "salary,ward")
    assert b"secret" not in Path("model").read_bytes().lower()


@pytest.mark.parametrize(("given", "expected"), [(0o600, 0o600), (0o640, 0o640), (0o644, 0o644)])
def test_a_new_output_is_no_more_readable_than_its_input(given, expected, table):
    usual = os.umask(0o022)
    Path("in").mkdir()
    table.write_parquet("in/a.parquet")
    for path in "in.csv", "in/a.parquet":
        os.chmod(path, given)
    run("fill", "in.csv", "-o", "out.xlsx", "--cells", "cells.csv", "--report", "r.html")
    run("fill", "in", "-o", "out")
    assert os.umask(usual) == 0o022
    assert {stat.S_IMODE(os.stat(path).st_mode) for path in ("out.xlsx", "cells.csv", "r.html", "out/a.parquet")} == {
        expected
    }


@pytest.mark.parametrize("name", ["loop.csv", "loop.csv/x.csv", "x" * 300 + ".csv"], ids=len)
@pytest.mark.parametrize(
    "place", ["fill in.csv -o", "fill in.csv -o o.csv --report", "fit in.csv -o", "describe", "example -o"]
)
def test_an_impossible_path_gets_a_message(name, place):
    Path("loop.csv").symlink_to("loop.csv")
    assert invoke(*place.split(), name, status=2).err.startswith("Error: Cannot")
    assert sorted(os.listdir()) == ["in.csv", "loop.csv"]


def test_the_longest_name_can_be_written():
    run("fill", "in.csv", "-o", name := "é" * 125 + ".csv")
    assert pl.read_csv(name).height == 120


@pytest.mark.parametrize("command", ["example", "describe in.csv", "describe in.csv --json"])
def test_a_full_disk_or_a_closed_pipe(command):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*UNMISS, *command.split()], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*UNMISS, *command.split()], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.stderr == ""


def test_sigterm_leaves_no_draft(monkeypatch):
    monkeypatch.setattr("unmiss.files.parsing.codec.Codec.encode", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert "Interrupted" in run("fill", "in.csv", "-o", "out.csv", "--cells", "cells.csv", status=143)
    assert os.listdir() == ["in.csv"]
