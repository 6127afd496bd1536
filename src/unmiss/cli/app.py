"""The list of commands, and the one place where a failure becomes a message."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Annotated

import typer

import unmiss
from unmiss.cli.ampute import ampute
from unmiss.cli.analyze import analyze
from unmiss.cli.check import check
from unmiss.cli.compare import compare
from unmiss.cli.describe import describe
from unmiss.cli.example import example
from unmiss.cli.fill import fill, fit
from unmiss.cli.options import with_option_groups
from unmiss.cli.screen import screen
from unmiss.cli.summarize import summarize
from unmiss.cli.terminal import say
from unmiss.errors import InputError
from unmiss.passwords import mask_arguments

_OBJECTS_PER_COLLECTION = 100_000

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich would double the time that --help takes.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

for command in (fill, fit, check, analyze, summarize, describe, compare, ampute, screen, example):
    app.command()(with_option_groups(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"unmiss {unmiss.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """See the gaps in a table, fill them, know how far to trust the result, and find the columns that matter."""


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # The process is ours. Searching the libraries' many objects for cycles would take a fifth of a short job.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    usual = signal.signal(signal.SIGTERM, _terminate) if threading.current_thread() is threading.main_thread() else None
    try:
        with mask_arguments(sys.argv[1:] if arguments is None else arguments) as masked_arguments:
            app(masked_arguments, prog_name="unmiss")
    except InputError as error:
        _fail(str(error))
    except MemoryError:
        _fail("There is not enough memory for this table. Try a sample of its rows, or fewer columns.")
    except BrokenPipeError:
        _discard_output()  # The reader has what it wanted.
    except OSError as error:
        place = f"Cannot use {str(error.filename)[:200]}" if error.filename else "Cannot write the output"
        _fail(f"{place}: {error.strerror or error}.")
    except SystemExit as stop:
        if stop.code in (130, 143):
            say("Interrupted. Files that were not finished have been left as they were.")
        raise
    finally:
        if usual is not None:
            signal.signal(signal.SIGTERM, usual)


def _terminate(number: int, _: object) -> None:
    """Unwind as for Ctrl-C, so that drafts are removed."""
    sys.exit(128 + number)


def _fail(message: str) -> None:
    say(f"Error: {message}")
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    sys.exit(2)


def _discard_output() -> None:
    """Python would complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
