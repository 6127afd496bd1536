"""Multiple imputation beside R's mice and jomo.

simulation   bias and coverage of pooled 95% intervals, on the designs of designs.py
timing       20 draws of public tables, and of clustered designs
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import PEER_OPTIONS, header, public_table, row, run_command, run_peer, timed
from designs import CLUSTERED, INDEPENDENT, REAL, real
from joblib import Parallel, delayed
from scipy.special import stdtrit

import unmiss

TIMED_TABLES = (("abalone", 4_177), ("adult", 2_000), ("adult", 10_000), ("online_shoppers", 5_000))


def peer_draws(options, peer, studies, draws):
    """Each study's draws, and the peer's seconds for one study. Its first column is the cluster."""
    tables = [study.incomplete for study in studies]
    labels = [own.nunique() == 2 for _, own in studies[0].complete.items()]
    matrices = [np.column_stack([pd.factorize(t.iloc[:, 0])[0] + 1, t.iloc[:, 1:]]) for t in tables]
    results, seconds, _ = run_peer(options, peer, "draw", matrices, labels, draws)
    return [[pd.DataFrame(draw, columns=tables[0].columns) for draw in own] for own in results], seconds / len(tables)


def scored(study, draws):
    """By term: the error against the complete data as a share of the truth, and whether each interval covers."""
    truth, (full, variance, df) = np.array(study.truth), study.analyse(study.complete)
    estimates, variances, _ = zip(*map(study.analyse, draws), strict=True)
    estimate, lower, upper = unmiss.pool(estimates, variances, df=df).select("estimate", "lower", "upper").to_numpy().T
    covers = np.abs(full - truth) < stdtrit(df, 0.975) * np.sqrt(variance)
    return (estimate - full) / np.where(truth, truth, 1), (lower < truth) & (truth < upper), covers


def scores(options, method, design, rows, repeats):
    """As many repeats as asked for, or as the seconds of processor time allow."""
    warnings.simplefilter("ignore")
    studies, found = (design(np.random.default_rng([rows, repeat]), rows) for repeat in range(repeats)), []
    if method != "unmiss":
        studies = list(studies)
        return list(map(scored, studies, peer_draws(options, method, studies, options.draws)[0], strict=True))
    start = time.process_time()
    for seed, study in enumerate(studies):
        draws = unmiss.multiply_impute(study.incomplete, options.draws, random_state=seed, n_jobs=1, **study.options)
        found.append(scored(study, draws))
        if time.process_time() - start > options.seconds:
            break
    return found


def simulation(options):
    public = {name: partial(real, name, options.data) for name in REAL if options.data}
    sets = {"independent": INDEPENDENT, "clustered": CLUSTERED, "real": public}
    designs = INDEPENDENT | CLUSTERED | public
    chosen = [name for own in options.designs.split(",") for name in sets.get(own, [own])]
    runs = [(name, int(n), m) for name in chosen for n in options.rows.split(",") for m in options.methods.split(",")]
    header("Design", "Rows", "Method", "Repeats", "Bias, %", "Its error", "Coverage, %", "With no gaps")
    jobs = (delayed(scores)(options, method, designs[name], rows, options.repeats) for name, rows, method in runs)
    for run, found in zip(runs, Parallel(options.jobs, return_as="generator")(jobs), strict=True):
        errors, covered, full = 100 * np.array(found, float).transpose(1, 0, 2)
        figures = errors.mean(axis=0), errors.std(axis=0) / len(found) ** 0.5, covered.mean(axis=0), full.mean(axis=0)
        forms = "+.1f", ".1f", ".0f", ".0f"
        row(
            *run,
            len(found),
            *(" / ".join(format(x, form) for x in own) for own, form in zip(figures, forms, strict=True)),
        )


def timing(options):
    """A peer's time is that of two draws, times ten."""
    header("Table", "Rows", "unmiss, s", "Peer", "Peer, s", "Times slower")
    unmiss.multiply_impute(CLUSTERED["schools-binary"](np.random.default_rng(0), 200).incomplete)
    for name, rows in TIMED_TABLES:
        truth, labels = public_table(options.data, name)
        if name == "adult":  # The fifth column only restates the fourth, and stops mice.
            truth, labels = np.delete(truth, 4, axis=1), np.delete(labels, 4)
        truth = truth[np.random.default_rng(0).permutation(len(truth))[:rows]]
        table = unmiss.ampute(np.where(labels, truth, (truth - truth.mean(axis=0)) / truth.std(axis=0)), rate=0.2)
        own = timed(partial(unmiss.multiply_impute, table, categorical=np.flatnonzero(labels)))[1]
        theirs = 10 * run_peer(options, "mice-pmm", "draw", [table], labels, 2)[1]
        row(name, f"{rows:,}", f"{own:.1f}", "mice-pmm", f"{theirs:.0f}", f"{theirs / own:.1f}")
    for name in "schools-intercepts", "trial-long":
        study = CLUSTERED[name](np.random.default_rng(0), 2_000)
        own, theirs = (
            timed(unmiss.multiply_impute, study.incomplete)[1],
            10 * peer_draws(options, "jomo", [study], 2)[1],
        )
        row(name, "2,000", f"{own:.2f}", "jomo", f"{theirs:.0f}", f"{theirs / own:.0f}")


if __name__ == "__main__":
    sizes = {"rows": "200,2000", "repeats": 1_000, "seconds": 600.0, "draws": 8, "jobs": 2}
    run_command(
        [simulation, timing], __doc__, designs="independent,clustered,real", methods="unmiss", **sizes, **PEER_OPTIONS
    )
