"""`unmiss ampute`."""

from typing import Annotated

from typer import Option

from unmiss.cli.options import AsJson, InputPath, Only, OutputPath, OutputTableName, Reading, Seed, select_destination
from unmiss.cli.terminal import say, say_json
from unmiss.errors import listing
lazy from unmiss.jobs.evaluating import ampute_file


def ampute(
    source: InputPath,
    reading: Reading,
    output: OutputPath = None,
    output_table: OutputTableName = None,
    rate: Annotated[float, Option(metavar="R", help="The share of observed cells to hide.")] = 0.2,
    mechanism: Annotated[
        str,
        Option(
            metavar="mcar|mar|mnar|runs",
            help="Gaps depend on nothing, another column or their own value, or come in runs.",
        ),
    ] = "mcar",
    only: Only = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Hide some of a table's cells on purpose, to test how well they are filled."""
    destination = select_destination(source, output, output_table, "amputed")
    summary = ampute_file(reading.request(source, only), destination, rate, mechanism, seed)
    if as_json:
        say_json(summary | {"output": str(destination)}, table_on_stdout=destination == "-")
        return
    for note in summary["notes"]:
        say(note)
    if summary["drivers"]:
        say(f"The gaps depend on {listing(dict.fromkeys(summary['drivers'].values()))}.")
    if summary["untouched"]:
        say(f"Nothing was hidden in {listing(summary['untouched'])}.")
    place = "standard output" if destination == "-" else destination
    say(f"Hid {summary['n_hidden']:,} of {summary['n_observed']:,} cells under {mechanism.upper()}. Wrote {place}.")
