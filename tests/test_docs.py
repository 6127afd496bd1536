"""The manual's Python examples run, and its links lead somewhere."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import invoke

import unmiss
from unmiss.structure import detect

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]}
CHECKED_PAGES = ("inference.md", "trials.md", "surveys.md", "CONTRIBUTING.md")  # Each has a test of its own.
SUBJECTS = {
    "predictors.md": "models/predictors/text_classifier.py",
    "serving.md": "impute/drift/check.py",
    "README.md": "inference/multiple.py",
    "compare.md": "evaluate/compare/experiment.py",
    "describe.md": "evaluate/describe/dependence.py",
    "files.md": "files/formats/delimited/source.py",
    "firefly.md": "models/firefly/search.py",
    "imlp.md": "models/imlp/training.py",
    "imputer.md": "impute/uncertainty.py",
    "laboratory.md": "models/limits/dropout_fit.py",
    "linked.md": "models/linked/fit.py",
    "rules.md": "structure/rules/equation_search.py",
    "scale.md": "impute/dask_frames.py",
    "screening.md": "screen/scoring.py",
    "structure.md": "structure/detect.py",
}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def run_examples(page):
    """Return the variables that a page's examples define."""
    variables = {"__name__": "manual"}
    for example in examples(page):
        exec(compile(example, page, "exec"), variables)
    return variables


def run_page(page):
    """The names that a page's examples leave, and the files of unmiss that they ran."""
    ran = set()
    sys.setprofile(lambda frame, *_: ran.add(frame.f_code.co_filename))
    try:
        names = run_examples(page)
    finally:
        sys.setprofile(None)
    return names, {Path(name) for name in ran}


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page) and page not in CHECKED_PAGES])
def test_examples_run_the_code_that_their_page_is_about(page):
    assert Path(unmiss.__file__).parent / SUBJECTS[page] in run_page(page)[1]


def test_the_readme_shows_what_its_first_command_prints():
    invoke("example", "--series", "-o", "in.csv")
    printed = invoke("fill", "in.csv", "-o", "filled.csv", "--report", "report.html").err
    shown = re.search(r"^```text\n(.*?)^```", PAGES["README.md"].read_text(), re.DOTALL | re.MULTILINE)[1]
    figure = r"\d[\d,]*(?:\.\d+)?"
    assert re.sub(figure, "0", printed).split() == re.sub(figure, "0", shown).split()
    figures = ([float(own.replace(",", "")) for own in re.findall(figure, text)] for text in (printed, shown))
    assert next(figures) == pytest.approx(next(figures), rel=0.1)  # Rounding differs between processors.


def test_the_inference_guide_shows_what_it_says():
    names = run_examples("inference.md")
    slope = names["pooled"].set_index("term").loc["x"]
    assert slope["lower"] < 1 < slope["upper"]
    assert names["one_fill"].conf_int().loc["x", 0] > 1
    assert names["without_outcome"].set_index("term").loc["x", "upper"] < 1


def test_jump_to_reference_shrinks_the_effect_in_the_trial_guide():
    variables = run_examples("trials.md")
    assert variables["effects"]["estimate"].iloc[-1] < variables["jump"].contrasts["estimate"].iloc[-1] < 0
    assert variables["table_one"].formatted["Overall"][0] == "80"


def test_the_survey_guide_recovers_its_generated_difference():
    difference = run_examples("surveys.md")["difference"].iloc[0]
    assert 0 < difference["lower"] < 3 < difference["upper"]
    assert difference["df"] < 18


def test_the_example_detector_and_stage_work_as_described(monkeypatch):
    names, _ = run_page("CONTRIBUTING.md")
    monkeypatch.setattr(detect, "DETECTORS", [*detect.DETECTORS, names["PercentageDetector"]()])
    rng = np.random.default_rng(0)
    x = rng.uniform(20, 60, 100)
    table = pd.DataFrame({"x": x, "pct": x + rng.normal(size=100)})
    imputer = unmiss.Imputer().fit(table)
    for structures in imputer.structures_, unmiss.describe(table).structures:
        assert structures["kind"].tolist() == ["percentage"]
    row, mean = pd.DataFrame({"x": [55.0], "pct": [np.nan]}), table["pct"].mean()
    fill = imputer.transform(row)["pct"][0]
    imputer.fitted_ = replace(imputer.fitted_, stages=[*imputer.fitted_.stages, names["ShrinkageStage"]()])
    assert imputer.transform(row)["pct"][0] == pytest.approx((fill + mean) / 2)


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
