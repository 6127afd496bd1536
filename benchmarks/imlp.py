"""The experiment of the IMLP paper (Sensors 22(15), 5645, 2022), an ablation, and IMLP beside scikit-learn's networks.

    python benchmarks/imlp.py grid --data FOLDER --cache FOLDER       # 7 sets, 3 mechanisms, 5 rates, 10 methods
    python benchmarks/imlp.py paper --data FOLDER --cache FOLDER      # the published settings; hours
    python benchmarks/imlp.py parts --data FOLDER --cache FOLDER      # what each of those settings adds
    python benchmarks/imlp.py ablation --data FOLDER --cache FOLDER   # the same for the defaults
    python benchmarks/imlp.py timing --data FOLDER                    # about two minutes
    python benchmarks/imlp.py memory --data FOLDER

`--data` holds uci/ and tables/. As in the paper, numbers are cut into bins (five here), each table is filled once, and
classifiers are then cross-validated on integer codes. Imputers never see the class, so it cannot leak into the fills.
"""

import argparse
import json
import resource
import time
import warnings
from itertools import product
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import unmiss
from unmiss.impute.registry import get_estimator_class

SETS = ["car", "lymphography", "breast_cancer", "blood", "tic_tac_toe", "cmc", "balance_scale"]
MECHANISMS = ["mcar", "mar", "mnar"]
RATES = [0.1, 0.15, 0.2, 0.25, 0.3]
METHODS = ["imlp", "default", "mode", "random", "hot-deck", "knn", "tree", "forest", "autoencoder", "mlp"]
CLASSIFIERS = {
    "SVM": SVC(),
    "naive Bayes": GaussianNB(),
    "KNN": KNeighborsClassifier(),
    "tree": DecisionTreeClassifier(random_state=0),
}
PUBLISHED = {
    "paper()": {},
    "paper(), no momentum": {"momentum": 0.0},
    "paper(), no prefill": {"prefill": None},
    "paper(), neither (plain MLP)": {"momentum": 0.0, "prefill": None},
    "paper(), as printed": {"optimizer": "momentum", "prefill_targets": True},
}
DESCENT = {"optimizer": "momentum", "learning_rate": 0.5, "weight_decay": 0.0}
VARIANTS = {
    "defaults, no pattern networks": {"max_patterns": 0},
    "defaults, mode prefill": {"prefill": "mode"},
    "defaults, mode prefill also as targets": {"prefill": "mode", "prefill_targets": True},
    "defaults, random prefill": {"prefill": "random"},
    "defaults, complete rows only": {"prefill": None},
    "defaults, momentum descent at rate 0.5": DESCENT,
    "defaults, plain descent at rate 0.5": DESCENT | {"momentum": 0.0},
}


class PublishedAutoencoder(unmiss.baselines.AutoencoderImputer):
    """Trained on complete rows, with the plain MLP's schedule."""

    _descent: ClassVar = {"optimizer": "sgd", "momentum": 0.0, "learning_rate": 0.001, "batch_size": 256}
    _plan: ClassVar = {"prefill": None, "max_patterns": 0, "autoencoder": True}


