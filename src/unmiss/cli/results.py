"""Print a result that is a command's whole output."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from unmiss.cli.terminal import say, say_json
from unmiss.errors import InputError


def show(result: Any, notes: list[str], report: Path | None, as_json: bool, *, aside: bool = False) -> None:
    """The result goes to standard output unless it is `aside`, and notes on reading the file to standard error."""
    if report:
        result.to_html(report)
    if as_json:
        say_json(result.to_dict() | {"notes": notes})
        return
    for note in notes:
        say(note)
    encoding = sys.stdout.encoding or "utf-8"
    print(
        str(result).encode(encoding, "backslashreplace").decode(encoding),
        file=sys.stderr if aside else sys.stdout,
        flush=True,
    )
    if report:
        say(f"Wrote {report}.")


def check_table_outputs(destinations: Collection[str | None], as_json: bool) -> None:
    if as_json and "-" in destinations:
        raise InputError("--json and --output cannot go to the same place. Name a file for the table.")


def show_with_tables(
    result: Any, notes: list[str], report: Path | None, as_json: bool, destinations: Collection[str | None]
) -> None:
    """Show a result whose tables were written to `destinations`, and name those files."""
    show(result, notes, report, as_json, aside="-" in destinations)
    for destination in destinations:
        if destination not in (None, "-") and not as_json:
            say(f"Wrote {destination}.")
