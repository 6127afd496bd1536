"""Baselines that predict each column with scikit-learn's trees, which are stored as plain arrays."""

import warnings
from typing import Any

import numpy as np
lazy from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
lazy from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from unmiss.arrays import Array
from unmiss.checks import count
from unmiss.impute.base import BaseImputer
from unmiss.models.onehot import MOST_LEVELS, OneHot
from unmiss.models.problem import Learned, Problem, compute_baseline_values
from unmiss.models.trees import Forest
from unmiss.parallel import blocks, parallel_map
from unmiss.parameters import keyword_parameters
from unmiss.stored import require, shaped, stored

_MAX_TRAINING_ROWS = 10_000  # The memory of a fully grown tree is proportional to its training rows.
_MAX_NARROW_TABLE_COLUMNS = 100  # In a wider table, only the columns with missing values at fit get trees.
_MAX_SERIAL_WORK = 200_000  # cells times trees; up to this, starting threads costs more than it saves
_MAX_INPUT_MAGNITUDE = 1e30  # within the range of float32
_ROWS_PER_BLOCK = 4_096


@stored("column-trees")
class TreeModel:
    """Predict column `j` with `forests[j]` from the one-hot encoding of the other columns.

    `levels` is each column's number of labels, or 0 if it is numeric. `typical` is each column's mode or mean, which
    replaces missing predictors and fills the columns that have no forest.
    """

    levels: Array
    typical: Array
    forests: list[Forest | None]

    def __post_init__(self) -> None:
        feature_count = OneHot(self.levels).width
        require(shaped(self.typical, np.float64, len(self.levels)) and len(self.forests) == len(self.levels), "columns")
        for forest, level_count in zip(self.forests, self.levels, strict=True):
            if forest is not None:
                require(forest.n_features == feature_count and forest.values.shape[1] <= max(level_count, 1), "trees")

    def fill(self, x: Array, threads: int) -> Array:
        encoder = OneHot(self.levels)
        missing_mask = np.isnan(x)
        filled = np.where(missing_mask, self.typical, x)

        def fill_block(rows: slice) -> None:
            block = filled[rows]
            inputs = encoder.encode(np.clip(block, -_MAX_INPUT_MAGNITUDE, _MAX_INPUT_MAGNITUDE))
            for column in np.flatnonzero(missing_mask[rows].any(axis=0)):
                if (forest := self.forests[column]) is not None:
                    is_missing = missing_mask[rows, column]
                    outputs = forest.predict(inputs[is_missing])
                    block[is_missing, column] = outputs.argmax(axis=1) if self.levels[column] else outputs[:, 0]

        parallel_map(fill_block, blocks(len(x), _ROWS_PER_BLOCK), threads)
        return filled


def _fit_tree_model(problem: Problem, classifier_class: type, regressor_class: type, **parameters: Any) -> Learned:
    """Fit a classifier for each categorical target and a regressor for each numeric one, with these `parameters`."""
    x = problem.x
    level_counts = problem.levels
    encoder = OneHot(level_counts)
    missing_mask = np.isnan(x)
    baseline_values = compute_baseline_values(x, level_counts)
    shuffled_rows = np.random.default_rng(problem.seed).permutation(len(x))
    target_mask = problem.target_mask
    if len(level_counts) > _MAX_NARROW_TABLE_COLUMNS:
        target_mask = target_mask & missing_mask.any(axis=0)
    targets = np.flatnonzero(target_mask)
    forests: list[Forest | None] = [None] * len(level_counts)
    for completed_count, target in enumerate(targets):
        problem.progress("Growing trees", completed_count, len(targets))
        is_categorical = level_counts[target] > 0
        # The comparison excludes NaN, and the rare labels that the one-hot encoding does not distinguish.
        usable_mask = x[:, target] < (MOST_LEVELS if is_categorical else np.inf)
        rows = np.sort(shuffled_rows[usable_mask[shuffled_rows]][:_MAX_TRAINING_ROWS])
        feature_indices = np.flatnonzero(problem.source[encoder.owners] != target)
        if not len(rows) or not len(feature_indices):
            continue
        inputs = encoder.encode(np.where(missing_mask[rows], baseline_values, x[rows]))[:, feature_indices]
        estimator_class = classifier_class if is_categorical else regressor_class
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            estimator = estimator_class(random_state=problem.seed, **parameters).fit(inputs, x[rows, target])
        forests[target] = as_forest(estimator, feature_indices, encoder.width)
    return Learned(TreeModel(level_counts, baseline_values, forests))


def as_forest(estimator: Any, feature_indices: Array, n_features: int) -> Forest:
    """Convert a scikit-learn tree or forest to a `Forest` whose leaf values sum to its prediction.

    `estimator` was fitted on the columns at `feature_indices` of a matrix with `n_features` columns.
    """
    trees = [member.tree_ for member in getattr(estimator, "estimators_", [estimator])]
    node_counts = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *node_counts[:-1]])
    left_children = np.concatenate([tree.children_left for tree in trees])
    right_children = np.concatenate([tree.children_right for tree in trees])
    is_leaf = left_children < 0
    children = np.column_stack([left_children, right_children]) + np.repeat(roots, node_counts)[:, None]
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]  # A leaf is its own child.
    split_features = feature_indices[np.maximum(np.concatenate([tree.feature for tree in trees]), 0)]
    thresholds = _round_down_to_float32(np.concatenate([tree.threshold for tree in trees]))

    leaf_outputs = np.vstack(
        [(tree.value[tree.children_left < 0, 0] / len(trees)).astype(np.float32) for tree in trees]
    )
    # Store each distinct output once. Most leaves duplicate another: a pure class, or the value of a single row.
    output_bytes = leaf_outputs.view(f"V{leaf_outputs[0].nbytes}").ravel()
    _, unique_indices, inverse = np.unique(output_bytes, return_index=True, return_inverse=True)
    class_codes = getattr(estimator, "classes_", np.zeros(1)).astype(np.intp)
    values = np.zeros((len(unique_indices), class_codes.max() + 1), np.float32)
    values[:, class_codes] = leaf_outputs[unique_indices]
    value_indices = np.zeros(len(is_leaf), np.int32)
    value_indices[is_leaf] = inverse
    return Forest(
        n_features,
        roots.astype(np.int32),
        split_features.astype(np.int32),
        thresholds,
        children.astype(np.int32),
        value_indices,
        values,
    )


def _round_down_to_float32(thresholds: Array) -> Array:
    """Round towards -inf, so that every float32 input stays on the same side of its threshold."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


class TreeImputer(BaseImputer):
    """Predict each column from the others with one CART tree, at scikit-learn's defaults.

    Gaps among the predictors count as their mean or mode, and a tree learns from at most 10,000 rows.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.baselines.TreeImputer().fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    def _learn(self, problem: Problem) -> Learned:
        return _fit_tree_model(problem, DecisionTreeClassifier, DecisionTreeRegressor)


@keyword_parameters
class ForestImputer(BaseImputer):
    """As `TreeImputer`, with a random forest of `n_estimators` trees. It makes one pass, where missForest iterates.

    Parameters
    ----------
    n_estimators : int
        The trees of each column's forest.
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.baselines.ForestImputer(n_estimators=5).fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    n_estimators: int = 100

    def _learn(self, problem: Problem) -> Learned:
        count("n_estimators", self.n_estimators)
        threads = problem.threads if problem.x.size * self.n_estimators > _MAX_SERIAL_WORK else 1
        return _fit_tree_model(
            problem, RandomForestClassifier, RandomForestRegressor, n_estimators=self.n_estimators, n_jobs=threads
        )
