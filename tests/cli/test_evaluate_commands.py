import json

import polars as pl
import pytest
from commands import invoke
from samples import survey, with_gaps

from unmiss.jobs import evaluating

QUICK = "--methods knn,mode --mechanisms mcar --rates 0.2 --repeats 1"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survey().round({"height": 1}).to_csv("whole.csv", index=False, sep=";", decimal=",")
    with_gaps(survey()).to_csv("holes.csv", index=False)
    with_gaps(survey()).fillna({"height": -200}).to_csv("coded.csv", index=False)


def run(line, status=0):
    return invoke(*line.split(), status=status)


def test_describe_prints_and_writes_a_report(tmp_path):
    out = run("describe holes.csv --report gaps.html").out
    assert f"200 rows, 8 columns, {with_gaps(survey()).isna().sum().sum()} gaps" in out
    assert "Map of the gaps" in (tmp_path / "gaps.html").read_text("utf-8")


def test_a_streamed_file_is_described_alike(monkeypatch):
    whole = json.loads(run("describe holes.csv --json").out)
    monkeypatch.setattr("unmiss.files.streaming.LARGE_BYTES", 1)
    monkeypatch.setattr(evaluating, "_MODEST_BYTES", 0)
    assert json.loads(run("describe holes.csv --json").out) == whole


def test_describe_reports_a_code_where_the_others_stop():
    assert json.loads(run("describe coded.csv --json").out)["codes"][0]["value"] == -200
    assert json.loads(run("describe coded.csv --json --keep -200").out)["codes"] == []
    coded, clean = (run(f"describe {arguments}").out for arguments in ("coded.csv --na -200", "holes.csv"))
    assert coded.partition("Detected structure")[0] == clean.partition("Detected structure")[0]
    assert "--na -200" in run("ampute coded.csv", 2).err
    assert "--na -200" in run(f"compare coded.csv {QUICK}", 2).err


@pytest.mark.filterwarnings("error")
def test_a_kept_code_is_not_warned_of():
    assert "lowest error" in run(f"compare coded.csv {QUICK} --keep -200").out


def test_ampute_empties_cells_and_keeps_the_rest_as_written(tmp_path):
    summary = json.loads(run("ampute whole.csv -o out.csv --rate 0.25 --mechanism mar --json").out)
    before, after = (pl.read_csv(name, separator=";", infer_schema=False) for name in ("whole.csv", "out.csv"))
    assert summary["n_hidden"] == sum(after.null_count().row(0)) == 400
    assert all((before[name] == after[name]).all() for name in before.columns)
    assert set(summary["drivers"].values()) == set(summary["untouched"])
    piped = run("ampute whole.csv --rate 0.25 --mechanism mar")
    assert piped.out == (tmp_path / "out.csv").read_text()
    assert "Hid 400 of 1,600 cells" in piped.err


def test_compare_gives_json_and_a_report(tmp_path):
    result = json.loads(run(f"compare holes.csv {QUICK} --target team --folds 2 --json --report methods.html").out)
    assert [row["method"] for row in result["summary"]] == ["knn", "mode", "untouched"]
    assert "Predicting team" in (tmp_path / "methods.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("describe absent.csv", "absent.csv"),
        ("describe holes.csv --report holes.csv", "would overwrite the input"),
        ("describe holes.csv --report .", "name of a file"),
        ("ampute whole.csv -o whole.csv", "would overwrite the input"),
        ("ampute whole.csv --rate 20", "write 0.2"),
        ("ampute whole.csv --mechanism often", "Unknown mechanism"),
        ("compare holes.csv --methods knn,magic", "Unknown method 'magic'"),
        ("compare holes.csv --methods mode --rates 10%", "shares such as"),
        ("compare holes.csv --methods mode --target teem", "Did you mean 'team'"),
        ("compare holes.csv --report nowhere/methods.html", "no folder"),
    ],
)
def test_mistakes_are_named(line, message):
    assert message in run(line, 2).err
