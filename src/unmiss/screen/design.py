"""The terms of the models fitted to each column: the target's contrasts, the covariates, and any drivers."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.parallel import blocks
from unmiss.screen.discretize import Discretized
from unmiss.screen.result import Flag
from unmiss.screen.stats.algebra import independent
from unmiss.screen.stats.binning import MOST_ORDINAL_LEVELS, Levelled
from unmiss.screen.stats.contingency import GAP
from unmiss.screen.stats.hazards import excess_events
from unmiss.screen.target import Target
from unmiss.structure.column_names import BATCH_WORDS, has_entity_key_name
from unmiss.table.frames.base import Frame
from unmiss.words import split_words

_CELLS_AT_ONCE = 2**19
_MOST_DRIVER_LEVELS = 20
_SAME_ORDER = 0.995
_MOSTLY_EXPLAINED = 0.8


@dataclass(frozen=True)
class Design:
    """Terms are rows. `covariates` has none that is constant."""

    target: Target
    covariates: Array
    table: Levelled

    @cached_property
    def contrasts(self) -> Array:
        """Each class but the reference; or for a survival time, the events beyond those that covariates foretell.

        A trend is the target's ranks, scaled to rise by 1 from the lowest slice to the highest.
        """
        target = self.target
        if target.times is not None:
            return excess_events(self.covariates, target.times, target.events)[None]
        if target.trend and target.order is not None:
            ranks = _midranks(target.order)
            return np.atleast_2d(ranks / np.ptp(np.bincount(target.classes, ranks) / target.sizes))
        return _each_class(target, target.compared)

    def gap_contrasts(self) -> tuple[Array, float]:
        """The contrasts that gaps are tested against one at a time, and the step by which a gap moves their sums."""
        target = self.target
        if target.times is not None:
            return self.contrasts, float(self.contrasts.std()) / 4
        return _each_class(target, target.compared + [target.reference] * (len(target.labels) > 2)), 1.0

    def terms(self, drivers: tuple[int, ...] = ()) -> Array:
        """What the target is tested beyond: a constant, the covariates and these drivers."""
        terms = [np.ones((1, len(self.target.classes))), self.covariates]
        for j in drivers:
            if self.table.ranked[j]:
                ranks = self.table.ranks[j] * (2 / self.table.ranks[j].max()) - 1
                terms += [2 * ranks, 3 * ranks * ranks - 1, ranks * (6 * ranks * ranks - 4)]  # Spreads of about 1.
            else:
                terms.append(_indicators(self.table.levels[j], _MOST_DRIVER_LEVELS))
        return np.vstack(terms)

    def batches(self, units: Array, drivers: list[list[int]]) -> list[tuple[Array, tuple[int, ...]]]:
        """Split some units into blocks that share their drivers, which are listed by unit."""
        alike = defaultdict(list)
        for unit in units.tolist():
            alike[tuple(drivers[unit])].append(unit)
        size = max(1, _CELLS_AT_ONCE // len(self.target.classes))
        return [(np.array(own[part]), shared) for shared, own in alike.items() for part in blocks(len(own), size)]


def locate_covariates(given: Any, frame: Frame) -> dict[int, Any]:
    """Their names by position."""
    shape = getattr(given, "shape", (len(given),) if isinstance(given, list) else ())
    # A value for each row could pass for the positions of an array's columns.
    if len(shape) > 1 or shape == (frame.n_rows,):
        raise InputError("covariates takes the names of columns, not their values. Add them to the table first.")
    return {j: frame.names[j] for j in frame.get_indices(given)}


def read_design(
    target: Target, discretized: Discretized, covariates: dict[int, Any], numeric: Array
) -> tuple[Design, list[str]]:
    """The design with these covariates, which are names by position, and notes on how they were read."""
    table, n_rows = discretized.table, len(target.classes)
    parts = {name: _covariate(discretized, j, name, numeric[j]) for j, name in covariates.items()}
    terms = np.vstack([np.zeros((0, n_rows)), *(own for own, _ in parts.values())])
    if not parts:
        return Design(target, terms, table), []
    for name, (own, _) in parts.items():
        if _restates(own, target):
            raise InputError(
                f"The covariate {name!r} restates the target, so allowing for it would leave nothing to find. Leave it "
                "out. If it is a batch that holds one class each, no analysis can tell the two apart."
            )
    design = Design(target, terms, table)
    known = len(independent(design.terms()))
    if known + len(design.contrasts) >= n_rows:
        raise InputError(
            f"The covariates ({listing(parts)}) take {known - 1:,} terms, too many for {n_rows:,} rows. Name fewer, "
            "or name as numeric those that are measures."
        )
    if _restates(terms, target):
        raise InputError(f"Together the covariates ({listing(parts)}) restate the target. Leave one of them out.")
    notes = ["Allowed for " + ", ".join(f"{name!r} ({reading})" for name, (_, reading) in parts.items()) + "."]
    if _left(terms, design.contrasts) < len(design.contrasts):
        notes.append("The covariates set some classes wholly apart, so only the other differences were tested.")
    elif (share := _explained(terms, design.contrasts)) > _MOSTLY_EXPLAINED:
        notes.append(f"The covariates account for {share:.0%} of the target, which leaves little to find.")
    return design, notes


def _covariate(discretized: Discretized, j: int, name: Any, numeric: bool) -> tuple[Array, str]:
    """A covariate's terms, and how it was read."""
    table, measures = discretized.table, discretized.measures
    if len(gaps := np.flatnonzero(table.levels[j] == GAP)):
        raise InputError(
            f"The covariate {name!r} has gaps in {len(gaps):,} of {table.levels.shape[1]:,} rows (the first is row "
            f"{gaps[0] + 1:,}, counting from 1). A covariate needs a value in every row: drop those rows, fill it "
            "first, or leave it out."
        )
    codes = table.levels[j]
    if not np.isnan(measures.spreads[j, 0]):
        values = measures.values[j].astype(float)
        distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) > 1 and (numeric or not _numbers_classes(name, distinct + measures.origins[j], counts)):
            return _standard(values), "a number"
    elif discretized.flags.get(j) in (Flag.IDENTIFIER, Flag.TEXT, Flag.ALL_DISTINCT):
        raise InputError(
            f"The covariate {name!r} cannot be allowed for ({discretized.flags[j]}). If rows do share its labels, name "
            "it as categorical; otherwise leave it out."
        )
    terms = _indicators(codes, len(codes))
    return terms, f"{len(terms) + 1:,} categories" if len(terms) else "constant"


