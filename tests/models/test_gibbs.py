"""The Gibbs sweep against each gap's conditional distribution, and the posteriors against reference fits."""

import numpy as np
import pytest
import statsmodels.api as sm
from samples import survey, with_gaps
from scipy.special import expit
from scipy.stats import kstest, nbinom, norm
from statsmodels.miscmodels.ordinal_model import OrderedModel

import unmiss
from unmiss.models.draws.convergence import Run
from unmiss.models.draws.count_posterior import CountPosterior
from unmiss.models.draws.gibbs import ASINH, Position, rescaled, run_moves, sweep
from unmiss.models.draws.logit_posteriors import LogisticPosterior, OrdinalPosterior
from unmiss.models.draws.normal_posterior import draw_normal_regression, shift_above_floor
from unmiss.models.draws.plan import ChainPlan
from unmiss.models.draws.precompile import run_minimal_sweep
from unmiss.models.draws.problem import DrawProblem
from unmiss.models.draws.selection import Regression
from unmiss.models.draws.shrinkage import estimate_penalties
from unmiss.models.draws.structure import Structure
from unmiss.models.draws.variables import UNTRANSFORMED, Basis, Variable, design_of
from unmiss.panel import Panel

ROWS = 4_000
NUMBER, LABEL = Variable(np.array([-4.0, 4.0]), np.zeros(0), 4), Variable(np.array([0.0, 1.0]), np.ones(1), 0)
AMOUNT = Variable(np.array([0, 0.1, 9]), np.array([0.1]), 4, is_two_part=True)
GRID = np.linspace(-12, 12, 20_000)


def swept(rows, variables, models, panel=None, tied=False, **fields):
    """Return copies of `rows` after 40 sweeps. `models` has each variable's coefficients, by the dimensions of a term.

    A tuple of coefficients is by node: a logit for a two-part variable, the mean, and optionally the log deviation.
    """
    x, basis, width = np.tile(np.array(rows, float), (ROWS, 1)), Basis(variables), len(variables)
    nothing, cells = np.zeros(width, int), [np.full(x.shape, own) for own in (-50.0, 50.0, False)]
    traits = np.array([own.of_group for own in variables])
    problem = DrawProblem(x, *[nothing] * 4, traits, nothing, *cells, panel=panel, timed="decay" in fields)
    matrices = [np.array(list(model.values()), np.float32).reshape(len(model), -1) for model in models]
    regressions = {
        j: Regression(
            [basis.term(*term) for term in model], variance_indices=[0] * (matrix.shape[1] > 1 + variable.is_two_part)
        )
        for j, (model, matrix, variable) in enumerate(zip(models, matrices, variables, strict=True))
    }
    structure = Structure(problem, basis, np.eye(width), np.zeros((width, width), bool), range(width))
    vars(structure)["modelled"] = list(range(width))
    plan = ChainPlan(structure, regressions, nothing if tied else np.arange(width))
    records, start = plan.records.copy(), np.nan_to_num(x)
    for name, values in (fields | {"has_errors": 0}).items():
        records[name] = values
    bins, values = basis.of(start)
    designs = [design_of(values, regression.terms, np.arange(len(x))) for regression in regressions.values()]
    linear = np.hstack([design @ matrix for design, matrix in zip(designs, matrices, strict=True)])
    for j in np.flatnonzero(records["residual_node"] < records["nodes"]):
        responses = rescaled(start[:, j].copy(), records["transform"][j : j + 1].copy())[0][0]
        linear[:, records["node"][j] + records["residual_node"][j]] -= responses
    coefficients = np.vstack([np.pad(matrix, [(0, 0), (0, 3 - matrix.shape[1])]) for matrix in matrices])
    ones = np.ones(x.shape, np.float32)
    at = Position(records, coefficients, np.zeros(9), start, bins, values, linear, ones.copy(), ones)
    rng = np.random.default_rng(0)
    for _ in range(40):
        sweep(plan.wiring, at, plan.moves, rng)
    np.testing.assert_allclose(values, basis.of(start)[1], atol=1e-5)
    return start


def follows(drawn, density):
    shares = np.cumsum(density)
    return kstest(drawn, lambda value: np.interp(value, GRID, shares / shares[-1])).statistic < 0.03


def three(row, transform=UNTRANSFORMED, **options):
    """a ~ N(1/2, 1), logit P(g) = a - 1/2, and y ~ N(a + 2 g - 1.5 a g + 0.3 a², 0.7²)."""
    models = [{(): 0.5}, {(): -0.5, (0,): 1}, {(0,): 1, (5,): 2, (0, 5): -1.5, (1,): 0.3}]
    transforms = [transform, UNTRANSFORMED, UNTRANSFORMED]
    return swept([row], [NUMBER, LABEL, NUMBER], models, deviation=[1, 1, 0.7], transform=transforms, **options)


