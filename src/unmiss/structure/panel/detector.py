"""Detect the group and the time that link a table's rows.

Two searches run for every purpose, and both results are reported. Prediction uses keys under which neighbouring rows
are similar. Inference uses keys that look like a study's design, because a correlation too weak to improve a fill
still changes a standard error.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from unmiss.checks import count_or_none
from unmiss.errors import InputError
from unmiss.structure.base import Detection, DetectionOptions, Structure, get_column_names
from unmiss.structure.column_names import has_cluster_name, has_entity_key_name, has_time_index_name
from unmiss.structure.panel.fitting import fit_sensor_patterns, fit_series_shapes, fit_time_scale
from unmiss.structure.panel.search import MAX_FIXED_EFFECT_LEVEL_COUNT, PanelSearch
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.cells import Key, to_key
from unmiss.table.column import Column, Condition, SkipReason
from unmiss.table.kinds import Source
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.schema import PanelKey, Schema
from unmiss.table.settings import ColumnSettings, is_auto, is_panel_requested, requires_series
from unmiss.table.table import Table

type Indices = tuple[int, ...]
type Selection = tuple[Indices, Indices]  # the group's columns and the time's

_ROLES: tuple[Literal["group", "time"], ...] = ("group", "time")
_OFF_OPTION = "--independent (group=None, time=None)"


class PanelDetector:
    def detect(self, detection: Detection) -> None:
        options, settings = detection.options, detection.options.settings
        max_gap = count_or_none("max_gap", settings.max_gap, least=1)
        search = PanelSearch(detection.table)
        selection: Selection = (), ()
        if _should_search(options, detection.schema):
            selection, keys = _select_keys(search, options, detection.schema)
            detection.update_schema(panel_keys=keys)
        detection.save_base_table()
        group, time = selection
        if max_gap is not None and not time and not options.needs_row_order:
            raise InputError(
                "max_gap needs a time to tell how long an outage is, and none was found. Name one in time."
            )
        if settings.add_rows and not time:
            raise InputError(
                "add_rows needs a time to tell which rows are absent, and none was found. Name one in time."
            )
        uses_row_order = (options.needs_row_order or bool(settings.past_only)) and not time
        if not (group or time or uses_row_order):
            return
        names = [to_key(search.columns[index][0]) for index in (*group, *time)]
        panel_spec = PanelSpec(
            list(group),
            list(time),
            names,
            max_gap=max_gap,
            uses_row_order=uses_row_order,
            completes_keys=not settings.past_only,
            unpacks_clock=True,
            is_past_only=bool(settings.past_only),
        )
        if time:
            panel_spec = fit_time_scale(panel_spec, detection.table)
        columns = _mark_key_columns(detection.table, panel_spec, search, settings)
        cycles = [cycle for cycle in detection.schema.cycles if columns[cycle.column_index].varies]
        table = detection.table.replace_schema(columns=columns, cycles=cycles, panel_spec=panel_spec)
        if not panel_spec.is_past_only:  # A shape is learned from all rows, and is enforced from both sides.
            panel_spec = fit_series_shapes(panel_spec, table)
        if not options.detects:
            panel_spec = replace(
                panel_spec, periods=[], stepwise_indices=[], increasing_indices=[], decreasing_indices=[]
            )
        elif time and options.purpose == "prediction" and not panel_spec.is_past_only:
            panel_spec = fit_sensor_patterns(panel_spec, table)
        detection.table = table.replace_schema(panel_spec=panel_spec)

    def describe(self, schema: Schema, rules: RuleSet) -> Iterator[Structure]:
        panel_spec = schema.panel_spec or PanelSpec([], [], [])
        for key in schema.panel_keys:
            yield _describe_key(key, panel_spec)
        constant_indices = [index for index in panel_spec.constant_indices if index not in panel_spec.group_indices]
        phase_indices = [constant.column_index for constant in panel_spec.phase_constants]
        for kind, indices, description in (
            ("group_constant", constant_indices, "Constant within each group."),
            ("monotonic", panel_spec.increasing_indices, "Never decreases over time."),
            ("monotonic", panel_spec.decreasing_indices, "Never increases over time."),
            ("monotonic", panel_spec.resetting_indices, "A counter that never decreases between its resets."),
            ("phase_constant", phase_indices, "Has one value for part of each season, which fills there take."),
            ("stuck", panel_spec.stuck_indices, "Repeats one value for too long. Those cells predict no others."),
            ("stepwise", panel_spec.stepwise_indices, "A fill between two equal values takes that value."),
        ):
            if indices:
                yield Structure(kind, get_column_names(schema, indices), "data", description, _OFF_OPTION)


def _should_search(options: DetectionOptions, schema: Schema) -> bool:
    settings = options.settings
    if "panel" not in options.searches or (settings.group is None and settings.time is None):
        return False
    # Under a soft limit, a table is features by samples, and its similar rows are not a panel.
    return not schema.soft_limits or is_panel_requested(settings)


def _select_keys(search: PanelSearch, options: DetectionOptions, schema: Schema) -> tuple[Selection, list[PanelKey]]:
    """Return the group and the time to use for `options.purpose`, and all that were detected."""
    stated_group, stated_time = (
        None if is_auto(setting) else search.get_indices(setting)
        for setting in (options.settings.group, options.settings.time)
    )
    select = search.select_series if requires_series(options.settings) else search.select_for_prediction
    predictive = select(stated_group, stated_time)
    design = search.select_for_inference(stated_group, stated_time)
    if stated_time is None and not set(design[1]).isdisjoint(options.outcome_indices):
        design = search.select_for_inference(stated_group, ())
    keys = []
    for role, stated, similar, designed in zip(_ROLES, (stated_group, stated_time), predictive, design, strict=True):
        for indices in dict.fromkeys(filter(None, (similar, designed))):
            names = [to_key(search.columns[index][0]) for index in indices]
            source: Source = "data"
            if stated:
                source = "user"
            elif indices != similar and _is_suggested_by_name(role, names[0]):
                source = "column_name"
            keys.append(PanelKey(role, list(indices), names, source))
    if options.purpose == "prediction":
        return predictive, keys
    group, time = design
    if not time and all(index in options.fixed_effect_indices and schema.columns[index].varies for index in group):
        return ((), ()), keys  # The analysis has a term for each group, and so will the imputation model.
    return design, keys


def _is_suggested_by_name(role: str, name: Key) -> bool:
    return has_time_index_name(name) if role == "time" else has_cluster_name(name) or has_entity_key_name(name)


def _mark_key_columns(
    table: Table, panel_spec: PanelSpec, search: PanelSearch, settings: ColumnSettings
) -> list[Column]:
    """Return the columns with the group as an identifier, so that a model stores none of its keys.

    A detected group remains a predictor if it has few levels or missing cells, or there is no time, and so does the
    smaller of two stated group columns if it has few levels, such as the name of the measurement in a long table.
    Missing cells are left in a stated time, and imputed in a detected one.
    """
    columns = list(table.schema.columns)
    level_counts = {index: search.count_levels(index) for index in panel_spec.group_indices}
    for index, level_count in level_counts.items():
        has_few_levels = level_count <= MAX_FIXED_EFFECT_LEVEL_COUNT
        if is_auto(settings.group):
            is_incomplete = index >= 0 and bool(table.cells[index].missing_mask.any())
            is_predictor = has_few_levels or is_incomplete or not panel_spec.time_indices
        else:
            is_predictor = has_few_levels and level_count < max(level_counts.values())
        if index >= 0 and not (is_predictor and columns[index].varies):
            columns[index] = columns[index].to_identifier(SkipReason.GROUP)
    for index, column in enumerate(columns):
        condition = column.skip_condition
        if condition and columns[condition.column_index].skip_reason is SkipReason.GROUP:
            columns[index] = replace(column, skip_condition=Condition(condition.column_index, []))
    for index in [] if is_auto(settings.time) and not settings.past_only else panel_spec.time_indices:
        if index >= 0 and settings.only is None and table.cells[index].missing_mask.any():
            columns[index] = replace(columns[index], skip_reason=columns[index].skip_reason or SkipReason.TIME)
    return columns


def _describe_key(key: PanelKey, panel_spec: PanelSpec) -> Structure:
    if key.role == "group":
        description, used_indices = "Groups the rows", panel_spec.group_indices
    else:
        description, used_indices = "Orders the rows", panel_spec.time_indices
    if key.column_indices != used_indices:
        description += ", but this model does not use it"
    elif key.role == "time" and panel_spec.periods:
        description += f", with seasons of {' and '.join(f'{period:.4g}' for period in panel_spec.periods)} steps"
    override = f"--{key.role} or --independent ({key.role}=)"
    return Structure(key.role, [str(name) for name in key.names], key.source, f"{description}.", override)
