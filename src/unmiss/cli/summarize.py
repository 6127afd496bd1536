"""`unmiss summarize`."""

from typing import Annotated

from typer import Option

from unmiss.cli.options import AsJson, InputPath, Jobs, Linking, Reading, ReportPath, Rules, Sampling, Seed, names
from unmiss.cli.results import check_table_outputs, show_with_tables
from unmiss.progress import progress_bar
lazy from unmiss.inference.analysis_plan import AnalysisPlan
lazy from unmiss.inference.imputations import DrawOptions
lazy from unmiss.jobs.analyzing import summarize_file


def summarize(
    source: InputPath,
    reading: Reading,
    rules: Rules,
    linking: Linking,
    sampling: Sampling,
    by: Annotated[list[str] | None, Option(metavar="COLS", help="The groups, such as a trial's arms.")] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="COLS", help="Those to summarize; by default all numbers and categories.")
    ] = None,
    draws: Annotated[int, Option(metavar="M", help="How many plausible fills to pool.")] = 20,
    level: Annotated[float, Option(metavar="P", help="The coverage of the intervals in --json.")] = 0.95,
    no_detect: Annotated[bool, Option("--no-detect", help="Draw with no detector, and no search for a model.")] = False,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="OUT", help="Also write the table, as to a spreadsheet.")
    ] = None,
    report: ReportPath = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Make a paper's Table 1: each column by group, as observed and after multiple imputation."""
    check_table_outputs([output], as_json)
    request = reading.request(source, None, rules, linking)
    options = DrawOptions(draws, seed, jobs, plan=AnalysisPlan(detect=not no_detect, **sampling.get_settings()))
    with progress_bar(None) as progress:
        result, notes = summarize_file(request, names(by), names(columns), level, output, report, options, progress)
    show_with_tables(result, notes, report, as_json, [output])
