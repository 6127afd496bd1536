"""A suspected code is real if other columns predict it in order with the regular values. All tables are generated."""

import numpy as np
import pandas as pd
import pytest
from commands import run

from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_structures
from unmiss.table.settings import ColumnSettings

ROW_COUNT = 800
RNG = np.random.default_rng(0)
TIERS = RNG.choice(4, ROW_COUNT, p=[0.4, 0.3, 0.2, 0.1])
FEES, NAMES = np.array([15, 40, 99, 999])[TIERS], np.array(["s", "m", "l", "xl"])[TIERS]
AGES, NOISE, IS_CODED = RNG.integers(18, 70, ROW_COUNT), RNG.normal(size=ROW_COUNT), RNG.random(ROW_COUNT) < 0.08
CODED_AGES = np.where(IS_CODED, 999, AGES)


def list_codes(values, exclude=None, **others):
    options = DetectionOptions(ColumnSettings(exclude=exclude), searches=[])
    return detect_structures(pd.DataFrame({"value": values, **others}), options).schema.columns[0].suspected_codes


@pytest.mark.parametrize(
    ("values", "predictor"),
    [
        (FEES, NAMES),
        (FEES, np.where(NOISE > 1, None, NAMES)),
        (np.where(NOISE > 2, 15, FEES), NAMES),
        (FEES, np.array([3, 1, 4, 2])[TIERS]),
        (FEES, np.exp(TIERS + NOISE / 3)),
        (FEES, -TIERS + NOISE / 3),
        (np.array([0, 0, 99, 99])[TIERS], NAMES),
        (CODED_AGES, CODED_AGES * 0.6 * np.exp(NOISE / 20)),
    ],
    ids=["label", "missing keys", "exceptions", "numbered", "rising", "falling", "free or paid", "line"],
)
def test_predicted_values_are_real(values, predictor):
    assert list_codes(values, predictor=predictor) == []
    assert list_codes(values, predictor=predictor, exclude="predictor")


@pytest.mark.parametrize(
    ("values", "predictor"),
    [
        (np.where(IS_CODED, 999, np.array([15, 40, 60, 80])[TIERS]), IS_CODED),
        (np.where(IS_CODED, 999, np.where(NOISE > 1.6, 40, 15)), np.where(IS_CODED, "r", "ok")),
        (np.array([15, 40, 60, 999])[TIERS], np.array(["low", "mid", "high", "Refused"])[TIERS]),
        (np.array([1, 2, 3, 99])[TIERS], NAMES),
        (CODED_AGES, np.where(IS_CODED, 999, AGES + TIERS)),
        (CODED_AGES, 2020 - CODED_AGES),
        (CODED_AGES, AGES + NOISE),
        (np.where(AGES > 60, 999, AGES), AGES + NOISE),
        (np.where(TIERS == 3, 999, 10 * TIERS + AGES % 5), NAMES),
        (np.array([15, 40, 60, -99])[TIERS], NAMES),
    ],
    ids=["flag", "rare tier", "refused", "scale", "shared", "derived", "random", "skipped", "noisy group", "negative"],
)
def test_true_codes_remain(values, predictor):
    assert len(list_codes(values, predictor=predictor)) == 1


def test_a_stream_keeps_the_code_that_its_sample_cannot_clear(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unmiss.files.streaming.LARGE_BYTES", 1_000)
    monkeypatch.setattr("unmiss.table.sampling.SAMPLE_ROWS", 200)
    table = pd.DataFrame({"size": NAMES, "fee": np.where(IS_CODED, np.nan, FEES)})
    table.loc[[7, 400], "fee"] = 99_999
    table.to_csv("in.csv", index=False)
    (note,) = [note for note in run("fill", "in.csv", "-o", "out.csv")["notes"] if "code" in note]
    assert note.startswith("99999 appears 2 times")
    assert (pd.read_csv("out.csv")["fee"] == FEES)[table["fee"].isna()].all()
    run("fit", "in.csv", "-o", "model")
    assert run("fill", "in.csv", "--model", "model", "-o", "out.csv")["notes"] == [note]
