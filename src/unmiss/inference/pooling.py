"""Combine the analyses of several completed tables by Rubin's rules."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from scipy.special import chdtrc, expit, fdtrc, logit, stdtr, stdtrit

from unmiss.arrays import Array
from unmiss.errors import InputError, listing, unknown
from unmiss.impute.uncertainty import check_level
from unmiss.parameters import ColumnLike
from unmiss.table.frames.dispatch import create_empty_frame, get_library_name, is_instance

_MIN_MISSING_INFORMATION = 1e-12  # A smaller fraction is rounding error.


class ModelResult(Protocol):
    """A fitted statsmodels model."""

    params: Any
    bse: Any


Estimates = float | ColumnLike | Mapping[Any, float]


def pool(
    fits: Iterable[ModelResult | Estimates],
    variances: Iterable[Estimates] | None = None,
    *,
    df: float | Sequence[float] | None = None,
    level: float = 0.95,
    exponentiate: bool = False,
    terms: Sequence[Hashable] | None = None,
) -> Any:
    """Combine one analysis of each draw by Rubin's rules, with Barnard and Rubin's (1999) degrees of freedom.

    Parameters
    ----------
    fits : statsmodels results, or plain estimates
        A plain estimate is a number, array, dict or Series.
    variances : optional
        The squared standard errors of plain estimates, in the same form, or their covariance matrices.
    df : float, or one for each term, optional
        The degrees of freedom without gaps. By default those of the fits' own tests, which are infinite for a z-test,
        as they are for plain estimates.
    level : float
        The coverage of `lower` to `upper`.
    exponentiate : bool
        Report `estimate`, `lower` and `upper` as odds, rate or hazard ratios. `std_error` stays on the log scale.
    terms : sequence, optional
        Names for estimates that have none.

    Returns
    -------
    table
        `term, estimate, std_error, df, p_value, lower, upper`, `fmi`, the fraction of information lost to the gaps,
        and `mc_error`, the estimate's own error from having only so many draws.
        It is of the library that the fits came from, and polars for plain numbers.

    Examples
    --------
    >>> import unmiss
    >>> unmiss.pool([1.0, 3.0], [1.0, 1.0], terms=["mean"]).select("term", "estimate", "std_error").row(0)
    ('mean', 2.0, 2.0)
    """
    check_level(level)
    analyses = _several(fits)
    library = _library(analyses[0])
    if variances is None:
        if not all(hasattr(fit, "params") and hasattr(fit, "bse") for fit in analyses):
            raise InputError(
                "Pass one fitted statsmodels result for each draw, or plain estimates and their variances."
            )
        df = _own_df(analyses, df)
        analyses, variances = map(list, zip(*map(_coefficients, analyses), strict=True))
    names, estimates, within = _aligned(analyses, list(variances))
    if terms is not None and len(terms) != len(names):
        raise InputError(f"terms names {len(terms)} estimates, but each draw has {len(names)}.")
    columns = {
        "term": list(names if terms is None else terms),
        **rubin(estimates, within, _checked_df(df, len(names)), level),
    }
    if exponentiate:
        columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
    return create_empty_frame([library]).build_table(columns)


def pool_test(fits: Iterable[ModelResult], terms: Hashable | Sequence[Hashable], *, df: float | None = None) -> Any:
    """Test that several coefficients are all zero, by the D1 of Li, Raghunathan and Rubin (1991).

    Parameters
    ----------
    fits : statsmodels results
        One for each draw.
    terms : a name, or a list of them
        A coefficient's name, or that of a factor or an interaction, which stands for all of its coefficients.
    df : float, optional
        As for `pool`. If it is finite, the test has Reiter's (2007) degrees of freedom for small samples.

    Returns
    -------
    table
        One row of `term, statistic, df1, df2, p_value`, for an F distribution.

    Examples
    --------
    >>> import pandas as pd, unmiss
    >>> from statsmodels.formula.api import ols
    >>> pets = pd.DataFrame({"kilos": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen", "dog"] * 18})
    >>> fits = [ols("kilos ~ pet", table).fit() for table in unmiss.multiply_impute(pets, m=5)]
    >>> unmiss.pool_test(fits, "pet")["df1"].tolist()
    [2]
    """
    analyses = _several(fits)
    if not all(hasattr(fit, "params") and hasattr(fit, "cov_params") for fit in analyses):
        raise InputError("Pass one fitted statsmodels result for each draw.")
    names, estimates, _ = _aligned(*map(list, zip(*map(_coefficients, analyses), strict=True)))
    wanted = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
    if not (places := sorted({place for term in wanted for place in _places(term, names)})):
        raise InputError("Name at least one term to test.")
    covariances = []
    for fit in analyses:
        own = list(_by_term(_coefficients(fit)[0]))
        at = [own.index(names[place]) for place in places]
        covariances.append(np.asarray(fit.cov_params(), float)[np.ix_(at, at)])
    found = wald_test(estimates[:, places], np.array(covariances), float(_checked_df(_own_df(analyses, df), 1)[0]))
    columns = {"term": ", ".join(map(str, wanted)), **found}
    return create_empty_frame([_library(analyses[0])]).build_table({name: [value] for name, value in columns.items()})


def wald_test(estimates: Array, covariances: Array, df: float, *, keeps_df: bool = False) -> dict[str, float]:
    """D1, from (draws, terms) of estimates and their covariance matrices. `keeps_df` is as for `rubin`."""
    (m, k), mean, within = estimates.shape, estimates.mean(axis=0), covariances.mean(axis=0)
    scales = np.sqrt(within.diagonal())
    if not scales.all() or np.linalg.matrix_rank(within / np.outer(scales, scales), 1e-10) < k:
        raise InputError("These terms cannot be tested together: some restate the others, or clusters are too few.")
    # The mean increase in variance that the gaps cause.
    increase = (1 + 1 / m) * np.sum(np.linalg.solve(within, (estimates - mean).T).T * (estimates - mean)) / (m - 1) / k
    statistic, t = float(mean @ np.linalg.solve(within, mean) / k / (1 + increase)), k * (m - 1)
    ratio = 1 / max(increase, 1e-100)
    df2 = 4 + (t - 4) * (1 + (1 - 2 / t) * ratio) ** 2 if t > 4 else t * (1 + 1 / k) * (1 + ratio) ** 2 / 2
    if keeps_df and increase < _MIN_MISSING_INFORMATION:
        df2 = df
    elif np.isfinite(df):
        observed, a = df * (df + 1) / (df + 3), increase * t / max(t - 2, 1)
        c1, c2 = observed - 2 * (1 + a), observed - 4 * (1 + a)
        if t > 4 and c2 > 0:
            rest = c1 / (1 + a) ** 2 + 8 * c1 / (1 + a) / c2 + 4 / (1 + a) + 4 / c1 + 16 * c1 / c2**2 + 8 / c2
            df2 = 4 + c2 / (1 + a**2 * rest / (t - 4))
        else:  # Reiter's formula has no value here, so the two limits are combined as Barnard and Rubin's are.
            df2 = 1 / (1 / df2 + (1 + increase) / observed)
    p_value = fdtrc(k, df2, statistic) if df2 < 1e9 else chdtrc(k, k * statistic)
    return {"statistic": statistic, "df1": k, "df2": float(df2) if df2 < 1e9 else np.inf, "p_value": float(p_value)}


def _places(term: Hashable, names: list[Any]) -> list[int]:
    """Of a coefficient, or of all those of a factor: `region` stands for `C(region)[T.north]` too."""

    def factors(name: Any, bare: bool) -> frozenset[str]:
        parts = re.sub(r"\[.*?\]+(?=:|$)", "", str(name)).split(":")
        unwrapped = (re.sub(r"^(?:\w+\()+['\"]?(.*?)['\"]?[,)].*", r"\1", part) for part in parts)
        return frozenset(part.strip() for part in (unwrapped if bare else parts))

    if term in names:
        return [names.index(term)]
    for bare in False, True:
        if places := [at for at, name in enumerate(names) if factors(name, bare) == factors(term, False)]:
            return places
    raise unknown("term", term, list(dict.fromkeys(":".join(sorted(factors(name, False))) for name in names)))


def _several(fits: Iterable[Any]) -> list[Any]:
    if len(analyses := list(fits)) < 2:
        raise InputError(
            f"Pooling needs the analyses of at least 2 draws, and got {len(analyses)}. See multiply_impute."
        )
    return analyses


def _own_df(fits: list[Any], given: Any) -> Any:
    """Those that the fits use for their own intervals, once they are known to be of the same rows."""
    sizes = [len(fit.model.endog) for fit in fits if hasattr(getattr(fit, "model", None), "endog")]
    if len(set(sizes)) > 1:
        raise InputError(
            f"The analyses are of different numbers of rows, from {min(sizes):,} to {max(sizes):,}, so they do not "
            "estimate the same thing. Some gaps were left, or rows were picked by a column that was drawn."
        )
    own = (getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", None) for fit in fits)
    by_t = all(getattr(fit, "use_t", True) for fit in fits)
    return given if given is not None else min(float(df or np.inf) for df in own) if by_t else None


def _checked_df(df: Any, count: int) -> Array:
    values = np.ravel(np.inf if df is None else df)
    if len(values) not in (1, count) or values.dtype.kind not in "iuf" or not (values > 0).all():
        raise InputError(f"df must be above 0, and be one number or one for each term, not {df!r}.")
    return values.astype(float)


def _library(analysis: Any) -> str:
    """The library of plain estimates, or of the table that a statsmodels result was fitted on."""
    data = getattr(getattr(analysis, "model", None), "data", None)
    sources = getattr(data, "frame", None), getattr(data, "orig_endog", None), getattr(analysis, "params", analysis)
    return next((name for name in map(get_library_name, sources) if name in ("pandas", "polars", "pyarrow")), "numpy")


def _coefficients(fit: Any) -> tuple[Any, Any]:
    """A statsmodels result's estimates and their variances, under the names that its summary shows."""
    if hasattr(fit, "fe_params"):  # A mixed model's other parameters are rescaled, and too skewed for these rules.
        return fit.fe_params, fit.bse_fe**2
    parts = fit.params, fit.bse**2
    if is_instance(fit.params, "pandas", "DataFrame"):  # Its columns count from 0, whatever the outcomes are.
        outcomes = fit.conf_int().index.unique(0)
        return parts[0].set_axis(outcomes, axis=1), parts[1].set_axis(outcomes, axis=1)
    names = fit.model.exog_names if hasattr(getattr(fit, "model", None), "formula") else []
    if isinstance(fit.params, np.ndarray) and len(names) == fit.params.size:  # A Cox model drops its formula's names.
        return dict(zip(names, parts[0], strict=True)), dict(zip(names, parts[1], strict=True))
    return parts


def rubin(
    estimates: Array, variances: Array, complete_df: Array, level: float, *, keeps_df: bool = False
) -> dict[str, Any]:
    """With `keeps_df`, an estimate on which the draws agree has `complete_df`, where mice would reduce it."""
    m = len(estimates)
    estimate, within = estimates.mean(axis=0), variances.mean(axis=0)
    between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    total = within + between
    with np.errstate(divide="ignore", invalid="ignore"):
        share = np.where(total > 0, between / total, 0)
        observed_df = np.where(
            np.isfinite(complete_df), (1 - share) * (complete_df + 1) / (1 + 3 / complete_df), np.inf
        )
        df = 1 / (share**2 / (m - 1) + 1 / observed_df)
        is_complete = keeps_df & (share < _MIN_MISSING_INFORMATION)
        df, error = np.where(is_complete, complete_df, df), np.sqrt(total)
        p_value = 2 * stdtr(df, -np.abs(estimate / error))
    reach = stdtrit(df, (1 + level) / 2) * error
    fmi = np.where(is_complete, 0, share + (1 - share) * 2 / (df + 3))
    interval = {"lower": estimate - reach, "upper": estimate + reach}
    gaps = {"fmi": fmi, "mc_error": np.sqrt(between / (m + 1))}
    return {"estimate": estimate, "std_error": error, "df": df, "p_value": p_value, **interval, **gaps}


def pool_on_scale(estimates: Array, variances: Array, complete_df: Array, level: float, link: str) -> dict[str, Any]:
    """Apply `rubin` on the scale of `link`, which is identity, log or logit, and return the result on the given scale.

    An estimate on the boundary of its range in any draw, such as a proportion of 0, is pooled as it is.
    """
    pooled = rubin(estimates, variances, complete_df, level, keeps_df=True)
    if link == "identity":
        return pooled
    transform, inverse = (logit, expit) if link == "logit" else (np.log, np.exp)

    def compute_slopes(values: Array) -> Array:
        return values * (1 - values) if link == "logit" else values

    with np.errstate(all="ignore"):
        linked = rubin(
            transform(estimates), variances / compute_slopes(estimates) ** 2, complete_df, level, keeps_df=True
        )
        linked |= {name: inverse(linked[name]) for name in ("estimate", "lower", "upper")}
        linked |= {name: linked[name] * compute_slopes(linked["estimate"]) for name in ("std_error", "mc_error")}
    pooled |= {name: np.clip(pooled[name], 0, 1 if link == "logit" else np.inf) for name in ("lower", "upper")}
    is_interior = (compute_slopes(estimates) > _MIN_MISSING_INFORMATION).all(axis=0)
    return {name: np.where(is_interior, linked[name], values) for name, values in pooled.items()}


def _aligned(estimates: list[Any], variances: list[Any]) -> tuple[list[Any], Array, Array]:
    """The terms, and (draws, terms) matrices of estimates and variances in the first draw's order."""
    if len(variances) != len(estimates):
        raise InputError(f"There are {len(estimates)} sets of estimates but {len(variances)} of variances.")
    draws = [_by_term(estimate) for estimate in estimates]
    names, spreads = list(draws[0]), []
    for number, (draw, variance) in enumerate(zip(draws, variances, strict=True), 1):
        if np.shape(variance) == (len(draw), len(draw)):
            diagonal = np.diagonal(variance)
            variance = dict(zip(variance.columns, diagonal, strict=True)) if hasattr(variance, "columns") else diagonal
        spread = _by_term(variance)
        if not hasattr(variance, "items") and len(spread) == len(draw):
            spread = dict(zip(draw, spread.values(), strict=True))
        if odd := (draw.keys() ^ set(names)) | (spread.keys() ^ set(names)):
            raise InputError(
                f"The analyses do not have the same terms: draw {number} differs from the first in "
                f"{listing(sorted(odd, key=str))}. Fit the same model to every draw."
            )
        spreads.append(spread)
    values, within = (np.array([[own[name] for name in names] for own in part], float) for part in (draws, spreads))
    if (bad := ~(np.isfinite(values) & np.isfinite(within) & (within >= 0))).any():
        draw, term = np.argwhere(bad)[0]
        raise InputError(f"Draw {draw + 1} has no finite estimate and variance of 0 or more for {names[term]!r}.")
    return names, values, within


def _by_term(values: Any) -> dict[Any, float]:
    if is_instance(values, "pandas", "DataFrame"):  # A multinomial model has a column for each outcome.
        return {f"{outcome}:{term}": value for outcome, own in values.items() for term, value in own.items()}
    if isinstance(values, Mapping) or is_instance(values, "pandas", "Series"):
        return dict(values.items())
    try:
        return dict(enumerate(np.ravel(np.asarray(values, float))))
    except TypeError, ValueError:
        raise InputError(f"Estimates and variances must be numbers, not {type(values).__name__}.") from None
