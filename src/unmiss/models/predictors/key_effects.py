"""Predict a number from keys: a shrunken effect for each level, and a low-rank interaction of two crossed keys.

Both are posterior means under normal priors whose variances are estimated from the rows, by variational EM.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from unmiss.arrays import Array, SparseMatrix
from unmiss.kernels import bare_kernel
from unmiss.models.predictors.base import Inputs, NumberEvidence, PredictorModel, Target, count_pairs
from unmiss.models.predictors.covariates import Covariates, solve_least_squares
from unmiss.models.predictors.keys import Key
from unmiss.stored import require, shaped, stored

_MAX_ROW_COUNT = 1_000_000
_BACKFIT_COUNT = 8
_RANK = 8
_FACTOR_UPDATE_COUNT, _REFIT_UPDATE_COUNT = 12, 3
_POWER_ITERATION_COUNT = 6
_MIN_INTERACTION_GAIN = 0.01  # of the held-out squared error
_MIN_VARIANCE = 1e-8  # squared scores


@stored("key-term")
class KeyTerm:
    """The posterior of a key's levels, with a last entry for an unseen level. The arrays are empty for an identifier.

    `factors` and `factor_variances` have no columns unless the key is part of the interaction.
    """

    key: Key
    variance: float
    factor_variances: Array
    effects: Array
    novelties: Array
    factors: Array

    def __post_init__(self) -> None:
        level_count = len(self.effects) if self.key.levels is None else len(self.key.levels) + 1
        require(shaped(self.factors, np.float64, level_count, len(self.factor_variances)), "factors")
        require(len(self.effects) == len(self.novelties) == level_count, "effects")

    def reset(self, level_count: int) -> KeyTerm:
        """Return the term with its prior for each of `level_count` levels."""
        factors = np.zeros((level_count, len(self.factor_variances)))
        return replace(self, effects=np.zeros(level_count), novelties=np.ones(level_count), factors=factors)


@stored("key-effects")
class KeyEffects(PredictorModel):
    """If there is an interaction, it is of the first two `terms`."""

    terms: list[KeyTerm]
    covariates: Covariates
    coefficients: Array
    noise_variance: float

    @property
    def column_indices(self) -> list[int]:
        return list(dict.fromkeys(index for term in self.terms for index in term.key.column_indices))

    @property
    def has_interaction(self) -> bool:
        return len(self.terms[0].factor_variances) > 0

    @property
    def uses_other_rows(self) -> bool:
        return any(term.key.levels is None for term in self.terms)

    def measure_novelties(self, inputs: Inputs, feature_index: int, row_indices: Array) -> Array:
        return self.bind(inputs, feature_index, update_count=0)(row_indices).novelties

    def bind(
        self, inputs: Inputs, feature_index: int, update_count: int = _FACTOR_UPDATE_COUNT
    ) -> Callable[[Array], NumberEvidence]:
        values, model = inputs.features[:, feature_index], self
        observed_rows = np.flatnonzero(~np.isnan(values))
        select_rows = _encode_rows(inputs, self, observed_rows, values)
        if private_indices := [index for index, term in enumerate(self.terms) if term.key.levels is None]:
            observed = select_rows(observed_rows)
            terms = [term.reset(count + 1) if term.key.levels is None else term for term, count in observed.pair(self)]
            model = _fit_posterior(
                replace(self, terms=terms), observed, private_indices, learns_prior=False, update_count=update_count
            )
        return lambda row_indices: select_rows(row_indices).predict(model)


@dataclass(frozen=True)
class _Rows:
    """Some rows' values, their linear terms, and their (keys, rows) level codes."""

    values: Array
    design: Array
    codes: Array
    level_counts: list[int]

    def select(self, rows: Array | slice) -> _Rows:
        return _Rows(self.values[rows], self.design[rows], self.codes[:, rows], self.level_counts)

    def pair(self, model: KeyEffects) -> zip[tuple[KeyTerm, int]]:
        return zip(model.terms, self.level_counts, strict=True)

    def compute_interactions(self, model: KeyEffects) -> Array | float:
        if not model.has_interaction:
            return 0.0
        return np.einsum("ij,ij->i", model.terms[0].factors[self.codes[0]], model.terms[1].factors[self.codes[1]])

    def predict(self, model: KeyEffects) -> NumberEvidence:
        effects = [term.effects[codes] for term, codes in zip(model.terms, self.codes, strict=True)]
        novelties = [term.novelties[codes] for term, codes in zip(model.terms, self.codes, strict=True)]
        if model.has_interaction:
            effects.append(self.compute_interactions(model))
            novelties.append(np.maximum(novelties[0], novelties[1]))
        return NumberEvidence(self.design @ model.coefficients, np.array(effects), np.array(novelties))

    def compute_residuals(self, model: KeyEffects) -> Array:
        evidence = self.predict(model)
        return self.values - evidence.linear_part - evidence.effects.sum(axis=0)


