"""Screen a table against a target: read both, score the groups, rank them and cut."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.parallel import thread_count
from unmiss.progress import progress_bar
from unmiss.screen.design import locate_covariates, read_design
from unmiss.screen.discretize import Discretized, Summaries, discretize_dask, discretize_frame
from unmiss.screen.effects import drift, effect_unit, group_effects, group_flags, zeros_hint
from unmiss.screen.evidence import GroupEvidence, class_differences, weigh
from unmiss.screen.groups import Groups, read_groups
from unmiss.screen.patterns import Gaps
from unmiss.screen.result import Flag, GapPattern, ScreenResult
from unmiss.screen.scoring import Scored, Scorer
from unmiss.screen.settings import RATIO, Settings
from unmiss.screen.stats.adjusted_pearson import largest_ratio, screening_size
from unmiss.screen.stats.contingency import GAP
from unmiss.screen.stats.driver_search import MOST_UNOBSERVED, Stratifier
from unmiss.screen.target import MOST_SMALL, Target, read_target
from unmiss.table.code_values import SuspectedCode
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import is_instance, wrap_frame
from unmiss.table.settings import ResolvedSettings

# Such a column says nothing by its values, but may by its gaps.
_SPARSE = (Flag.CONSTANT, Flag.ONE_CLASS, Flag.FEW_VALUES)


def is_dask_array(data: Any) -> bool:
    return is_instance(data, "dask.array", "Array")


def outline(data: Any) -> Frame:
    """The data as a frame; for a Dask array, a frame of its shape that holds nothing."""
    if not is_dask_array(data):
        return wrap_frame(data)
    if np.isnan(data.shape).any():
        raise InputError("The Dask array's chunk sizes are unknown. Pass array.compute_chunk_sizes().")
    return wrap_frame(np.broadcast_to(np.nan, data.shape))


def screen(data: Any, y: Any, settings: Settings, on_codes: Callable[[list[SuspectedCode]], object]) -> ScreenResult:
    """`on_codes` is told, before the scoring, of numbers that may stand for gaps."""
    frame, threads = outline(data), thread_count(settings.n_jobs)
    if not frame.names:
        raise InputError(
            f"The table is empty: 0 feature(s) (shape={(frame.n_rows, 0)}) while a minimum of 1 is required."
        )
    target = read_target(y, (frame.n_rows, len(frame.names)), settings.slices, settings.reference)
    column_settings = ResolvedSettings.resolve(frame, settings.column_settings)
    covariates = locate_covariates(settings.covariates, frame)
    adjusted = bool(covariates) or target.times is not None
    if adjusted and settings.method != "default":
        raise InputError(f"The method {settings.method!r} takes no covariates or survival time. Use the default.")
    usable = ~column_settings.exclude
    usable[list(covariates)] = column_settings.exclude[list(covariates)] = False
    positions = np.flatnonzero(usable)
    if len(positions) == 0:
        raise InputError("Every column is excluded or a covariate, so there is nothing to screen.")
    groups = read_groups(settings.groups, frame, positions)
    notes = groups.notes()
    if settings.method == "imcsis" and settings.groups is not None:
        groups, notes = (
            Groups.singles(frame.names, positions),
            ["IMCSIS ranks single columns, so the groups were not used."],
        )

    asked = column_settings, Summaries(target.classes, adjusted or frame.n_rows <= MOST_SMALL, len(frame.names))
    discretized = discretize_dask(data, *asked) if is_dask_array(data) else discretize_frame(frame, *asked, threads)
    on_codes([replace(code, column=frame.names[code.column]) for code in discretized.codes])
    table, measures = discretized.table, discretized.measures
    design, on_covariates = read_design(target, discretized, covariates, column_settings.numeric)
    gaps = Gaps.of(table.levels, target.classes)
    flags = _flags(discretized, gaps, positions, target)
    sparse = usable & (gaps.observed < frame.n_rows) & settings.presence
    usable[list(flags)] = sparse[[j for j, flag in flags.items() if flag not in _SPARSE]] = False
    logged = measures.intensities(usable & table.ranked)
    stratifier = Stratifier(target.classes, len(target.labels), table.levels)
    with progress_bar(settings.verbose) as progress:
        complete = usable & (gaps.observed == frame.n_rows)
        scorer = Scorer(
            table, gaps, stratifier, *_driver_choice(frame, settings, complete, covariates), threads, progress
        )
        if settings.method == "default":
            evidence = weigh(scorer, design, measures, logged, groups, usable, sparse)
        else:
            scored = (scorer.summed if settings.method == "summed" else scorer.published)(groups.only(usable))
            evidence = GroupEvidence(scored, class_differences(design, measures, logged), usable, [])
    scored, tested = evidence.scored, groups.only(evidence.used)
    # Effects share one unit, which dates do not have, nor columns left as they were among logarithms.
    evidence.effects[discretized.dated] = evidence.effects[logged.any() & ~logged & (target.times is None)] = np.nan
    effects, directions = group_effects(evidence, groups, target)
    notes += on_covariates + evidence.notes + drift(evidence.effects, target) + zeros_hint(measures, logged)

    # Rounding lets equal scores tie whatever the order of their sums, so that position decides.
    order = np.lexsort((-np.round(scored.scores, 10), tested.sizes == 0))
    scores = scored.scores[order]
    p_values = 10.0**-scores if settings.method == "default" else np.full(len(scores), np.nan)
    n_usable = int(np.count_nonzero(tested.sizes))  # The others were never tested, so they cost the rest nothing.
    q_values = np.concatenate([benjamini_hochberg(p_values[:n_usable]), p_values[n_usable:]])
    n_kept, rule = _cut(scores[:n_usable], q_values[:n_usable], frame.n_rows, settings)
    patterns = _gap_patterns(scored, gaps, stratifier, frame.names)
    presence, phrases = evidence.presence, group_flags(groups, flags)
    of_gaps = (
        np.where(presence.informative, np.exp(presence.log_p), np.nan) if presence else np.full(len(order), np.nan)
    )
    names, starts = [frame.names[j] for j in groups.columns.tolist()], groups.starts.tolist()
    return ScreenResult(
        method=settings.method,
        target=target.name,
        classes=dict(zip(target.labels, target.sizes.tolist(), strict=True)),
        n_columns=len(positions),
        n_incomplete=int(np.count_nonzero(gaps.observed[positions] < frame.n_rows)),
        groups=[groups.labels[g] for g in order.tolist()],
        members=[names[starts[g] : starts[g + 1]] for g in order.tolist()],
        scores=scores,
        p_values=p_values,
        q_values=q_values,
        missing_shares=(1 - groups.total(gaps.observed) / (groups.sizes * frame.n_rows))[order],
        n_kept=n_kept,
        rule=rule,
        n_patterns=len(scored.patterns.gaps),
        patterns=patterns,
        flags={frame.names[j]: flags[j] for j in sorted(flags)},
        notes=target.notes + notes + _cautions(discretized, patterns, frame.names),
        effects=effects[order],
        effect_unit=effect_unit(target, bool(logged.any())),
        directions=[directions[g] for g in order.tolist()],
        group_flags=[phrases[g] for g in order.tolist()],
        presence_p_values=of_gaps[order],
        by_presence=frozenset(frame.names[j] for j in flags if evidence.used[j]),
        survival=target.times is not None,
    )


def benjamini_hochberg(ascending: Array) -> Array:
    """The q-values of sorted p-values."""
    adjusted = ascending * len(ascending) / np.arange(1, len(ascending) + 1)
    return np.minimum.accumulate(adjusted[::-1])[::-1]


def _flags(discretized: Discretized, gaps: Gaps, positions: Array, target: Target) -> dict[int, Flag]:
    screened = set(positions.tolist())
    flags = {j: flag for j, flag in discretized.unusable().items() if j in screened}
    for reason, found in (
        (Flag.EMPTY, gaps.observed == 0),
        (Flag.CONSTANT, (discretized.table.n_levels < 2) & (gaps.observed > 1)),
        (Flag.ONE_CLASS, (gaps.classes_seen < 2) & (target.times is None)),
        (Flag.FEW_VALUES, gaps.observed < 4),
    ):
        flags = dict.fromkeys(positions[found[positions]].tolist(), reason) | flags
    return flags


def _driver_choice(
    frame: Frame, settings: Settings, complete: Array, covariates: dict[int, Any]
) -> tuple[Array, list[int] | None]:
    """A mask of the columns to search for drivers, and the drivers if the user named them."""
    named = [j for j in frame.get_indices(settings.drivers) if j not in covariates]  # Those are allowed for already.
    if unfit := [frame.names[j] for j in named if not complete[j]]:
        raise InputError(
            f"{listing(unfit)} cannot drive the weights: a driver has no gaps, varies, and is neither excluded nor an "
            "identifier. Name other drivers, or none to have them searched for."
        )
    if settings.driver_candidates is not None:
        complete = complete & np.isin(np.arange(len(complete)), frame.get_indices(settings.driver_candidates))
    return complete, None if settings.drivers is None else named


def _cut(scores: Array, q_values: Array, n_rows: int, settings: Settings) -> tuple[int, str]:
    if settings.fdr is not None:
        return int(
            np.count_nonzero(q_values <= settings.fdr)
        ), f"those under a false discovery rate of {settings.fdr:g}"
    if settings.top == RATIO:
        return largest_ratio(scores, screening_size(n_rows)), "those before the largest ratio of a score to the next"
    wanted = int(settings.top or screening_size(n_rows))
    if wanted >= len(scores):
        return len(scores), f"all that are usable, as there is room for {wanted:,}"
    return wanted, "the number asked for" if settings.top else "the top n / ln n"


def _gap_patterns(scored: Scored, gaps: Gaps, stratifier: Stratifier, names: list[Any]) -> list[GapPattern]:
    """The patterns that have drivers, or that leave a class unobserved."""
    patterns, units = scored.patterns, scored.units
    of_members = patterns.of_columns[units.columns], patterns.of_groups[units.owners]
    notable = np.array([*map(bool, scored.drivers), False])
    for numbers in of_members:
        notable[numbers[gaps.classes_seen[units.columns] < stratifier.n_classes]] = True
    notable[-1] = False
    columns: dict[int, list[Any]] = defaultdict(list)
    for numbers in of_members:  # A pattern that no one column has is listed under its groups' members.
        listed = notable[numbers]
        for pattern, position in zip(numbers[listed].tolist(), units.columns[listed].tolist(), strict=True):
            columns[pattern].append(names[position])
        notable[numbers] = False
    return [
        GapPattern(
            columns[k],
            int(np.count_nonzero(patterns.gaps[k])),
            [names[j] for j in scored.drivers[k]],
            stratifier.unobserved_share(patterns.gaps[k], scored.drivers[k]),
        )
        for k in sorted(columns)
    ]


def _cautions(discretized: Discretized, patterns: list[GapPattern], names: list[Any]) -> list[str]:
    notes = []
    if words := dict.fromkeys(word for own in discretized.words.values() for word in own):
        holders = listing((names[j] for j in sorted(discretized.words)), most=3)
        notes.append(f"{listing(words, most=3)} among the numbers of {holders} counted as missing.")
    if discretized.pooled:
        notes.append(
            f"All but the {GAP - 1} commonest levels count as one in {listing(names[j] for j in discretized.pooled)}."
        )
    if stranded := [pattern for pattern in patterns if pattern.unobserved_share > MOST_UNOBSERVED]:
        columns = dict.fromkeys(name for pattern in stranded for name in pattern.columns)
        notes.append(
            f"Up to {max(pattern.unobserved_share for pattern in stranded):.0%} of the rows lie in strata with no "
            f"observed value of {listing(columns, most=4)}, whose values say nothing about those rows."
        )
    return notes
