"""Fit each family of independent rows to arrays, with model-based or design-based standard errors."""

from dataclasses import dataclass, replace

import numpy as np
lazy import statsmodels.api as sm

from unmiss.arrays import Array
from unmiss.inference.regression.categorical import MultinomialModel, OrdinalModel
from unmiss.inference.regression.cox import CoxModel, SurvivalData
from unmiss.inference.regression.firth import maximize_penalized_likelihood
from unmiss.inference.regression.fit import Fit, FitError
from unmiss.inference.regression.glm import LogisticModel, NegativeBinomialModel, PoissonModel
from unmiss.inference.regression.likelihood import maximize_likelihood
from unmiss.inference.regression.sandwich import SampleDesign

_MIN_INFORMATION = 1e-12  # per row, in an orthogonal basis

type _Glm = LogisticModel | PoissonModel | NegativeBinomialModel

_GLM_CLASSES: dict[str, type[_Glm]] = {
    "logistic": LogisticModel,
    "poisson": PoissonModel,
    "negative_binomial": NegativeBinomialModel,
}


@dataclass(frozen=True)
class ModelData:
    """`y` has numbers, event indicators or level codes. A Cox model has `survival` too."""

    y: Array
    basis: Array
    offset: Array
    sample: SampleDesign | None
    survival: SurvivalData | None = None

    @property
    def weights(self) -> Array:
        return self.sample.weights if self.sample else np.ones(len(self.y))


def fit_linear(data: ModelData) -> Fit:
    result = sm.WLS(data.y - data.offset, data.basis, data.weights, hasconst=False).fit()
    if data.sample:
        scores = (data.weights * result.resid)[:, None] * data.basis
        return apply_sample_design(result.params, result.normalized_cov_params, scores, data.sample)
    return Fit(result.params, result.cov_params(), np.full(len(result.params), result.df_resid), len(data.y))


def fit_likelihood(family: str, data: ModelData, is_penalized: bool) -> Fit:
    """Raise SeparationError if the likelihood has no maximum, unless it `is_penalized` by Firth's method."""
    model, maximize = (
        _create_model(family, data),
        maximize_penalized_likelihood if is_penalized else maximize_likelihood,
    )
    if isinstance(model, NegativeBinomialModel):
        model.estimate_theta(maximize)
    estimates, covariance = maximize(model, model.start)
    if isinstance(model, LogisticModel) and is_penalized:
        covariance = model.compute_firth_covariance(estimates)
    if data.sample:
        fit = apply_sample_design(estimates, covariance, model.score_obs(estimates), data.sample, is_penalized)
    else:
        fit = Fit(estimates, covariance, np.full(len(estimates), np.inf), len(data.y))
        if isinstance(model, PoissonModel):
            fit = replace(fit, dispersion=model.compute_dispersion(estimates))
        if isinstance(model, NegativeBinomialModel):
            fit = replace(fit, covariance=model.compute_expected_covariance(estimates))
    return replace(fit, theta=model.theta) if isinstance(model, NegativeBinomialModel) else fit


def apply_sample_design(
    estimates: Array, inverse_information: Array, scores: Array, sample: SampleDesign, is_penalized: bool = False
) -> Fit:
    if (df := sample.df) < 1:
        raise FitError("no stratum has rows in two clusters")
    covariance = sample.compute_covariance(scores, inverse_information, is_penalized=is_penalized)
    return Fit(estimates, covariance, np.full(len(estimates), float(df)), len(scores))


def _create_model(family: str, data: ModelData) -> CoxModel | OrdinalModel | MultinomialModel | _Glm:
    if family == "ordinal":
        return OrdinalModel(data.y, data.basis, data.offset, data.weights)
    if family == "multinomial":
        return MultinomialModel(data.y, data.basis, data.weights)
    if data.survival is None:
        return _GLM_CLASSES[family](data.y, data.basis, data.offset, data.weights)
    if not data.survival.event_mask.any():
        raise FitError("no row has the event")
    model = CoxModel(data.survival, data.basis, data.offset, data.weights)
    if np.linalg.eigvalsh(-model.hessian(model.start))[0] < _MIN_INFORMATION * len(data.y):
        raise FitError("a term is constant, or a sum of other terms, among the rows at risk of an event")
    return model
