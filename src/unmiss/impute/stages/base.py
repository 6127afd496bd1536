"""The protocol of a stage."""

from collections.abc import Iterable
from typing import Protocol

from unmiss.impute.distributions import CellDistribution
from unmiss.impute.state import ImputationState


class ImputationStage(Protocol):
    """A fitted model of some missing cells. One that is part of `Fitted.stages` must be a `@stored` class."""

    def predict_cells(self, state: ImputationState) -> Iterable[CellDistribution]:
        """Return the distributions of the cells that this stage can predict, without changing `state`."""


def run_stages(stages: Iterable[ImputationStage], state: ImputationState) -> None:
    """Add each stage's distributions to `state`, so that a stage sees those of the stages before it."""
    for stage in stages:
        for distribution in stage.predict_cells(state):
            state.add_distribution(distribution)
