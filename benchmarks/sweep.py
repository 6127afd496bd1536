"""Time every feature, through the library and the command, on generated tables.

library      each frame library on tables of several shapes, and the other features on the same tables
command      each command as a whole process, and start-up beside a pandas and KNNImputer script
serving      a fitted model on many rows and on one, beside miceforest and IterativeImputer
growth       series, rules, limits, draws and screening at their usual size and at ten times that
everything   the four of them
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from common import PEER_OPTIONS, header, row, run_command, run_peer, run_process, timed

import unmiss

# Rows, numeric columns, label columns, levels and the share of gaps.
SHAPES = {
    "small": (1_000, 10, 5, 4, 0.1),
    "tall": (200_000, 10, 5, 4, 0.1),
    "wide": (100, 5_000, 0, 0, 0.1),
    "categorical": (5_000, 0, 30, 5, 0.1),
    "many-levelled": (20_000, 6, 4, 2_000, 0.1),
    "very sparse": (5_000, 20, 10, 4, 0.7),
}
KNN_SCRIPT = """
import sys, pandas
from sklearn.impute import KNNImputer
table = pandas.read_csv(sys.argv[1])
numbers = table.select_dtypes("number").columns
table[numbers] = KNNImputer().fit_transform(table[numbers])
table.to_csv(sys.argv[2], index=False)
"""


def generated(rows, numbers, labels, levels, rate):
    """A matrix with labels as codes, and the same as a polars frame. Three hidden traits drive every column."""
    rng = np.random.default_rng(0)
    x = np.tanh(rng.normal(size=(rows, 3)) @ rng.normal(size=(3, numbers + labels)) / 2)
    x = (x + 0.2 * rng.normal(size=x.shape)).round(3)
    x[:, numbers:] = x[:, numbers:].argsort(axis=0).argsort(axis=0) * levels // rows
    x[rng.random(x.shape) < rate] = np.nan
    frame = pl.DataFrame(x, nan_to_null=True).fill_nan(None)
    return x, frame.with_columns(
        ("L" + pl.col(name).cast(int).cast(str)).alias(name) for name in frame.columns[numbers:]
    )


def library(options):
    features = {
        "uncertainty": lambda frame, imputer: imputer.uncertainty(frame),
        "describe": lambda frame, _: unmiss.describe(frame),
        "ampute": lambda frame, _: unmiss.ampute(frame, mechanism="mar"),
        "screen": lambda frame, _: unmiss.GroupScreener().fit(frame, np.arange(frame.height) % 2),
    }
    header("Seconds", "Fill NumPy", "Fill pandas", "Fill pyarrow", "Fill polars", *features)
    for name, shape in {"": (1_500, 3, 2, 3, 0.1), **SHAPES}.items():  # The first compiles and imports.
        x, frame = generated(*shape)
        times = [timed(unmiss.Imputer(categorical=range(shape[1], x.shape[1])).fit_transform, x)[1]]
        for table in (frame.to_pandas(), frame.to_arrow(), frame):
            times.append(timed((imputer := unmiss.Imputer()).fit_transform, table)[1])
        runs = [timed(feature, frame, imputer) for feature in features.values()]
        cells = [f"{own:.2f}" for own in (*times, *(seconds for _, seconds in runs))]
        if name:
            row(f"{name}, {x.shape[0]:,} x {x.shape[1]:,}", *cells)


def command(options):
    with tempfile.TemporaryDirectory() as name:
        source, out, model = (Path(name, file) for file in ("in.csv", "out.csv", "model"))
        lines = {
            "fill": ["fill", source, "-o", out],
            "fit": ["fit", source, "-o", model],
            "fill --model": ["fill", source, "--model", model, "-o", out],
            "fill --cells --report": ["fill", source, "-o", out, "--cells", f"{out}.csv", "--report", f"{out}.html"],
            "describe": ["describe", source],
            "ampute": ["ampute", source, "-o", out, "--rate", 0.1, "--mechanism", "mar"],
            "screen": ["screen", source, "--target", "group", "-o", out],
        }

        def seconds(*arguments, repeats=1):
            return min(run_process([sys.executable, *arguments])[0] for _ in range(repeats))

        header("Seconds", *lines)
        for shape in ("wide", "tall", "small"):
            frame = generated(*SHAPES[shape])[1]
            frame.with_columns(group=pl.int_range(pl.len()) % 2).write_csv(source)
            row(shape, *(f"{seconds('-m', 'unmiss', *line):.2f}" for line in lines.values()))
        script = seconds("-c", KNN_SCRIPT, source, out, repeats=5)
        header("Whole process, small table", "Seconds", "Over the script's")
        row("pandas and KNNImputer script", f"{script:.2f}", "")
        slower = {"fill --draws 20": [*lines["fill"], "--draws", 20], "compare": ["compare", source]}
        for label, line in {"--help": ["--help"], "fill": lines["fill"], **slower}.items():
            own = seconds("-m", "unmiss", *line, repeats=1 if label in slower else 5)
            row(f"unmiss {label}", f"{own:.2f}", f"{own / script:.2f}")


def panel(size):
    """Six wandering series in groups of a hundred days."""
    rng, groups = np.random.default_rng(0), 50 * size
    walks = rng.normal(size=(groups, 100, 6)).cumsum(axis=1) + 10 * rng.normal(size=(groups, 1, 6))
    keys = {"site": np.char.add("s", np.arange(groups).astype(str)).repeat(100), "day": np.tile(np.arange(100), groups)}
    return pl.DataFrame(keys).hstack(with_gaps(walks.reshape(-1, 6).round(2), rng))


def accounts(size):
    """Four parts and their total, and a price and a quantity with their product."""
    rng = np.random.default_rng(0)
    parts, count = rng.lognormal(4, 1, (5_000 * size, 5)).round(2), rng.integers(1, 30, 5_000 * size)
    return with_gaps(np.column_stack([parts, parts[:, :4].sum(axis=1), count, count * parts[:, 4]]).round(2), rng)


def proteins(size):
    """Intensities of proteins in twelve samples. The weak ones drop out."""
    rng = np.random.default_rng(0)
    logs = rng.normal(24, 2.5, (3_000 * size, 1)) + rng.normal(0, 0.5, (3_000 * size, 12))
    return pl.DataFrame(
        np.where(logs + rng.logistic(0, 0.5, logs.shape) < 21, np.nan, 2**logs).round(), nan_to_null=True
    )


def with_gaps(x, rng):
    return pl.DataFrame(np.where(rng.random(x.shape) < 0.1, np.nan, x)).fill_nan(None)


def growth(options):
    def survey(size):
        return generated(2_000 * size, *SHAPES["small"][1:])[1]

    def sparse(size):
        return generated(300 * size, *SHAPES["small"][1:-1], 0.5)[1]

    def genes(size):
        return generated(100, 1_000 * size, 0, 0, 0.1)[1].with_columns(group=pl.int_range(100) % 2)

    def screen(frame):
        return unmiss.GroupScreener().fit(frame.drop("group"), frame["group"])

    formula, out = "column_0 ~ column_1 + column_10", ["-o", "{}/out.csv"]
    jobs = {
        "fill a panel": (panel, unmiss.fill, ["fill", *out]),
        "describe a panel": (panel, unmiss.describe, ["describe", "--report", "{}/out.html"]),
        "fill under rules": (accounts, unmiss.fill, ["fill", *out]),
        "fill below a limit": (proteins, unmiss.fill, ["fill", *out]),
        "20 draws": (survey, unmiss.multiply_impute, ["fill", *out, "--draws", "20"]),
        "20 draws, half missing": (sparse, unmiss.multiply_impute, ["fill", *out, "--draws", "20"]),
        "analyze": (survey, lambda frame: unmiss.analyze(frame, formula), ["analyze", "--formula", formula]),
        "fill genes": (genes, unmiss.fill, ["fill", *out]),
        "screen genes": (genes, screen, ["screen", *out, "--target", "group"]),
    }
    header("Seconds", "Usual size", "Library", "Command", "Ten times: library", "command", "its peak MiB")
    for name, (make, function, (verb, *rest)) in jobs.items():
        if options.only not in name:
            continue
        function(usual := make(1))  # Compile and import.
        cells = []
        for frame in usual, make(10):
            with tempfile.TemporaryDirectory() as folder:
                frame.write_csv(source := Path(folder, "in.csv"))
                line = [sys.executable, "-m", "unmiss", verb, source, *(part.format(folder) for part in rest)]
                seconds, peak = run_process(line)
            cells += [f"{timed(function, frame)[1]:.2f}", f"{seconds:.2f}"]
        row(name, f"{usual.height:,} x {usual.width:,}", *cells, f"{peak:,.0f}")


def serving(options):
    x, frame = generated(100_000, *SHAPES["small"][1:])
    x[0, [1, 12]] = np.nan
    labels, table = np.arange(x.shape[1]) >= SHAPES["small"][1], frame.to_pandas()
    table.iloc[0, [1, 12]] = None
    with tempfile.TemporaryDirectory() as folder:
        unmiss.Imputer().fit(table[:10_000]).save(Path(folder, "model"))
        imputer = unmiss.load(Path(folder, "model"))
    header("Fitted on 10,000 rows", "Rows a second", "Milliseconds for one row")
    batch, single = (timed(imputer.transform, rows, repeats=n)[1] for rows, n in ((table, 2), (table[:1], 50)))
    row("unmiss", f"{len(x) / batch:,.0f}", f"{1_000 * single:.1f}")
    for peer in ("miceforest", "IterativeImputer"):
        batch, single = (run_peer(options, peer, task, [x], labels)[1] for task in ("batch", "row"))
        row(peer, f"{len(x) / batch:,.0f}", f"{1_000 * single:.1f}")


def everything(options):
    for part in (library, command, growth, serving):
        part(options)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    run_command([library, command, growth, serving, everything], __doc__, only="", **PEER_OPTIONS)
