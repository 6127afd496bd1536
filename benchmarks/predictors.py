"""Fills from text, coordinates and keys, beside peers that are told each column's role. It needs the package skrub.

accuracy   error, coverage and time on public tables, in shuffled order, with a fifth of one column removed
growth     time and peak memory of generated tables of 100,000 and a million rows
overhead   the time that tables without such columns spend on looking for them
"""

import cProfile
import json
import pstats
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, public_table, row, run_command, run_process, timed
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import gmean
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.preprocessing import OneHotEncoder, scale
from skrub import tabular_pipeline

import unmiss

MAX_BOOSTED_CLASS_COUNT, MAX_KERNEL_ROW_COUNT = 50, 5_000
ERROR_OFFSET = 0.02  # steadies the ratio of two errors that are almost zero


def build_design(features, roles):
    parts = [sparse.csr_array((len(features), 1))]
    for name in features.columns.difference(roles["coordinates"]):
        values = features[name]
        if name in roles["text"]:
            parts.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5)).fit_transform(values.fillna("")))
        elif name in roles["keys"] or values.dtype.kind not in "if":
            parts.append(OneHotEncoder().fit_transform(features[[name]].astype(str)))
        else:
            parts.append(sparse.csr_array(np.nan_to_num(scale(values))[:, None] / 3))
    return sparse.hstack(parts, "csr")


def predict_linear(features, target, mask, roles):
    """Ridge regression on n-grams and indicators; with coordinates, kriging with those as linear terms."""
    is_number = target.dtype.kind == "f"
    outputs = target.to_frame() if is_number else pd.get_dummies(target, dtype=float)
    means, design = outputs[~mask].mean().to_numpy(), build_design(features, roles)
    if len(target) > MAX_KERNEL_ROW_COUNT:
        options = [(Ridge(), design[~mask], design[mask])]
    else:
        kernels = [(design @ design.T).toarray()]
        if roles["coordinates"]:
            distances = cdist(features[roles["coordinates"]], features[roles["coordinates"]])
            kernels = [kernels[0] + np.exp(-distances / (factor * distances.mean())) for factor in (0.04, 0.25, 1.5)]
        options = [(KernelRidge(kernel="precomputed"), k[~mask][:, ~mask], k[mask][:, ~mask]) for k in kernels]
    grid, split = {"alpha": [0.02, 0.2, 1, 5]}, ShuffleSplit(1, test_size=0.2, random_state=0)
    searches = [
        (GridSearchCV(model, grid, scoring="neg_mean_squared_error", cv=split).fit(train, outputs[~mask] - means), test)
        for model, train, test in options
    ]
    search, test = max(searches, key=lambda pair: pair[0].best_score_)
    scores = search.predict(test).reshape(mask.sum(), -1) + means
    return scores[:, 0] if is_number else outputs.columns[scores.argmax(axis=1)]


def predict_skrub(features, target, mask, roles):
    features = features.astype(dict.fromkeys(roles["keys"], str))
    pipeline = tabular_pipeline("regressor" if target.dtype.kind == "f" else "classifier")
    return pipeline.fit(features[~mask], target[~mask]).predict(features[mask])


def compute_error(truth, predictions):
    predictions = np.asarray(predictions)
    return np.sqrt(np.mean((truth - predictions) ** 2)) if truth.dtype.kind == "f" else np.mean(truth != predictions)


def measure_task(table, name, roles, seed):
    target, mask = table[name], np.random.default_rng(seed).random(len(table)) < 0.2
    incomplete, is_number = table.assign(**{name: target.mask(mask)}), target.dtype.kind == "f"
    baseline = compute_error(target[mask], target[~mask].mean() if is_number else target[~mask].mode()[0])
    peer_arguments = table.drop(columns=name), target, mask, roles
    filled, seconds = timed(unmiss.fill, incomplete, repeats=2)
    result = {"unmiss": compute_error(target[mask], filled[name][mask]) / baseline, "seconds": seconds}
    result["linear"] = compute_error(target[mask], predict_linear(*peer_arguments)) / baseline
    if is_number or target.nunique() <= MAX_BOOSTED_CLASS_COUNT:
        predictions, result["skrub_seconds"] = timed(predict_skrub, *peer_arguments)
        result["skrub"] = compute_error(target[mask], predictions) / baseline
    imputer = unmiss.Imputer(group="auto", time="auto").fit(incomplete)
    cells = imputer.uncertainty(incomplete).query("column == @name")
    truth = target.to_numpy()[cells["row"]]
    result["stated"] = imputer.quality_.set_index("column")["error"][name] / baseline
    result["coverage"] = np.mean((cells["lower"] <= truth) & (truth <= cells["upper"])) if is_number else np.nan
    return result


