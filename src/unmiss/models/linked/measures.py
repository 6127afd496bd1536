"""A long table's measures move differently, so each has a linked model of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.fit import learn_linked
from unmiss.models.linked.model import LinkedModel
from unmiss.models.problem import HeldOut, Learned, LinkedProblem
from unmiss.panel import Panel
from unmiss.stored import stored

_MOST_MEASURES = 50


@stored("linked-measures")
class ModelPerMeasure:
    """`models[k]` is for the rows whose label `column` has code `codes[k]`."""

    column: int
    codes: list[int]
    models: list[LinkedModel]

    @property
    def targets(self) -> list[int]:
        return sorted({target for model in self.models for target in model.targets})

    @property
    def across(self) -> bool:
        return any(model.across for model in self.models)

    def assess(
        self, x: Array, panel: Panel, alone: Array, confidence: Array, levels: Sequence[float], threads: int
    ) -> dict[int, tuple[Array, Array]]:
        gaps = np.isnan(x)
        found = {j: np.full((1 + len(levels), gaps[:, j].sum()), np.nan) for j in self.targets}
        for code, model in zip(self.codes, self.models, strict=True):
            if (own := x[:, self.column] == code).any():
                for j, parts in model.assess(x[own], panel[own], alone[own], confidence[own], levels, threads).items():
                    found[j][:, own[gaps[:, j]]] = np.vstack(parts)
        return {j: (own[0], own[1:]) for j, own in found.items()}


def learn_by_measure(problem: LinkedProblem) -> Learned:
    x, column = problem.rows.x, problem.measure
    if column is None or problem.rows.levels[column] > _MOST_MEASURES:
        return learn_linked(problem)
    codes, parts = np.unique(x[~np.isnan(x[:, column]), column]).astype(int).tolist(), []
    for code in codes:
        own = x[:, column] == code
        rows, alone, confidence = replace(problem.rows, x=x[own]), problem.alone[own], problem.confidence[own]
        parts.append(
            learn_linked(replace(problem, rows=rows, panel=problem.panel[own], alone=alone, confidence=confidence))
        )
    model = ModelPerMeasure(column, codes, [part.model for part in parts])
    held_out = {}
    for j in model.targets:
        tests = [part.held_out[j] for part in parts if j in part.held_out]
        truth, predicted, line = np.hstack([np.array([own.truth, own.predicted, own.interpolated]) for own in tests])
        row_indices = [
            np.flatnonzero(x[:, column] == code)[part.held_out[j].row_indices]
            for code, part in zip(codes, parts, strict=True)
            if j in part.held_out
        ]
        held_out[j] = HeldOut(
            np.concatenate(row_indices), truth, predicted, line, gain=sum(test.gain for test in tests) / len(parts)
        )
    return Learned(model, held_out)
