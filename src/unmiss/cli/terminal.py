"""Words for the person at the terminal, on standard error, or JSON for a script."""

import json
import sys
from collections.abc import Collection, Sequence
from typing import Any

lazy from unmiss.report.text import aligned
lazy from unmiss.report.wording import printable


def say(text: str = "") -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def say_table(rows: Sequence[Sequence[object]], right: Collection[int] = ()) -> None:
    """Print rows in aligned columns; those in `right` are flush right."""
    say("\n".join(aligned([[printable(cell) for cell in row] for row in rows], right)))


def say_json(summary: Any, *, table_on_stdout: bool = False) -> None:
    print(
        json.dumps(summary, indent=2, allow_nan=False), file=sys.stderr if table_on_stdout else sys.stdout, flush=True
    )
