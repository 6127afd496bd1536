"""The MNIST experiment of Leke and Marwala (2016), and our firefly search beside NiaPy's.

    python benchmarks/firefly.py accuracy --data FOLDER --cache FOLDER [--plots FOLDER]   # FireflyImputer's defaults
    python benchmarks/firefly.py paper --data FOLDER --cache FOLDER [--plots FOLDER]      # both networks; over an hour
    python benchmarks/firefly.py timing --data FOLDER --cache FOLDER                      # 2 minutes once trained

`--data` holds mnist/ with the gzipped idx files. Trained networks and finished searches are kept in `--cache`.
"""

import argparse
import gzip
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import unmiss
from unmiss.models.firefly.autoencoder import reconstruct, train_autoencoder
from unmiss.models.firefly.search import Swarm, search
from unmiss.models.neural.layers import Layers
from unmiss.seeding import row_seeds

RATE = 0.1
TOLERANCE = 0.05
DEFAULT_SEARCH = unmiss.FireflyImputer()._build_swarm_settings()
PAPER_SEARCH = unmiss.FireflyImputer.paper()._build_swarm_settings()
CREDIT = "MNIST: LeCun, Cortes and Burges, CC BY-SA 3.0"


class Experiment:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.train, self.test = (self._images(part) for part in ("train", "t10k"))
        self.means = self.train.mean(axis=0)
        options.cache.mkdir(parents=True, exist_ok=True)

    def _images(self, part: str) -> np.ndarray:
        raw = gzip.decompress((self.options.data / "mnist" / f"{part}-images-idx3-ubyte.gz").read_bytes())
        return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784).astype(np.float32) / 255

    def cached(self, name: str, compute: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        path = self.options.cache / f"{name}.npz"
        if not path.exists():
            np.savez(path, *compute())
        return list(np.load(path).values())

    def damaged(self, mechanism: str) -> np.ndarray:
        return self.cached(f"gaps-{mechanism}", lambda: [unmiss.ampute(self.test, RATE, mechanism)])[0]

    def recipe(self, network: str) -> tuple[str, unmiss.FireflyImputer, np.ndarray]:
        """A published network's name in the cache, its settings with our shorter schedule, and its training rows."""
        options = self.options
        if network == "deep":
            imputer = unmiss.FireflyImputer.paper(pretrain_epochs=options.pretrain_epochs, epochs=options.deep_epochs)
        else:
            imputer = unmiss.FireflyImputer.paper("shallow", epochs=options.shallow_epochs)
        rows = self.train[: options.training_rows]
        return f"{network}-{len(rows)}-{imputer.pretrain_epochs}-{imputer.epochs}", imputer, rows

    def layers(self, network: str) -> Layers:
        """Trained on the pixels themselves, so that errors are in the paper's units."""
        name, imputer, rows = self.recipe(network)

        def train() -> list[np.ndarray]:
            training = imputer._build_training_settings(len(rows))
            layers = train_autoencoder(rows, self.means, np.arange(784), training, np.random.default_rng(0))
            return [part for layer in layers for part in layer]

        parts = self.cached(name, train)
        return list(zip(parts[::2], parts[1::2], strict=True))

    def search(self, layers: Layers, rows: np.ndarray, swarm: Swarm) -> list[np.ndarray]:
        """The filled rows, each one's evaluations, and the seconds a row."""
        start = time.perf_counter()
        found = search(layers, rows, self.means, row_seeds(rows, 0), swarm)
        return [found.rows, found.evaluations, np.array((time.perf_counter() - start) / len(rows))]

    def default(self, mechanism: str, complete: bool) -> np.ndarray:
        """The test rows as `FireflyImputer()` fills them, fitted on the complete or the damaged training rows."""

        def fill() -> list[np.ndarray]:
            path = self.options.cache / f"default-{'complete' if complete else 'incomplete'}.unmiss"
            if not path.exists():
                unmiss.FireflyImputer().fit(self.train if complete else unmiss.ampute(self.train, RATE)).save(path)
            return [unmiss.load(path).transform(self.damaged(mechanism))]

        return self.cached(f"default-{complete}-{mechanism}", fill)[0]

    def rmse(self, filled: np.ndarray, mechanism: str = "mcar") -> float:
        """On the removed pixels of the first test rows."""
        gaps = np.isnan(self.damaged(mechanism)[: len(filled)])
        return float(np.sqrt(np.mean((filled - self.test[: len(filled)])[gaps] ** 2)))


def show(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def accuracy(experiment: Experiment) -> None:
    mechanisms = ("mcar", "mar")
    show(
        ["All test rows", "MCAR", "MAR"],
        [["Column means", *(f"{experiment.rmse(np.tile(experiment.means, (10_000, 1)), m):.4f}" for m in mechanisms)]]
        + [
            [f"`FireflyImputer()`, fitted on {'complete' if complete else 'incomplete'} rows"]
            + [f"{experiment.rmse(experiment.default(m, complete), m):.4f}" for m in mechanisms]
            for complete in (True, False)
        ],
    )
    if experiment.options.plots:
        plot_digits(experiment)


def paper(experiment: Experiment) -> None:
    mechanisms, count = ("mcar", "mar"), experiment.options.rows
    published = replace(PAPER_SEARCH, iterations=experiment.options.generations)
    searches = {
        "published": published,
        f"published, tolerance {TOLERANCE}": replace(published, tolerance=TOLERANCE),
        "default": DEFAULT_SEARCH,
    }
    networks, table, results = [], [], {}
    for network in ("deep", "shallow"):
        (name, imputer, rows), layers = experiment.recipe(network), experiment.layers(network)
        errors = [
            np.mean([(reconstruct(layers, b) - b) ** 2 for b in np.split(x, 10)]) for x in (rows, experiment.test)
        ]
        schedule = f"{imputer.pretrain_epochs} + {imputer.epochs}"
        networks.append([network, f"{len(rows):,}", schedule, *(f"{error:.4f}" for error in errors)])
        for number, (label, swarm) in enumerate(searches.items()):
            for m in mechanisms:
                results[network, label, m] = experiment.cached(
                    f"{name}-search{number}-{swarm.iterations}-{m}-{count}",
                    lambda m=m, layers=layers, swarm=swarm: experiment.search(
                        layers, experiment.damaged(m)[:count], swarm
                    ),
                )
            found = [results[network, label, m] for m in mechanisms]
            scores = [f"{experiment.rmse(filled, m):.4f}" for m, (filled, _, _) in zip(mechanisms, found, strict=True)]
            spent, seconds = (np.mean([np.mean(own[part]) for own in found]) for part in (1, 2))
            table.append([network, label, *scores, f"{spent:,.0f}", f"{seconds:.3f}"])
    show(["Network", "Training rows", "Epochs (pretraining + tuning)", "Training MSE", "Test MSE"], networks)
    show(["Network", f"Search, first {count} test rows", "MCAR", "MAR", "Evaluations a row", "Seconds a row"], table)
    if experiment.options.plots:
        plot_searches(experiment, results, list(searches)[:2])


def plot_digits(experiment: Experiment) -> None:
    figure = Figure((7, 2.3), layout="constrained")
    rows = {
        "original": experiment.test,
        "damaged": experiment.damaged("mcar"),
        "restored": experiment.default("mcar", True),
    }
    for axes, (label, images) in zip(figure.subplots(3), rows.items(), strict=True):
        axes.set(xticks=[], yticks=[], facecolor="tomato")
        axes.set_ylabel(label, fontsize=8)
        axes.imshow(np.hstack(images[:10].reshape(-1, 28, 28)), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    figure.supxlabel(CREDIT, fontsize=7)
    figure.savefig(experiment.options.plots / "firefly-digits.png", dpi=90)


def plot_searches(experiment: Experiment, results: dict, searches: list[str]) -> None:
    """Actual against estimated pixels, and time per row."""
    figure = Figure((9, 2.8), layout="constrained")
    *scatters, bars = figure.subplots(1, 3)
    count = experiment.options.rows
    gaps = np.isnan(experiment.damaged("mcar")[:count])
    for axes, network in zip(scatters, ("deep", "shallow"), strict=True):
        for label in reversed(searches):
            axes.scatter(experiment.test[:count][gaps], results[network, label, "mcar"][0][gaps], 3, label=label)
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
        axes.set(title=network, xlabel="actual", ylabel="estimated")
    figure.legend(*scatters[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, markerscale=3)
    cases = [(network, label) for network in ("deep", "shallow") for label in searches]
    names = [network + ", tolerance" * (label != searches[0]) for network, label in cases]
    bars.barh(names[::-1], [results[*case, "mcar"][2] for case in cases[::-1]], color="grey")
    bars.set(xlabel="seconds a row")
    figure.savefig(experiment.options.plots / "firefly-search.png", dpi=80)


def niapy_search(layers: Layers, rows: np.ndarray, evaluations: int) -> tuple[np.ndarray, float]:
    """NiaPy's firefly algorithm with 20 fireflies and the paper's alpha, a row at a time, on the same objective."""
    from niapy.algorithms.basic import FireflyAlgorithm
    from niapy.problems import Problem
    from niapy.task import Task

    class Rebuild(Problem):
        def __init__(self, row: np.ndarray) -> None:
            self.row, self.gaps = row[None].copy(), np.isnan(row)
            super().__init__(int(self.gaps.sum()), 0.0, 1.0)

        def _evaluate(self, x: np.ndarray) -> float:
            self.row[0, self.gaps] = x
            return float(np.mean((reconstruct(layers, self.row) - self.row) ** 2))

    filled, start = rows.copy(), time.perf_counter()
    for seed, row in enumerate(filled):
        # NiaPy evaluates after each pairwise move, some 210 times a generation. Let alpha fall 30-fold, as ours does.
        theta = (1 / 30) ** (210 / evaluations)
        algorithm = FireflyAlgorithm(20, alpha=0.25, gamma=1 / np.isnan(row).sum(), theta=theta, seed=seed)
        row[np.isnan(row)] = algorithm.run(Task(Rebuild(row), max_evals=evaluations))[0]
    return filled, (time.perf_counter() - start) / len(rows)


def timing(experiment: Experiment) -> None:
    layers, damaged, count = experiment.layers("deep"), experiment.damaged("mcar"), 12
    evaluations = 6000
    equal = replace(PAPER_SEARCH, fireflies=20, iterations=evaluations // 20, gamma=None, alpha_decay=1 / 30)

    def trial_seconds(threads: int | None) -> float:
        with threadpool_limits(threads):
            return niapy_search(layers, damaged[:1], 300)[1]

    # BLAS threads can help or badly hurt products of one row, so NiaPy gets whichever is faster.
    with threadpool_limits(min([None, 1], key=trial_seconds)):
        filled, peer = niapy_search(layers, damaged[:count], evaluations)
    table = [["NiaPy", f"{evaluations:,}", f"{experiment.rmse(filled):.4f}", f"{1000 * peer:,.1f}", "1"]]
    for name, swarm, rows in ("unmiss, equal evaluations", equal, 114), ("unmiss, default", DEFAULT_SEARCH, 2000):
        experiment.search(layers, damaged[:rows], replace(swarm, iterations=1))  # Compile.
        filled, spent, seconds = experiment.search(layers, damaged[:rows], swarm)
        error = experiment.rmse(filled[:count])
        table.append([name, f"{spent.mean():,.0f}", f"{error:.4f}", f"{1000 * seconds:,.1f}", f"{peer / seconds:,.1f}"])
    show(
        ["Search on the deep network", "Evaluations a row", f"RMSE, first {count} rows", "ms a row", "Speed-up"], table
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["accuracy", "paper", "timing"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--plots", type=Path, help="a folder that exists")
    parser.add_argument("--rows", type=int, default=200, help="test rows that the published search fills")
    parser.add_argument("--pretrain-epochs", type=int, default=50)
    parser.add_argument("--deep-epochs", type=int, default=120)
    parser.add_argument("--shallow-epochs", type=int, default=300)
    parser.add_argument("--training-rows", type=int, default=10_000, help="of both networks")
    parser.add_argument("--generations", type=int, default=PAPER_SEARCH.iterations)
    options = parser.parse_args()
    {"accuracy": accuracy, "paper": paper, "timing": timing}[options.part](Experiment(options))


if __name__ == "__main__":
    main()
