"""Adjacent rows fill a column only where they beat the row's own prediction on held-out cells."""

import numpy as np
import pandas as pd
import pytest

import unmiss
from unmiss.impute.stages.row_order import RowOrderStage
from unmiss.models.adjacent_rows import AGREEING, DIFFERING, ONE_SIDED, Neighbours, find_usual_step


def make_table(column, seed=0):
    """Return a table of noise beside `column`, with a tenth of `column` removed, and the mask of those rows."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(len(column), 2)), columns=["a", "b"])
    missing_mask = rng.random(len(column)) < 0.1
    return table.assign(v=pd.Series(column).mask(missing_mask)), missing_mask


def test_neighbours_have_known_values_and_contexts():
    column = np.array([np.nan, 2, np.nan, 2, np.nan, np.nan, 8])
    neighbours = Neighbours.find(column, np.array([0, 2, 4]))
    np.testing.assert_array_equal(neighbours.interpolate(), [2, 2, 4])
    np.testing.assert_array_equal(neighbours.classify(0), [ONE_SIDED, AGREEING, DIFFERING])
    assert find_usual_step(np.array([1, 3, 5, np.nan, 9, 11, 0, 2])) == 2
    assert find_usual_step(np.array([1, 3, 4, 8, 16])) == 0


@pytest.mark.parametrize("sign", [1, -1], ids=["ascending", "descending"])
def test_a_sorted_column_is_interpolated_and_its_error_is_stated(sign):
    truth = sign * np.sort(np.random.default_rng(1).normal(50, 10, 300))
    table, missing_mask = make_table(truth)
    imputer = unmiss.Imputer(time="auto")
    errors = (imputer.fit_transform(table)["v"] - truth)[missing_mask]
    assert errors.abs().mean() < 0.5
    assert imputer.quality_.set_index("column").loc["v", "error"] < 1.5
    cells = imputer.uncertainty(table)
    assert np.mean((cells["lower"] <= truth[missing_mask]) & (truth[missing_mask] <= cells["upper"])) > 0.75


def test_labels_in_blocks_are_copied():
    truth = np.repeat(np.random.default_rng(1).choice(list("pqrstu"), 30), 12)
    table, missing_mask = make_table(truth)
    assert np.mean((unmiss.fill(table)["v"] == truth)[missing_mask]) > 0.8


def test_an_unordered_table_and_the_plain_imputer_use_no_row_order():
    values = np.random.default_rng(1).normal(size=300)
    assert unmiss.Imputer(time="auto").fit(make_table(values)[0]).fitted_.row_order_names == []
    stages = unmiss.Imputer().fit(make_table(np.sort(values))[0]).fitted_.stages
    assert not any(isinstance(stage, RowOrderStage) for stage in stages)


def test_new_rows_in_another_order_do_not_use_their_neighbours():
    truth = np.repeat(np.random.default_rng(1).normal(size=60), 5)
    table, missing_mask = make_table(truth)
    imputer = unmiss.Imputer(time="auto").fit(table)
    assert imputer.fitted_.row_order_names == ["v"]
    filled = imputer.transform(table.sample(frac=1, random_state=0)).sort_index()
    assert filled["v"][missing_mask].std() < 0.5 * truth.std()
