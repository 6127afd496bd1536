"""On the first run, compile the sweep in a second process while this one compiles the posteriors."""

from contextlib import AbstractContextManager

import numpy as np

from unmiss.kernels import compiling_ahead
from unmiss.models.draws.chain import create_position
from unmiss.models.draws.gibbs import run_moves, sweep
from unmiss.models.draws.plan import ChainPlan
from unmiss.models.draws.problem import DrawProblem
from unmiss.models.draws.selection import Regression
from unmiss.models.draws.structure import Structure
from unmiss.models.draws.variables import Basis, Variable


def precompile_sweep(thread_count: int) -> AbstractContextManager[None]:
    return compiling_ahead(run_moves, run_minimal_sweep, thread_count)


def run_minimal_sweep() -> None:
    """Sweep a table of two columns, whose arrays have the types of any other."""
    x, zeros = np.array([[np.nan, 0.0], [0.0, 1.0]]), np.zeros(2, int)
    problem = DrawProblem(x, zeros, zeros, zeros, zeros, zeros, zeros, np.full(x.shape, -1.0), np.ones(x.shape), x > 1)
    basis = Basis([Variable(np.arange(2.0), np.zeros(0), 1)] * 2)
    structure = Structure(problem, basis, np.eye(2), np.zeros((2, 2), bool), [0, 1])
    plan = ChainPlan(structure, {0: Regression([basis.term()]), 1: Regression([basis.term(0)])}, np.arange(2))
    sweep(plan.wiring, create_position(plan, np.nan_to_num(x)), plan.moves, np.random.default_rng(0))
