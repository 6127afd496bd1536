"""Detection limits: `fills` (error, intervals and speed), `discoveries` (after a fill), `features` and `stated` limits.

The first three read `screening/proteins.csv.gz` and `screening/colon_alon.csv.gz` in the data folder. `features` also
reads `metabolomics/project_intensity.csv` if it is there.
"""

import time
import warnings

import numpy as np
import pandas as pd
from common import header, row, run_command
from sklearn.impute import KNNImputer

import unmiss


def real_tables(data):
    """Complete log2 intensities, with features in rows."""
    proteins = pd.read_csv(data / "screening/proteins.csv.gz", index_col=0, na_values="Filtered").dropna()
    colon = pd.read_csv(data / "screening/colon_alon.csv.gz").drop(columns="class").T.add_prefix("sample")
    return np.log2(proteins), np.log2(colon)


def lost(logs, steepness, rng, stray=0.0, fewest=3):
    """Half of the values at the 15th percentile are lost. Features that keep too few are dropped."""
    chance = 1 / (1 + np.exp(steepness * (logs - np.quantile(logs, 0.15))))
    gaps = rng.random(logs.shape) < stray + (1 - stray) * chance
    return logs.mask(gaps)[(~gaps).sum(axis=1) >= fewest]


def rmse(a, b):
    return float(np.sqrt(np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)))


def cpu_timed(function, table):
    times = []
    for _ in range(3):
        start = time.process_time()
        result = function(table)
        times.append(time.process_time() - start)
    return np.asarray(result), min(times)


def fills(options):
    proteins, colon = real_tables(options.data)
    six = proteins.iloc[:, [0, 1, 2, 10, 11, 12]]
    header("Table", "Dropout", "unmiss", "Row minimum", "Down-shift", "KNN", "Over the best", "90% cover", "s", "KNN s")
    for name, logs, dropout, steepness, stray, fewest in (
        ("proteins", proteins, "gentle", 2, 0, 3),
        ("proteins", proteins, "steep", 6, 0, 3),
        ("proteins", proteins, "steep, and 5% at random", 6, 0.05, 3),
        ("proteins, 3 + 3 samples", six, "gentle", 2, 0, 1),
        ("proteins, 3 + 3 samples", six, "steep", 6, 0, 1),
        ("colon", colon, "gentle", 2, 0, 3),
        ("colon", colon, "steep", 6, 0, 3),
    ):
        seen = lost(logs, steepness, np.random.default_rng(0), stray, fewest)
        gaps, truth = seen.isna().to_numpy(), logs.loc[seen.index].to_numpy()
        ours, seconds = cpu_timed(unmiss.Imputer().fit_transform, 2**seen)
        knn, knn_seconds = cpu_timed(KNNImputer().fit_transform, seen)
        peers = seen.T.fillna(seen.min(axis=1)).T, seen.fillna(seen.mean() - 1.8 * seen.std()), knn
        errors = [rmse(np.asarray(own)[gaps], truth[gaps]) for own in (np.log2(ours), *peers)]
        cells = unmiss.Imputer().fit(2**seen).uncertainty(2**seen)
        cover = np.mean((cells["lower"] <= 2 ** truth[gaps]) & (2 ** truth[gaps] <= cells["upper"]))
        row(name, dropout, *errors, errors[0] / min(errors[1:]), f"{cover:.0%}", seconds, knn_seconds)


def discoveries(options):
    """A tenth of the features are shifted by 1.5 in one of two random halves of the samples.

    The false share is the mean over the repeats. Every other repeat is filled with its features in columns.
    """
    proteins, colon = real_tables(options.data)
    rng = np.random.default_rng(0)

    def generated(each):
        return rng.normal(25, 2.2, (1_500, 1)) + rng.normal(0, 0.5, (1_500, 2 * each))

    def from_proteins(each):
        """Each half draws equally on the table's two real classes."""
        order = np.column_stack([rng.permutation(10), 10 + rng.permutation(10)])[:each].ravel()
        return proteins.sample(1_500, random_state=rng).to_numpy()[:, order]

    def from_colon(each):
        logs = colon.sample(1_500, random_state=rng).to_numpy()[:, rng.permutation(62)[: 2 * each]]
        return logs - logs.mean(axis=0) + logs.mean()

    header("Table", "Samples", "Nothing lost", "False", "Unfilled", "False", "Filled", "False")
    for make, each in (generated, 3), (generated, 12), (from_proteins, 4), (from_proteins, 10), (from_colon, 15):
        counts, classes = np.zeros((3, 2)), np.repeat(["control", "case"], each)
        for repeat in range(options.repeats):
            logs = make(each)
            logs[:150, each:] += rng.choice([-1.5, 1.5], (150, 1))
            seen = lost(pd.DataFrame(logs), 2, rng, fewest=1)
            filled = unmiss.Imputer().fit_transform(seen.T).T if repeat % 2 else unmiss.Imputer().fit_transform(seen)
            for own, table in zip(counts, (pd.DataFrame(logs), seen, filled), strict=True):
                ranking = unmiss.GroupScreener(fdr=0.05).fit(table.T, classes).ranking_
                found = ranking.loc[ranking["q_value"] <= 0.05, "group"].astype(int)
                own += np.array([(found < 150).sum(), (found >= 150).sum() / max(len(found), 1)]) / options.repeats
        figures = [own for true, false in counts for own in (round(true), f"{false:.1%}")]
        row(make.__name__.removeprefix("from_"), f"{each} + {each}", *figures)