def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Integer codes of the features, in sorted order, and the classes."""
    table = pd.read_csv(folder / "uci" / f"{name}.csv").dropna()
    for column in table.select_dtypes("number").columns[table.select_dtypes("number").nunique() > 10]:
        table[column] = pd.qcut(table[column], 5, labels=False, duplicates="drop")
    codes = np.column_stack([pd.factorize(table[column], sort=True)[0] for column in table])
    return codes[:, :-1].astype(float), codes[:, -1]


def imputer_for(method: str, mechanism: str, width: int, seed: int = 0):
    shared = {"categorical": list(range(width)), "random_state": seed, "verbose": False}
    if method == "published autoencoder":
        return PublishedAutoencoder(epochs=1000, rules=False, **shared)
    if method in PUBLISHED:
        return unmiss.IMLPImputer.paper(mechanism, **PUBLISHED[method], **shared)
    return (
        unmiss.IMLPImputer(**VARIANTS[method], **shared)
        if method in VARIANTS
        else get_estimator_class(method)(**shared)
    )


def fill(imputer, damaged: np.ndarray) -> np.ndarray:
    """`fit_transform`, without the extra fit that serves only `quality_`."""
    imputer._fit(damaged, assess=False)
    return imputer.transform(damaged)


def damage(x: np.ndarray, mechanism: str, rate: float, repeat: int = 0) -> np.ndarray:
    seed = 1000 * repeat + 100 * MECHANISMS.index(mechanism) + round(100 * rate)
    return unmiss.ampute(x, rate, mechanism, categorical=list(range(x.shape[1])), random_state=seed)


def accuracies(x: np.ndarray, y: np.ndarray, folds: int, seed: int) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):  # Two classes of lymphography have fewer rows than there are folds.
        splits = list(StratifiedKFold(folds, shuffle=True, random_state=seed).split(x, y))
    return {
        name: sum((model.fit(x[train], y[train]).predict(x[test]) == y[test]).sum() for train, test in splits) / len(y)
        for name, model in CLASSIFIERS.items()
    }


def runs(options: argparse.Namespace, methods: list[str], mechanisms: list[str], rates: list[float]) -> pd.DataFrame:
    """One row for each combination. Each is kept in the cache as it finishes."""
    options.cache.mkdir(parents=True, exist_ok=True)
    tables, rows = {name: load(options.data, name) for name in SETS}, []
    for case in product(methods, SETS, mechanisms, rates, range(options.repeats)):
        method, name, mechanism, rate, repeat = case
        path = options.cache / f"{'-'.join(map(str, case))}-{options.folds}.json"
        if not path.exists():
            x, y = tables[name]
            damaged = damage(x, mechanism, rate, repeat)
            filled = fill(imputer_for(method, mechanism, x.shape[1], repeat), damaged)
            scores = accuracies(filled, y, options.folds, repeat)
            path.write_text(json.dumps({"wrong": (filled != x)[np.isnan(damaged)].mean(), **scores}))
        labels = dict(zip(["method", "set", "mechanism", "rate", "repeat"], case, strict=True))
        rows.append(labels | json.loads(path.read_text()))
    return pd.DataFrame(rows)


def show(title: str, table: pd.DataFrame) -> None:
    rows = [[str(label), *(f"{value:.3f}".replace("0.", ".", 1) for value in row)] for label, row in table.iterrows()]
    for row in [[title, *map(str, table.columns)], ["---"] * (table.shape[1] + 1), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def means(results: pd.DataFrame, measure: str, by: str) -> pd.DataFrame:
    return results.pivot_table(measure, "method", by, sort=False)


def against(results: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Mean scores, and each method's excess of wrong cells over the reference with its standard error over the sets."""
    by_set = means(results, "wrong", "set")
    excess = by_set - by_set.loc[reference]
    table = pd.DataFrame({"wrong": by_set.mean(axis=1), "excess": excess.mean(axis=1), "s.e.": excess.sem(axis=1)})
    return table.join(results.groupby("method")[list(CLASSIFIERS)].mean())


def grid(options: argparse.Namespace) -> None:
    results = runs(options, options.methods, MECHANISMS, RATES)
    show("Mean of all runs", against(results, options.methods[0]))
    for by in ("set", "mechanism", "rate"):
        show("Cells wrong", means(results, "wrong", by))
    svm = results.assign(method=results["mechanism"] + ", " + results["method"])[
        results["method"].isin(["imlp", "mlp", "mode"])
    ]
    complete = {name: accuracies(*load(options.data, name), options.folds, 0)["SVM"] for name in SETS}
    show("SVM accuracy", pd.concat([pd.DataFrame(complete, ["complete"]), means(svm, "SVM", "set").sort_index()]))


def paper(options: argparse.Namespace) -> None:
    methods = ["paper()", "paper(), neither (plain MLP)", "published autoencoder", "mode", "knn", "tree", "imlp"]
    results = runs(options, methods, options.mechanisms, options.rates)
    show("Mean of all runs", against(results, "paper()"))
    show("Cells wrong", means(results, "wrong", "rate"))
    results["method"] = results["mechanism"] + ", " + results["method"]
    show("SVM accuracy", means(results, "SVM", "set").sort_index())