def _encode_rows(inputs: Inputs, model: KeyEffects, observed_rows: Array, values: Array) -> Callable[[Array], _Rows]:
    """Return a function from row indices to their `_Rows`."""
    codes, level_counts = zip(*(term.key.encode(inputs, observed_rows) for term in model.terms), strict=True)

    def select_rows(rows: Array) -> _Rows:
        design = model.covariates.build_design(inputs.features, rows)
        return _Rows(values[rows], design, np.array([own[rows] for own in codes]), list(level_counts))

    return select_rows


def fit_key_effects(
    inputs: Inputs, keys: list[Key], target: Target, covariates: Covariates, is_crossed: bool
) -> tuple[KeyEffects, NumberEvidence]:
    """Return the model, and out-of-fold evidence for the test rows. If `is_crossed`, two keys may interact."""
    row_indices = target.limit_rows(_MAX_ROW_COUNT)
    variance = float(target.values[row_indices].var()) / (len(keys) + 1) + _MIN_VARIANCE
    sizes = [0 if key.levels is None else len(key.levels) + 1 for key in keys]
    terms = [
        KeyTerm(key, variance, np.zeros(0), np.zeros(size), np.ones(size), np.zeros((size, 0)))
        for key, size in zip(keys, sizes, strict=True)
    ]
    prior = KeyEffects(terms, covariates, np.zeros(covariates.whitening.shape[1] + 1), variance)
    rows = _encode_rows(inputs, prior, row_indices, target.values)(row_indices)
    prior = replace(prior, terms=[term.reset(count + 1) for term, count in rows.pair(prior)])
    all_indices, fold_evidence = list(range(len(keys))), list[dict[str, Array]]()
    for cells, train_mask in target.split_folds(len(row_indices)):
        train, test = rows.select(train_mask), rows.select(cells)
        model = _fit_posterior(prior, train, all_indices)
        if is_crossed:
            factorized = _fit_posterior(_add_interaction(model), train, all_indices)
            errors = [np.mean(test.compute_residuals(candidate) ** 2) for candidate in (factorized, model)]
            is_crossed = bool(fold_evidence) or errors[0] < (1 - _MIN_INTERACTION_GAIN) * errors[1]
            model = factorized if is_crossed else model
        fold_evidence.append(vars(test.predict(model)))
    model = _fit_posterior(model, rows, all_indices, update_count=_REFIT_UPDATE_COUNT)
    model = replace(model, terms=[term.reset(0) if term.key.levels is None else term for term in model.terms])
    names = "linear_part", "effects", "novelties"
    return model, NumberEvidence(*(np.concatenate([fold[name] for fold in fold_evidence], axis=-1) for name in names))


def _add_interaction(model: KeyEffects) -> KeyEffects:
    variances = np.full(_RANK, np.sqrt(model.noise_variance / _RANK))
    terms = [replace(t, factor_variances=variances, factors=np.zeros((len(t.effects), _RANK))) for t in model.terms[:2]]
    return replace(model, terms=terms + model.terms[2:])


