"""Fit on a table that is read in partitions: a streamed file, a directory of Parquet files, or a Dask frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from unmiss.errors import InputError
from unmiss.impute.fitted import Fitted
from unmiss.impute.fitting import FitResult, FitSettings
from unmiss.models.problem import MethodSpec
from unmiss.structure.base import DetectionOptions, Search
from unmiss.structure.detect import detect_structures
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.sampling import Sample
from unmiss.table.schema import Schema
from unmiss.table.settings import is_panel_requested, update_settings

MAX_IN_MEMORY_CELL_COUNT = 10_000_000  # A panel of this size is fitted and filled at once, and may be in any order.
_RUN_LENGTH = 2_500  # consecutive rows, of which a larger panel's sample consists


class PartitionedTable(Protocol):
    @property
    def partition_name(self) -> str | None:
        """What messages call a partition, or None if the partitions are consecutive batches of one stream."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def sample_rows(self, run_length: int) -> Sample:
        """Return a bounded sample in the table's order, made of runs of `run_length` consecutive rows."""

    def read_head(self) -> Any:
        """Return a bounded frame of the first rows."""

    def read_all(self) -> Sample: ...

    def keeps_panel_intact(self, schema: Schema) -> bool:
        """Return whether each partition can be filled with all the rows that the schema's panel links to it."""


@dataclass(frozen=True)
class PartitionedFit:
    """`sample` and `settings` are those of `result`.

    `panel_problem` says why the partitions cannot be filled as a panel. Unless the user named the panel, `result`
    then has independent rows.
    """

    sample: Sample
    settings: FitSettings
    result: FitResult
    panel_problem: str | None = None


def fit_partitioned(
    table: PartitionedTable,
    sample: Sample,
    method: MethodSpec,
    settings: FitSettings,
    fit: Callable[[Sample, FitSettings], FitResult],
) -> PartitionedFit:
    """Call `fit` on the uniform `sample` of `table` or, if it is a panel, on rows that include their neighbours."""
    if settings.add_rows:
        raise InputError("add_rows needs the whole table in one file or frame, not in partitions.")
    if settings.past_only:  # What is learned from a sample would depend on the later rows.
        if not fits_in_memory(table):
            raise InputError(f"past_only needs one file or frame for over {MAX_IN_MEMORY_CELL_COUNT:,} cells.")
        all_rows = table.read_all()
        return PartitionedFit(all_rows, settings, fit(all_rows, settings))
    if not method.learn_panel or (settings.group is None and settings.time is None and settings.max_gap is None):
        return PartitionedFit(sample, settings, fit(sample, settings))
    schema = _detect_panel_schema(table, sample, method, settings)
    if schema.panel_spec and fits_in_memory(table):
        all_rows = table.read_all()
        return PartitionedFit(all_rows, settings, fit(all_rows, settings))
    if not schema.panel_spec and sample.tails is None:  # The rows are consecutive, so their order may count.
        return PartitionedFit(sample, settings, fit(sample, settings))

    def fit_with_panel(rows: Sample, panel_spec: PanelSpec | None) -> PartitionedFit:
        stated_settings = update_settings(settings, **get_panel_settings(panel_spec))
        fitted_table, fitted = fit(rows, stated_settings)
        # The keys are passed on as settings, but are reported as they were detected.
        fitted = replace(fitted, schema=replace(fitted.schema, panel_keys=schema.panel_keys))
        return PartitionedFit(rows, stated_settings, FitResult(fitted_table, fitted))

    problem = None
    if schema.panel_spec:
        panel_fit = fit_with_panel(table.sample_rows(_RUN_LENGTH), schema.panel_spec)
        fitted, is_requested = panel_fit.result.fitted, is_panel_requested(settings)
        if is_requested or (fitted.schema.panel_spec and fitted.schema.panel_spec.has_clear_gain):
            problem = find_panel_problem(table, fitted)
            if is_requested or not problem:
                return replace(panel_fit, panel_problem=problem)
    return replace(fit_with_panel(sample, None), panel_problem=problem)


def fits_in_memory(table: PartitionedTable) -> bool:
    row_count, column_count = table.shape
    return row_count * column_count <= MAX_IN_MEMORY_CELL_COUNT


def get_panel_settings(panel_spec: PanelSpec | None) -> dict[str, Any]:
    """Return the `group` and `time` parameters that name the panel."""
    names = (panel_spec or PanelSpec([], [], [])).to_dict()
    return {"group": names["group"], "time": names["time"]}


def find_panel_problem(table: PartitionedTable, fitted: Fitted) -> str | None:
    """Return why `fitted` cannot fill `table` with its panel, and the remedy; or None if it can."""
    panel_spec = fitted.schema.panel_spec
    if not panel_spec or fits_in_memory(table) or can_fill_separately(table, fitted):
        return None
    return format_panel_problem(table, fitted)


def can_fill_separately(table: PartitionedTable, fitted: Fitted) -> bool:
    return not fitted.uses_other_groups and table.keeps_panel_intact(fitted.schema)


def format_panel_problem(table: PartitionedTable, fitted: Fitted) -> str:
    panel_spec, partition = fitted.schema.panel_spec, table.partition_name
    assert panel_spec is not None
    if fitted.uses_other_groups:
        remedy = "This model also looks across groups, which needs all rows at once: fit one on the large table itself"
    elif partition is None:
        remedy = f"Sort it by {' and then '.join(map(repr, panel_spec.names))}"
    elif panel_spec.group_indices:
        remedy = f"Each group must lie within one {partition}"
    else:
        remedy = f"A series cannot be split over more than one {partition}: save it as one file, sorted by time"
    return f"The rows are {panel_spec}, and there are over {MAX_IN_MEMORY_CELL_COUNT:,} cells. {remedy}."


def _detect_panel_schema(table: PartitionedTable, sample: Sample, method: MethodSpec, settings: FitSettings) -> Schema:
    """Return the schema with the most panel columns. A uniform sample lacks close neighbours, which the head has."""
    searches: list[Search] = ["panel", "soft_limits"] if method.finds_limits else ["panel"]
    frames = [sample.rows] if sample.tails is None else [sample.rows, table.read_head()]
    schemas = (detect_structures(frame, DetectionOptions(settings, searches)).schema for frame in frames)
    return max(schemas, key=lambda schema: len(schema.panel_spec.column_indices) if schema.panel_spec else 0)