def given_a(a, g, y):
    return np.where(g, expit(a - 0.5), expit(0.5 - a)) * norm.pdf(y, a + 2 * g - 1.5 * a * g + 0.3 * a * a, 0.7)


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize(("g", "y"), [(0, 1.5), (1, 2.6)])
def test_a_number_follows_its_children_through_curves_and_interactions(g, y, logged):
    prior = norm.pdf(np.arcsinh(GRID + 1), 0.5) / np.hypot(GRID + 1, 1) if logged else norm.pdf(GRID, 0.5)
    assert follows(
        three([np.nan, g, y], (ASINH, -1, 1) if logged else UNTRANSFORMED)[:, 0], prior * given_a(GRID, g, y)
    )


def test_a_label_follows_bayes_rule():
    yes, no = given_a(0.2, 1, 1.2), given_a(0.2, 0, 1.2)
    assert three([0.2, np.nan, 1.2])[:, 1].mean() == pytest.approx(yes / (yes + no), abs=0.025)


def test_a_last_column_follows_its_own_regression():
    assert follows(three([1.0, 1.0, np.nan])[:, 2], norm.pdf(GRID, 1.8, 0.7))


def test_closely_tied_gaps_move_together():
    models = [{(): 0}, {(0,): 1}, {(4,): 1}]
    drawn = swept([[np.nan, np.nan, 2]], [NUMBER] * 3, models, tied=True, deviation=[1, 0.01, 1])
    assert follows(drawn[:, 0], norm.pdf(GRID, 1, 0.5**0.5))


def test_a_trait_follows_all_its_rows_and_their_serial_correlation():
    clock, y = np.array([0, 1, 3.0]), np.array([1.0, 2.0, 0.5])
    panel = Panel(np.arange(ROWS).repeat(3), np.tile(clock, ROWS))
    trait = Variable(NUMBER.observed, NUMBER.cuts, 4, of_group=True)
    drawn = swept(np.column_stack([[np.nan] * 3, y]), [trait, NUMBER], [{(): 0}, {(0,): 1}], panel, decay=[0, 0.4])
    weights = np.linalg.inv(np.exp(-0.4 * np.abs(clock[:, None] - clock))).sum(axis=0)
    assert (drawn[::3, 0] == drawn[2::3, 0]).all()
    assert follows(drawn[::3, 0], norm.pdf(GRID, weights @ y / (1 + weights.sum()), (1 + weights.sum()) ** -0.5))


def test_a_gap_in_a_series_is_a_bridge_between_its_neighbours():
    clock = np.array([0, 1, 2, 4.0])
    panel, covariance = (
        Panel(np.arange(ROWS).repeat(4), np.tile(clock, ROWS)),
        np.exp(-0.3 * np.abs(clock[:, None] - clock)),
    )
    drawn = swept([[1], [np.nan], [np.nan], [-2]], [NUMBER], [{(): 0}], panel, decay=[0.3])
    weights = np.linalg.solve(covariance[::3, ::3], covariance[::3, 2])
    assert follows(drawn[2::4, 0], norm.pdf(GRID, weights @ [1, -2], np.sqrt(1 - weights @ covariance[::3, 2])))


def test_a_count_informs_its_predictor():
    count = Variable(NUMBER.observed, NUMBER.cuts, 4, counted=(0, 1))
    drawn = swept([[np.nan, 7]], [NUMBER, count], [{(): 0}, {(0,): 0.8}], size=[0, 3])
    assert follows(drawn[:, 0], norm.pdf(GRID) * nbinom.pmf(7, 3, expit(-0.8 * GRID)))


@pytest.mark.parametrize("tied", [False, True])
def test_a_predictor_of_the_variance_follows_it(tied):
    models = [{(): 0}, {(0,): 1}, {(4,): (0.5, 0.3)}]
    drawn = swept([[np.nan, np.nan, -3]], [NUMBER] * 3, models, tied=tied)
    assert follows(
        drawn[:, 1], norm.pdf(GRID, 0, 2**0.5) * norm.pdf(-3, 0.5 * GRID, np.exp(np.clip(0.3 * GRID, -1.8, 1.8)))
    )


@pytest.mark.parametrize("amount", [0, 7])
def test_a_two_part_amount_informs_its_predictor(amount):
    drawn = swept([[np.nan, amount]], [NUMBER, AMOUNT], [{(): 0}, {(): (0, 5), (0,): (1, 1.5)}])
    likelihood = expit(GRID) * norm.pdf(amount, 5 + 1.5 * GRID) if amount else expit(-GRID)
    assert follows(drawn[:, 0], norm.pdf(GRID) * likelihood)


