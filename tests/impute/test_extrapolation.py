"""Cells unlike the observed ones follow a tested trend, and their intervals and stated errors grow."""

import numpy as np
import pandas as pd

import unmiss


def hide_top_rows(response, row_count=400):
    """Return a table whose `y` is missing where `x` is in its top fifth, the true `y`, and the mask of those rows."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    truth = response(x) + rng.normal(0, 0.3, row_count)
    return pd.DataFrame({"x": x, "z": rng.normal(size=row_count), "y": np.where(x > 8, np.nan, truth)}), truth, x > 8


def compute_coverage(imputer, table, expected):
    cells = imputer.uncertainty(table)
    return np.mean((cells["lower"] <= expected) & (expected <= cells["upper"]))


def test_a_line_is_followed_beyond_the_observed_range():
    table, truth, missing_mask = hide_top_rows(lambda x: 5 + 3 * x)
    imputer = unmiss.Imputer()
    filled = imputer.fit_transform(table)["y"]
    assert filled.max() > table["y"].max() + 3
    assert (filled - truth)[missing_mask].abs().mean() < 0.6
    assert compute_coverage(imputer, table, truth[missing_mask]) > 0.85


def test_a_curve_that_levels_off_is_not_extended():
    table, truth, missing_mask = hide_top_rows(lambda x: 10 * np.tanh(x / 2))
    assert (unmiss.fill(table)["y"] - truth)[missing_mask].abs().mean() < 0.5


def test_the_stated_error_and_the_interval_grow_outside_the_range():
    table, truth, missing_mask = hide_top_rows(lambda x: 5 + 3 * x)
    interior = table.assign(y=np.where(np.arange(len(table)) % 5, truth, np.nan))
    errors = [unmiss.Imputer().fit(data).quality_["error"].iloc[2] for data in (table, interior)]
    assert errors[0] > 1.5 * errors[1]
    new_rows = pd.DataFrame({"x": [5.0, 9, 20], "z": 0.0, "y": np.nan})
    cells = unmiss.Imputer().fit(table[~missing_mask]).uncertainty(new_rows)
    assert (np.diff(cells["upper"] - cells["lower"]) > 0).all()


def test_natural_and_stated_bounds_hold():
    table, _, _ = hide_top_rows(lambda x: 26 - 3 * x)
    assert table["y"].min() > 0
    assert unmiss.fill(table)["y"].min() >= 0
    table, _, _ = hide_top_rows(lambda x: 5 + 3 * x)
    assert unmiss.fill(table, bounds={"y": (0, 31)})["y"].max() <= 31


def test_a_group_without_values_is_filled_by_its_size():
    rng = np.random.default_rng(0)
    sizes = np.append(10 ** rng.uniform(5, 8, 29), 2e3).repeat(12) * rng.lognormal(0, 0.02, 360)
    truth = sizes * rng.lognormal(9, 0.3, 30).repeat(12) * rng.lognormal(0, 0.03, 360)
    table = pd.DataFrame(
        {"region": np.repeat([f"r{k}" for k in range(30)], 12), "year": np.tile(range(2000, 2012), 30)}
    )
    table = table.assign(people=sizes, output=np.where(np.arange(360) < 348, truth, np.nan))
    ratios = (unmiss.fill(table)["output"] / truth)[348:]
    assert ratios.between(0.2, 5).all()
