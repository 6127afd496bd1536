"""The analyses of trials and surveys, beside R. They need R's survey, mitools, mice, mmrm, lme4, emmeans and logistf.

agreement   estimates and standard errors of complete tables, against R
trial       the antidepressant trial under each strategy, against its conditional means
coverage    pooled 95% intervals in samples with unequal weights from real tables
timing      20 draws with a survey regression, beside mice with survey, in CPU seconds on one thread
"""

import subprocess
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, header, row, run_command
from scipy.special import expit
from study_models import (
    list_outcome_models,
    list_repeated_measures_models,
    list_survey_models,
    load_survey_table,
    load_table,
)

import unmiss

REAL_VALUES = range(-4, 100)  # In these tables, none of them is a code for a missing value.
# Drug less placebo at visit 7, by conditional mean imputation.
TRIAL_EFFECTS = {
    "mar": -2.80183,
    "jump_to_reference": -2.12558,
    "copy_reference": -2.37075,
    "copy_increments": -2.44918,
}


def run_r(options, jobs):
    """Return the matrix that each pair of a table and an expression gives in R."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for index, (table, code) in enumerate(jobs):
            table.to_csv(directory / f"{index}.csv", index=False)
            (directory / f"{index}.R").write_text(code)
        subprocess.run([options.rscript, HERE / "studies.R", directory], check=True)
        return [np.loadtxt(directory / f"{index}.out", ndmin=2) for index in range(len(jobs))]


def agreement(options):
    models = [*list_survey_models(options.rscript), *list_repeated_measures_models(), *list_outcome_models()]
    header("Model", "Rows", "Estimates", "Estimate, in standard errors", "Standard error, %", "Degrees of freedom, %")
    for model, expected in zip(models, run_r(options, [(x.table, x.r_code) for x in models]), strict=True):
        result = unmiss.analyze(model.table, model.formula, m=2, **model.options)
        actual = model.get_table(result)[["estimate", "std_error", "df"]].to_numpy(float)
        actual, expected = (values[np.argsort(values[:, 0])] for values in (actual, expected))  # The orders differ.
        estimate_error = np.max(np.abs(actual[:, 0] - expected[:, 0]) / expected[:, 1])
        errors = 100 * np.abs(actual[:, 1 : expected.shape[1]] / expected[:, 1:] - 1).max(axis=0)
        df_error = f"{errors[1]:.2f}" if np.isfinite(errors[1:]).any() else "-"
        row(model.name, f"{len(model.table):,}", len(actual), f"{estimate_error:.4f}", f"{errors[0]:.2f}", df_error)


def trial(options):
    table = pd.read_csv(options.data / "studies/antidepressant.csv")
    analyze = partial(unmiss.analyze, table, "CHANGE ~ BASVAL * VISIT + THERAPY * VISIT", group="PATIENT", time="VISIT")
    header("Strategy", "Conditional mean", "unmiss", "Its deviation over seeds", "Standard error")
    for strategy, expected in TRIAL_EFFECTS.items():
        results = (
            analyze(reference={"THERAPY": "PLACEBO"}, strategy=strategy, random_state=seed) for seed in range(20)
        )
        estimates, errors = np.array([result.contrasts[["estimate", "std_error"]].iloc[-1] for result in results]).T
        row(strategy, expected, estimates.mean(), estimates.std(ddof=1), errors.mean())


def standardize(values):
    return ((values - values.mean()) / values.std()).to_numpy()


def sample_survey(population, design, rng, row_count):
    """Sample with replacement, by probabilities that depend on the outcome. The first column is the outcome."""
    outcome, correlation = standardize(population.iloc[:, 0]), 0.4
    noise = np.sqrt(1 - correlation**2) * rng.normal(size=len(population))
    sizes = np.exp(0.6 * (correlation * np.clip(outcome, -2, 2) + noise))
    if design == "weights":
        rows = rng.choice(len(population), row_count, p=sizes / sizes.sum())
        return population.iloc[rows].assign(weight=1 / sizes[rows]), {"weights": "weight"}
    # Clusters of 100 rows with similar outcomes, in four strata of which each gives as many clusters.
    order = np.argsort(outcome + rng.normal(0, 3, len(outcome)))
    clusters = np.array_split(order, len(order) // 100)
    parts = []
    for stratum, members in enumerate(
        np.split(rng.permutation(len(clusters)), len(clusters) * np.array([1, 3, 8]) // 20)
    ):
        for cluster in rng.choice(members, row_count // 40):
            probabilities = sizes[clusters[cluster]] / sizes[clusters[cluster]].sum()
            indices = rng.choice(len(probabilities), 10, p=probabilities)
            weights = len(members) / probabilities[indices]
            parts.append((clusters[cluster][indices], weights, np.full(10, stratum), np.full(10, len(parts))))
    rows, weights, strata, cluster_codes = map(np.concatenate, zip(*parts, strict=True))
    sample = population.iloc[rows].assign(weight=weights, stratum=strata.astype(int), psu=cluster_codes)
    return sample, {"weights": "weight", "strata": "stratum", "cluster": "psu"}


def remove_values(sample, rng):
    """Remove about 25% of the outcome and of the first predictor, by the second predictor and the weight."""
    risk = 0.6 * standardize(sample.iloc[:, 2]) + 0.5 * standardize(np.log(sample["weight"]))
    masks = {name: rng.random(len(sample)) < expit(risk - 1.25) for name in sample.columns[:2]}
    return sample.assign(**{name: sample[name].mask(mask) for name, mask in masks.items()}).reset_index(drop=True)


def list_populations(options):
    schools = load_survey_table(options.rscript, "apipop")[["api00", "meals", "ell", "mobility", "stype", "full"]]
    yield "school scores", schools.dropna(), "api00 ~ meals + ell + mobility"
    people = load_table("AER", "HealthInsurance", "insurance family age gender married selfemp")
    yield "insurance", people.assign(insurance=1 * (people["insurance"] == "yes")), "insurance ~ family + age + gender"
    wages = load_table("AER", "CPS1988", "wage education experience ethnicity smsa parttime")
    yield "wages", wages.assign(wage=np.log(wages["wage"])), "wage ~ education + experience + ethnicity"


def coverage(options):
    header("Population", "Design", "Samples", "Coverage, %", "With no gaps", "Bias, in standard errors")
    for name, population, formula in list_populations(options):
        analyze = partial(unmiss.analyze, formula=formula, n_jobs=1, time=None, keep=REAL_VALUES)
        truth = analyze(population, m=2, detect=False).table["estimate"].to_numpy()
        for design in options.designs.split(",") if options.populations in name else ():
            scores = []
            for seed in range(options.repeats):
                rng = np.random.default_rng(seed)
                sample, columns = sample_survey(population, design, rng, options.rows)
                pooled = analyze(remove_values(sample, rng), m=12, random_state=seed, **columns).table
                full = analyze(sample, m=2, detect=False, **columns).table
                covers = [(x["lower"] < truth) & (truth < x["upper"]) for x in (pooled, full)]
                scores.append([*covers, pooled["estimate"] - full["estimate"], pooled["std_error"]])
            covered, full_covered, bias, error = np.mean(scores, axis=0)
            cells = ((100 * covered, ".0f"), (100 * full_covered, ".0f"), (bias / error, "+.2f"))
            row(name, design, len(scores), *(" / ".join(format(x, spec) for x in values) for values, spec in cells))


def timing(options):
    names = ["api00", "ell", "meals", "mobility", "enroll", "full", "stype"]
    stratified, clustered, population = (
        load_survey_table(options.rscript, name) for name in ("apistrat", "apiclus1", "apipop")
    )
    population, rng = population[names].dropna(), np.random.default_rng(0)
    sample, sample_design = sample_survey(population, "clusters", rng, 600)
    people = load_survey_table(options.rscript, "nhanes")[::4].astype({"race": str, "RIAGENDR": str})
    people[["race", "RIAGENDR"]] = "code " + people[["race", "RIAGENDR"]]
    formula = "api00 ~ ell + meals + mobility"
    tasks = [
        ("apistrat", stratified[[*names, "pw", "fpc"]], formula, {"weights": "pw", "strata": "stype", "fpc": "fpc"}),
        ("apiclus1", clustered[[*names, "pw", "dnum"]], formula, {"weights": "pw", "cluster": "dnum"}),
        ("a sample of apipop", sample, formula, sample_design),
        (
            "nhanes",
            people,
            "HI_CHOL ~ race + agecat + RIAGENDR",
            {"weights": "WTMEC2YR", "strata": "SDMVSTRA", "cluster": "SDMVPSU"},
        ),
    ]
    header("Table", "Rows", "unmiss, s", "mice, s (times slower)", "With the design as factors")
    for name, table, formula, design in tasks:
        removable = [column for column in table if column in formula and column != "HI_CHOL"]
        table = table.assign(**{column: table[column].mask(rng.random(len(table)) < 0.15) for column in removable})
        for _ in range(2):  # The first run loads and compiles.
            start = time.process_time()
            unmiss.analyze(table, formula, family="linear", n_jobs=1, keep=REAL_VALUES, **design)
            seconds = time.process_time() - start
        arguments = ", ".join(f"{key.replace('cluster', 'ids')} = ~{x}" for key, x in ({"cluster": 1} | design).items())
        code = f"pool_survey(d, {formula}, function(draw) svydesign({arguments}, nest = TRUE, data = draw))"
        # mice holds the design only if its keys are labels.
        keys = {design[key]: table[design[key]].astype(str).radd("unit ") for key in {"strata", "cluster"} & {*design}}
        results = run_r(options, [(table, code), (table.assign(**keys), code)])
        cells = (f"{result[0, -1]:.1f} ({result[0, -1] / seconds:.1f})" for result in results)
        row(name, f"{len(table):,}", f"{seconds:.2f}", *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sizes = {"rows": 600, "repeats": 200, "designs": "weights,clusters", "populations": ""}
    run_command([agreement, trial, coverage, timing], __doc__, rscript="Rscript", **sizes)
