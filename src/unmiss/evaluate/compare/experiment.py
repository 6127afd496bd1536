"""One run of a comparison: hide cells, fill them with one method, and score the result."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.evaluate.ampute.mechanisms import MECHANISMS, hide
from unmiss.evaluate.compare.adapters import fill
from unmiss.evaluate.compare.downstream import PredictionTask, Split
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.schema import Schema
from unmiss.table.table import Table, apply_schema


@dataclass(frozen=True)
class Scenario:
    mechanism: str
    rate: float
    repeat: int


@dataclass(frozen=True)
class Outcome:
    """`errors` has an entry for each scored column, NaN where no cell was hidden. `scores` has one for each learner."""

    errors: Array = field(default_factory=lambda: np.empty(0))
    distortion: float = np.nan
    seconds: float = np.nan
    scores: list[float] = field(default_factory=list)
    failure: str = ""


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs. `data` lacks the target, so that no imputer can see it. `splits` is by repeat."""

    data: Any
    schema: Schema
    seed: int
    target: PredictionTask | None
    learners: list[str]
    splits: list[list[Split]]

    @property
    def scored(self) -> list[int]:
        return [position for position in self.schema.feature_indices if not self.schema.columns[position].skip_reason]

    def mask(self, table: Table, scenario: Scenario) -> Array:
        """The same cells for every method, whatever else is being compared."""
        entropy = [self.seed, MECHANISMS.index(scenario.mechanism), round(scenario.rate * 1e6), scenario.repeat]
        return hide(table, self.scored, scenario.rate, scenario.mechanism, np.random.default_rng(entropy)).mask

    def run(self, imputer: Any, scenario: Scenario) -> Outcome:
        table = apply_schema(self.data, self.schema)
        mask = self.mask(table, scenario)
        holed = wrap_frame(table.frame.mask_cells(mask))
        seed = (self.seed + scenario.repeat) % 2**32

        def fill_split(split: Split) -> list[Array]:
            return fill(imputer, holed.take(split[0]), holed.take(split[1]), self.schema, seed)

        try:
            with warnings.catch_warnings(action="ignore"):
                start = time.perf_counter()
                (filled,) = fill(imputer, holed.native, None, self.schema, seed)
                seconds = time.perf_counter() - start
                scores = self._cross_validate(fill_split, scenario.repeat)
        except Exception as error:  # Any imputer may be passed, and one that fails must not stop the rest.
            return Outcome(failure=f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
        errors, distortions = np.transpose([_misses(table, filled, mask, position) for position in self.scored])
        return Outcome(errors, float(np.nanmean(distortions)), seconds, scores)

    def run_untouched(self, repeat: int) -> Outcome:
        """The learners' scores with nothing hidden."""
        x = apply_schema(self.data, self.schema).features[:, : len(self.schema.feature_indices)]
        return Outcome(scores=self._cross_validate(lambda split: [x[rows] for rows in split], repeat))

    def _cross_validate(self, fill_split: Callable[[Split], list[Array]], repeat: int) -> list[float]:
        if self.target is None:
            return []
        levels, splits = self.schema.level_counts[: len(self.schema.feature_indices)], self.splits[repeat]
        predicted = []
        for split in splits:
            train, test = fill_split(split)
            predicted.append(self.target.predict(self.learners, train, test, levels, split[0], self.seed))
        rows = np.concatenate([test for _, test in splits])
        return [self.target.score(rows, guesses) for guesses in np.hstack(predicted)]


def _misses(table: Table, filled: Array, mask: Array, position: int) -> tuple[float, float]:
    """A column's error on its hidden cells, and the distance between its true and filled distributions."""
    hidden, known, slot = mask[:, position], ~table.cells[position].missing_mask, table.schema.feature_indices[position]
    if not hidden.any():
        return np.nan, np.nan
    truth, guess = table.features[:, slot], filled[:, slot]
    # Only hidden cells can differ, so the two distributions differ by those alone.
    _, places = np.unique(np.round([truth[hidden], guess[hidden]], 9), return_inverse=True)
    surplus = np.bincount(places.ravel(), np.repeat([1, -1], hidden.sum())) / known.sum()
    if table.schema.columns[position].has_labels:
        return float(np.mean(truth[hidden] != guess[hidden])), float(np.abs(surplus).sum() / 2)
    return float(np.sqrt(np.mean((truth - guess)[hidden] ** 2))), float(np.abs(np.cumsum(surplus)).max())
