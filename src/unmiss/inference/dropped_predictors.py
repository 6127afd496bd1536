"""Explain why a column has no part in another's draws. The reasons are read from the sampler's final plan."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.inference.draw_setup import Arm, DrawSetup
from unmiss.models.draws.plan import ChainPlan
from unmiss.table.column import SkipReason
from unmiss.table.kinds import PRIVATE_KINDS

RESTATEMENT = "one restates whether the other is missing"
_MAX_ROW_COUNT = 1_000
_MAX_RESIDUAL_FRACTION = 1e-4  # of a collinear predictor's variance


def explain_unused_columns(setup: DrawSetup, arm: Arm) -> dict[str, str]:
    """Return, by name, why each column of the table that is in none of the arm's regressions was left out."""
    table, schema = setup.state.table, setup.state.schema
    key_indices = schema.panel_spec.column_indices if schema.panel_spec else []
    feature_indices, reasons = set(arm.feature_indices.tolist()), {}
    for index, column in enumerate(schema.columns):
        if schema.feature_indices.get(index) in feature_indices or index in key_indices:
            continue
        if column.skip_reason is SkipReason.EXCLUDED or (column.skip_reason and column.kind in PRIVATE_KINDS):
            reason = str(column.skip_reason)
        elif index in setup.spec.by_indices:
            reason = "each arm is drawn apart"
        elif index in setup.spec.computations:
            reason = "computed from other columns"
        elif index in schema.soft_limit_indices:
            reason = "modelled with its detection limit"
        else:
            values = setup.state.encoded_values[arm.row_indices, index]
            is_varying = np.fmax.reduce(values) > np.fmin.reduce(values)
            reason = "a row number" if is_varying else f"constant{' in this arm' if arm.name else ''}"
        reasons[str(table.names[index])] = reason
    return reasons


class DroppedPredictorFinder:
    """Finds the pairs of the sampler's columns that meet in no regression. `names` are those columns' names."""

    def __init__(self, plan: ChainPlan, names: Sequence[str]) -> None:
        self._plan, self._structure, self._names = plan, plan.structure, names
        self._ranks = np.argsort(plan.structure.order)
        owners, column_count = plan.structure.basis.owners, len(names)
        self._is_parent = np.zeros((column_count, column_count), bool)  # (column, predictor)
        for j, regression in plan.regressions.items():
            variables = np.unique(owners[np.concatenate(regression.terms)])
            self._is_parent[j, variables[(variables >= 0) & (variables < column_count)]] = True
        self._collinear_masks: dict[int, Array] = {}

    def explain(self, j: int) -> dict[str, str]:
        """Return, by name, why each other column is neither in the regression of column `j` nor regressed on it."""
        structure, problem = self._structure, self._structure.problem
        reasons = {}
        for k in np.flatnonzero(~(self._is_parent[j] | self._is_parent[:, j])).tolist():
            is_untied = structure.untied[j, k] or structure.untied[k, j]
            is_survival = not {j, k}.isdisjoint(structure.restated_by_hazard)
            if k == j or structure.durations(k) is not None or (is_survival and not is_untied):
                continue  # A survival time and its event enter through the hazard.
            if is_untied and j in problem.predictors:
                reason = "not in predictors"
            elif is_untied:
                reason = "its predictors omit this column" if k in problem.predictors else RESTATEMENT
            else:
                parent, child = sorted((j, k), key=self._ranks.__getitem__)
                is_collinear = self._find_collinear(child)[parent]
                reason = "constant or collinear in the observed rows" if is_collinear else "too few observed values"
            reasons[self._names[k]] = reason
        return reasons

    @cached_property
    def _dimensions(self) -> Array:
        """The basis of the table with each missing cell at its column's median."""
        structure = self._structure
        variables = structure.basis.variables[: len(self._names)]
        medians = [variable.observed[len(variable.observed) // 2] for variable in variables]
        x = np.where(structure.gaps, medians, structure.problem.x)
        return structure.basis.of(structure.extended(x, np.random.default_rng(0)))[1]

    def _find_collinear(self, j: int) -> Array:
        """Return the mask of the columns that add nothing to the predictors of `j`, in the rows that have `j`."""
        if j not in self._collinear_masks:
            basis, rows = self._structure.basis, np.flatnonzero(~self._structure.gaps[:, j])
            dimensions = [d for k in range(len(self._names)) for d in basis.dimensions(k)]
            owners = basis.owners[dimensions]
            values = self._dimensions[np.ix_(rows[:: 1 + len(rows) // _MAX_ROW_COUNT], dimensions)].astype(float)
            values -= values.mean(axis=0)
            design = values[:, self._is_parent[j, owners]]
            residuals = values - design @ (np.linalg.pinv(design.T @ design, hermitian=True) @ (design.T @ values))
            is_independent = np.sum(residuals**2, axis=0) > _MAX_RESIDUAL_FRACTION * np.sum(values**2, axis=0)
            self._collinear_masks[j] = np.bincount(owners, is_independent, len(self._names)) == 0
        return self._collinear_masks[j]
