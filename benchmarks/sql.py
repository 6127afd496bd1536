"""Time `unmiss fill` from a database table to a new one, beside the same rows from one Parquet file to another.

    python benchmarks/sql.py --rows 1000 1000000

The table is that of `scale.py`. PostgreSQL runs on the loopback interface, and is omitted if it is not installed.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import polars as pl
from scale import make, unmiss

from unmiss.files.formats.database.location import OutputTable
from unmiss.files.output import write_frames

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from databases import find_postgresql_directory, start_postgresql


def measure_sources(directory: Path, databases: dict[str, str], row_count: int) -> None:
    make(path := directory / f"{row_count}.parquet", row_count)
    arguments_by_source = {"Parquet": [path, "-o", directory / "filled.parquet"]}
    for name, location in databases.items():
        write_frames(pl.scan_parquet(path).collect_batches(), OutputTable(location, table := f"rows_{row_count}"))
        arguments_by_source[name] = [location, "--table", table, "--output-table", f"{table}_filled"]
    for name, arguments in arguments_by_source.items():
        seconds, peak_memory = unmiss("fill", *arguments)
        print(f"| {name} | {row_count:,} | {seconds:.1f} s | {peak_memory:,.0f} MiB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 1_000_000])
    options = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        databases = {"SQLite": str(directory / "tables.sqlite")}
        if program_directory := find_postgresql_directory():
            databases["PostgreSQL"] = stack.enter_context(start_postgresql(program_directory))
        make(directory / "warmup.csv", 5_000)
        unmiss("fill", directory / "warmup.csv", "-o", directory / "filled.csv")  # The first run compiles the kernels.
        print("| Source | Rows | `fill` | Peak memory |\n| --- | ---: | ---: | ---: |", flush=True)
        for row_count in options.rows:
            measure_sources(directory, databases, row_count)
