"""`unmiss example`."""

from typing import Annotated

from typer import Option

from unmiss.cli.options import OutputPath, Seed
lazy from unmiss.example import example_series, example_table
lazy from unmiss.files import write_frame


def example(
    output: OutputPath = None,
    rows: Annotated[int, Option(min=10, max=20_000_000, metavar="N", help="How many rows.")] = 1_000,
    seed: Seed = 0,
    series: Annotated[bool, Option("--series", help="Hourly meter readings, in place of the survey.")] = False,
) -> None:
    """Write a made-up survey with gaps, to try the other commands on."""
    write_frame((example_series if series else example_table)(rows, seed), output or "-")
