"""The protocol of a detector, its input, and the record by which it reports a decision."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from unmiss.arrays import Array
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.kinds import Source
from unmiss.table.schema import Schema
from unmiss.table.settings import ColumnSettings, ResolvedSettings, StatedSettings
from unmiss.table.table import Table
from unmiss.table.tails import Tails

type Search = Literal["soft_limits", "panel", "rules", "transforms", "circular"]
ALL_SEARCHES: frozenset[Search] = frozenset(("soft_limits", "panel", "rules", "transforms", "circular"))


@dataclass(frozen=True)
class Structure:
    """A decision about `columns`. The fields are public, as the columns of `structures_` and as JSON keys.

    `source` is None if the model file is of a format that did not record it. `override` names an option.
    """

    kind: str
    columns: list[str]
    source: Source | None
    description: str
    override: str


@dataclass(frozen=True)
class DetectionOptions:
    """The user's `settings`, and what the caller will do with the result."""

    settings: ColumnSettings = field(default_factory=ColumnSettings)
    searches: Collection[Search] = ALL_SEARCHES  # The optional searches to run. The other detectors always run.
    purpose: Literal["prediction", "inference"] = "prediction"
    is_model_input: bool = False  # Every column that can be a feature is filled, as for `encode=True`.
    needs_row_order: bool = False  # If no time is found, the order of the rows stands in for one.
    tails: Mapping[int, Tails] | None = None  # If the rows are a sample: the whole table's extremes, by column index.
    added_mask: Array | None = None  # The rows that `add_rows` inserted, whose missing cells all apply.
    outcome_indices: Collection[int] = ()  # The outcome of an analysis, which is not taken for a time.
    fixed_effect_indices: Collection[int] = ()  # Columns with a term in an analysis that has no random term.

    @property
    def detects(self) -> bool:
        """Whether to look for any structure that the `settings` do not state."""
        return not isinstance(self.settings, StatedSettings)

    def runs_search(self, search: Search) -> bool:
        return self.detects and search in self.searches


@dataclass
class Detection:
    """The structure detected so far. Each detector updates it in turn."""

    table: Table
    options: DetectionOptions
    settings: ResolvedSettings
    rules: RuleSet = field(default_factory=RuleSet)
    _base_table: Table | None = None
    _encoding: tuple[list[Any], Array] | None = None

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @property
    def base_table(self) -> Table:
        """The table as it was at `save_base_table`: with independent rows and without transforms."""
        return self._base_table or self.table

    @property
    def encoded_values(self) -> Array:
        """`table.encode()`, which is computed again only after the schema's columns have been replaced."""
        if self._encoding is None or self._encoding[0] is not self.schema.columns:
            self._encoding = self.schema.columns, self.table.encode()
        return self._encoding[1]

    def update_schema(self, **changes: Any) -> None:
        self.table = self.table.replace_schema(**changes)

    def save_base_table(self) -> None:
        self._base_table = self.table


class Detector(Protocol):
    """Finds one family of structures. `detect.DETECTORS` lists the detectors in the order in which they run."""

    def detect(self, detection: Detection) -> None:
        """Apply the user's settings, search the data, and record the result in `detection`."""

    def describe(self, schema: Schema, rules: RuleSet) -> Iterable[Structure]:
        """Report the recorded result. It reads only what a model file holds, so a loaded model reports the same."""


def get_column_names(schema: Schema, column_indices: Iterable[int]) -> list[str]:
    return [str(schema.columns[index].name) for index in column_indices]


def merge_structures(structures: Iterable[Structure]) -> list[Structure]:
    """Combine the structures that differ only in their columns."""
    columns_by_decision: dict[tuple[Any, ...], list[str]] = {}
    for structure in structures:
        decision = structure.kind, structure.source, structure.description, structure.override
        columns_by_decision.setdefault(decision, []).extend(structure.columns)
    return [
        Structure(kind, columns, source, description, override)
        for (kind, source, description, override), columns in columns_by_decision.items()
    ]


def tabulate_structures(structures: Sequence[Structure]) -> dict[str, list[Any]]:
    """Return the columns of `structures_`."""
    return {name: [getattr(structure, name) for structure in structures] for name in Structure.__annotations__}
