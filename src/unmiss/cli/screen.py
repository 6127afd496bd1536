"""`unmiss screen`."""

import math
from typing import Annotated

from typer import Option

from unmiss.cli.options import AsJson, InputPath, Jobs, OutputPath, Reading, ReportPath, Seed, names, table_destination
from unmiss.cli.terminal import say, say_json, say_table
from unmiss.screen.settings import METHODS, Settings
lazy from unmiss.jobs.screening import run_screen
lazy from unmiss.screen.result import ScreenResult

_MOST_LINES = 10


def screen(
    source: InputPath,
    reading: Reading,
    target: Annotated[str, Option(metavar="COL", help="The class, a number to slice, or a survival time.")],
    output: OutputPath = None,
    event: Annotated[str | None, Option(metavar="COL", help="For a survival time: 1 if it ended, 0 if not.")] = None,
    covariates: Annotated[list[str] | None, Option(metavar="COLS", help="Allow for these, such as a batch.")] = None,
    reference: Annotated[str | None, Option(metavar="CLASS", help="Measure effects from this class.")] = None,
    no_presence: Annotated[bool, Option("--no-presence", help="Do not count gaps as evidence.")] = False,
    groups: Annotated[str | None, Option(metavar="FILE", help="A .gmt file, or two columns: name and group.")] = None,
    transpose: Annotated[bool, Option("--transpose", help="The variables are in rows, as genes often are.")] = False,
    keep_top: Annotated[str | None, Option(metavar="FILE", help="Also write the table of kept columns.")] = None,
    top: Annotated[str | None, Option(metavar="N|ratio", help="How many groups to keep; by default n / ln n.")] = None,
    fdr: Annotated[float | None, Option(metavar="Q", help="Keep the groups under this false discovery rate.")] = None,
    method: Annotated[str, Option(metavar="M", help=f"One of: {', '.join(METHODS)}.")] = "default",
    slices: Annotated[int | None, Option(metavar="N", help="Cut a numeric target into this many classes.")] = None,
    driver: Annotated[list[str] | None, Option(metavar="COLS", help="Complete columns that drive the gaps.")] = None,
    report: ReportPath = None,
    seed: Seed = 0,  # Nothing here is random, but a script may pass it to every command.
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Rank columns, or groups of them, by their association with a target."""
    count = int(top) if top is not None and top.isdecimal() else top
    settings = Settings(
        method=method,
        top=count,
        fdr=fdr,
        slices=slices,
        covariates=list(names(covariates)),
        reference=reference,
        presence=not no_presence,
        drivers=names(driver) or None,
        n_jobs=jobs,
    )
    destination = table_destination(source, output, tag="ranking")
    job = run_screen(reading.request(source), target, event, groups, transpose, settings, destination, keep_top, report)
    if as_json:
        say_json(job.summary() | {"output": destination}, table_on_stdout="-" in (destination, keep_top))
        return
    _say_result(job.result)
    for what, place in (("the ranking", destination), ("the kept columns", keep_top)):
        if place is not None:
            say(f"Wrote {what} to {'standard output' if place == '-' else place}.")


def _say_result(result: ScreenResult) -> None:
    figures = {"score": result.scores.round(6)} | (
        {"p": result.p_values, "q": result.q_values} if result.has_p_values else {}
    )
    rows = [
        [
            group,
            *(f"{values[rank]:.3g}" for values in figures.values()),
            "" if math.isnan(effect := result.effects[rank]) else f"{effect:+.3g}",
            result.directions[rank] or "",
            "kept" * (rank < result.n_kept),
        ]
        for rank, group in enumerate(result.groups[:_MOST_LINES])
    ]
    say_table([["best", *figures, "effect", "direction", ""], *rows], right=range(1, len(figures) + 2))
    say()
    for line in result.summary():
        say(line)
