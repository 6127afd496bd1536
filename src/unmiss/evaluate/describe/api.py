"""Where a table's gaps are, and what they depend on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from unmiss.evaluate.describe.dependence import absence_predictors, missing_together
from unmiss.evaluate.describe.findings import Findings
from unmiss.evaluate.describe.mcar_test import little_test
from unmiss.evaluate.describe.page import description_page, remarks, where
from unmiss.evaluate.describe.scan import scan
from unmiss.forks import fork_safe
from unmiss.parameters import Columns, MissingValues, Seed, TableLike
from unmiss.report.result import Report
from unmiss.report.wording import records
from unmiss.seeding import seed_from
from unmiss.structure.base import tabulate_structures
from unmiss.structure.censoring.messages import get_limit_records
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.settings import ColumnSettings

_MOST_PATTERNS = 100
_MOST_PAIRS = 1_000


class Description(Report):
    """The gaps of a table. Tables are frames of the input's library.

    Attributes
    ----------
    n_rows, n_columns, n_missing, n_complete_rows, n_patterns : int
    columns : table
        Per column: `column`, `kind`, `n_missing`, `share`, and a `note` if its gaps may mean "does not apply".
    rows : table
        For each `n_missing` in a row, the `n_rows` that have it.
    patterns : table
        The 100 commonest sets of missing `columns`, with their `n_missing`, `n_rows` and `share`.
    together : table
        Up to 1,000 pairs, `column` and `other`, whose gaps coincide, with the `correlation` of their gaps.
    predictors : table
        For each `column` whose gaps another predicts: that `predictor`, its `strength` (Cramér's V) and adjusted
        `p_value`, and the `rate` of gaps in the rows `where` they gather beside the `other_rate`.
    little : LittleTest or None
        Little's test of MCAR: `statistic`, `df` and `p_value`.
    codes : table
        Each `column` and `value` that may stand for a gap, with its `count`. A `high` one may be a real cap.
    rules : table
        The rules that the rows obey, as in `Imputer.rules_`.
    structures : table
        What was detected, as in `Imputer.structures_`.
    links : dict
        The `group`, `time` and `period` that seem to link the rows. Each may be None.
    limits : list of dict
        Each limit of detection: its `kind`, "soft", "per_feature" or "stated", and its `columns`.
    outages : table
        For each `column` of a series, longest first: the `n_rows` of its longest run of gaps, and its `first_row`.
    n_absent_rows : int or None
        The rows that a regular series or a schedule of visits lacks. None if the table is neither.
    stuck : table
        Each `column` that repeats a frozen value, in `n_rows` from `first_row`.
    reading : list of str
        The findings in plain words.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.describe(pets).n_complete_rows
    38
    """

    def __init__(self, findings: Findings) -> None:
        gap_counts = findings.scan.gap_counts
        self.n_rows, self.n_columns, self.n_patterns = gap_counts.n_rows, gap_counts.n_columns, gap_counts.n_patterns
        self.n_missing, self.n_complete_rows = int(gap_counts.by_column.sum()), int(gap_counts.by_row[0])
        self.little = findings.little
        self.links = (findings.scan.links or PanelSpec([], [], [])).to_dict()
        self.limits = get_limit_records(findings.scan.sample.schema)
        absent_rows = findings.scan.series.absent_rows
        self.n_absent_rows = None if absent_rows is None else len(absent_rows)
        self._tables = _tables(findings)
        frames = map(findings.scan.sample.frame.build_table, self._tables.values())
        self.columns, self.rows, self.patterns, self.together, self.predictors, *more = frames
        self.codes, self.rules, self.structures, self.outages, self.stuck = more
        super().__init__(description_page(findings))

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON can hold it.

        Returns
        -------
        dict

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> unmiss.describe(pets).to_dict()["n_missing"]
        2
        """
        counts = ("n_rows", "n_columns", "n_missing", "n_complete_rows", "n_patterns", "n_absent_rows")
        names = (*counts, "links", "limits", "reading")
        tables = {name: records(table) for name, table in self._tables.items()}
        return {name: getattr(self, name) for name in names} | {"little": self.little and vars(self.little)} | tables


@fork_safe
def describe(
    table: TableLike | Iterator[TableLike],
    *,
    exclude: Columns = None,
    categorical: Columns = None,
    numeric: Columns = None,
    missing_values: MissingValues = None,
    keep: MissingValues = None,
    random_state: Seed = 0,
) -> Description:
    """Count a table's gaps by column, row and pattern, and find what they depend on.

    Counts are exact. Kinds and tests use a random sample of a table with more than 20,000 rows, or fewer if it is wide.

    Parameters
    ----------
    table : pandas, polars or pyarrow table, an array, or an iterator of any of these
        An iterator of consecutive batches is read once, so the whole need not fit in memory.
    exclude : names of columns, optional
        Count their gaps, but keep their values out of the tests.
    categorical, numeric, missing_values, keep, random_state
        As for `unmiss.Imputer`.

    Returns
    -------
    Description
        It prints as a report, and has the counts and findings as tables.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.describe(pets).columns.select("column", "n_missing").rows()
    [('legs', 0), ('pet', 2)]
    """
    settings = ColumnSettings(
        categorical=categorical, numeric=numeric, exclude=exclude, missing_values=missing_values, keep=keep
    )
    return Description(investigate(table, settings, random_state))


def investigate(table: Any, settings: ColumnSettings, random_state: Any) -> Findings:
    seed = seed_from(random_state)
    scanned = scan(table if isinstance(table, Iterator) else [table], settings, seed)
    sample = scanned.sample
    with threadpool_limits(1):  # The matrices are small, and threads would only wait for each other.
        together, little = missing_together(sample.missing_mask), little_test(sample, seed)
        return Findings(scanned, *absence_predictors(sample), together, little)


def _tables(findings: Findings) -> dict[str, dict[str, Any]]:
    gap_counts, sample, together = findings.scan.gap_counts, findings.scan.sample, findings.together
    names, predictors, codes = sample.names, findings.predictors, sample.suspected_codes
    patterns, counts = gap_counts.commonest_patterns(_MOST_PATTERNS)
    pairs, outages = together.pairs[:_MOST_PAIRS], findings.scan.outages
    longest = outages.ranked()
    return {
        "columns": {
            "column": names,
            "kind": findings.scan.kinds,
            "n_missing": gap_counts.by_column,
            "share": gap_counts.by_column / gap_counts.n_rows,
            "note": remarks(sample),
        },
        "rows": {"n_missing": np.flatnonzero(gap_counts.by_row), "n_rows": gap_counts.by_row[gap_counts.by_row > 0]},
        "patterns": {
            "columns": [[str(names[j]) for j in np.flatnonzero(pattern)] for pattern in patterns],
            "n_missing": patterns.sum(axis=1),
            "n_rows": counts,
            "share": counts / gap_counts.n_rows,
        },
        "together": {
            "column": [names[j] for j in pairs[:, 0]],
            "other": [names[j] for j in pairs[:, 1]],
            "correlation": together.correlations[:_MOST_PAIRS],
        },
        "predictors": {
            "column": [names[found.column] for found in predictors],
            "predictor": [names[found.predictor] for found in predictors],
            "where": [where(sample, found) for found in predictors],
        }
        | {
            field: np.array([getattr(found, field) for found in predictors], float)
            for field in ("rate", "other_rate", "strength", "p_value")
        },
        "codes": {field: [getattr(code, field) for code in codes] for field in ("column", "value", "count", "high")},
        "rules": findings.scan.rules.to_columns(),
        "structures": tabulate_structures(findings.scan.structures),
        "outages": {
            "column": [names[j] for j in longest],
            "n_rows": outages.lengths[longest],
            "first_row": outages.starts[longest],
        },
        "stuck": {
            field: [getattr(sensor, field) for sensor in findings.scan.series.stuck_sensors]
            for field in ("column", "n_rows", "first_row")
        },
    }