def test_a_two_part_amount_follows_its_children():
    drawn = swept([[np.nan, 1.2]], [AMOUNT, NUMBER], [{(): (0.5, 5)}, {(0,): 0.5}])[:, 0]
    density = expit(0.5) * norm.pdf(GRID, 5) * norm.pdf(1.2, 0.5 * GRID)
    zero_weight = expit(-0.5) * norm.pdf(1.2)
    assert np.mean(drawn == 0) == pytest.approx(zero_weight / (zero_weight + np.trapezoid(density, GRID)), abs=0.025)
    assert follows(drawn[drawn > 0], density)


def test_a_normal_regression_has_the_sandwich_error_and_finds_the_variance():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(2_000), rng.random(2_000) < 0.2]).astype(np.float32)
    y = design[:, 1] + rng.normal(size=2_000) * np.exp(design[:, 1])
    arguments = design, y, 2_000, np.zeros((1, 3)), np.zeros(2), np.arange(2), rng
    slopes, log_ratios = np.transpose([draw_normal_regression(*arguments)[2][1] for _ in range(400)])
    fit = sm.OLS(y, design.astype(float)).fit(cov_type="HC1")
    assert slopes.mean() == pytest.approx(fit.params[1], abs=0.2 * fit.bse[1])
    assert slopes.std() == pytest.approx(fit.bse[1], rel=0.12)
    assert log_ratios.mean() == pytest.approx(1, abs=0.1)


def test_shrinkage_spares_exempt_and_strong_terms():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(200), rng.normal(size=(200, 21))])
    penalties = estimate_penalties(design, design[:, [2]] + rng.normal(size=(200, 1)), exempt_count=2)
    assert penalties[:2].tolist() == [0, 0]
    assert 0 < penalties[2] < 5
    assert np.median(penalties[3:]) > 100


@pytest.mark.parametrize("margin", [0.2, 1, 5])
def test_errors_above_a_floor_keep_their_mean(margin):
    errors = shift_above_floor(np.random.default_rng(0).normal(size=200), np.full(200, margin))
    assert errors.min() >= -margin
    assert errors.mean() == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("family", ["logistic", "ordinal", "count", "cox"])
def test_posteriors_agree_with_statsmodels(family):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(1_500), rng.normal(size=(1_500, 2))]).astype(np.float32)
    signal = design[:, 1:] @ [0.8, -0.4]
    if family in ("logistic", "ordinal"):
        y = np.digitize(signal + rng.logistic(size=1_500), [0] if family == "logistic" else [-1, 0.5, 2])
        paths, bins = Variable(y, np.arange(1.0, y.max() + 1), 0).ladder, y.astype(np.int8)
        posterior = (LogisticPosterior if family == "logistic" else OrdinalPosterior).fit(design, paths, bins)
        drawn = [posterior.draw(design, bins, rng)[0][1, 0] for _ in range(300)]
        fit = OrderedModel(y, design[:, 1:].astype(float), distr="logit").fit(method="bfgs", disp=0)
    else:
        times = rng.exponential(np.exp(-signal)) if family == "cox" else None
        y = 1.0 * (rng.random(1_500) < 0.7 if family == "cox" else rng.negative_binomial(3, expit(-signal)))
        posterior = CountPosterior.fit(design, y, times)
        drawn = [posterior.draw(design, y, rng)[1] for _ in range(300)]
        columns = design[:, [1, 2, 0]].astype(float)
        fit = (
            sm.PHReg(times, columns[:, :2], y).fit() if family == "cox" else sm.NegativeBinomial(y, columns).fit(disp=0)
        )
    assert np.mean(drawn) == pytest.approx(fit.params[0], abs=0.35 * fit.bse[0])
    assert np.std(drawn) == pytest.approx(fit.bse[0], rel=0.15)


def test_the_precompiled_sweep_has_the_signature_of_a_real_one():
    run_minimal_sweep()
    unmiss.multiply_impute(with_gaps(survey(60)), m=2)
    assert len(run_moves.signatures) == 1


def test_r_hat_tells_mingled_chains_from_drifting_or_separate_ones():
    noise = np.random.default_rng(0).normal(size=(4, 32, 1, 3))
    traces = np.concatenate(
        [noise, noise + np.arange(32)[:, None, None] / 8, noise + np.arange(4)[:, None, None, None]], 2
    )
    assert (Run(32, 8, 5).r_hat(traces, np.full(3, 0.3)) < 1.1).tolist() == [True, False, False]
    assert (Run(32, 8, 5).r_hat(traces, np.full(3, 0.001)) < 1.1).all()
