"""Run the command in the test's own process."""

import contextlib
import io
import json
from types import SimpleNamespace

import pytest

from unmiss.cli import main


def invoke(*arguments, status=0):
    """What a command printed, as `out` and `err`."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert stop.value.code == status, err.getvalue()
    return SimpleNamespace(out=out.buffer.getvalue().decode(), err=err.getvalue())


def run(*arguments, status=0):
    """The summary of a command that succeeds, or the message of one that fails."""
    printed = invoke(*arguments, "--json", status=status)
    return printed.err if status else json.loads(printed.out)


def n_filled(summary):
    return {column["column"]: column["n_filled"] for column in summary["columns"] if column["n_filled"]}