def _numbers_classes(name: Any, distinct: Array, counts: Array) -> bool:
    """Batches are often numbered, and so are the subjects of a paired study."""
    if 2 * len(distinct) > counts.sum() or (distinct % 1).any():
        return False
    named = has_entity_key_name(name) or not BATCH_WORDS.isdisjoint(split_words(name))
    return named or len(distinct) <= MOST_ORDINAL_LEVELS or bool(np.ptp(counts) == 0 and (np.diff(distinct) == 1).all())


def _restates(terms: Array, target: Target) -> bool:
    order = target.order if len(terms) == 1 else None
    if order is not None and abs(np.corrcoef(_midranks(terms[0]), _midranks(order))[0, 1]) > _SAME_ORDER:
        return True
    classes = _indicators(target.classes, len(target.labels))
    return len(classes) > 0 and _left(terms, classes) == 0


def _left(terms: Array, contrasts: Array) -> int:
    """How many of the contrasts the terms do not account for."""
    known = np.vstack([np.ones(terms.shape[1]), terms])
    return len(independent(np.vstack([known, contrasts]))) - len(independent(known))


def _explained(terms: Array, contrasts: Array) -> float:
    """The share of the contrasts' variance that the terms account for."""
    own, known = (independent(part - part.mean(axis=1, keepdims=True)) for part in (contrasts, terms))
    return float(np.square(own @ known.T).sum() / max(len(own), 1))


def _standard(values: Array) -> Array:
    return np.atleast_2d((values - values.mean()) / (values.std() or 1))


def _midranks(values: Array) -> Array:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / 2


def _each_class(target: Target, classes: list[int]) -> Array:
    return (target.classes == np.array(classes)[:, None]).astype(float)


def _indicators(codes: Array, most: int) -> Array:
    """A term for each of the commonest levels but the first."""
    counts = np.bincount(codes)
    return (codes == np.argsort(-counts, kind="stable")[1 : min(most, np.count_nonzero(counts)), None]).astype(float)
