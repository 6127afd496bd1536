"""Replace a file in one step, so that a failure leaves the old one whole."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from unmiss.errors import InputError
from unmiss.parallel import SharedSetting


def real_path(path: str | os.PathLike[str]) -> Path:
    """Where a path leads, whether or not a file is there. A loop of links or an overlong name is refused."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.stat(path)
    except OSError as error:
        raise InputError(f"Cannot use {str(path)[:200]}: {error.strerror}.") from error
    return Path(os.path.realpath(path))


@contextmanager
def as_private_as(source: str | os.PathLike[str] | None) -> Iterator[None]:
    """Let nobody read a new file or folder who cannot read `source`, or a file in it."""
    path, denied = real_path(source or os.devnull), 0
    for own in (path, *path.rglob("*")) if path.is_dir() else [path] if path.is_file() else ():
        with suppress(OSError):
            found = own.stat()
            others = found.st_mode & stat.S_IROTH
            group = found.st_mode & stat.S_IRGRP and (others or found.st_gid == getattr(os, "getegid", int)())
            denied |= (0 if others else stat.S_IRWXO) | (0 if group else stat.S_IRWXG)
    with _denying(denied) if denied else nullcontext():
        yield


@SharedSetting
def _denying(permissions: int) -> ExitStack:
    undo, usual = ExitStack(), os.umask(0o077)
    os.umask(usual | permissions)
    undo.callback(os.umask, usual)
    return undo


@contextmanager
def replacing(destination: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield a path beside the destination, and rename it into place if the block succeeds.

    A private file is readable by its owner alone; any other keeps the permissions of the file it replaces.
    """
    named = Path(destination)
    if named.is_dir():
        raise InputError(f"Cannot write {named}: it is a folder.")
    if named.exists() and not named.is_file():
        yield named  # A device or a pipe must be written to, not replaced.
        return
    target = real_path(named)
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name[-40:]}")
    try:
        draft.touch(mode=0o600 if private else 0o666, exist_ok=False)
        if target.exists() and not private:
            shutil.copymode(target, draft)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {named}: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)
