"""Which method should I trust on this table? Hide cells whose values are known, and see."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator

from unmiss.arrays import Array
from unmiss.checks import count, count_or_none
from unmiss.errors import InputError, listing
from unmiss.evaluate.ampute.mechanisms import CLASSICAL, checked_mechanism, checked_rate
from unmiss.evaluate.compare.adapters import contenders
from unmiss.evaluate.compare.downstream import PredictionTask
from unmiss.evaluate.compare.experiment import Experiment, Scenario
from unmiss.evaluate.compare.page import UNTOUCHED
from unmiss.evaluate.compare.result import Comparison
from unmiss.forks import fork_safe
from unmiss.impute.baselines.series import InterpolateImputer
from unmiss.parameters import Columns, MissingValues, Seed, TableLike
from unmiss.progress import progress_bar
from unmiss.seeding import seed_from
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_panel, detect_structures
from unmiss.structure.missing_codes import warn_about_codes
from unmiss.table.column import SkipReason
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.settings import ColumnSettings, ResolvedSettings
from unmiss.table.table import Table, apply_schema

DEFAULT_METHODS = ("default", "knn", "tree", "mode")

type Contender = str | BaseEstimator


@fork_safe
def compare(
    table: TableLike,
    methods: Contender | Iterable[Contender | tuple[str, Contender]] | Mapping[str, Contender] = DEFAULT_METHODS,
    target: Hashable = None,
    *,
    mechanisms: str | Iterable[str] = CLASSICAL,
    rates: float | Iterable[float] = (0.1, 0.3),
    repeats: int = 2,
    folds: int | BaseCrossValidator = 5,
    classifiers: str | Iterable[str] | None = None,
    max_rows: int | None = 5_000,
    only: Columns = None,
    exclude: Columns = None,
    categorical: Columns = None,
    numeric: Columns = None,
    missing_values: MissingValues = None,
    keep: MissingValues = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> Comparison:
    """Hide observed cells, have each method fill the same ones, and report which came closest.

    Parameters
    ----------
    table : pandas, polars or pyarrow table, or array
        It may already have gaps.
    methods : list or dict
        Names of methods, unmiss imputers, or any scikit-learn imputers; a dict names them.
    target : name of a column, optional
        Also cross-validate learners on each filled table. Imputers are fitted inside the training fold, and never see
        the target. Labels, and whole numbers with up to ten values, are classes unless named in `numeric`.
    mechanisms, rates, repeats
        Each method runs once for every combination. See `ampute`. With "runs", or a baseline for series, the table's
        group and time are found, and the methods that can use them are told.
    folds : int or scikit-learn splitter
    classifiers : names, optional
        Some of "svm", "naive-bayes", "knn" and "tree". A numeric target has "linear" in place of "naive-bayes".
    max_rows : int or None
        A longer table is sampled.
    only, exclude, categorical, numeric, missing_values, keep, random_state, verbose
        As for `unmiss.Imputer`. `only` names the columns to hide and score.
    n_jobs : int, optional
        Runs at once, through joblib. None runs one at a time, each on every core, unless `joblib.parallel_config` says
        otherwise. Only the times depend on it.

    Returns
    -------
    Comparison
        It prints as a report, and has the tables `summary`, `runs` and `columns`.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> result = unmiss.compare(pets, ["mode", "knn"], mechanisms="mcar", rates=0.2)
    >>> result.summary["method"].to_list()
    ['knn', 'mode']
    """
    scenarios = _scenarios(mechanisms, rates, repeats)
    imputers, seed = contenders(methods), seed_from(random_state)
    if UNTOUCHED in imputers:
        raise InputError(f"{UNTOUCHED!r} names the table with nothing hidden. Give the method another name.")
    settings = ColumnSettings(
        categorical=categorical, numeric=numeric, only=only, exclude=exclude, missing_values=missing_values, keep=keep
    )
    whole = detect_structures(table, DetectionOptions(settings, ["soft_limits"])).table
    warn_about_codes(whole.suspected_codes)
    notes: list[str] = []
    place = None if target is None else whole.frame.get_index(target)
    goal = None if place is None else _target(whole, place, ResolvedSettings.resolve(whole.frame, settings))
    linked = None
    if any(own.mechanism == "runs" for own in scenarios) or any(
        isinstance(own, InterpolateImputer) for own in imputers.values()
    ):
        linked = detect_panel(whole, needs_row_order=True)
    rows = _rows(linked or whole, goal, max_rows, seed, notes)
    features = _features(whole, rows, place, only is not None, notes, (linked or whole).schema.panel_spec)
    experiment = Experiment(features.frame.native, features.schema, seed, None, [], [])
    if goal is not None:
        goal = replace(goal, values=goal.values[rows])
        splits = [goal.splits(folds, (seed + repeat) % 2**32) for repeat in range(repeats)]
        experiment = replace(experiment, target=goal, learners=goal.learners(classifiers), splits=splits)
    for scenario in scenarios:
        if not experiment.mask(features, scenario).any():
            raise InputError(f"A rate of {scenario.rate:g} hides no cell of so small a table. Raise the rate.")

    runs = list(product(scenarios, imputers))
    tasks = [delayed(experiment.run)(imputers[name], scenario) for scenario, name in runs]
    tasks += [delayed(experiment.run_untouched)(repeat) for repeat in range(len(experiment.splits))]
    outcomes = []
    # Each run silences its imputer's warnings, and runs in threads could leave them silenced.
    with progress_bar(verbose) as progress, warnings.catch_warnings():
        progress("Comparing", 0, len(tasks))
        for outcome in Parallel(n_jobs, return_as="generator")(tasks):
            outcomes.append(outcome)
            progress("Comparing", len(outcomes), len(tasks))
    by_method = {name: outcomes[i : len(runs) : len(imputers)] for i, name in enumerate(imputers)}
    names = [name for j, name in enumerate(whole.names) if j != place and whole.schema.columns[j].varies]
    return Comparison(experiment, scenarios, by_method, outcomes[len(runs) :], names, notes)


def _scenarios(mechanisms: Any, rates: Any, repeats: Any) -> list[Scenario]:
    grid = _each(mechanisms, checked_mechanism, "mechanism"), sorted(_each(rates, checked_rate, "rate"))
    return [Scenario(*settings) for settings in product(*grid, range(count("repeats", repeats)))]


def _each[Setting](given: Any, check: Callable[[Any], Setting], what: str) -> list[Setting]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not items:
        raise InputError(f"Give at least one {what}.")
    return list(dict.fromkeys(map(check, items)))


def _target(whole: Table, place: int, settings: ResolvedSettings) -> PredictionTask:
    """The target is examined alone, so that excluding it, as one would when filling, does no harm."""
    column = whole.schema.columns[place]
    frame = wrap_frame(whole.frame.select([place]))
    categorical, numeric = (
        frame.names if forced[place] else None for forced in (settings.categorical, settings.numeric)
    )
    target_settings = ColumnSettings(
        categorical=categorical, numeric=numeric, missing_values=column.na_values, keep=column.protected_values
    )
    alone = detect_structures(frame, DetectionOptions(target_settings, searches=())).table
    return PredictionTask.of(whole.frame.names[place], alone.schema.columns[0], alone.cells[0])


def _rows(table: Table, target: PredictionTask | None, max_rows: Any, seed: int, notes: list[str]) -> Array:
    count_or_none("max_rows", max_rows, least=10)
    n_rows = table.frame.n_rows
    rows = np.arange(n_rows) if target is None else np.flatnonzero(~np.isnan(target.values))
    if len(rows) < n_rows:
        notes.append(f"Rows without a target were set aside: {n_rows - len(rows):,}.")
    if max_rows is None or len(rows) <= max_rows:
        return rows
    if table.schema.panel_spec:
        sample = np.intersect1d(
            rows, table.sorted_panel.order[table.sorted_panel.sample_rows(max_rows, np.random.default_rng(seed))]
        )
        notes.append(f"Whole groups or stretches of time were sampled: {len(sample):,} of the {len(rows):,} rows.")
        return sample
    shuffled = np.random.default_rng(seed).permutation(rows)
    sample = shuffled[:max_rows]
    if target is not None and target.classes:
        # Sampling must not make a class too small for the folds.
        classes = target.values[shuffled]
        sample = np.concatenate([sample, *(shuffled[classes == code][:20] for code in range(len(target.classes)))])
    sample = np.unique(sample)
    notes.append(f"A random sample of {len(sample):,} of the {len(rows):,} rows was used.")
    return sample


def _features(
    whole: Table, rows: Array, target: int | None, selected: bool, notes: list[str], links: PanelSpec | None
) -> Table:
    """The rows and columns that imputers see, with markers and stray text turned into plain gaps."""
    columns = list(whole.schema.columns)
    linking = [j for j in links.column_indices if j >= 0] if links else []
    kept = sorted({*whole.schema.feature_indices, *linking} - {target})
    if links and target not in linking:
        notes.append(f"Rows are {links}. The default method and the baselines for series were told so.")
        for j in linking:
            columns[j] = replace(columns[j], skip_reason=columns[j].skip_reason or SkipReason.NOT_SELECTED)
        group, time = (
            [j if j < 0 else kept.index(j) for j in own] for own in (links.group_indices, links.time_indices)
        )
        links = PanelSpec(
            group,
            time,
            links.names,
            links.origin,
            links.step,
            uses_row_order=links.uses_row_order,
            completes_keys=links.completes_keys,
        )
    else:
        links = None
    scored = [j for j in kept if not columns[j].skip_reason]
    if not scored:
        raise InputError("No column can be scored: each is the target, constant, excluded, an identifier or free text.")
    skipped = [
        whole.frame.names[j]
        for j, column in enumerate(columns)
        if j != target and (column.skip_reason or not column.varies)
    ]
    if skipped and not selected:
        notes.append(f"Not scored, being constant, excluded, mostly empty, identifiers or text: {listing(skipped)}.")
    frame = wrap_frame(wrap_frame(whole.frame.take(rows)).select(kept))
    if any(
        columns[j].na_values or columns[j].has_unparsed_values or columns[j].suspected_codes or columns[j].censoring
        for j in kept
    ):
        unknown = np.isnan(whole.encode()[rows][:, kept]) & [columns[j].varies for j in kept]
        frame = wrap_frame(frame.mask_cells(unknown))
    plain = [replace(columns[j], na_values=[], skip_condition=None) for j in kept]
    return apply_schema(frame, replace(whole.schema, columns=plain, cycles=[], panel_spec=links, panel_keys=[]))
