"""Time reading and writing files against plain polars, in about a minute.

All tables are generated, with a tenth of their cells missing.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from unmiss import files


def mixed(rows: int, seed: int = 0) -> pl.DataFrame:
    """Eight decimal, three whole-number, three label and one date column."""
    rng = np.random.default_rng(seed)
    words = pl.Series(["north", "south", "east", "west", "centre", "far north", "islands"])
    columns = {f"x{i}": pl.Series(rng.normal(50, 20, rows).round(2 + i % 3)) for i in range(8)}
    columns |= {f"n{i}": pl.Series(rng.integers(0, 10 ** (1 + 2 * i), rows)) for i in range(3)}
    columns |= {f"label{i}": words.gather(rng.integers(0, 3 + 2 * i, rows)) for i in range(3)}
    columns["day"] = pl.Series(rng.integers(15_000, 20_000, rows)).cast(pl.Date)
    return pl.DataFrame(
        {name: values.scatter(np.flatnonzero(rng.random(rows) < 0.1), None) for name, values in columns.items()}
    )


def numeric(rows: int, columns: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    values = rng.normal(8, 3, (rows, columns)).round(4)
    values[rng.random(values.shape) < 0.1] = np.nan
    return pl.DataFrame(values, nan_to_null=True)


def filled(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.fill_null(strategy="forward").fill_null(strategy="backward")


def timing(folder: Path, repeats: int, only: str) -> None:
    """Each time is for reading a file and writing it again."""
    european = {"separator": ";", "decimal_comma": True}
    cases = {
        "1,000,000 x 15": (lambda: mixed(1_000_000), {}, {}),
        "the same, text in quotes": (lambda: mixed(1_000_000), {}, {"quote_style": "non_numeric"}),
        "the same, semicolons and decimal commas": (lambda: mixed(1_000_000), european, {}),
        "20,000 x 200": (lambda: numeric(20_000, 200), {}, {}),
        "200 x 20,000": (lambda: numeric(200, 20_000), {}, {}),
        "1,000 x 15": (lambda: mixed(1_000), {}, {}),
    }
    source, output = folder / "in.csv", folder / "out.csv"
    print("| CSV file | polars | unmiss, unchanged | ratio | unmiss, gaps filled | ratio |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, (make, dialect, style) in cases.items():
        if only not in name:
            continue
        make().write_csv(source, **dialect, **style)
        complete = filled(files.read(source).frame)
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            pl.read_csv(source, **dialect).write_csv(output, **dialect, **style)
            plain = time.perf_counter()
            document = files.read(source)
            read = time.perf_counter()
            document.write(document.frame, output)
            copied = time.perf_counter()
            document.write(complete, output)
            times.append((plain - start, copied - plain, read - plain + time.perf_counter() - copied))
            del document
        peer, *ours = np.median(times, axis=0)
        print(f"| {name} | {peer:.3f} s |", *(f"{spent:.3f} s | {spent / peer:.1f} |" for spent in ours), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="time just the files whose name holds this")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        timing(Path(scratch), arguments.repeats, arguments.only)
