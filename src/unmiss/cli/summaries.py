"""Tell the person at the terminal what a fill or a fit did."""

from unmiss.cli.terminal import say, say_table
lazy from unmiss.jobs.summary import ColumnSummary, Summary
lazy from unmiss.report.structures import list_structure_rows

_MOST_LINES, _FEW_LINES = 40, 5


def say_filled(summary: Summary, destination: str) -> None:
    columns = [column for column in summary.columns if column.n_missing]
    missing, filled = sum(column.n_missing for column in columns), sum(column.n_filled for column in columns)
    place = "standard output" if destination == "-" else destination
    say_columns(summary, columns, filled=True)
    if summary.draws:
        say(f"Wrote the table and {summary.draws} draws of its {filled:,} gaps to {place}, one below another.")
        return
    done = f"Filled {filled:,} of {missing:,} gaps" if missing else "Found no gaps"
    say(f"{done} in {summary.rows:,} rows. Wrote {place}.")
    if uncertain_count := sum(column.n_uncertain for column in columns):
        say(f"Labels left because their probability is below --min-probability: {uncertain_count:,}.")
    if any(column.may_not_apply for column in columns):
        say("To fill a column that was left, name it in --only.")
    if filled:
        say("These are best guesses. For p-values and confidence intervals, use --draws 20.")


def say_columns(summary: Summary, columns: list[ColumnSummary], filled: bool) -> None:
    for note in (notes := summary.sentences):
        say(note)
    if summary.structures:
        if notes:
            say()
        say_table(list_structure_rows(summary.structures))
    if not columns:
        return
    # Columns that were left come first if some must be cut: they are the ones that need a decision.
    alike = summary.under_soft_limits
    ranks = [(own.n_filled > 0, own.column.name in alike, -own.n_missing) for own in columns]
    others = sum(own.column.name not in alike for own in columns)
    most = min(_MOST_LINES, others + _FEW_LINES) if len(alike) > _MOST_LINES else _MOST_LINES
    urgent = sorted(range(len(columns)), key=ranks.__getitem__)
    rows = [["column", "kind", "gaps", "error", "line", "mean/mode", "action" if filled else ""]]
    for own in (columns[j] for j in sorted(urgent[:most])):
        tested = own.n_filled or not own.n_missing
        errors = [
            _error(own.column.kind, e) if tested else ""
            for e in (own.error, own.interpolation_error, own.baseline_error)
        ]
        if own.relative_error is not None and tested:
            errors[0] += f" (±{own.relative_error:.{int(own.relative_error < 0.0995)}%})"
        action = own.action if filled or not own.column.is_encoded or own.n_missing > own.n_filled == 0 else ""
        rows.append([str(own.column.name), own.column.kind, f"{own.n_missing:,}", *errors, action])
    shown = [k for k in range(7) if k not in (3, 4, 5) or any(row[k] for row in rows[1:])]
    if notes or summary.structures:
        say()
    say_table([[row[k] for k in shown] for row in rows], right=set(range(2, len(shown) - 1)))
    if len(columns) > most:
        say(f"... and {len(columns) - most:,} more columns; --json lists them all.")
    say()
    if 3 in shown:
        say("Error is how far off a fill typically is (RMSE), or how often a label is wrong, on held-out cells.")
    if 3 in shown and alike:
        say("No held-out cell is like one below a detection limit, so there it is the error that the model expects.")
    if 4 in shown:
        say("Line is the error of a straight line between neighbours, or of carrying a label forward.")
    if any("±" in row[3] for row in rows):
        say("Where values differ greatly in size, half of the fills are within the percentage shown.")


def _error(kind: str, error: float | None) -> str:
    if error is None:
        return ""
    if kind in ("category", "boolean"):
        return f"{error:.0%}"
    return (f"{error:,.0f}" if 100 <= error < 1e12 else f"{error:.3g}") + {"date": " days", "time": " s"}.get(kind, "")
