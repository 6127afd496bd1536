"""The result of `compare`: its tables, and which differences are more than chance."""

from typing import Any

import numpy as np
from scipy.special import stdtr

from unmiss.arrays import Array
from unmiss.evaluate.compare.experiment import Experiment, Outcome, Scenario
from unmiss.evaluate.compare.page import UNTOUCHED, Standings, comparison_page, comparison_plots
from unmiss.report.result import Report
from unmiss.report.wording import records
from unmiss.table.frames.dispatch import wrap_frame

_SIGNIFICANCE = 0.05


class Comparison(Report):
    """How each method did. Tables are frames of the input's library, with the lowest error first.

    Attributes
    ----------
    summary : table
        Per method: `error` and `error_sd` over the runs; its parts `wrong` (the share of wrong labels) and `nrmse`
        (RMSE in standard deviations); `distortion`; the median `seconds`; and a `verdict` of "best", "tied" or
        "worse". With a target, also `score`, `score_sd`, `score_verdict` and each learner's score, and a last row for
        the untouched table.
    runs : table
        The same measures for each `method`, `mechanism`, `rate` and `repeat`.
    columns : table
        The `error` of each `method` on each `column`.
    failures : dict
        Why each method that failed did so. Such a method is in no table.
    reading : list of str
        The findings in plain words.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> result = unmiss.compare(pets, ["mode", "knn"], mechanisms="mcar", rates=0.2)
    >>> result.summary["verdict"][0]
    'best'
    """

    def __init__(
        self,
        experiment: Experiment,
        scenarios: list[Scenario],
        outcomes: dict[str, list[Outcome]],
        untouched: list[Outcome],
        names: list[Any],
        notes: list[str],
    ) -> None:
        self.failures = {
            name: failure for name, runs in outcomes.items() if (failure := max(run.failure for run in runs))
        }
        finished = {name: runs for name, runs in outcomes.items() if name not in self.failures}
        methods = sorted(finished, key=lambda name: np.mean([_mean(run.errors) for run in finished[name]]))
        shape = len(methods), len(scenarios)

        def gathered(part: str, *extent: int) -> Array:
            return np.reshape([getattr(run, part) for name in methods for run in finished[name]], (*shape, *extent))

        scored, learners, target = experiment.scored, experiment.learners, experiment.target
        errors, scores = gathered("errors", len(scored)), gathered("scores", len(learners))
        is_label = np.array([experiment.schema.columns[position].has_labels for position in scored])
        measures = {
            "error": _mean(errors),
            "wrong": _mean(errors[..., is_label]),
            "nrmse": _mean(errors[..., ~is_label]),
            "distortion": gathered("distortion"),
            "seconds": gathered("seconds"),
        }
        repeats = [scenario.repeat for scenario in scenarios]
        verdicts = {"error": _verdicts(measures["error"], max(repeats) + 1)}
        if target is not None:
            measures |= {"score": _mean(scores)} | {name: scores[..., i] for i, name in enumerate(learners)}
            verdicts["score"] = _verdicts(-measures["score"], max(repeats) + 1)
        frame = wrap_frame(experiment.data)
        self._standings = Standings(
            methods=methods,
            mechanisms=np.array([scenario.mechanism for scenario in scenarios]),
            rates=np.array([scenario.rate for scenario in scenarios]),
            measures=measures,
            verdicts=verdicts,
            columns=[names[position] for position in scored],
            column_errors=_mean(errors.transpose(0, 2, 1)),
            n_rows=frame.n_rows,
            target=None if target is None else target.name,
            metric="" if target is None else target.metric,
            untouched={name: np.array([run.scores[i] for run in untouched]) for i, name in enumerate(learners)},
            failures=self.failures,
            notes=notes,
        )
        self._tables = _tables(self._standings, repeats)
        self.summary, self.runs, self.columns = (frame.build_table(table) for table in self._tables.values())
        super().__init__(comparison_page(self._standings))

    def plots(self) -> dict[str, Any]:
        """Plots of the score, or else the error.

        Returns
        -------
        dict of Matplotlib figures
            "box", "by_rate" and, with a target, "by_classifier".

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> result = unmiss.compare(pets, ["mode", "knn"], mechanisms="mcar", rates=0.2)
        >>> list(result.plots())
        ['box', 'by_rate']
        """
        return {name: plot.draw() for name, plot in comparison_plots(self._standings).items()}

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON can hold it.

        Returns
        -------
        dict

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> result = unmiss.compare(pets, ["mode", "knn"], mechanisms="mcar", rates=0.2)
        >>> result.to_dict()["summary"][0]["method"]
        'knn'
        """
        tables = {name: records(table) for name, table in self._tables.items()}
        return {"reading": self.reading, "metric": self._standings.metric or None, "failures": self.failures} | tables


def _tables(standings: Standings, repeats: list[int]) -> dict[str, dict[str, Any]]:
    methods, measures = standings.methods, standings.measures
    summary: dict[str, Any] = {"method": list(methods)}
    for name, values in measures.items():
        summary[name] = list(np.median(values, axis=1) if name == "seconds" else _mean(values))
        if name in standings.verdicts:
            summary[f"{name}_sd"] = list(standings.spread(values))
            summary["verdict" if name == "error" else "score_verdict"] = list(standings.verdicts[name])
    if standings.untouched:
        scores = np.mean(list(standings.untouched.values()), axis=0)
        last: dict[str, Any] = {name: values.mean() for name, values in standings.untouched.items()}
        last |= {"method": UNTOUCHED, "score": scores.mean(), "score_sd": standings.spread(scores)[()]}
        for name, values in summary.items():
            values.append(last.get(name, None if name.endswith("verdict") else np.float64(np.nan)))
    runs = {
        "method": [name for name in methods for _ in repeats],
        "mechanism": standings.mechanisms.tolist() * len(methods),
        "rate": np.tile(standings.rates, len(methods)),
        "repeat": repeats * len(methods),
    } | {name: values.ravel() for name, values in measures.items()}
    columns = {
        "method": [name for name in methods for _ in standings.columns],
        "column": standings.columns * len(methods),
        "error": standings.column_errors.ravel(),
    }
    return {"summary": summary, "runs": runs, "columns": columns}


def _mean(values: Array) -> Array:
    """The mean along the last axis of the values that there are, and NaN where there are none."""
    counts = np.count_nonzero(~np.isnan(values), axis=-1)
    return np.nansum(values, axis=-1) / np.where(counts, counts, np.nan)


def _verdicts(losses: Array, repeats: int) -> list[str]:
    """A t-test of each method against the best, pairing the runs, which hid the same cells.

    Chance is measured between repeats of one mechanism and rate or, with no repeats, between all runs. The best was
    picked after the fact, so the level is shared among all pairs of methods.
    """
    n_methods, n_runs = losses.shape
    if n_methods == 0:
        return []
    best = int(losses.mean(axis=1).argmin())
    worse = np.zeros(n_methods, bool)
    if n_runs > 1 and n_methods > 1:
        behind = (losses - losses[best]).reshape(n_methods, -1, repeats if repeats > 1 else n_runs)
        variance = behind.var(axis=2, ddof=1).mean(axis=1)
        t = behind.mean(axis=(1, 2)) / (np.sqrt(variance / n_runs) + 1e-9)
        worse = 2 * stdtr(n_runs - behind.shape[1], -t) < _SIGNIFICANCE / (n_methods * (n_methods - 1) / 2)
    return ["best" if i == best else "worse" if worse[i] else "tied" for i in range(n_methods)]
