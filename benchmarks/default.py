"""The default imputer on public tables, with 20% of the cells removed.

peers     error, time and peak memory beside missForest, miceforest and scikit-learn
honesty   quality_, intervals and probabilities against the truth, and what rounding costs
growth    time and memory as rows grow, and the first run after installing
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import PEER_OPTIONS, header, public_table, row, run_command, run_peer, run_process, timed
from scipy.stats import gmean

import unmiss

# The design was chosen on the first of these groups (with other masks), and never on the second.
SEEN = "concrete,cmc,credit_g,ionosphere,tic_tac_toe,abalone,wine_quality_white,mushroom,california_housing"
UNSEEN = "blood,breast_cancer,lymphography,car,balance_scale"
SURVEYS = "adult:5000,online_shoppers:5000,Stat2Data-MathPlacement,dragracer-rpdr_contep,mstate-ebmt3"
LARGE = "letter,magic,online_shoppers,spambase"
PEERS = ("missForest", "miceforest", "KNNImputer", "IterativeImputer")


def damaged(truth, labels, mechanism="mcar"):
    return unmiss.ampute(truth, rate=0.2, mechanism=mechanism, categorical=np.flatnonzero(labels), random_state=1)


def imputer_for(labels, rounded=False):
    """The peers put fractions in whole-number columns, so for a like comparison we do too."""
    return unmiss.Imputer(categorical=np.flatnonzero(labels), numeric=None if rounded else np.flatnonzero(~labels))


def column_errors(truth, table, filled, labels):
    """RMSE or the share of wrong labels, on each column's gaps."""
    gaps = np.isnan(table)
    losses = np.where(labels, filled != truth, (filled - truth) ** 2)
    with np.errstate(invalid="ignore"):
        return (losses.sum(axis=0, where=gaps) / gaps.sum(axis=0)) ** np.where(labels, 1, 0.5)


def relative_error(truth, table, filled, labels):
    """Error over that of the mean or mode, for numbers and for labels, weighted by how many columns each has."""
    plain = unmiss.baselines.ModeImputer(**imputer_for(labels).get_params()).fit_transform(table)
    units = np.where(labels, 1, truth.std(axis=0))
    own, baseline = (column_errors(truth, table, part, labels) / units for part in (filled, plain))
    parts = [part for kind in (labels, ~labels) if (part := kind & ~np.isnan(own)).any()]
    return float(np.average([own[part].sum() / baseline[part].sum() for part in parts], weights=np.sum(parts, axis=1)))


def own_process(table, labels):
    """Seconds and peak MiB of a fresh process that fills the table."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "table.npy"), table)
        imputer = f"unmiss.Imputer(categorical={np.flatnonzero(labels).tolist()})"
        code = f"import sys, numpy, unmiss; {imputer}.fit_transform(numpy.load(sys.argv[1]))"
        return run_process([sys.executable, "-c", code, path])


def peers(options):
    header("Table", "unmiss", *PEERS, "Of best peer")
    ratios, speeds, middling = {}, {}, []
    for name in options.tables.split(","):
        truth, labels = public_table(options.data, name)
        table = damaged(truth, labels)
        filled, seconds = timed(imputer_for(labels).fit_transform, table, repeats=2)
        runs = [(filled, seconds, own_process(table, labels)[1])]
        runs += [
            (out[0, 0], *rest) for out, *rest in (run_peer(options, peer, "fill", [table], labels) for peer in PEERS)
        ]
        errors = [relative_error(truth, table, run[0], labels) for run in runs]
        ratios[name] = errors[0] / min(errors[1:])
        speeds[name] = [run[1] / seconds for run in runs[1:]]
        middling += [name] * (2_000 <= len(truth) <= 9_000)
        cells = (f"{error:.3f}, {run[1]:.2f} s, {run[2]:.0f}" for error, run in zip(errors, runs, strict=True))
        row(f"{name} {truth.shape[0]:,} x {truth.shape[1]}", *cells, ratios[name])
    header("Geometric means", "Error over the best peer's", *(f"Times faster than {peer}" for peer in PEERS))
    unseen = [name for name in ratios if name in f"{UNSEEN},{SURVEYS}".split(",") and ":" not in name]
    for group, names in {"all": list(ratios), "unseen": unseen, "2,000 to 9,000 rows": middling}.items():
        if names:
            faster = gmean([speeds[name] for name in names])
            row(f"{group} ({len(names)})", gmean([ratios[name] for name in names]), *(f"{own:.1f}" for own in faster))


def judge_uncertainty(cells, truth, labels):
    """Coverage, width over that of constant intervals with each column's coverage, and calibration error."""
    column, true = cells["column"].to_numpy(), truth[cells["row"], cells["column"]]
    value, lower, upper, probability = (cells[part].to_numpy() for part in ("value", "lower", "upper", "probability"))
    covered, widths = (lower - 1e-9 <= true) & (true <= upper + 1e-9), []
    for j in np.unique(column[~labels[column]]):
        own = column == j
        reach = np.quantile(np.abs(value - true)[own], covered[own].mean())
        constant = np.clip(value[own] + reach, None, truth[:, j].max()) - np.clip(
            value[own] - reach, truth[:, j].min(), None
        )
        widths.append(np.array([np.mean((upper - lower)[own]), constant.mean()]) / truth[:, j].std())
    said = labels[column]
    right = cells["label"].filter(said).cast(float).to_numpy() == true[said]
    misfit = np.bincount(np.minimum(probability[said] * 10, 9).astype(int), right - probability[said])
    numbers = (covered[~said].mean(), np.divide(*np.sum(widths, axis=0))) if widths else (np.nan, np.nan)
    return *numbers, np.abs(misfit).sum() / said.sum() if said.sum() >= 1_000 else np.nan


