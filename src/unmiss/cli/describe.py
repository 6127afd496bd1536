"""`unmiss describe`."""

from unmiss.cli.options import AsJson, InputPath, Reading, ReportPath, Seed, Transpose
from unmiss.cli.results import show
lazy from unmiss.jobs.evaluating import describe_file
lazy from unmiss.jobs.inputs import check_report
lazy from unmiss.progress import progress_bar


def describe(
    source: InputPath,
    reading: Reading,
    transpose: Transpose = False,
    report: ReportPath = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Show where a table's gaps are, and what they depend on."""
    check_report(source, report)
    with progress_bar(None) as progress:
        description, notes = describe_file(reading.request(source, transposed=transpose), seed, progress)
    show(description, notes, report, as_json)