def load_feature_tables(data_directory):
    """Yield names and complete natural logarithms, with samples in rows."""
    rng = np.random.default_rng(0)
    for sample_count, feature_count in (60, 40), (20, 300):
        factors = rng.normal(size=(sample_count, 3)) @ rng.normal(0, 0.3, (3, feature_count))
        yield "generated", rng.normal(12, 3, feature_count) + factors + rng.normal(0, 0.4, factors.shape)
    if (path := data_directory / "metabolomics/project_intensity.csv").exists():
        intensities = pd.read_csv(path, index_col=0)
        for name, pattern in ("LC-MS, one batch", "^B1-"), ("LC-MS, three batches", r"^B\d-"):
            yield name, np.log(intensities.filter(regex=pattern).dropna().to_numpy().T)
    for name, logs in zip(("proteins", "colon"), real_tables(data_directory), strict=True):
        yield name, np.log(2) * logs.to_numpy()[:500].T


def features(options):
    """Each feature is censored at its own quantile. The repeats alternate between features in columns and in rows."""
    rng = np.random.default_rng(0)
    header("Table", "Shape", "Quantiles", "Found", "unmiss", "Half-minimum", "Ratio", "90% cover")
    for name, logs in load_feature_tables(options.data):
        for quantiles in (0, 0.1, 0.25), (0.2, 0.4, 0.6):
            results = []
            for repeat in range(options.repeats):
                missing_mask = logs.argsort(axis=0).argsort(axis=0) < rng.choice(quantiles, logs.shape[1]) * len(logs)
                table = pd.DataFrame(np.exp(logs)).mask(missing_mask)
                baseline = rmse(np.log(table.fillna(table.min() / 2)).to_numpy()[missing_mask], logs[missing_mask])
                table, truth = (table.T, logs.T) if repeat % 2 else (table, logs)
                imputer = unmiss.Imputer().fit(table)
                cells, truth = imputer.uncertainty(table), truth[table.isna()]
                coverage = np.mean((cells["lower"] <= np.exp(truth)) & (np.exp(truth) <= cells["upper"]))
                is_found = "feature_limit" in set(imputer.structures_["kind"])
                results.append((is_found, rmse(np.log(cells["value"].astype(float)), truth), baseline, coverage))
            found, error, baseline, coverage = np.mean(results, axis=0).tolist()
            design = "{} x {}".format(*logs.shape), ", ".join(f"{quantile:.0%}" for quantile in quantiles)
            row(name, *design, f"{found:.0%}", error, baseline, error / baseline, f"{coverage:.0%}")


def stated(options):
    """Six generated lognormal analytes of 200 samples, correlated at 0.64, and each censored at the same quantile."""
    rng = np.random.default_rng(0)
    header("Censored", "unmiss", "Half the limit", "90% cover")
    for share in 0.1, 0.5, 0.8:
        results = []
        for _ in range(options.repeats):
            values = np.exp(rng.normal(0, 0.8, (200, 1)) + rng.normal(0, 0.6, (200, 6)))
            limits = np.broadcast_to(np.quantile(values, share, axis=0).round(2), values.shape)
            low = values < limits
            table = pd.DataFrame(np.where(low, np.char.add("<", limits.astype(str)), values.round(2).astype(str)))
            cells, truth = unmiss.Imputer(censored="all").fit(table).uncertainty(table), values[low]
            cover = np.mean((cells["lower"] <= truth) & (truth <= cells["upper"]))
            results.append((rmse(cells["value"], truth), rmse(limits[low] / 2, truth), cover))
        ours, half, cover = np.mean(results, axis=0).tolist()
        row(f"{share:.0%}", ours, half, f"{cover:.0%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_command([fills, discoveries, features, stated], __doc__, repeats=20)