def honesty(options):
    measures = ["quality_ / true", "90% coverage", "Width / constant", "Calibration error"]
    header("Table", *measures, "MAR quality_ / true", "MAR coverage", "Rounded / unrounded")
    lines = []
    for name in f"{SEEN},{UNSEEN},{LARGE},adult".split(","):
        truth, labels = public_table(options.data, name)
        line = []
        for mechanism in ("mar", "mcar"):
            table, imputer = damaged(truth, labels, mechanism), imputer_for(labels)
            filled = imputer.fit_transform(table)
            true, baseline = column_errors(truth, table, filled, labels), imputer.quality_["baseline_error"].to_numpy()
            said = imputer.quality_["error"].to_numpy() + 0 * true
            ratio = np.nanmean(said / baseline) / np.nanmean(true / baseline)
            line = [ratio, *judge_uncertainty(imputer.uncertainty(table), truth, labels), *line[:2]]
        whole = ~labels & (truth == truth.round()).all(axis=0)
        rounded = imputer_for(labels, rounded=True).fit_transform(table) if whole.any() else filled
        lines.append(
            [
                *line,
                np.mean(column_errors(truth, table, rounded, labels)[whole] / true[whole]) if whole.any() else np.nan,
            ]
        )
        row(name, *("" if np.isnan(cell) else cell for cell in lines[-1]))
    row("Mean", *np.nanmean(lines, axis=0))


def growth(options):
    truth, labels = public_table(options.data, "adult")
    table = damaged(truth, labels)
    with tempfile.TemporaryDirectory() as cache:
        unmiss.example.example_table().write_csv(source := Path(cache, "in.csv"))
        line = [sys.executable, "-m", "unmiss", "fill", source, "-o", Path(cache, "out.csv")]
        cold, warm = (run_process(line, NUMBA_CACHE_DIR=cache)[0] for _ in range(2))
    print(f"unmiss fill of the example: {cold:.1f} s the first time after installing, then {warm:.1f} s.")
    imputer_for(labels).fit_transform(table[:500])
    header("Rows of adult", "Seconds", "Peak MiB")
    for rows in (452, 4_522, 45_222, 452_220):
        part = np.resize(table, (rows, table.shape[1]))
        row(
            f"{rows:,}",
            f"{timed(imputer_for(labels).fit_transform, part)[1]:.1f}",
            f"{own_process(part, labels)[1]:.0f}",
        )


if __name__ == "__main__":
    run_command([peers, honesty, growth], __doc__, tables=f"{SEEN},{UNSEEN},{SURVEYS}", **PEER_OPTIONS)
