"""`min_probability` leaves the same labels unfilled at every entry point, and counts them."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import invoke, run
from samples import panel

import unmiss
from unmiss import Imputer, InputError
from unmiss.baselines import KNNImputer


def make_patients(row_count=600):
    """Return generated rows with a predictable label, an unpredictable one, and one that applies to smokers only."""
    rng = np.random.default_rng(0)
    score, smokes = rng.normal(size=row_count).round(2), rng.random(row_count) < 0.6
    table = pd.DataFrame(
        {
            "risk": np.where(score + rng.normal(0, 0.6, row_count) > 0, "high", "low"),
            "ward": rng.choice(list("abc"), row_count),
            "brand": np.where(smokes, rng.choice(["x", "y"], row_count), None),
            "weight": rng.normal(70, 9, row_count).round(1),
        }
    )
    return table.mask(rng.random(table.shape) < 0.15).assign(score=score, smokes=np.where(smokes, "yes", "no"))


TABLE = make_patients()
pytestmark = pytest.mark.filterwarnings("ignore::unmiss.UnfilledWarning")


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def imputer():
    return Imputer(min_probability=0.85).fit(TABLE)


def test_exactly_the_labels_below_the_threshold_are_left(imputer):
    unrestricted = Imputer().fit(TABLE)
    cells, expected = unrestricted.uncertainty(TABLE), unrestricted.transform(TABLE)
    is_uncertain = cells["probability"] < 0.85
    for name, rows in cells[is_uncertain].groupby("column")["row"]:
        expected.loc[rows, name] = None
    pd.testing.assert_frame_equal(imputer.transform(TABLE), expected)
    pd.testing.assert_frame_equal(imputer.uncertainty(TABLE), cells[~is_uncertain].reset_index(drop=True))
    counts, skipped_count = expected.isna().sum(), (TABLE["smokes"] == "no").sum()
    assert imputer.quality_["action"][:3].tolist() == [
        f"filled; {counts['risk']} left: probability below 0.85",
        "left: probability below 0.85",
        f"{skipped_count} left: does not apply where smokes is no; "
        f"{counts['brand'] - skipped_count} left: probability below 0.85",
    ]


def test_saved_models_and_dask_frames_keep_the_threshold(imputer):
    imputer.save("model")
    expected = imputer.transform(TABLE)
    for restored in unmiss.load("model"), pickle.loads(pickle.dumps(imputer)):
        assert restored.min_probability == 0.85
        assert restored.quality_["action"].equals(imputer.quality_["action"])
        assert restored.transform(TABLE).equals(expected)
    assert imputer.transform(dd.from_pandas(TABLE, npartitions=3)).compute().isna().equals(expected.isna())


@pytest.mark.parametrize("dtype", [bool, "int64", "category"])
def test_an_entirely_missing_column_is_filled_in_part(dtype):
    table = pd.DataFrame({"score": TABLE["score"], "label": (TABLE["risk"] == "high").astype(dtype)})
    imputer = Imputer(min_probability=0.7, categorical="label").fit(table)
    rows = pd.DataFrame({"score": np.linspace(-2, 2, 41), "label": None})
    assert 0 < imputer.transform(rows)["label"].count() == len(imputer.uncertainty(rows)) < len(rows)


@pytest.mark.parametrize("mode", ["file", "stream", "directory", "model", "saved threshold"])
def test_the_command_leaves_and_counts_the_same_labels(imputer, mode, monkeypatch):
    Path("parts").mkdir()
    TABLE[:300].to_parquet("parts/0.parquet", index=False)
    TABLE[300:].to_parquet("parts/1.parquet", index=False)
    TABLE.to_parquet("in.parquet")
    options = ["--min-probability", 0.85]
    if mode == "stream":
        monkeypatch.setattr("unmiss.files.streaming.LARGE_BYTES", 1)
    elif mode == "model":
        Imputer(min_probability=0.1).fit(TABLE).save("model")
        options += ["--model", "model"]
    elif mode == "saved threshold":
        imputer.save("model")
        options = ["--model", "model"]
    source, output = ("parts", "out") if mode == "directory" else ("in.parquet", "out.parquet")
    columns = run("fill", source, "-o", output, *options)["columns"]
    expected_mask = imputer.transform(TABLE).isna()
    assert pd.read_parquet(output).isna().equals(expected_mask)
    assert [column["action"] for column in columns] == imputer.quality_["action"].tolist()
    assert columns[0]["n_uncertain"] == columns[0]["n_missing"] - columns[0]["n_filled"] == expected_mask["risk"].sum()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_cells_list_only_the_filled_labels_of_a_panel(is_streamed, monkeypatch):
    table = panel(20, 12)[1].round(2).reset_index(drop=True)
    table["mood"] = TABLE["ward"][: len(table)]
    table.to_csv("in.csv", index=False)
    if is_streamed:
        monkeypatch.setattr("unmiss.files.streaming.LARGE_BYTES", 1)
        monkeypatch.setattr("unmiss.impute.partitioned.MAX_IN_MEMORY_CELL_COUNT", 100)
    options = "--min-probability", 0.9, "--cells", "cells.csv", "--report", "report.html"
    printed = invoke("fill", "in.csv", "-o", "out.csv", *options).err
    unfilled_count = pd.read_csv("out.csv").isna().to_numpy().sum()
    assert f"below --min-probability: {unfilled_count}." in printed
    assert len(pd.read_csv("cells.csv")) == table.isna().to_numpy().sum() - unfilled_count


@pytest.mark.parametrize("value", [0, -0.5, 90, float("nan"), "0.9", True])
def test_invalid_values_are_rejected(value):
    with pytest.raises(InputError, match="above 0 and at most 1"):
        unmiss.fill(TABLE, min_probability=value)


def test_incompatible_settings_are_rejected():
    with pytest.raises(InputError, match="encode=True"):
        Imputer(min_probability=0.9, encode=True).fit(TABLE)
    with pytest.raises(InputError, match="default method"):
        KNNImputer(min_probability=0.9).fit(TABLE)
    TABLE.to_csv("in.csv", index=False)
    arguments = "fill", "in.csv", "-o", "out.csv", "--min-probability"
    assert "--draws cannot be used with --min-probability" in run(*arguments, 0.9, "--draws", 2, status=2)
    assert "default method" in run(*arguments, 0.9, "--method", "knn", status=2)
    assert "above 0" in run(*arguments, 0, status=2)
