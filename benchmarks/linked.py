"""Linked rows: `tables` (error, honesty and speed), `ett` (the TSI-Bench protocol), `memory` and `unlinked`.

The first two read `linked/NAME.csv.gz` and `linked/columns.json` in the data folder. The Kalman peer needs statsmodels.
"""

import json
import sys
import warnings

import numpy as np
import pandas as pd
from common import header, row, run_command, run_process, timed

import unmiss


def linked_tables(data):
    for name, spec in json.loads((data / "linked/columns.json").read_text()).items():
        frame, keys = pd.read_csv(data / f"linked/{name}.csv.gz"), [spec["group"], spec["time"]]
        if spec["time"] and not pd.api.types.is_numeric_dtype(frame[spec["time"]]):
            frame[spec["time"]] = pd.to_datetime(frame[spec["time"]])
        frame = frame.sort_values([key for key in keys if key]).reset_index(drop=True)
        numbers = [column for column in frame if column not in [*keys, *spec["categorical"]]]
        yield name, frame.astype(dict.fromkeys(numbers, float)), numbers, spec


def removed(frame, columns, runs, rng):
    """A fifth of the cells: one by one, or by `ampute`'s runs."""
    if not runs:
        return frame.assign(**frame[columns].mask(rng.random((len(frame), len(columns))) < 0.2))
    return unmiss.ampute(frame, 0.2, "runs", only=columns, random_state=int(rng.integers(2**31)))


def error(filled, truth, holed):
    """The mean over columns of RMSE in standard deviations."""
    return float((np.sqrt(((filled - truth) ** 2).where(holed.isna()).mean()) / truth.std()).mean())


def kalman(holed, columns, spec):
    """A local linear trend for each series after taking out its season, as R's imputeTS does."""
    from statsmodels.tsa.seasonal import STL
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    def smooth(values):
        line = values.interpolate(limit_direction="both")
        if values.count() < 8 or line.std() == 0:
            return line
        season = STL(line.to_numpy(), spec["period"], seasonal=13).fit().seasonal if spec["period"] else 0
        z = ((values - season - line.mean()) / line.std()).to_numpy()
        level = UnobservedComponents(z, "lltrend").fit(disp=False, maxiter=30).smoothed_state[0]
        return values.fillna(pd.Series(level * line.std() + line.mean() + season, values.index))

    groups = holed[spec["group"]] if spec["group"] else np.zeros(len(holed))
    return holed[columns].groupby(groups).transform(smooth).fillna(holed[columns].mean())


def tables(options):
    unmiss.fill(pd.DataFrame({"t": range(300), "y": np.sin(np.arange(300) / 9)}).pipe(unmiss.ampute, only="y"))
    errors = "Error", "Rows alone", "Line", "Kalman"
    header("Table", "Gaps", *errors, "quality_ / true", "90% coverage", "Seconds", "/ rows alone", "Kalman /")
    for name, frame, columns, spec in linked_tables(options.data):
        for runs in [False, True][: 1 + bool(spec["time"])]:
            holed, truth = removed(frame, columns, runs, np.random.default_rng(1)), frame[columns]
            settings = {"only": columns, "numeric": columns, "categorical": spec["categorical"]}
            imputer = unmiss.Imputer(group="auto", time="auto", **settings)
            filled, seconds = timed(imputer.fit_transform, holed, repeats=2)
            alone, alone_seconds = timed(unmiss.Imputer(**settings).fit_transform, holed, repeats=2)
            line = unmiss.baselines.InterpolateImputer(group=spec["group"], time=spec["time"], **settings)
            peer, peer_seconds = timed(kalman, holed, columns, spec) if spec["time"] else (truth * np.nan, np.nan)
            fills = filled, alone, line.fit_transform(holed), peer
            scores = [error(own[columns], truth, holed[columns]) for own in fills]
            stated = float((imputer.quality_.set_index("column")["error"][columns] / truth.std()).mean())
            cells = imputer.uncertainty(holed).query("lower < upper")
            actual = truth.to_numpy()[cells["row"], truth.columns.get_indexer(cells["column"])]
            covered = float(((cells["lower"] <= actual) & (actual <= cells["upper"]))[~np.isnan(actual)].mean())
            times = f"{seconds:.2f}", f"{seconds / alone_seconds:.1f}", f"{peer_seconds / seconds:.1f}"
            row(name, "runs" if runs else "points", *scores, stated / scores[0], covered, *times)


def ett(options):
    frame = pd.read_csv(options.data / "linked/ETTh1.csv.gz", index_col=0, parse_dates=True)
    training, test = (frame.index < frame.index[0] + pd.DateOffset(months=months) for months in (14, 19))
    frame, test = (frame - frame[training].mean()) / frame[training].std(), ~test
    header("Hidden", "unmiss", "Rows alone", "Line")
    for rate in 0.1, 0.5:
        holed = frame.mask(np.random.default_rng(0).random(frame.shape) < rate)
        fills = (
            unmiss.fill(holed, only=list(frame)),
            unmiss.Imputer(only=list(frame)).fit_transform(holed),
            holed.interpolate(limit_direction="both"),
        )
        row(f"{rate:.0%}", *(float((own - frame).abs()[test].to_numpy()[holed[test].isna()].mean()) for own in fills))


def panel(groups, steps):
    """A generated panel of six wandering series that move together."""
    rng = np.random.default_rng(0)
    moves = rng.normal(size=(groups, steps, 1)) + rng.normal(size=(groups, steps, 6))
    values = (rng.normal(0, 8, (groups, 1, 6)) + moves.cumsum(axis=1)).reshape(-1, 6).round(2)
    frame = pd.DataFrame(np.where(rng.random(values.shape) < 0.15, np.nan, values)).add_prefix("x")
    return frame.assign(unit_id=np.arange(groups).repeat(steps), day=np.tile(np.arange(steps), groups))


def memory(options):
    header("Links", "Seconds", "Peak MiB")
    for links in "'auto'", None:
        script = f"import linked, unmiss; unmiss.fill(linked.panel(10_000, 100), group={links}, time={links})"
        seconds, peak = run_process([sys.executable, "-c", script], PYTHONPATH=sys.path[0])
        row("found" if links else "none", f"{seconds:.1f}", round(peak))


def unlinked(options):
    """What looking for links and for rules costs on ordinary tables."""
    header("Table", "Seconds", "Looking for links", "Finding and applying rules", "Rules", "Unchanged")
    for path in sorted((options.data / "tables").glob("*.csv.gz")):
        holed = unmiss.ampute(pd.read_csv(path).head(10_000), 0.2)
        plain, seconds = timed((imputer := unmiss.Imputer()).fit_transform, holed, repeats=3)
        looked, looking = timed(unmiss.fill, holed, repeats=3)
        _, ruleless = timed(unmiss.Imputer(rules=False).fit_transform, holed, repeats=3)
        costs = f"{looking / seconds - 1:+.0%}", f"{seconds / ruleless - 1:+.0%}"
        row(path.name.split(".")[0], f"{seconds:.2f}", *costs, len(imputer.rules_), looked.equals(plain))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_command([tables, ett, memory, unlinked], __doc__)
