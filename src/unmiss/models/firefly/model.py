"""Scale a table to [0, 1], learn an autoencoder of it, and fill gaps by firefly search."""

from contextvars import ContextVar
from dataclasses import replace
from typing import cast

import numpy as np

from unmiss.arrays import Array
from unmiss.models.firefly.autoencoder import Training, train_autoencoder
from unmiss.models.firefly.search import Swarm, search
from unmiss.models.neural.layers import Network, bucket, widened
from unmiss.models.neural.training import check_memory
from unmiss.models.onehot import OneHot
from unmiss.models.problem import Learned, Problem
from unmiss.models.validation import holdout_validate
from unmiss.parallel import blocks
from unmiss.progress import Progress, silent
from unmiss.seeding import row_seeds
from unmiss.stored import require, shaped, stored

_CELLS_PER_BLOCK = 2**23
_FARTHEST = 1e6  # standard deviations; keeps float32 finite
_LONGEST_TRIAL = 400  # evaluations a row
_BRIEF_SEARCH = Swarm(fireflies=8, iterations=10, alpha=0.03, alpha_decay=0.1, beta=0.2, gamma=None, passes=2)

search_progress: ContextVar[Progress] = ContextVar("search_progress", default=silent)
"""Where `fill` reports. Unlike other methods' filling, a search can take longer than the training."""


@stored("firefly")
class FireflyModel:
    """One-hot unit `u` is scaled to `(u - low) / span`, where its mean is `means`."""

    coding: OneHot
    low: Array
    span: Array
    means: Array
    network: Network
    swarm: Swarm
    seed: int

    def __post_init__(self) -> None:
        width = self.coding.width
        require(all(shaped(part, np.float32, width) for part in (self.low, self.span, self.means)), "scaling")
        require(np.isfinite([self.low, self.span, self.means]).all() and (self.span > 0).all(), "scaling")
        require(not self.network.stack and self.network.inputs == self.network.outputs >= width, "autoencoder")
        require(isinstance(self.seed, int) and self.seed >= 0, "seed")

    @property
    def levels(self) -> Array:
        return self.coding.levels

    def fill(self, x: Array, threads: int) -> Array:
        filled, progress = x.copy(), search_progress.get()
        for block in blocks(len(x), max(1, _CELLS_PER_BLOCK // self.coding.width)):

            def report(stage: str, done: int, total: int, before: int = block.start) -> None:
                progress(stage, before + done, len(x))

            units = self.coding.encode(np.clip(x[block], -_FARTHEST, _FARTHEST))
            scaled = np.clip((units - self.low) / self.span, 0, 1)
            found = search(self.network.layers, scaled, self.means, row_seeds(x[block], self.seed), self.swarm, report)
            np.copyto(filled[block], self.coding.decode(self.low + self.span * found.rows), where=np.isnan(x[block]))
        return filled


def learn(problem: Problem, training: Training, swarm: Swarm) -> Learned:
    """Learn, and test on held-out rows. A long search would take hours over those, so a brief one stands in for it."""
    brief = swarm if swarm.fireflies and swarm.fireflies * swarm.iterations <= _LONGEST_TRIAL else _BRIEF_SEARCH
    learned, held_out = holdout_validate(problem, lambda part: Learned(_fit(part, training, brief), {}))
    model = cast(FireflyModel, learned.model) if learned else _fit(problem, training, swarm)
    return Learned(replace(model, swarm=swarm), held_out)


def _fit(problem: Problem, training: Training, swarm: Swarm) -> FireflyModel:
    coding = OneHot(problem.levels)
    width = bucket(coding.width)
    check_memory(training.sizes(len(problem.x), width), data_bytes=16 * len(problem.x) * width)
    units = coding.encode(problem.x)
    numbers, observed = problem.levels[coding.owners] == 0, ~np.isnan(units)
    low = np.where(numbers, np.nan_to_num(np.fmin.reduce(units)), 0)
    high = np.where(numbers, np.nan_to_num(np.fmax.reduce(units)), 1)
    span = np.where(high > low, high - low, 1)
    units -= low
    units /= span
    means = (np.sum(units, axis=0, where=observed, dtype=float) / np.maximum(observed.sum(axis=0), 1)).astype(
        np.float32
    )
    layers = train_autoencoder(
        widened(units, width, np.nan),
        widened(means, width),
        widened(coding.owners, width),
        training,
        np.random.default_rng(problem.seed),
        problem.progress,
    )
    return FireflyModel(coding, low, span, means, Network.of(layers), swarm, problem.seed)