def parts(options: argparse.Namespace) -> None:
    show("MAR at 20%", against(runs(options, [*PUBLISHED, "mode"], ["mar"], [0.2]), "paper()"))


def ablation(options: argparse.Namespace) -> None:
    show("All mechanisms at 20%", against(runs(options, ["imlp", *VARIANTS], MECHANISMS, [0.2]), "imlp"))


def fill_with_scikit_learn(damaged: np.ndarray) -> np.ndarray:
    """One `MLPClassifier` a pattern, on the printed schedule. Its momentum sums gradients: a tenth of the rate."""
    gaps = np.isnan(damaged)
    filled = np.where(gaps, pd.DataFrame(damaged).mode().to_numpy()[0], damaged)
    levels = [np.unique(column) for column in filled.T]
    units = np.hstack([column[:, None] == values for column, values in zip(filled.T, levels, strict=True)])
    owners = np.repeat(np.arange(len(levels)), [len(values) for values in levels])
    schedule = {"solver": "sgd", "learning_rate_init": 1e-4, "momentum": 0.9, "nesterovs_momentum": False, "alpha": 0}
    schedule |= {"batch_size": min(256, len(units)), "max_iter": 1000, "n_iter_no_change": 1000, "random_state": 0}
    for pattern in np.unique(gaps[gaps.any(axis=1) & ~gaps.all(axis=1)], axis=0):
        lacks, rows = pattern[owners], (gaps == pattern).all(axis=1)
        with warnings.catch_warnings(action="ignore"):
            network = MLPClassifier((32, 32, 32), **schedule).fit(units[:, ~lacks].astype(np.float32), units[:, lacks])
        strengths = network.predict_proba(units[rows][:, ~lacks].astype(np.float32))
        for j in np.flatnonzero(pattern):
            filled[rows, j] = levels[j][strengths[:, owners[lacks] == j].argmax(axis=1)]
    return filled


def timing(options: argparse.Namespace) -> None:
    """Whole `fit_transform` calls, with the second fit behind `quality_`."""
    x, _ = load(options.data, options.set)
    damaged = damage(x, "mcar", 0.2)
    gaps = np.isnan(damaged)
    contenders = {
        "`MLPClassifier` per pattern": fill_with_scikit_learn,
        "`IMLPImputer()`, importing JAX and compiling": imputer_for("imlp", "mar", x.shape[1]).fit_transform,
        "`IMLPImputer()`, again": imputer_for("imlp", "mar", x.shape[1]).fit_transform,
    }
    patterns = len(np.unique(gaps[gaps.any(axis=1)], axis=0))
    print(f"| {options.set}, 20% MCAR, {patterns} patterns | Wrong | Seconds | Speed-up |")
    print("| --- | --- | --- | --- |")
    seconds = []
    for name, function in contenders.items():
        start = time.perf_counter()
        wrong = (function(damaged) != x)[gaps].mean()
        seconds.append(time.perf_counter() - start)
        print(f"| {name} | {wrong:.3f} | {seconds[-1]:.1f} | {seconds[0] / seconds[-1]:.1f} |", flush=True)


def memory(options: argparse.Namespace) -> None:
    table = pd.read_csv(options.data / "tables" / "mushroom.csv.gz")
    damaged = unmiss.ampute(table, 0.3)
    gaps = damaged.isna().to_numpy()
    wrong = (unmiss.IMLPImputer().fit_transform(damaged) != table).to_numpy()[gaps].mean()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"mushroom at 30%: {len(np.unique(gaps, axis=0)):,} patterns, {wrong:.3f} wrong, peak {peak:.2f} GiB")


def main() -> None:
    runners = {part.__name__: part for part in (grid, paper, parts, ablation, timing, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=runners)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, default=Path(".cache/imlp"))
    parser.add_argument("--methods", nargs="+", default=METHODS, help="for the grid")
    parser.add_argument("--rates", nargs="+", type=float, default=RATES, help="for the published settings")
    parser.add_argument("--mechanisms", nargs="+", default=MECHANISMS, help="for the published settings")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--set", choices=SETS, default="breast_cancer", help="for the timing")
    options = parser.parse_args()
    runners[options.part](options)


if __name__ == "__main__":
    main()
