"""A fitted model in production.

drift      how often batches of real tables are flagged, unchanged and with one column shuffled
latency    one row of ten numbers, beside scikit-learn's IterativeImputer
pipeline   what filling gains for a classifier, on tables that have their own missing values
"""

import timeit
import warnings

import numpy as np
import pandas as pd
from common import header, row, run_command
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import unmiss

MAX_FIT_ROW_COUNT, MAX_COLUMN_COUNT = 2_000, 25
CLASSIFICATION_TASKS = {  # the indices of the target and of the features
    "horse-colic.data": (23, [1, *range(3, 22)]),
    "house-votes-84.data": (0, range(1, 17)),
    "soybean.arff": (35, range(35)),
    "titanic3.xls": (1, [0, 3, 4, 5, 6, 8, 10]),
}


def drift(options):
    header("Batch rows", "Batches", "Flagged unchanged, %", "Flagged with a shuffled column, %")
    flags, rng = {}, np.random.default_rng(0)
    for path in sorted((options.data / "assorted").glob("*.csv.gz")):
        table = pd.read_csv(path).sample(frac=1, random_state=0, ignore_index=True).iloc[:, :MAX_COLUMN_COUNT]
        table = table.mask(rng.random(table.shape) < 0.1)
        fit_count = min(len(table) // 2, MAX_FIT_ROW_COUNT)
        imputer, new_rows = unmiss.Imputer().fit(table[:fit_count]), table[fit_count:]
        quality = imputer.quality_.set_index("column")
        name = (quality["error"] / quality["baseline_error"]).idxmin()
        for size in 30, 100, 500:
            for start in range(0, min(len(new_rows) - size + 1, options.repeats * size), size):
                batch = new_rows[start : start + size]
                shuffled = batch.assign(**{name: batch[name].to_numpy()[rng.permutation(size)]})
                flags.setdefault(size, []).append([imputer.check_drift(b)["drifted"].any() for b in (batch, shuffled)])
    for size, results in flags.items():
        row(size, len(results), *(f"{100 * rate:.1f}" for rate in np.mean(results, axis=0)))


def latency(options):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2_000, 3)) @ rng.normal(size=(3, 10)) + rng.normal(0, 0.5, (2_000, 10))
    table = pd.DataFrame(np.where(rng.random(values.shape) < 0.1, np.nan, values)).add_prefix("x")
    imputer, peer = unmiss.Imputer().fit(table), IterativeImputer(random_state=0).fit(table)
    header("Missing cells", "IterativeImputer, ms", "pandas row, ms", "Times faster", "Record, ms", "Times faster")
    for count in 0, 1, 3:
        frame = table[table.isna().sum(axis=1) == count][:1]
        calls = (peer, frame), (imputer, frame), (imputer, frame.to_dict("records"))
        times = [20 * min(timeit.repeat(lambda m=m, x=x: m.transform(x), number=50, repeat=7)) for m, x in calls]
        row(count, times[0], times[1], f"{times[0] / times[1]:.1f}", times[2], f"{times[0] / times[2]:.1f}")


def pipeline(options):
    directory = options.data / "incomplete"
    learners = {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=500)),
        "boosted": HistGradientBoostingClassifier(max_depth=4, learning_rate=0.05, random_state=0),
    }
    header("Table", "Learner", "Not filled", "Mean", "Mean, indicators", "unmiss", "unmiss, indicators")
    for name, (target_index, feature_indices) in CLASSIFICATION_TASKS.items():
        table = unmiss.files.read(directory / name).frame.to_pandas()
        table = table[table.iloc[:, target_index].notna()]
        target, features = table.iloc[:, target_index].astype(str), table.iloc[:, list(feature_indices)].copy()
        for column in features.select_dtypes(exclude="number"):
            features[column] = features[column].astype("category")
        indicators = pd.get_dummies(features, dtype=float)
        for column in features.select_dtypes("category"):
            indicators.loc[features[column].isna(), indicators.columns.str.startswith(f"{column}_")] = np.nan
        folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=1, random_state=0)
        for learner_name, learner in learners.items():
            fillers = [SimpleImputer(add_indicator=flag) for flag in (False, True)]
            runs = [(learner, indicators), *((make_pipeline(filler, learner), indicators) for filler in fillers)]
            runs += [
                (make_pipeline(unmiss.Imputer(encode=True, add_indicator=f), learner), features) for f in (False, True)
            ]
            scores = [
                ""
                if model is learner and learner_name == "logistic"
                else -cross_val_score(model, inputs, target, cv=folds, scoring="neg_log_loss").mean()
                for model, inputs in runs
            ]
            row(name, learner_name, *scores)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_command([drift, latency, pipeline], __doc__, repeats=3)
