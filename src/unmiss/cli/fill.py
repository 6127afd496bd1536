"""`unmiss fill` and `unmiss fit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from unmiss.cli.options import (
    AsJson,
    InputPath,
    Jobs,
    Linking,
    Only,
    OutputPath,
    OutputTableName,
    Planning,
    Predicting,
    Reading,
    ReportPath,
    Rules,
    Seed,
    ShiftTexts,
    Transpose,
    select_destination,
    shifts,
)
from unmiss.cli.summaries import say_columns, say_filled
from unmiss.cli.terminal import say, say_json
from unmiss.impute.registry import NAMES
from unmiss.progress import progress_bar
lazy from unmiss.jobs.dispatch import run_fill
lazy from unmiss.jobs.filling import Outputs
lazy from unmiss.jobs.fitting import FitOptions, save_model

MethodName = Annotated[str | None, Option(metavar="M", help=f"One of: {', '.join(NAMES)}.")]


def fill(
    source: InputPath,
    reading: Reading,
    rules: Rules,
    linking: Linking,
    predicting: Predicting,
    planning: Planning,
    output: OutputPath = None,
    output_table: OutputTableName = None,
    method: MethodName = None,
    model: Annotated[Path | None, Option(metavar="FILE", help="Apply a model that `unmiss fit` saved.")] = None,
    only: Only = None,
    transpose: Transpose = False,
    report: ReportPath = None,
    cells: Annotated[str | None, Option(metavar="FILE", help="Also write how sure each fill is.")] = None,
    level: Annotated[float, Option(metavar="P", help="The coverage of the intervals in --cells.")] = 0.9,
    min_probability: Annotated[
        float | None, Option(metavar="P", help="Leave a label unfilled if its probability is lower.")
    ] = None,
    draws: Annotated[int | None, Option(metavar="M", help="Write M plausible fills, stacked, for inference.")] = None,
    formula: Annotated[str | None, Option(metavar="F", help="With --draws: the analysis to come.")] = None,
    shift: ShiftTexts = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Fill a folder of Parquet files on this Dask cluster.")
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Fill a table's gaps, and say how far to trust each column."""
    outputs = Outputs(select_destination(source, output, output_table), cells, level, report)
    request = reading.request(source, only, rules, linking, predicting, transposed=transpose)
    options = FitOptions(seed=seed, n_jobs=jobs, min_probability=min_probability)
    with progress_bar(None) as progress:
        summary = run_fill(
            request,
            outputs,
            options,
            progress,
            method=method,
            model=model,
            draws=draws,
            formula=formula,
            shift=shifts(shift),
            plan=planning.get_settings(),
            scheduler=scheduler,
        )
    if as_json:
        say_json(summary.to_dict() | {"output": str(outputs.table)}, table_on_stdout="-" in (outputs.table, cells))
    else:
        say_filled(summary, str(outputs.table))


def fit(
    source: InputPath,
    reading: Reading,
    rules: Rules,
    linking: Linking,
    predicting: Predicting,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="Where to save the model.")],
    method: MethodName = None,
    only: Only = None,
    transpose: Transpose = False,
    seed: Seed = 0,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Learn from a table and save the model, for `fill --model`."""
    request = reading.request(source, only, rules, linking, predicting, transposed=transpose)
    with progress_bar(None) as progress:
        summary = save_model(
            request, output, FitOptions(method or "default", seed, jobs, fills_new_rows=True), progress
        )
    if as_json:
        say_json(summary.to_dict() | {"output": str(output)})
        return
    say_columns(summary, summary.columns, filled=False)
    say(f"Saved the model to {output}. It may hold rows of the table, so share it as you would the table.")
