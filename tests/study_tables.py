"""A generated survey and a generated trial. The tests' reference values are R's results for these tables."""

import numpy as np
import pandas as pd

DESIGN = {"weights": "weight", "strata": "stratum", "cluster": "psu"}
TRIAL_FORMULA = "change ~ baseline * week + arm * week"
TRIAL_OPTIONS = {"family": "mmrm", "group": "patient", "time": "week", "detect": False}


def make_survey():
    """Four strata of six clusters, whose labels repeat, with ten rows in each."""
    rng, index = np.random.default_rng(0), np.arange(240)
    x, is_treated = rng.normal(size=240).round(2), rng.integers(2, size=240)
    signal = 0.6 * x + 0.5 * is_treated + rng.normal(size=24).repeat(10)
    columns = {
        "stratum": index // 60,
        "psu": index // 10 % 6,
        "population": 10 + 10 * (index // 60),
        "weight": rng.lognormal(0, 0.5, 240).round(2),
        "x": x,
        "arm": np.where(is_treated, "drug", "placebo"),
        "y": (signal + rng.normal(size=240)).round(2),
        "event": 1 * (signal + rng.logistic(size=240) > 0),
        "rating": np.array(["low", "medium", "high"])[np.digitize(signal + rng.logistic(size=240), [-0.5, 1])],
        "visits": rng.negative_binomial(2, 2 / (2 + np.exp(signal))),
        "start": rng.integers(4, size=240),
    }
    return pd.DataFrame(columns).assign(stop=lambda t: t["start"] + np.ceil(rng.exponential(3 * np.exp(-signal / 2))))


def make_trial():
    """Sixty patients at weeks 2, 4 and 12. Dropouts have no further rows, and patient 1 misses only week 4."""
    rng = np.random.default_rng(0)
    baseline, is_treated = rng.normal(20, 4, 60).round(), np.arange(60) % 2
    changes = rng.normal(size=(60, 3)).cumsum(axis=1) * 2 - np.outer(1 + 2 * is_treated + baseline / 20, [1, 2, 3])
    last_visits = np.where(np.arange(60) == 1, 2, rng.choice(3, 60, p=[0.15, 0.15, 0.7]))
    table = pd.DataFrame(
        {
            "patient": np.arange(60).repeat(3),
            "week": np.tile([2, 4, 12], 60),
            "arm": np.where(is_treated, "drug", "placebo").repeat(3),
            "baseline": baseline.repeat(3),
            "change": changes.ravel().round(1),
        }
    )
    return table[(np.arange(3) <= last_visits[:, None]).ravel()].drop(index=4).reset_index(drop=True)


def remove_values(table, *columns):
    rng = np.random.default_rng(1)
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < 0.2) for name in columns})
