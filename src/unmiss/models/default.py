"""The default method, which picks its path by the table's shape and, where either could do, by a test of both."""

import numpy as np

from unmiss.models.columnwise.boosting import getting_ready
from unmiss.models.columnwise.joint_fit import fit_joint
from unmiss.models.columnwise.model import learn_columnwise
from unmiss.models.columnwise.neighborhoods import learn_neighborhoods, probe_neighborhoods
from unmiss.models.linked.network_fit import learn_network
from unmiss.models.problem import HeldOut, Learned, MethodSpec, Problem
from unmiss.models.wide.fit import learn_wide
from unmiss.parallel import matrix_threads

ALWAYS_COLUMNWISE = 128
WIDEST_COLUMNWISE = 20_000
_MOST_COLUMNWISE_CELLS = 12_000_000
_FEWEST_COLUMNWISE_ROWS = 100
# The wide path is many times faster, and its test hides more cells, so the columnwise one must win by this much.
_MARGIN = 0.95
_MARGIN_PER_DOUBLING = 0.035  # of the columns, with which the time that is at stake grows


def learn(problem: Problem) -> Learned:
    rows, width = problem.x.shape
    targets = np.flatnonzero(problem.target_mask).tolist()
    if width <= ALWAYS_COLUMNWISE:
        targets = [target for target in targets if target not in problem.optional_targets] or targets[:1]
        with matrix_threads(1), getting_ready(problem.threads):
            return learn_columnwise(problem, fit_joint(problem, width), targets)
    with matrix_threads(problem.threads):
        wide = learn_wide(problem)
    if rows * width > _MOST_COLUMNWISE_CELLS or width > WIDEST_COLUMNWISE or rows < _FEWEST_COLUMNWISE_ROWS:
        return wide
    probe = probe_neighborhoods(problem, targets)
    errors = [(_error(problem, j, own), _error(problem, j, wide.held_out[j])) for j, own in probe.items()]
    by_column, overall = np.sum([pair for pair in errors if np.isfinite(pair).all()] or [(1, 0)], axis=0)
    margin = _MARGIN - _MARGIN_PER_DOUBLING * np.log2(width / ALWAYS_COLUMNWISE)
    return wide if by_column > margin * overall else learn_neighborhoods(problem, targets, wide)


METHOD_SPEC = MethodSpec(
    learn,
    returns_held_out=True,
    rescales=True,
    finds_rules=True,
    finds_limits=True,
    extrapolates=True,
    learns_predictors=True,
    learn_panel=learn_network,
)


def _error(problem: Problem, column: int, tested: HeldOut) -> float:
    """Error over that of the mean or mode on the same cells, since the two paths are tested on different ones."""
    truth, label = tested.truth, problem.levels[column] > 0
    own, plain = (np.sum(guess != truth if label else (guess - truth) ** 2) for guess in (tested.predicted, 0))
    return float((own / plain) ** (1 if label else 0.5)) if plain > 1 else np.nan
