"""`unmiss fill`, `fit` and `example`, as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from commands import invoke as run
from polars.testing import assert_frame_equal

import unmiss
from unmiss.example import example_table
from unmiss.impute.fitted import Fitted

TRUTH = example_table(300, gaps=False)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("example", "--rows", 300, "-o", "in.csv")
    return pl.read_csv("in.csv")


def test_fill_changes_only_the_gaps_and_says_what_it_did(table):
    summary = run("fill", "in.csv", "-o", "out.csv").err
    for before, after in zip(*(Path(name).read_text().splitlines() for name in ("in.csv", "out.csv")), strict=True):
        assert all(old in ("", new) for old, new in zip(before.split(","), after.split(","), strict=True))
    filled = pl.read_csv("out.csv")
    assert filled.drop("parking_cost").null_count().sum_horizontal().item() == 0
    assert filled["parking_cost"].equals(table["parking_cost"])
    assert (filled["experience"] - TRUTH["experience"]).filter(table["experience"].is_null()).abs().mean() < 2
    assert all(words in summary for words in ("mean/mode", "does not apply where transport", "--only", "--draws"))


@pytest.mark.parametrize("name", ["out.tsv", "out.parquet"])
def test_the_command_gives_the_librarys_result(table, name):
    run("fill", "in.csv", "-o", name, "--numeric", "distance_km")
    filled = pl.read_parquet(name) if name.endswith("parquet") else pl.read_csv(name, separator="\t")
    expected = unmiss.Imputer().fit_transform(table)
    assert filled.drop("distance_km").equals(expected.drop("distance_km"))
    assert (filled["distance_km"] - expected["distance_km"]).abs().max() < 0.051


def test_fit_then_fill_equals_fill(table):
    run("fit", "in.csv", "-o", "m.unmiss")
    assert run("fill", "in.csv", "--model", "m.unmiss").out == run("fill", "in.csv").out
    assert unmiss.load("m.unmiss").transform(table).equals(unmiss.Imputer().fit_transform(table))


def test_json_summary(table):
    summary = json.loads(
        run("fill", "in.csv", "-o", "out.csv", "--method", "knn", "--only", "income,area", "--json").out
    )
    filled = {column["column"]: column["n_filled"] for column in summary["columns"] if column["n_filled"]}
    assert filled == {name: table[name].null_count() for name in ("income", "area")}
    assert summary["method"] == "knn"


def test_cells_and_report(table):
    run("fill", "in.csv", "-o", "out.csv", "--cells", "cells.csv", "--level", "0.8", "--report", "r.html")
    income = pl.read_csv("cells.csv").filter(column="income")
    assert income["row"].to_list() == table["income"].is_null().arg_true().to_list()
    assert income["value"].to_list() == pl.read_csv("out.csv")["income"][income["row"]].to_list()
    assert 0.65 < TRUTH["income"][income["row"]].is_between(income["lower"], income["upper"]).mean() < 0.95
    assert "income" in Path("r.html").read_text()


def test_the_table_cells_and_report_share_one_prediction(table, monkeypatch):
    rows, predict = [], Fitted.predict
    monkeypatch.setattr(Fitted, "predict", lambda *given: rows.append(given[1].frame.n_rows) or predict(*given))
    run("fill", "in.csv", "-o", "whole.csv", "--cells", "whole-cells.csv", "--report", "whole.html")
    assert rows == [table.height]
    monkeypatch.setattr("unmiss.files.streaming.LARGE_BYTES", 1_000)
    monkeypatch.setattr("unmiss.files.formats.delimited.source.BLOCK", 4_000)
    run("fill", "in.csv", "-o", "in.csv", "--cells", "cells.csv", "--report", "r.html")
    assert len(rows) > 2
    assert sum(rows[1:]) == table.height
    assert Path("in.csv").read_text() == Path("whole.csv").read_text()
    assert Path("r.html").read_text() == Path("whole.html").read_text()
    assert_frame_equal(pl.read_csv("cells.csv"), pl.read_csv("whole-cells.csv"), rel_tol=1e-4)
    assert not list(Path().glob(".*"))


def test_draws_are_stacked(table):
    run("fill", "in.csv", "-o", "draws.csv", "--draws", 3)
    stacked = pl.read_csv("draws.csv", null_values="NA", infer_schema_length=None)
    original, *draws = stacked.partition_by(".imp", include_key=False)
    assert original.drop(".id").equals(table)
    assert [draw["income"].null_count() for draw in draws] == [0, 0, 0]
    assert not draws[0].equals(draws[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv"),
        ("empty.csv", "empty"),
        ("infinite.csv", "'a' has infinity"),
        ("in.csv --only incme", "Did you mean 'income'"),
        ("in.csv --method magic", "Unknown method 'magic'"),
        ("in.csv --model in.csv", "overwrite the input|not an unmiss model"),
        ("in.csv --model m --draws 5", "each draw needs a fit of its own"),
        ("in.csv --draws 1", "at least 2"),
        ("in.csv --cells c.csv --method knn", "needs the default method"),
        ("in.csv --cells c.csv --level 90", "between 0 and 1"),
        ("in.csv --cells in.csv", "overwrite the input"),
        ("in.csv --report nowhere/r.html", "no folder"),
    ],
)
def test_a_mistake_gets_one_message_and_touches_nothing(arguments, message):
    for name, text in {"empty.csv": "", "infinite.csv": "a,b\n1.5,2\ninf,3\n,4\n", "out.csv": "precious"}.items():
        Path(name).write_text(text)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    error = run("fill", *arguments.split(), "-o", "out.csv", status=2).err
    assert error.startswith("Error: ")
    assert any(words in error for words in message.split("|"))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_code_stops_the_command_until_it_is_ruled_on(table):
    table.with_columns(pl.col("income").fill_null(-99)).write_csv("coded.csv")
    assert "--na -99" in run("fill", "coded.csv", status=2).err
    assert run("fill", "coded.csv", "--na", "-99").out == run("fill", "in.csv").out
    assert ",-99," in run("fill", "coded.csv", "--keep", "income=-99").out


def test_at_a_terminal_the_table_goes_to_a_new_file(monkeypatch):
    monkeypatch.setattr("unmiss.cli.options._at_terminal", lambda: True)
    Path("in.filled.csv").write_text("precious")
    assert run("fill", "in.csv").out == ""
    assert Path("in.filled.csv").read_text() == "precious"
    assert len(list(Path().glob("in.filled*.csv"))) == 2


def test_names_cannot_steer_the_terminal(table):
    table.rename({"income": "\x1b[2Jincome"}).write_csv("in.csv")
    assert "\x1b" not in run("fill", "in.csv").err


def test_ctrl_c_leaves_the_old_file(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("unmiss.models.columnwise.model.fit_column", interrupt)
    before = Path("in.csv").read_bytes()
    assert "Interrupted" in run("fill", "in.csv", "-o", "in.csv", status=130).err
    assert Path("in.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "unloaded"),
    [(["--help"], ["numpy", "polars", "rich.console"]), (["fill", "-"], ["sklearn", "jax", "pandas", "matplotlib"])],
)
def test_a_real_process_in_a_pipe_loads_only_what_it_needs(arguments, unloaded):
    script = f"""
import atexit, sys, unmiss.cli
atexit.register(lambda: print("loaded:", [name for name in {unloaded} if name in sys.modules]))
unmiss.cli.main()
"""
    text = Path("in.csv").read_text()
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], input=text, capture_output=True, text=True, check=True
    )
    assert done.stdout.endswith("loaded: []\n")
    assert done.stdout.startswith("Usage" if arguments == ["--help"] else text.splitlines()[0])
