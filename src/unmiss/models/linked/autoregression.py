"""A vector autoregression with covariates, fitted to incomplete series by EM."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.banded import BandedSystem, Posterior, filter_cells, smooth_cells
from unmiss.parallel import blocks, parallel_map
from unmiss.stored import require, shaped, stored

_MAX_LAG_COUNT = 3
_MAX_ITERATION_COUNT = 10
_TOLERANCE = 0.02  # nats per cell, of the change in the innovations' entropy
# Pseudo-rows per regressor, which shrink each equation toward its univariate autoregression. The first is the fallback.
_PENALTIES = (8.0, 1.0, 0.1)
_COMPLEXITY_FACTOR = 1.5  # of the degrees of freedom, because imputed cells count as rows but confirm nothing
_COVARIANCE_PRIOR = 1.0  # pseudo-rows per series, which shrink the innovation covariance toward its diagonal
_MIN_VARIANCE = 1e-9  # of an innovation, for series of unit variance
_DEGREES_OF_FREEDOM = 6.0  # of the innovations' t distribution
_CHUNK_ROW_COUNT = 2_500  # rows that are smoothed at once
_MARGIN_ROW_COUNT = 200  # on each side of a chunk


@dataclass(frozen=True)
class SeriesMatrix:
    """(rows, series) `values` at equal time steps, with NaN for missing cells, and (rows, count) `covariates`.

    Several segments may be concatenated. `histories` counts each row's predecessors in its segment.
    """

    values: Array
    covariates: Array
    histories: Array

    def __getitem__(self, rows: slice) -> SeriesMatrix:
        histories = self.histories[rows]
        return SeriesMatrix(self.values[rows], self.covariates[rows], np.minimum(histories, np.arange(len(histories))))

    def stack_windows(self, completed: Array, lag_count: int) -> Array:
        """Return each row of `completed` after its `lag_count` predecessors and before its covariates."""
        lagged = [np.roll(completed, lag, axis=0) for lag in range(lag_count, -1, -1)]
        return np.hstack([*lagged, self.covariates])


@stored("autoregression")
class VectorAutoregression:
    """`whitening[h]` maps a row of `SeriesMatrix.stack_windows` with `h` predecessors to independent innovations."""

    whitening: Array

    def __post_init__(self) -> None:
        require(shaped(self.whitening, np.float64, None, None, None), "autoregression")
        require(self.whitening.shape[2] >= self._window_size > 0, "autoregression")

    @property
    def lag_count(self) -> int:
        return len(self.whitening) - 1

    @property
    def _window_size(self) -> int:
        return len(self.whitening) * self.whitening.shape[1]

    @property
    def entropy(self) -> float:
        """Of the innovations, per series and up to a constant."""
        triangle = self.whitening[-1, :, self._window_size - self.whitening.shape[1] : self._window_size]
        return float(-np.log(np.diag(triangle)).mean())

    @cached_property
    def _forms(self) -> Array:
        coefficients = self.whitening[:, :, : self._window_size]
        return coefficients.transpose(0, 2, 1) @ coefficients

    def smooth(self, series: SeriesMatrix, thread_count: int) -> Array:
        """Return the (2, missing cells) means and variances given all rows."""

        def smooth_chunk(rows: slice) -> Array:
            first = max(rows.start - _MARGIN_ROW_COUNT, 0)
            chunk = series[first : rows.stop + _MARGIN_ROW_COUNT]
            # The first pass finds the rows whose innovations are large.
            weights = self.compute_expectations(chunk, np.ones(len(chunk.values)))[2]
            posterior = self.compute_expectations(chunk, weights)[0]
            cell_rows = first + np.nonzero(np.isnan(chunk.values))[0]
            return np.array([posterior.means, posterior.variances])[
                :, (cell_rows >= rows.start) & (cell_rows < rows.stop)
            ]

        return np.hstack(parallel_map(smooth_chunk, _split_rows(series), thread_count))

    def filter(self, series: SeriesMatrix) -> tuple[Array, Array]:
        """Return the means and the variances of the missing cells, each given no later row."""
        return filter_cells(*self._create_system(series, np.ones(len(series.values))))

    def compute_expectations(self, series: SeriesMatrix, weights: Array) -> tuple[Posterior, Array, Array]:
        """Return the posterior under the rows' precision `weights`, the completed windows, and updated weights."""
        posterior = smooth_cells(*self._create_system(series, weights))
        completed, missing_mask = series.values.copy(), np.isnan(series.values)
        completed[missing_mask] = posterior.means
        windows = series.stack_windows(completed, self.lag_count)
        squares = np.square(self._whiten(windows, series.histories)).sum(axis=1) + posterior.traces
        return posterior, windows, (_DEGREES_OF_FREEDOM + completed.shape[1]) / (_DEGREES_OF_FREEDOM + squares)

    def _create_system(self, series: SeriesMatrix, weights: Array) -> tuple[BandedSystem, Array]:
        require(series.values.shape[1] == self.whitening.shape[1], "series count")
        histories = np.minimum(series.histories, self.lag_count).astype(np.int64)
        innovations = self._whiten(series.stack_windows(np.nan_to_num(series.values), self.lag_count), histories)
        gradients = _multiply_by_history(innovations, self.whitening[:, :, : self._window_size], histories)
        return BandedSystem.create(np.isnan(series.values), histories, weights, self._forms), gradients

    def _whiten(self, windows: Array, histories: Array) -> Array:
        return _multiply_by_history(windows, self.whitening.transpose(0, 2, 1), histories)


