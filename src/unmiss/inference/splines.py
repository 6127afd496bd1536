"""The spline bases of a formula. The first call with a `_state` stores the knots in it, and later calls reuse them."""

from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from scipy.interpolate import BSpline

from unmiss.arrays import Array


def build_formulaic_spline(name: str, x: Array, df: Any = None, knots: Any = None, *args: Any, **options: Any) -> Array:
    """Call formulaic's spline `name`, which rejects `df` together with `knots`, and neither sorts nor checks those."""
    if knots is None and not df:
        raise ValueError("df or knots is required")
    size = (df, None) if knots is None else (None, sorted(knots))
    basis, state = TRANSFORMS[name](x, *size, *args, extrapolation="extend", **options), options["_state"]
    points = np.append(x, state["knots"])
    if name == "bs" and np.any((points < state["lower_bound"]) | (points > state["upper_bound"])):
        raise ValueError("x and knots must lie between lower_bound and upper_bound, by default the range of x")
    return _check_column_count(np.column_stack(list(basis.values())), df)


def build_natural_spline(
    x: Array, df: Any = None, knots: Any = None, lower_bound: Any = None, upper_bound: Any = None, *, _state: dict
) -> Array:
    """Return the basis of R's `splines::ns`: cubic between the bounds, linear beyond them, and without a constant."""
    x = np.asarray(x, float)
    if not _state:
        if knots is None and (df is None or df < 1):
            raise ValueError("df or knots is required")
        lower = x.min() if lower_bound is None else lower_bound
        upper = x.max() if upper_bound is None else upper_bound
        if knots is None:
            knots = np.quantile(x[(lower <= x) & (x <= upper)], np.linspace(0, 1, df + 1)[1:-1])
        if not (np.diff([lower, *sorted(set(knots)), upper]) > 0).all():
            raise ValueError("knots must lie inside lower_bound and upper_bound. If x has ties, lower df or pass knots")
        _state["knots"] = np.array([*[lower] * 4, *sorted(knots), *[upper] * 4], float)
    bounds = _state["knots"][[0, -1]]
    splines = BSpline(_state["knots"], np.eye(len(_state["knots"]) - 4)[:, 1:], 3)
    clipped = np.clip(x, *bounds)
    basis = splines(clipped) + (x - clipped)[:, None] * splines(clipped, 1)
    # Project onto the combinations of B-splines whose second derivative is 0 at both bounds.
    return _check_column_count(basis @ np.linalg.qr(splines(bounds, 2).T, "complete").Q[:, 2:], df)


def _check_column_count(basis: Array, df: Any) -> Array:
    """Return `basis`, as a vector if it has one column. Raise ValueError if its width contradicts `df`."""
    if df not in (None, basis.shape[1]):
        raise ValueError(f"df is {df}, but knots implies {basis.shape[1]}")
    return basis if basis.shape[1] > 1 else basis[:, 0]
