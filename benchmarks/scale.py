"""Time `unmiss fill` on large tables, and on a Dask cluster.

    python benchmarks/scale.py stream --millions 1 10    # time and peak memory of the whole command
    python benchmarks/scale.py cluster                   # two workers against one

The tables are generated: 15 related columns, with a tenth of their cells missing.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import run_process

PIECE = 250_000


def piece(rows: int, seed: int):
    """Eight decimal, three whole-number, three label and one date column, which follow three hidden traits."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(rows, 3)) @ np.random.default_rng(0).normal(size=(3, 15))
    z = (signal + 0.5 * np.sin(2 * signal[:, ::-1]) + 0.4 * rng.normal(size=(rows, 15))).T
    words = pl.Series(["north", "south", "east", "west", "centre", "far north", "islands"])
    columns = {f"x{j}": pl.Series((50 + 10 * z[j]).round(2 + j % 3)) for j in range(8)}
    columns |= {f"n{j}": pl.Series(np.rint(np.exp(2 + 2 * j + z[8 + j] / 3)).astype(int)) for j in range(3)}
    columns |= {f"label{j}": words.gather(np.digitize(z[11 + j], np.linspace(-1, 1, 2 + 2 * j))) for j in range(3)}
    columns["day"] = pl.Series(np.rint(18_000 + 200 * z[14]).astype(int)).cast(pl.Date)
    return pl.DataFrame(
        {name: values.scatter(np.flatnonzero(rng.random(rows) < 0.1), None) for name, values in columns.items()}
    )


def make(path: Path, rows: int, size: int = PIECE) -> None:
    """A CSV file, a Parquet file or, without an extension, a folder of Parquet files."""
    (folder := path.with_suffix(".parts") if path.suffix else path).mkdir()
    for number, start in enumerate(range(0, rows, size)):
        piece(min(size, rows - start), number + 1).write_parquet(folder / f"{number:05}.parquet")
    if path.suffix:
        table = pl.scan_parquet(folder)
        table.sink_csv(path) if path.suffix == ".csv" else table.sink_parquet(path)
        shutil.rmtree(folder)


def unmiss(*arguments: object) -> tuple[float, float]:
    """The seconds and peak MiB of one command."""
    return run_process([sys.executable, "-m", "unmiss", *arguments])


def stream(folder: Path, millions: list[float], formats: list[str]) -> None:
    make(small := folder / "small.csv", 5_000)
    unmiss("fill", small, "-o", folder / "out.csv")  # The first run after an install compiles.
    print("| Format | Rows | `fill` | Rows a second | Peak memory |\n| --- | ---: | ---: | ---: | ---: |", flush=True)
    for form in formats:
        for rows in (round(1e6 * size) for size in millions):
            make(source := folder / f"in.{form}", rows)
            seconds, peak = unmiss("fill", source, "-o", folder / f"out.{form}")
            print(f"| {form} | {rows:,} | {seconds:.1f} s | {rows / seconds:,.0f} | {peak:,.0f} MiB |", flush=True)


def cluster(folder: Path, rows: int, files: int) -> None:
    """Each worker has one thread. The model is fitted once beforehand, as that is the same for any cluster."""
    from distributed import LocalCluster

    source, warm, model = folder / "in", folder / "warm", folder / "model.unmiss"
    make(source, rows, -(-rows // files))
    make(warm, 8_000, 1_000)
    fitting, _ = unmiss("fit", source, "-o", model)
    print(f"{rows:,} rows in {files} files. `unmiss fit` took {fitting:.1f} s.\n")
    print("| Workers | `fill --model --scheduler` | Rows a second | Speed-up |\n| ---: | ---: | ---: | ---: |")
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    times = []
    for count in (1, 2):
        with LocalCluster(n_workers=count, env={"POLARS_MAX_THREADS": "1"}, **settings) as workers:
            options = ("--model", model, "--scheduler", workers.scheduler_address)
            unmiss("fill", warm, "-o", folder / f"warm{count}", *options)
            seconds, _ = unmiss("fill", source, "-o", folder / f"out{count}", *options)
        times.append(seconds)
        print(f"| {count} | {seconds:.1f} s | {rows / seconds:,.0f} | {times[0] / seconds:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["stream", "cluster"])
    parser.add_argument("--millions", type=float, nargs="+", help="of rows: by default 1 for stream and 2 for cluster")
    parser.add_argument("--formats", nargs="+", choices=["csv", "parquet"], default=["csv", "parquet"])
    parser.add_argument("--files", type=int, default=16, help="in the cluster's folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.task == "stream":
            stream(Path(scratch), arguments.millions or [1], arguments.formats)
        else:
            cluster(Path(scratch), round(1e6 * (arguments.millions or [2])[0]), arguments.files)
