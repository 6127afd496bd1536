"""`unmiss check`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from unmiss.cli.options import AsJson, InputPath, Jobs, Reading, ReportPath
from unmiss.cli.results import show
lazy from unmiss.jobs.checking import check_file

DRIFT_EXIT_STATUS = 3  # Bad input gives 2, and Python gives 1 for an unexpected failure.


def check(
    source: InputPath,
    reading: Reading,
    model: Annotated[Path, Option(metavar="FILE", help="A model that `unmiss fit` saved.")],
    report: ReportPath = None,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Test whether new rows are like those that a model was fitted on. The exit status is 3 if not."""
    result, notes = check_file(reading.request(source), model, report, jobs)
    show(result, notes, report, as_json)
    if result.has_drifted:
        raise Exit(DRIFT_EXIT_STATUS)