def fit_autoregression(series: SeriesMatrix, initial_values: Array, thread_count: int) -> VectorAutoregression:
    """Fit `series`, starting from `initial_values`, which complete it. Some row must have a predecessor."""
    lag_count, series_count = int(np.clip(np.median(series.histories), 1, _MAX_LAG_COUNT)), series.values.shape[1]
    window_size, weights = (lag_count + 1) * series_count, np.ones(len(series.values))
    # Rows that are mostly initial values would understate the innovations.
    completeness = (series.histories >= lag_count) * (np.mean(~np.isnan(series.values), axis=1) ** 2 + 1e-3)
    windows = series.stack_windows(initial_values, lag_count)
    model = _maximize_likelihood((windows.T * completeness) @ windows, completeness.sum(), lag_count, series_count)

    def accumulate_chunk(rows: slice) -> tuple[Array, int]:
        has_window = (chunk := series[rows]).histories >= lag_count
        posterior, windows, new_weights = model.compute_expectations(chunk, weights[rows])
        moments = (windows.T * (weights[rows] * has_window)) @ windows
        moments[:window_size, :window_size] += posterior.window_covariance
        weights[rows] = new_weights
        return moments, int(np.count_nonzero(has_window))

    for _ in range(_MAX_ITERATION_COUNT):
        moments, row_counts = zip(*parallel_map(accumulate_chunk, _split_rows(series), thread_count), strict=True)
        previous, model = model, _maximize_likelihood(np.sum(moments, axis=0), sum(row_counts), lag_count, series_count)
        if abs(model.entropy - previous.entropy) < _TOLERANCE:
            break
    return model


def _split_rows(series: SeriesMatrix) -> list[slice]:
    """Return chunks of equal length, which bound the memory of a factorization."""
    row_count = len(series.values)
    return blocks(row_count, -(-row_count // -(-row_count // _CHUNK_ROW_COUNT)))


def _maximize_likelihood(moments: Array, row_count: float, lag_count: int, series_count: int) -> VectorAutoregression:
    """Return the model for `moments`, the sum of the outer products of `row_count` windows."""
    size, series_indices = len(moments), np.arange(series_count)
    moments = moments / row_count + _MIN_VARIANCE * np.eye(size)
    targets = lag_count * series_count + series_indices
    covariates = np.arange((lag_count + 1) * series_count, size)
    whitening = np.zeros((lag_count + 1, series_count, size))
    for history in range(lag_count + 1):
        lags = np.arange((lag_count - history) * series_count, targets[0])
        # The prior mean is each series' regression on its own lags and on the covariates.
        indices = np.hstack([lags.reshape(history, series_count).T, np.tile(covariates, (series_count, 1))])
        grams, products = moments[indices[:, :, None], indices[:, None]], moments[indices, targets[:, None]]
        ridges = np.where(indices > covariates[0], 1 / row_count, 0) * np.diag(moments)[indices]
        own_coefficients = np.linalg.solve(grams + ridges[:, None] * np.eye(indices.shape[1]), products[..., None])
        coefficients = np.zeros((series_count, size))
        coefficients[series_indices, targets] = 1
        coefficients[series_indices[:, None], indices] = -own_coefficients[..., 0]
        coefficients, covariance = _add_cross_terms(moments, row_count, coefficients, lags, covariates)
        whitening[history] = np.linalg.solve(np.linalg.cholesky(covariance), coefficients)
    return VectorAutoregression(whitening)


def _add_cross_terms(
    moments: Array, row_count: float, own_coefficients: Array, lags: Array, covariates: Array
) -> tuple[Array, Array]:
    """Return the coefficients and the innovation covariance of the best penalty by GCV."""
    series_count, regressors = len(own_coefficients), np.append(lags, covariates)
    own_variances = np.einsum("ij,ij->i", own_coefficients @ moments, own_coefficients)
    lag_variances, gram = np.resize(own_variances, len(lags)), moments[np.ix_(regressors, regressors)]
    products, trials = moments[regressors] @ own_coefficients.T, []
    prior_weight = _COVARIANCE_PRIOR * series_count / (_COVARIANCE_PRIOR * series_count + row_count)
    for penalty in _PENALTIES if len(lags) else _PENALTIES[:1]:
        ridges = np.append(penalty * len(lags) * lag_variances, np.ones(len(covariates))) / row_count
        inverse, coefficients = np.linalg.inv(gram + np.diag(ridges)), own_coefficients.copy()
        coefficients[:, regressors] -= (inverse @ products).T
        covariance = coefficients @ moments @ coefficients.T
        variances = np.maximum(np.diag(covariance), prior_weight * np.maximum(own_variances, 0))
        covariance = (1 - prior_weight) * covariance + np.diag(prior_weight * variances + _MIN_VARIANCE)
        residual_fraction = max(1 - _COMPLEXITY_FACTOR * np.sum(inverse * gram) / row_count, 1e-3)
        loss = np.linalg.slogdet(covariance)[1] / series_count - 2 * np.log(residual_fraction)
        trials.append((loss if residual_fraction > 0.5 else np.inf, coefficients, covariance))
    return min(trials, key=lambda trial: trial[0])[1:]


def _multiply_by_history(rows: Array, matrices: Array, histories: Array) -> Array:
    """Multiply each of `rows` by the one of `matrices` for its history. Most rows take the last."""
    products = rows @ matrices[-1]
    for history, matrix in enumerate(matrices[:-1]):
        products[histories == history] = rows[histories == history] @ matrix
    return np.asarray(products)