def accuracy(options):
    directory, results = options.data / "context", []
    header("Table", "Column", "unmiss", "Stated", "90% coverage", "Ridge or kriging", "skrub", "Ratio", "s", "skrub, s")
    for table_name, roles in json.loads((directory / "tasks.json").read_text()).items():
        original = pd.read_csv(directory / f"{table_name}.csv.gz").sample(frac=1, random_state=0, ignore_index=True)
        for name in roles["targets"]:
            # The peers do not round, and unmiss would round a column of integers.
            table = original.assign(**{name: original[name] / np.e}) if original[name].dtype.kind in "if" else original
            runs = pd.DataFrame([measure_task(table, name, roles, seed) for seed in range(options.repeats)])
            means = runs.mean().reindex(["unmiss", "stated", "coverage", "linear", "skrub", "seconds", "skrub_seconds"])
            means["ratio"] = (means["unmiss"] + ERROR_OFFSET) / (means[["linear", "skrub"]].min() + ERROR_OFFSET)
            row(table_name, name, *("" if np.isnan(value) else value for value in means.iloc[[0, 1, 2, 3, 4, 7, 5, 6]]))
            results.append(means)
    compared = pd.DataFrame(results).dropna(subset="skrub")
    print(f"\nRatio, geometric mean: {gmean([means['ratio'] for means in results]):.3f}")
    print(
        f"skrub's time over ours: {compared['skrub_seconds'].sum() / compared['seconds'].sum():.1f} in total,", end=" "
    )
    print(f"{gmean(compared['skrub_seconds'] / compared['seconds']):.1f} as a geometric mean")


def generate_table(kind, row_count):
    rng = np.random.default_rng(0)
    if kind == "text":
        words = pd.Series(["".join(rng.choice(list("abcdefghijklmnop"), 7)) for _ in range(5_000)])
        codes = rng.integers(200, size=row_count)
        fillers = [words.to_numpy()[rng.integers(200, 5_000, row_count)] for _ in range(7)]
        columns, effects = {"title": words[codes].str.cat(fillers, sep=" ").to_numpy()}, rng.normal(size=200)[codes]
    elif kind == "coordinates":
        columns = {"lat": rng.uniform(30, 45, row_count), "lon": rng.uniform(-120, -80, row_count)}
        effects = np.sin(3 * columns["lat"]) * np.cos(2 * columns["lon"])
    else:
        columns = {name: rng.integers(row_count // 100, size=row_count) for name in ("user_id", "film_id")}
        effects = sum(rng.normal(size=row_count)[codes] for codes in columns.values())
    values = np.where(rng.random(row_count) < 0.2, np.nan, effects + rng.normal(0, 0.1, row_count))
    return pd.DataFrame(columns | {"x": rng.normal(size=row_count), "y": values})


def growth(options):
    header("Predictor", "Rows", "Library, s", "Peak MiB", "Command, s", "Peak MiB")
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "table.csv"), Path(directory, "filled.csv")
        script = "import sys, polars, unmiss; unmiss.fill(polars.read_csv(sys.argv[1]))"
        for kind in "text", "coordinates", "keys":
            for row_count in 100_000, 1_000_000:
                generate_table(kind, row_count).to_csv(source, index=False)
                library = run_process([sys.executable, "-c", script, source])
                command = run_process([sys.executable, "-m", "unmiss", "fill", source, "-o", output])
                row(kind, f"{row_count:,}", *(f"{s:.1f} | {peak:.0f}" for s, peak in (library, command)))


def overhead(options):
    header("Table", "Seconds", "Looking for predictors, %")
    function_names = "fit_predictor_stage", "_detect_pair_lookups", "_find_named_pairs", "_find_unnamed_pair"
    for name in "concrete", "cmc", "credit_g", "abalone", "wine_quality_white", "adult:5000", "online_shoppers:5000":
        values, label_mask = public_table(options.data, name)
        table = pd.DataFrame(np.where(np.random.default_rng(0).random(values.shape) < 0.2, np.nan, values))
        table = table.astype(dict.fromkeys(np.flatnonzero(label_mask), "category")).add_prefix("c")
        _, seconds = timed(unmiss.fill, table, repeats=2)
        with cProfile.Profile() as profile:
            unmiss.fill(table, n_jobs=1)
        stats = pstats.Stats(profile).get_stats_profile().func_profiles
        searching = sum(stats[function].cumtime for function in function_names if function in stats)
        row(name, seconds, f"{100 * searching / stats['fit_transform'].cumtime:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_command([accuracy, growth, overhead], __doc__, repeats=3)
