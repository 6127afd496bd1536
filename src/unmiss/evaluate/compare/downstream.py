"""How well ordinary learners predict a target from a filled table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import BayesianRidge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from unmiss.arrays import Array
from unmiss.checks import count
from unmiss.errors import InputError, listing, unknown
from unmiss.models.onehot import OneHot
from unmiss.models.problem import compute_baseline_values
from unmiss.table.cells import Cells
from unmiss.table.column import Column

CLASSIFIERS = ("svm", "naive-bayes", "knn", "tree")
REGRESSORS = ("svm", "linear", "knn", "tree")

_MOST_CLASS_CODES = 10
_NEIGHBORS = 5
# An indicator that is constant within a class has no variance, and would otherwise decide every prediction.
_VARIANCE_FLOOR = 0.05

Split = tuple[Array, Array]


@dataclass(frozen=True)
class PredictionTask:
    """Class codes with their `classes`, or standardised numbers with none."""

    name: Any
    values: Array
    classes: list[Any]

    @classmethod
    def of(cls, name: Any, column: Column, cells: Cells) -> PredictionTask:
        """Whole numbers with few values are classes. Gaps become NaN."""
        if not column.varies:
            what = f"is of kind {column.kind}" if column.kind in ("identifier", "text", "empty") else "never varies"
            raise InputError(f"The target {name!r} {what}, so it cannot be predicted. Choose another column.")
        values = column.standardize(cells)
        if not 0 < len(column.allowed_values) <= _MOST_CLASS_CODES:
            return cls(name, values, column.labels)
        known = ~np.isnan(values)
        values[known] = np.unique(values[known], return_inverse=True)[1]
        return cls(name, values, [int(step) + column.origin for step in column.allowed_values])

    @property
    def metric(self) -> str:
        return "accuracy" if self.classes else "R²"

    def learners(self, chosen: Any) -> list[str]:
        known = CLASSIFIERS if self.classes else REGRESSORS
        names = list(known if chosen is None else [chosen] if isinstance(chosen, str) else dict.fromkeys(chosen))
        for name in names or [None]:
            if name not in known:
                raise unknown("classifier" if self.classes else "regressor", name, known)
        return names

    def splits(self, folds: Any, seed: int) -> list[Split]:
        """Training and test rows, from a number of folds or a scikit-learn splitter."""
        if not hasattr(folds, "split"):
            self._check_size(count("folds", folds, least=2))
            folds = (StratifiedKFold if self.classes else KFold)(folds, shuffle=True, random_state=seed)
        return list(folds.split(self.values[:, None], self.values))

    def _check_size(self, folds: Any) -> None:
        if len(self.values) < 2 * folds:
            raise InputError(f"{len(self.values)} rows with a target are too few for {folds} folds. Use fewer folds.")
        if not self.classes:
            return
        counts = np.bincount(self.values.astype(np.intp))
        if len(small := np.flatnonzero((counts > 0) & (counts < folds))):
            fewest = int(counts[small].min())
            remedies = [f"use {fewest} folds"] * (fewest > 1) + ["merge or drop the small classes"]
            remedies += ["name the target as numeric"] * (not isinstance(self.classes[0], str | bool))
            raise InputError(
                f"Class {listing(self.classes[code] for code in small)} of {self.name!r} is too small for {folds} "
                f"folds: as few as {fewest} row{'s' * (fewest > 1)}. To go on, {', or '.join(remedies)}."
            )

    def predict(self, learners: list[str], train: Array, test: Array, levels: Array, rows: Array, seed: int) -> Array:
        """(learners, test rows), having learned from `train`, whose targets are at `rows`."""
        one_hot, typical = OneHot(levels), compute_baseline_values(train, levels)
        train, test = (one_hot.encode(np.where(np.isnan(x), typical, x)) for x in (train, test))
        numbers = levels[one_hot.owners] == 0
        centre, scale = train[:, numbers].mean(axis=0), train[:, numbers].std(axis=0)
        for x in (train, test):
            x[:, numbers] = (x[:, numbers] - centre) / np.where(scale > 1e-6, scale, 1)
        models = self._models(min(_NEIGHBORS, len(train)), seed)
        return np.array([models[name].fit(train, self.values[rows]).predict(test) for name in learners])

    def score(self, rows: Array, predicted: Array) -> float:
        return float((accuracy_score if self.classes else r2_score)(self.values[rows], predicted))

    def _models(self, neighbors: int, seed: int) -> dict[str, Any]:
        if self.classes:
            tree = DecisionTreeClassifier(random_state=seed)
            models = SVC(), GaussianNB(var_smoothing=_VARIANCE_FLOOR), KNeighborsClassifier(neighbors), tree
            return dict(zip(CLASSIFIERS, models, strict=True))
        models = SVR(), BayesianRidge(), KNeighborsRegressor(neighbors), DecisionTreeRegressor(random_state=seed)
        return dict(zip(REGRESSORS, models, strict=True))
