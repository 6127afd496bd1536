"""Sensor networks: `aqi36`, `past_only` (against the last value) and `scale` (memory and time by length).

`aqi36` reads `aqi36/pm25_ground.csv.gz` and `aqi36/pm25_missing.csv.gz`, and `past_only` the tables of `linked.py`.
"""

import os
import sys
import warnings

import numpy as np
import pandas as pd
from common import header, row, run_command, run_process, timed
from linked import error, linked_tables, removed

import unmiss

TEST_MONTHS = (3, 6, 9, 12)
SERIES_COUNT = 300


def aqi36(options):
    truth, table = (
        pd.read_csv(options.data / f"aqi36/pm25_{part}.csv.gz", index_col=0, parse_dates=True).add_prefix("station ")
        for part in ("ground", "missing")
    )
    scored_mask = (table.isna() & truth.notna()).to_numpy() & truth.index.month.isin(TEST_MONTHS)[:, None]
    outage_mask = scored_mask & table.isna().all(axis=1).to_numpy()[:, None]

    def report_errors(name, filled, *other_cells):
        errors = np.abs(np.asarray(filled) - truth.to_numpy())
        means = errors[scored_mask].mean(), np.mean(errors[scored_mask] ** 2), errors[outage_mask].mean()
        row(name, f"{means[0]:.2f}", f"{means[1]:.0f}", f"{means[2]:.1f}", *other_cells)

    unmiss.fill(table.iloc[:500, :3])  # Compile the kernels.
    header("Method", "MAE", "MSE", "MAE with every station out", "90% coverage", "Seconds")
    report_errors("Line", table.interpolate(limit_direction="both"), "", "")
    for name, data in ("Wide", table), ("Long", table.reset_index().melt(table.index.name, var_name="station")):
        imputer = unmiss.Imputer(group="auto", time="auto")
        filled, seconds = timed(imputer.fit_transform, data)
        cells = imputer.uncertainty(data)
        if name == "Long":
            filled = filled["value"].to_numpy().reshape(table.shape, order="F")
            columns, rows = np.divmod(cells["row"].to_numpy(), len(table))
        else:
            columns, rows = table.columns.get_indexer(cells["column"]), cells["row"].to_numpy()
        is_covered = pd.Series(truth.to_numpy()[rows, columns]).between(cells["lower"], cells["upper"])
        report_errors(name, filled, float(is_covered[scored_mask[rows, columns]].mean()), f"{seconds:.0f}")


def past_only(options):
    header("Table", "Single cells", "Runs")
    all_ratios = []
    for name, frame, columns, spec in linked_tables(options.data):
        if not spec["time"]:
            continue
        ratios = []
        for has_runs in False, True:
            table = removed(frame, columns, has_runs, np.random.default_rng(1))
            carried = (table.groupby(spec["group"]) if spec["group"] else table)[columns].ffill()
            filled = unmiss.fill(table, group=spec["group"], time=spec["time"], only=columns, past_only=True)
            # Both are scored on the cells that have an earlier value in their series.
            truth = frame[columns].where(carried.notna())
            ratios.append(error(filled[columns], truth, table[columns]) / error(carried, truth, table[columns]))
        row(name, *ratios)
        all_ratios.append(ratios)
    row("Geometric mean", *np.exp(np.log(all_ratios).mean(axis=0)).tolist())


def generate_network(step_count):
    """Return hourly series that share ten slow factors, and lack a tenth of their cells in runs of five."""
    rng, values = np.random.default_rng(0), np.empty((step_count, SERIES_COUNT))
    loadings, factors, noise = rng.normal(size=(10, SERIES_COUNT)), np.zeros(10), np.zeros(SERIES_COUNT)
    for step in range(step_count):
        factors, noise = 0.98 * factors + rng.normal(size=10), 0.9 * noise + rng.normal(size=SERIES_COUNT)
        values[step] = factors @ loadings + noise
    values[(rng.random((step_count // 5, SERIES_COUNT)) < 0.1).repeat(5, axis=0)] = np.nan
    return pd.DataFrame(values, pd.date_range("2020", periods=step_count, freq="h"), copy=False).add_prefix("s")


def scale(options):
    header("Steps", "Seconds", "Peak MiB")
    for step_count in map(int, options.steps.split(",")):
        script = f"import sensors, unmiss; unmiss.fill(sensors.generate_network({step_count}))"
        search_path = os.pathsep.join(sys.path)
        seconds, peak = run_process([sys.executable, "-c", script], PYTHONPATH=search_path)
        row(f"{step_count:,}", f"{seconds:.0f}", round(peak))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_command([aqi36, past_only, scale], __doc__, steps="12500,50000")
