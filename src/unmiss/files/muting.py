"""Silence compiled readers, which print a panic on a damaged file."""

import os
from contextlib import ExitStack, suppress

from unmiss.parallel import SharedSetting

_STDERR = 2


@SharedSetting
def muted() -> ExitStack:
    """Discard what is written to the standard error descriptor, if the process has one."""
    undo = ExitStack()
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        undo.callback(os.close, saved := os.dup(_STDERR))
        undo.callback(os.dup2, saved, _STDERR)
        os.dup2(nowhere.fileno(), _STDERR)
    return undo
