"""How fast `describe` is beside pandas and missingno, and how often its tests raise a false alarm.

python benchmarks/describe.py timing
python benchmarks/describe.py alarms --data FOLDER
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import run_process

import unmiss

PEER = """
import sys, matplotlib
matplotlib.use("Agg")
import missingno, pandas
table = pandas.read_csv(sys.argv[1])
print(table.isna().sum())
missingno.matrix(table).figure.savefig(sys.argv[1] + ".matrix.png")
missingno.heatmap(table).figure.savefig(sys.argv[1] + ".heatmap.png")
"""


def generated(n_rows: int, n_numbers: int, n_labels: int) -> pl.DataFrame:
    """Correlated numbers and labels, with a tenth of the cells missing."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, n_numbers + n_labels))
    levels = pl.Series(["north", "east", "south", "west"])
    columns = {f"number{j}": x[:, j].round(3) for j in range(n_numbers)}
    columns |= {f"label{j}": levels.gather(np.digitize(x[:, n_numbers + j], [-1, 0, 1])) for j in range(n_labels)}
    return unmiss.ampute(pl.DataFrame(columns), 0.1)


def seconds(command: list[str], repeats: int = 2) -> float:
    return min(run_process(command)[0] for _ in range(repeats))


def timing() -> None:
    """Whole processes, from the CSV file to the saved pictures. The peer is timed on the long tables only."""
    describe = [str(Path(sys.executable).with_name("unmiss")), "describe"]
    print("| table | `unmiss describe` | with `--report` | pandas and missingno | ratio, with the report |")
    print("| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        path, page = f"{folder}/table.csv", f"{folder}/report.html"
        for n_rows, n_numbers, n_labels in ((1_000_000, 8, 2), (1_000_000, 16, 4), (200, 10_000, 0)):
            generated(n_rows, n_numbers, n_labels).write_csv(path)
            plain, reported = seconds([*describe, path]), seconds([*describe, path, "--report", page])
            peer = seconds([sys.executable, "-c", PEER, path]) if n_numbers < 100 else None
            versus = f"{peer:.1f} s | {peer / reported:.1f}" if peer else "not run | -"
            print(
                f"| {n_rows:,} x {n_numbers + n_labels:,} | {plain:.1f} s | {reported:.1f} s | {versus} |", flush=True
            )


def alarms(data: Path, repeats: int = 10) -> None:
    """The share of tables, of up to 1,000 rows and with 10% hidden, on which each test fires at its 1% level."""
    paths = sorted([*data.glob("tables/*.csv.gz"), *data.glob("uci/*.csv")])
    tables = [pl.read_csv(path, infer_schema_length=None).drop_nulls() for path in paths]
    print(f"{len(tables)} tables, {repeats} seeds each\n")
    print("| gaps | a predictor is named | Little's test rejects | columns are grouped |\n| --- | ---: | ---: | ---: |")
    for mechanism in ("mcar", "mar"):
        fired = []
        for table in tables:
            for seed in range(repeats):
                sample = table.sample(min(len(table), 1_000), seed=seed)
                found = unmiss.describe(unmiss.ampute(sample, 0.1, mechanism, random_state=seed))
                fired.append([len(found.predictors) > 0, found.little.p_value < 0.01, len(found.together) > 0])
        print(f"| {mechanism.upper()} | " + " | ".join(f"{share:.1%}" for share in np.mean(fired, axis=0)) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("timing")
    commands.add_parser("alarms").add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    timing() if arguments.command == "timing" else alarms(arguments.data)
