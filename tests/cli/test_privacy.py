"""No command's summary, report, result table or model holds a cell of a private column."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import invoke

import unmiss

ROW_COUNT = 240
KEY_PREFIX = "7351"  # of the nine-digit keys
SECRET = re.compile(rf"zq[a-z]|(?<!\d)(?<!\d\.){KEY_PREFIX}\d{{5}}(?!\d)".encode(), re.IGNORECASE)
EMBEDDED_DATA = re.compile(rb"base64,[A-Za-z0-9+/=\s]+")


def make_table(seed):
    """Return a table whose private columns predict its values and its gaps, and have gaps and typing errors."""
    rng, rows = np.random.default_rng(seed), np.arange(ROW_COUNT)
    people, clinics = rows // 6, rows // 30
    words = np.array([f"Zq{chr(97 + index % 26)}{chr(97 + index // 26)}" for index in range(ROW_COUNT)], object)
    private = {
        "patient_name": words[people] + " " + words[people + 1],
        "patient_id": words[people] + "7",
        "v1": int(KEY_PREFIX) * 10**5 + rng.choice(10**5, 40, replace=False)[people],
        "email": words[people % 5] + "@example.org",
        "remark": "seen by " + words + " on that day",
        "ward": words[rows % 3],
    }
    table = pd.DataFrame(private).mask(rng.random((ROW_COUNT, len(private))) < 0.03)
    table.loc[7, ["patient_name", "ward"]] = [text.upper() for text in (private["patient_name"][7], words[1])]
    x = rng.normal(size=ROW_COUNT).round(2)
    y = (x + rng.normal(size=40)[people] + rng.normal(size=ROW_COUNT)).round(2)
    return table.astype({"v1": "Int64"}).assign(
        clinic=words[clinics],
        arm=np.where(people % 2, "drug", "placebo"),
        x=np.where(rng.random(ROW_COUNT) < 0.1, np.nan, x),
        y=np.where(rng.random(ROW_COUNT) < 0.1, np.nan, y),
        lab=np.where(clinics == 2, np.nan, (clinics + x).round(2)),
    )


@pytest.mark.parametrize(
    "command",
    [
        "describe --exclude clinic --report r.html",
        "fill -o table.csv --group clinic --report r.html --cells cells.csv",
        "fill -o table.csv --exclude clinic --report r.html --cells cells.csv",
        "fill -o table.csv --group clinic --draws 2 --report r.html",
        "fit -o model --group clinic",
        "fit -o model --exclude clinic --method knn",
        "analyze --formula y~x+C(patient_id) --exclude clinic --draws 2 --report r.html -o result.csv",
        "analyze --formula y~x+C(v1,Sum) --exclude clinic --draws 2 --report r.html -o result.csv",
        "analyze --formula y~0+x*clinic --group clinic --draws 2 --report r.html -o result.csv",
        "analyze --formula y~x+arm+(1|patient_name) --exclude clinic --draws 2 --report r.html",
        "screen --target arm --exclude clinic -o result.csv --report r.html",
        "compare --methods mode --repeats 1 --exclude clinic --report r.html",
        "ampute --rate 0.1 --mechanism mar --exclude clinic -o table.csv",
    ],
)
def test_no_output_holds_a_private_cell(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table(len(command)).to_csv("table.in.csv", index=False)
    assert len(SECRET.findall(Path("table.in.csv").read_bytes())) > 6 * ROW_COUNT
    verb, *options = command.split()
    for output_option in [], ["--json"]:
        printed = invoke(verb, "table.in.csv", *options, "--exclude", "ward", *output_option)
        outputs = [path.read_bytes() for path in tmp_path.iterdir() if not path.name.startswith("table.")]
        content = EMBEDDED_DATA.sub(b"", b" ".join([(printed.out + printed.err).encode(), *outputs]))
        # A model's arrays follow its JSON, and any three bytes may occur among them.
        assert SECRET.findall(extract_text(content) if verb == "fit" else content) == []


def extract_text(content):
    return b" ".join(re.findall(rb"[ -~]{16,}", content))


def test_private_levels_are_numbered_unless_the_column_is_named_categorical():
    table = make_table(0).drop(columns="ward")
    terms = unmiss.analyze(table, "y ~ clinic", group="clinic", m=2).table["term"].tolist()
    assert terms == ["Intercept", *(f"clinic[T.#{number}]" for number in range(2, 9))]
    terms = unmiss.analyze(table, "y ~ clinic", group="clinic", categorical="clinic", m=2).table["term"].tolist()
    assert terms[1] == "clinic[T.Zqba]"


def test_a_group_that_never_has_a_value_is_left_without_its_key_in_the_model(tmp_path):
    table = make_table(0)[["clinic", "x", "lab"]]
    table.loc[[0, 200], "lab"] = np.nan
    unmiss.Imputer(group="clinic").fit(table).save(tmp_path / "model")
    filled = unmiss.load(tmp_path / "model").transform(table)
    assert filled["lab"].isna().tolist() == (table["clinic"] == "Zqca").tolist()