def _fit_posterior(
    model: KeyEffects,
    rows: _Rows,
    term_indices: list[int],
    *,
    learns_prior: bool = True,
    update_count: int = _FACTOR_UPDATE_COUNT,
) -> KeyEffects:
    """Update the terms at `term_indices`. If `learns_prior`, update the variances and the coefficients too."""
    if not len(rows.values):
        return model
    model = _backfit(model, rows, term_indices, learns_prior)
    return (
        _factorize(model, rows, [i for i in term_indices if i < 2], learns_prior, update_count)
        if model.has_interaction
        else model
    )


def _backfit(model: KeyEffects, rows: _Rows, term_indices: list[int], learns_prior: bool) -> KeyEffects:
    terms, coefficients, noise_variance = list(model.terms), model.coefficients, model.noise_variance
    residuals = rows.compute_residuals(model)
    counts = {i: np.append(np.bincount(rows.codes[i], minlength=len(terms[i].effects))[:-1], 0) for i in term_indices}
    for _ in range(_BACKFIT_COUNT):
        if learns_prior:
            change = solve_least_squares(rows.design, residuals)
            coefficients, residuals = coefficients + change, residuals - rows.design @ change
        used_degrees = 0.0
        for index in term_indices:
            term, codes = terms[index], rows.codes[index]
            penalty = noise_variance / term.variance
            sums = np.bincount(codes, residuals, len(term.effects)) + counts[index] * term.effects
            effects = np.where(counts[index] > 0, sums / (counts[index] + penalty), 0)
            novelties, variance = 1 / (1 + counts[index]), term.variance
            if learns_prior:  # MacKay's update, which converges much sooner than EM's.
                used_degrees += (degrees := float(np.sum(counts[index] / (counts[index] + penalty))))
                variance = max(float(effects @ effects) / max(degrees, 1e-9), _MIN_VARIANCE)
            residuals -= (effects - term.effects)[codes]
            terms[index] = replace(term, effects=effects, novelties=novelties, variance=variance)
        if learns_prior and not model.has_interaction:
            free_degrees = max(len(residuals) - used_degrees, 0.1 * len(residuals))
            noise_variance = max(float(residuals @ residuals) / free_degrees, _MIN_VARIANCE)
    return KeyEffects(terms, model.covariates, coefficients, noise_variance)


