"""The page for a comparison of methods."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.report import plots
from unmiss.report.page import Figure, Listing, Page, Plot, Section
from unmiss.report.wording import NOTHING, counted, names, number, percent, short

UNTOUCHED = "untouched"

_MOST_COLUMNS = 100
_FEW_RUNS = 5
_LEARNERS = {"svm": "SVM", "naive-bayes": "naive Bayes", "knn": "KNN"}


@dataclass(frozen=True)
class Standings:
    """Each measure is (methods, runs), with the lowest error first. `untouched` is each learner's score by repeat."""

    methods: list[str]
    mechanisms: Array
    rates: Array
    measures: dict[str, Array]
    verdicts: dict[str, list[str]]
    columns: list[Any]
    column_errors: Array
    n_rows: int
    target: Any
    metric: str
    untouched: dict[str, Array]
    failures: dict[str, str]
    notes: list[str]

    @staticmethod
    def spread(values: Array) -> Array:
        """The standard deviation over the runs, and NaN for a single run."""
        return np.asarray(values.std(axis=-1, ddof=1) if values.shape[-1] > 1 else np.full(values.shape[:-1], np.nan))

    @property
    def untouched_score(self) -> float:
        return float(np.mean(list(self.untouched.values())))

    def with_verdict(self, measure: str, verdict: str) -> list[str]:
        return [name for name, own in zip(self.methods, self.verdicts[measure], strict=True) if own == verdict]


def comparison_page(standings: Standings) -> Page:
    facts = [
        (f"{standings.n_rows:,}", "rows"),
        (f"{len(standings.columns):,}", "columns scored"),
        (f"{len(standings.methods):,}", "method" if len(standings.methods) == 1 else "methods"),
        (f"{len(standings.rates):,}", "run of each" if len(standings.rates) == 1 else "runs of each"),
    ]
    failures = [f"{name} failed and was left out. {reason}" for name, reason in standings.failures.items()]
    if not standings.methods:
        return Page("Comparison of methods", facts, ["No method finished.", *failures])
    sections = [_error_section(standings), *([_score_section(standings)] if standings.metric else [])]
    reading = [*_reading(standings), *failures, *standings.notes]
    return Page("Comparison of methods", facts, reading, [*sections, _column_section(standings)])


def comparison_plots(standings: Standings, measure: str | None = None) -> dict[str, Plot]:
    if not standings.methods:
        return {}
    measure = measure or ("score" if standings.metric else "error")
    scored, values = measure == "score", standings.measures[measure]
    label = f"{standings.metric} (higher is better)" if scored else "error (lower is better)"
    shared = standings.methods, values, label, standings.untouched_score if scored else None
    drawn = {
        "box": Plot("Every run of each method.", partial(plots.boxes, *shared)),
        "by_rate": Plot(
            "The mean at each rate.", partial(plots.by_rate, *shared, standings.mechanisms, standings.rates)
        ),
    }
    if scored:
        scores = {_LEARNERS.get(name, name): standings.measures[name] for name in standings.untouched}
        untouched = [float(values.mean()) for values in standings.untouched.values()]
        drawn["by_classifier"] = Plot(
            "The mean for each learner, with one standard deviation over the runs.",
            partial(plots.by_learner, standings.methods, scores, label, untouched),
        )
    return drawn


def _reading(standings: Standings) -> list[str]:
    methods, errors = standings.methods, standings.measures["error"].mean(axis=1)
    rates = names([percent(rate) for rate in np.unique(standings.rates)], 8)
    mechanisms = names([name.upper() for name in dict.fromkeys(standings.mechanisms)])
    reading = [f"{methods[0]} has the lowest error, {errors[0]:.3f}. {_ties(standings, 'error')}".strip()]
    if standings.metric:
        scores = standings.measures["score"].mean(axis=1)
        reading.append(
            f"For predicting {short(standings.target)}, {methods[scores.argmax()]} gives the highest mean "
            f"{standings.metric}: {scores.max():.3f}, beside {standings.untouched_score:.3f} for the untouched table. "
            f"{_ties(standings, 'score')}".strip()
        )
    return [*reading, f"Each method filled the same cells: {rates} of those observed, hidden under {mechanisms}."]


def _ties(standings: Standings, measure: str) -> str:
    if len(standings.methods) == 1:
        return ""
    if tied := standings.with_verdict(measure, "tied"):
        runs = counted(len(standings.rates), "run")
        advice = " So few runs show little: raise the repeats." * (len(standings.rates) < _FEW_RUNS)
        return f"On {runs} it cannot be told apart from {names(tied, 10)}.{advice}"
    return "Its lead over every other method is more than chance."


def _error_section(standings: Standings) -> Section:
    measures = standings.measures
    parts = {
        title: measures[name]
        for name, title in (("wrong", "wrong labels"), ("nrmse", "RMSE / SD"))
        if not np.isnan(measures[name]).all(axis=1).any()
    }
    longest = measures["error"].mean(axis=1).max() or 1.0
    rows = [
        [
            name,
            _with_spread(measures["error"][i], longest),
            *(number(np.nanmean(values[i]), ".3f") for values in parts.values()),
            number(measures["distortion"][i].mean(), ".3f"),
            number(np.median(measures["seconds"][i]), ".3f"),
            standings.verdicts["error"][i],
        ]
        for i, name in enumerate(standings.methods)
    ]
    explanation = (
        "Error is the mean over columns of the share of wrong labels, or of RMSE in standard deviations, ± its "
        "standard deviation over the runs. Distortion is how far a column's distribution moves, from 0 to 1."
    )
    table = Listing(["method", "error", *parts, "distortion", "seconds", "verdict"], rows)
    return Section("Filling the hidden cells", [table, explanation, *comparison_plots(standings, "error").values()])


def _score_section(standings: Standings) -> Section:
    scores, learners = standings.measures["score"], standings.untouched
    rows = [
        [
            standings.methods[i],
            _with_spread(scores[i], 1.0),
            *(number(standings.measures[name][i].mean(), ".3f") for name in learners),
            standings.verdicts["score"][i],
        ]
        for i in np.argsort(-scores.mean(axis=1), kind="stable")
    ]
    untouched = _with_spread(np.mean(list(learners.values()), axis=0), 1.0)
    rows.append([UNTOUCHED, untouched, *(number(values.mean(), ".3f") for values in learners.values()), NOTHING])
    headers = ["method", f"mean {standings.metric}", *(_LEARNERS.get(name, name) for name in learners), "verdict"]
    explanation = "Cross-validated. Each imputer was fitted inside the training fold, and never saw the target."
    parts: list[Any] = [Listing(headers, rows), explanation, *comparison_plots(standings).values()]
    return Section(f"Predicting {short(standings.target)}", parts)


def _column_section(standings: Standings) -> Section:
    errors = standings.column_errors
    order = np.argsort(-np.ptp(errors, axis=0), kind="stable")[:_MOST_COLUMNS]
    rows = [[short(standings.columns[j]), *(number(error, ".3f") for error in errors[:, j])] for j in order]
    table = Listing(["column", *(short(name, 20) for name in standings.methods)], rows, len(standings.columns))
    return Section("Error by column", ["The columns on which the choice matters most come first.", table], detail=True)


def _with_spread(values: Array, longest: float) -> Figure:
    spread = f" ± {Standings.spread(values):.3f}" if len(values) > 1 else ""
    return Figure(f"{values.mean():.3f}{spread}", values.mean() / longest)
