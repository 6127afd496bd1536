"""What the benchmarks share: public tables, timing, peak memory and Markdown output."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def run_command(commands, description, **options):
    """Run the function that the first argument names. `options` gives further flags and their defaults."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=[command.__name__ for command in commands])
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    for name, default in options.items():
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, type=type(default))
    given = parser.parse_args()
    next(command for command in commands if command.__name__ == given.command)(given)


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def timed(function, *arguments, repeats=1):
    """A function's result and its shortest time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return result, min(times)


def run_process(command, **environment):
    """Run a command to its end. Returns its seconds and its peak memory in MiB."""
    # A forked child inherits its parent's peak, so a small go-between starts the command and reports.
    watch = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", watch, *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return tuple(map(float, done.stdout.split()))


def run_peer(options, peer, task, tables, labels, draws=1):
    """A peer's results for a stack of matrices, the seconds of its own work, and its process's peak MiB."""
    with tempfile.TemporaryDirectory() as name:
        folder, tables = Path(name), np.asarray(tables, float)
        tables.tofile(folder / "tables")
        program = [options.rscript, HERE / "peers.R"] if peer in R_PEERS else [options.peer_python, HERE / "peers.py"]
        kinds = "".join("L" if label else "N" for label in labels)
        _, peak = run_process([*program, folder, peer, task, len(tables), draws, kinds])
        results = np.fromfile(folder / "results").reshape(len(tables), -1, *tables.shape[1:])
        return results, float((folder / "seconds").read_text()), peak


R_PEERS = ("missForest", "mice-pmm", "mice-cart", "mice-2l.pan", "jomo")
PEER_OPTIONS = {"rscript": "Rscript", "peer_python": sys.executable}


def public_table(data, name):
    """A table's complete rows and varying columns: a matrix with labels as codes, and which columns are labels.

    `adult:5000` is so many of its rows, at random.
    """
    import polars as pl

    name, _, rows = name.partition(":")
    folder = next(data / part for part in ("uci", "tables", "assorted") if any((data / part).glob(f"{name}.csv*")))
    frame = pl.read_csv(next(folder.glob(f"{name}.csv*")), infer_schema_length=None).drop_nulls()
    frame = frame.sample(int(rows), seed=0) if rows else frame
    categorical = json.loads((folder / "columns.json").read_text())[name]["categorical"]
    columns = [column for column in frame if column.n_unique() > 1]
    labels = np.array([column.name in categorical for column in columns])
    parts = [
        own.cast(pl.String).rank("dense") - 1 if label else own for own, label in zip(columns, labels, strict=True)
    ]
    return np.column_stack(parts).astype(float), labels


def mnist(data, part):
    """The "train" or "t10k" images as rows of 784 pixels from 0 to 1."""
    with gzip.open(data / "mnist" / f"{part}-images-idx3-ubyte.gz") as file:
        return np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784) / np.float32(255)
