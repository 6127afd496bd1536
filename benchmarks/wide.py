"""The default imputer on wide tables.

images       MNIST, fitted on the complete training set, with time and memory beside KNNImputer
incomplete   MNIST, fitted on training images that have the same kind of gaps
genes        expression tables with far more columns than rows, beside KNNImputer
switch       error and time on either side of the widths at which the method changes
"""

import resource

import numpy as np
import polars as pl
from common import header, mnist, row, run_command, timed
from sklearn.impute import KNNImputer

import unmiss
from unmiss.models.default import ALWAYS_COLUMNWISE

GAPS = (0.1, 0.3, 0.5, "block")


def damaged(table, gaps, seed=0):
    """Cells removed at a rate or, from images, one 10 x 10 block each."""
    rng = np.random.default_rng(seed)
    if gaps == "block":
        down, across = np.abs(np.arange(28) - rng.integers(4, 23, (2, len(table), 1)) - 0.5) < 5
        hide = (down[:, :, None] & across[:, None, :]).reshape(table.shape)
    else:
        hide = rng.random(table.shape, np.float32) < gaps
    return np.where(hide, np.nan, table)


def rmse(filled, truth, table, scale=1):
    return float(np.sqrt(np.mean(((filled - truth) / scale)[np.isnan(table)] ** 2)))


def peak():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}"


def images(options):
    train, test = mnist(options.data, "train"), mnist(options.data, "t10k")
    imputer, fitting = timed(unmiss.Imputer().fit, train)
    header("Gaps", "Method", "RMSE", "Seconds to fit and fill", "Peak MiB so far")
    for gaps in GAPS:
        filled, seconds = timed(imputer.transform, table := damaged(test, gaps))
        row(gaps, "unmiss", f"{rmse(filled, test, table):.4f}", f"{fitting + seconds:.0f}", peak())
    del imputer
    if part := len(test[: options.peer_rows]):
        filled, seconds = timed(KNNImputer().fit(train).transform, table := damaged(test, GAPS[0])[:part])
        row(
            GAPS[0],
            f"KNNImputer ({part:,} rows, time scaled)",
            f"{rmse(filled, test[:part], table):.4f}",
            f"{seconds * len(test) / part:.0f}",
            peak(),
        )


def incomplete(options):
    train, test = mnist(options.data, "train"), mnist(options.data, "t10k")
    header("Gaps", "RMSE", "Peak MiB so far")
    for gaps in GAPS:
        table = damaged(test, gaps)
        row(
            gaps,
            f"{rmse(unmiss.Imputer().fit(damaged(train, gaps, seed=1)).transform(table), test, table):.4f}",
            peak(),
        )


def genes(options):
    rng = np.random.default_rng(0)
    files = {name: options.data / "screening" / f"{name}.csv.gz" for name in ("colon_alon", "leukemia")}
    tables = {
        name: pl.read_csv(path, infer_schema_length=None).drop("class").to_numpy().astype(float)
        for name, path in files.items()
    }
    tables["generated"] = rng.normal(size=(200, 10)) @ rng.normal(size=(10, 20_000)) + 2 * rng.normal(
        size=(200, 20_000)
    )
    header("Table", "Method", "RMSE in standard deviations", "Seconds", "Peak MiB so far")
    for name, truth in tables.items():
        table, methods = damaged(truth, 0.2), {"unmiss": unmiss.Imputer(), "KNNImputer": KNNImputer()}
        if (truth == truth.round()).all():
            methods["unmiss, not rounded"] = unmiss.Imputer(numeric=range(truth.shape[1]))
        for method, imputer in methods.items():
            filled, seconds = timed(imputer.fit_transform, table)
            error = rmse(filled, truth, table, truth.std(axis=0))
            row(f"{name} {truth.shape[0]} x {truth.shape[1]:,}", method, error, f"{seconds:.1f}", peak())


def switch(options):
    pixels = mnist(options.data, "t10k")
    pixels = pixels[:, np.argsort(-pixels.std(axis=0))[:400]]
    unmiss.Imputer().fit_transform(damaged(pixels[:300, :10], 0.2))
    header("Rows", "Columns", "Path", "RMSE on the first 100 columns", "Seconds")
    for rows, widths in (300, [400, 1_200, 3_200]), (1_500, [400]):
        truth = np.hstack(np.split(pixels[: len(pixels) // rows * rows], len(pixels) // rows))  # images side by side
        for width in (ALWAYS_COLUMNWISE, ALWAYS_COLUMNWISE + 1, *widths):
            table, imputer = damaged(truth, 0.2)[:, :width], unmiss.Imputer()
            filled, seconds = timed(imputer.fit_transform, table)
            error = rmse(filled[:, :100], truth[:, :100], table[:, :100])
            row(f"{rows:,}", f"{width:,}", type(imputer.fitted_.row_model).__name__, error, f"{seconds:.1f}")


if __name__ == "__main__":
    run_command([images, incomplete, genes, switch], __doc__, peer_rows=10_000)
