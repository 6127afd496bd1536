"""Tables in which each feature has its own detection limit."""

import numpy as np
import pandas as pd
import pytest
from samples import generate_metabolites, intensities

import unmiss
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_structures

LOGS, MISSING_MASK = generate_metabolites()
TABLE = np.exp(LOGS).mask(MISSING_MASK)


def compute_log_error(filled, mask=MISSING_MASK):
    return np.sqrt(np.mean((np.log(np.asarray(filled, float)) - LOGS.to_numpy())[mask] ** 2))


def detect_limits(table):
    return detect_structures(table, DetectionOptions(searches=["soft_limits"])).schema.soft_limits


@pytest.mark.parametrize("features_in_rows", [False, True])
def test_fills_beat_half_minimum_and_intervals_cover(features_in_rows, tmp_path):
    table, truth = (TABLE.T, np.exp(LOGS).T) if features_in_rows else (TABLE, np.exp(LOGS))
    unmiss.Imputer().fit(table).save(tmp_path / "model")
    model = unmiss.load(tmp_path / "model")
    filled = model.transform(table)
    baseline_error = compute_log_error(TABLE.fillna(TABLE.min() / 2))
    assert compute_log_error(filled.T if features_in_rows else filled) < 0.7 * baseline_error
    assert "feature_limit" in set(model.structures_["kind"])

    cells, true_values = model.uncertainty(table), truth.to_numpy()[table.isna()]
    assert 0.84 < np.mean((cells["lower"] < true_values) & (true_values < cells["upper"])) < 0.96
    row = table[table.isna().any(axis=1)][:1]
    pd.testing.assert_frame_equal(model.transform(row), filled.loc[row.index])


def test_draws_restore_the_mean_and_variance_of_censored_features():
    draws = unmiss.multiply_impute(TABLE, m=5)
    logs = np.log(np.array(draws, float))[:, :, MISSING_MASK.any(axis=0)]
    truth = LOGS.to_numpy()[:, MISSING_MASK.any(axis=0)]
    assert logs.mean() == pytest.approx(truth.mean(), abs=0.02)
    assert logs.std(axis=1).mean() == pytest.approx(truth.std(axis=0).mean(), rel=0.04)
    assert "a hard limit for each feature" in draws.summary().methods


def test_random_gaps_among_censored_ones_are_not_all_low():
    random_mask = (np.random.default_rng(1).random(LOGS.shape) < 0.04) & ~MISSING_MASK
    table = TABLE.mask(random_mask)
    assert compute_log_error(unmiss.fill(table), random_mask) < 0.7 * compute_log_error(
        table.fillna(table.min()), random_mask
    )


def test_annotations_and_totals_are_not_in_the_matrix():
    (record,) = unmiss.describe(TABLE.assign(age=np.linspace(20.5, 70, 60), group=["a", "b"] * 30)).limits
    assert (record["kind"], record["features"], record["columns"]) == ("per_feature", "columns", list(TABLE))
    (limit,) = detect_limits(TABLE.T.assign(total=TABLE.sum()))
    assert limit.features_in_rows
    assert limit.column_indices.tolist() == list(range(60))


def test_empty_samples_and_features_are_filled():
    table = TABLE.copy()
    table.iloc[3] = np.nan
    assert np.log(unmiss.fill(table).iloc[3]).mean() == pytest.approx(LOGS.mean().mean(), abs=0.1)
    table = TABLE.T.copy()
    table.iloc[0], table.iloc[1, 1:] = np.nan, np.nan
    filled = unmiss.fill(table)
    assert 0 < filled.iloc[0].max() < TABLE.min().median()
    assert filled.iloc[1, 1:].max() < table.iloc[1, 0]


def test_empty_cells_beside_words_for_undetected_are_not_censored():
    table = TABLE.astype(object).mask(MISSING_MASK, "<LOD")
    assert detect_limits(table)[0].is_per_feature
    assert not detect_limits(table.mask(np.random.default_rng(0).random(table.shape) < 0.05))


def generate_uncensored_masks():
    scores = ((LOGS - LOGS.mean()) / LOGS.std()).to_numpy()
    uniforms, is_target = np.random.default_rng(0).random(LOGS.shape), np.arange(40) % 2 == 1
    partner_scores = scores[:, np.where(is_target, -1, LOGS.corr()).argmax(axis=1)]
    yield "completely at random", uniforms < 0.2
    yield "where a correlated column is low", is_target & (uniforms < 1 / (1 + np.exp(3 + 3 * partner_scores)))
    yield "below a threshold of another column", is_target & (partner_scores < -0.8)
    yield "in one block", is_target & (scores[:, :1] < -0.8)
    yield "high values", scores > 1


@pytest.mark.parametrize("mask", [pytest.param(mask, id=name) for name, mask in generate_uncensored_masks()])
def test_other_mechanisms_are_not_taken_for_limits(mask):
    assert not detect_limits(np.exp(LOGS).mask(mask))
    assert not detect_limits(np.exp(LOGS).mask(mask).T)


def test_a_common_limit_takes_precedence():
    logs = intensities(300, 30, changed=0)[0] + np.random.default_rng(0).normal(0, 0.5, 30)
    (limit,) = detect_limits(logs.mask(logs < 23.5))
    assert not limit.is_per_feature
