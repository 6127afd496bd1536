"""Each stage's distributions give a consistent fill, interval and draw, and stages compete on the same cells."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import intensities, panel, survey, water, with_gaps

import unmiss
from unmiss.impute import fitting
from unmiss.impute.completion import create_state
from unmiss.impute.distributions import LabelDistribution
from unmiss.impute.stages.base import run_stages
from unmiss.impute.stages.bounds import BoundsStage
from unmiss.impute.stages.dropout import DropoutStage
from unmiss.impute.stages.panel import PanelStage
from unmiss.impute.stages.row_model import RowModelStage
from unmiss.impute.stages.row_profile import RowProfileStage
from unmiss.impute.stages.tobit import TobitStage
from unmiss.structure.bounds import infer_proportion_limit


def make_years(row_count=120):
    rng = np.random.default_rng(0)
    logs = rng.uniform(5, 15, (row_count, 1)) + rng.normal(0.02, 0.01, (row_count, 8)).cumsum(axis=1)
    return pd.DataFrame(np.exp(logs)).add_prefix("year")


def make_prices(day_count=400):
    rng = np.random.default_rng(0)
    close = 900 * np.exp(rng.normal(0.001, 0.01, day_count).cumsum())
    prices = pd.DataFrame(close[:, None] * (1 + rng.normal(0, 0.001, (day_count, 5))), columns=list("abcde")).round(2)
    return with_gaps(prices).assign(date=pd.bdate_range("2021-01-01", periods=day_count))


CASES = {
    RowModelStage: (with_gaps(survey()), {}),
    BoundsStage: (with_gaps(survey()), {"bounds": {"height": (160, 180)}}),
    PanelStage: (panel(15, 20)[1], {"group": "patient_id", "time": "day"}),
    RowProfileStage: (with_gaps(make_years()), {}),
    TobitStage: (water()[0], {"censored": "nitrate"}),
    DropoutStage: (2 ** intensities(120, 8)[1], {}),
}


@pytest.mark.parametrize("stage_class", CASES, ids=lambda stage_class: stage_class.__name__)
def test_draws_fall_in_the_intervals_at_their_coverage(stage_class):
    data, parameters = CASES[stage_class]
    imputer = unmiss.Imputer(**parameters)
    table, fitted = imputer._fit(data), imputer.fitted_
    stage, rng = fitted.get_stage(stage_class), np.random.default_rng(0)
    state = replace(create_state(table, fitted.rules, table.encode()), interval_coverage=0.8)
    run_stages(fitted.stages[: [type(other) for other in fitted.stages].index(stage_class)], state)
    coverages = []
    for distribution in stage.predict_cells(state):
        assert np.isnan(state.encoded_values[distribution.row_indices, distribution.column_indices]).all()
        means, draws = distribution.compute_mean(), np.array([distribution.draw_sample(rng) for _ in range(200)])
        if isinstance(distribution, LabelDistribution):
            assert np.mean(draws == means) == pytest.approx(distribution.compute_probabilities(means).mean(), abs=0.03)
            continue
        lows, highs = distribution.compute_quantiles(np.array([[0.1], [0.9]]))
        assert np.mean((lows <= means) & (means <= highs)) > 0.9
        coverages.append(np.mean((lows <= draws) & (draws <= highs)))
    assert np.median(coverages) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(
    ("imputer", "data"),
    [
        (unmiss.Imputer(), with_gaps(survey())),
        (unmiss.Imputer(), with_gaps(make_years())),
        (unmiss.Imputer(), with_gaps(pd.DataFrame(np.random.default_rng(0).normal(size=(30, 140))))),
        (unmiss.Imputer(group="patient_id", time="day"), panel(15, 20)[1].sample(frac=1, random_state=0)),
        (unmiss.baselines.InterpolateImputer(time="date"), make_prices()[::-1]),
        (unmiss.baselines.KNNImputer(), with_gaps(survey())),
    ],
    ids=["columnwise", "profile", "wide", "panel", "interpolation", "holdout"],
)
def test_held_out_cells_are_the_tables_own(imputer, data, monkeypatch):
    calls, measure_quality = [], fitting.measure_quality
    monkeypatch.setattr(fitting, "measure_quality", lambda *args: calls.append(args) or measure_quality(*args))
    imputer.fit(data)
    state, evaluations, _ = calls[0]
    assert evaluations
    for index, evaluation in evaluations.items():
        expected = state.encoded_values[evaluation.row_indices, index]
        np.testing.assert_allclose(evaluation.true_values, expected, 1e-4, 1e-4 * state.schema.columns[index].scale)


def test_similar_columns_of_a_series_are_filled_and_compared_with_a_line():
    imputer = unmiss.Imputer(time="date")
    assert imputer.fit_transform(make_prices()).notna().all(axis=None)
    quality = imputer.quality_.set_index("column").dropna(subset="interpolation_error")
    assert imputer.fitted_.get_stage(RowProfileStage)
    assert len(quality) > 2
    assert (quality["error"] < quality["interpolation_error"]).all()


def test_the_stated_error_of_a_row_profile_is_near_its_true_error():
    truth = make_years(600)
    table, imputer = with_gaps(truth), unmiss.Imputer()
    relative_errors = (imputer.fit_transform(table) / truth - 1).abs()[table.isna()]
    assert imputer.fitted_.get_stage(RowProfileStage)
    assert imputer.quality_["relative_error"].mean() == pytest.approx(relative_errors.median().mean(), rel=0.25)


@pytest.mark.parametrize(
    ("low", "high", "name", "expected"),
    [
        (0.1, 0.97, "x", 1),
        (3, 99.5, "x", 100),
        (3, 40, "x", np.inf),
        (3, 40, "pct_urban", 100),
        (0.1, 0.4, "share", 1),
        (-5, 99, "x", np.inf),
        (3, 140, "percent", np.inf),
    ],
)
def test_proportions_and_percentages_have_a_ceiling(low, high, name, expected):
    assert infer_proportion_limit(low, high, name) == expected