def _factorize(model: KeyEffects, rows: _Rows, sides: list[int], learns_prior: bool, update_count: int) -> KeyEffects:
    """Alternate between the `sides` of the interaction. Each update refits that key's effects with its factors."""
    rows = rows.select((rows.codes[0] < rows.level_counts[0]) & (rows.codes[1] < rows.level_counts[1]))
    if not sides or not update_count or not len(rows.values):
        return model
    terms, noise_variance = list(model.terms), model.noise_variance
    shape = len(terms[0].effects), len(terms[1].effects)
    residuals = rows.compute_residuals(model) + rows.compute_interactions(model)
    if len(sides) == 2 and not terms[1].factors.any():
        factors = _initialize_factors(
            count_pairs(rows.codes[0], rows.codes[1], shape, residuals), terms[1].factor_variances
        )
        terms[1] = replace(terms[1], factors=factors)
    values = residuals + terms[0].effects[rows.codes[0]] + terms[1].effects[rows.codes[1]]
    counts, sums = (
        count_pairs(rows.codes[0], rows.codes[1], shape),
        count_pairs(rows.codes[0], rows.codes[1], shape, values),
    )
    oriented = (counts, sums), (counts.T.tocsr(), sums.T.tocsr())
    covariances: list[Array] = [np.zeros((size, _RANK + 1, _RANK + 1), np.float32) for size in shape]
    for side in sides * (update_count if len(sides) == 2 else 1):
        (counts, sums), term, other, other_covariances = (
            oriented[side],
            terms[side],
            terms[1 - side],
            covariances[1 - side],
        )
        # A level's unknowns are its effect and its factors. They multiply 1 and the other level's factors.
        regressors = np.column_stack([np.ones(len(other.effects)), other.factors])
        offset_moments = regressors * other.effects[:, None]
        offset_moments[:, 1:] += other_covariances[:, 0, 1:]
        second_moments = np.einsum("ij,ik->ijk", regressors, regressors, dtype=np.float32, casting="same_kind")
        second_moments[:, 1:, 1:] += other_covariances[:, 1:, 1:]
        grams = (counts @ second_moments.reshape(len(regressors), -1)).reshape(-1, _RANK + 1, _RANK + 1)
        moments = sums @ regressors - counts @ offset_moments
        used_variances = prior_variances = np.append(term.variance, term.factor_variances)
        means = np.zeros(moments.shape)
        _solve_posteriors(
            grams,
            moments,
            noise_variance / prior_variances,
            noise_variance,
            np.zeros(grams.shape[1:]),
            means,
            covariances[side],
        )
        if learns_prior:
            is_seen = grams[:, 0, 0] > 0
            posterior_variances = covariances[side].diagonal(axis1=1, axis2=2)
            prior_variances = np.maximum((means**2 + posterior_variances)[is_seen].mean(axis=0), _MIN_VARIANCE)
            offset_squares = other.effects**2 + other_covariances[:, 0, 0]
            squares = (
                values @ values
                + np.sum(counts @ offset_squares - 2 * (sums @ other.effects))
                - 2 * np.vdot(means, moments)
            )
            # The normal equations give the expected value of the quadratic term without another pass over `grams`.
            second_moments = (means**2 + posterior_variances).sum(axis=0)
            squares += np.vdot(means, moments) + noise_variance * (means.size - second_moments @ (1 / used_variances))
            noise_variance = max(
                float(squares) / len(values), 1e-4 * float(values @ values) / len(values), _MIN_VARIANCE
            )
        terms[side] = replace(
            term,
            effects=means[:, 0],
            factors=means[:, 1:],
            variance=float(prior_variances[0]),
            factor_variances=prior_variances[1:],
        )
    return replace(model, terms=terms, noise_variance=noise_variance)


@bare_kernel
def _solve_posteriors(
    grams: Array,
    moments: Array,
    penalties: Array,
    noise_variance: float,
    matrix: Array,
    means: Array,
    covariances: Array,
) -> None:
    """Add each level's posterior mean to `means`, and set its covariance, by Gauss-Jordan inversion in `matrix`."""
    size = _RANK + 1
    for level in range(len(grams)):
        for i in range(size):
            for j in range(size):
                matrix[i, j] = grams[level, i, j]
            matrix[i, i] += penalties[i]
        for pivot in range(size):
            scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1
            for j in range(size):
                matrix[pivot, j] *= scale
            for i in range(size):
                if i != pivot:
                    factor, matrix[i, pivot] = matrix[i, pivot], 0
                    for j in range(size):
                        matrix[i, j] -= factor * matrix[pivot, j]
        for i in range(size):
            for j in range(size):
                means[level, i] += matrix[i, j] * moments[level, j]
                covariances[level, i, j] = noise_variance * matrix[i, j]


def _initialize_factors(residuals: SparseMatrix, variances: Array) -> Array:
    """Return the leading right singular vectors of the sparse `residuals`, scaled to the prior `variances`."""
    factors = np.random.default_rng(0).normal(size=(residuals.shape[1], len(variances)))
    for _ in range(_POWER_ITERATION_COUNT):
        factors = residuals.T @ (residuals @ factors)
        factors = np.pad(np.linalg.qr(factors)[0], [(0, 0), (0, max(len(variances) - len(factors), 0))])
    return factors * np.sqrt(variances * len(factors))
