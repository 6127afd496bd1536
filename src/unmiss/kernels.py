"""Compile numeric loops with Numba, under a disk cache that can fail without harm."""

import hashlib
import pickle
import re
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import llvmlite
import numpy as np
from numba import njit, types
from numba.core.caching import FunctionCache, IndexDataCacheFile

_LONGEST_WAIT = 20  # seconds
_IMPORT = re.compile(r"^(?:from|import) ([\w.]+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)
# Reordered sums let loops use vector instructions. The other fast-math flags would break tests for NaN.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel[Function: Callable[..., Any]](function: Function, *, allocates: bool = True) -> Function:
    """Compile a function on first use, cache it on disk if that is possible, and release the GIL while it runs."""
    compiled = _compiled(function, nogil=True, _nrt=allocates)
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        compiled._cache = FunctionCache(function)
        files = compiled._cache._cache_file
        files.__class__ = _CheckedFiles
        files._source_stamp = files._source_stamp, _hash_dependencies(function.__module__)
    return cast(Function, compiled)


def bare_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that allocates nothing. It need not count references, and so compiles and runs sooner."""
    return kernel(function, allocates=False)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """A part of a bare kernel, which Python cannot call."""
    return cast(Function, _compiled(function, _nrt=False, no_cpython_wrapper=True))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function into the kernels that call it."""
    return cast(Function, _compiled(function, forceinline=True, no_cpython_wrapper=True))


@contextmanager
def compiling_ahead(compiled: Any, rehearse: Callable[[], object], threads: int) -> Iterator[None]:
    """If a kernel is not yet cached, let another process `rehearse` it meanwhile: Numba compiles on one core only."""
    files, helper = getattr(compiled._cache, "_cache_file", None), None
    can_help = threads > 1 and Path(sys.executable or "").name.lower().startswith("python")  # not embedded
    if files and can_help and not (compiled.signatures or files.helper or files._load_index()):
        code = f"import sys; sys.path[:] = sys.argv[1:]; import {rehearse.__module__} as own; own.{rehearse.__name__}()"
        with suppress(OSError):
            quiet = subprocess.DEVNULL
            helper = files.helper = subprocess.Popen(
                [sys.executable, "-c", code, *sys.path], stdin=quiet, stdout=quiet, stderr=quiet
            )
    try:
        yield
    finally:
        if helper:
            helper.kill()
            helper.wait()


@cache
def _hash_dependencies(module_name: str) -> bytes:
    """Hash the sources of a module and of all modules of its package that it imports, and the toolchain's versions.

    Numba hashes only the kernel's own file, although it compiles imported functions and constants into the kernel.
    """
    digest = hashlib.sha256(f"{llvmlite.__version__} {np.__version__}".encode())
    module_names = [module_name, __name__]
    for name in module_names:  # The list grows during the loop.
        source_hash, imported_names = _scan_module(name)
        digest.update(source_hash)
        module_names += [imported for imported in imported_names if imported not in module_names]
    return digest.digest()


@cache
def _scan_module(module_name: str) -> tuple[bytes, list[str]]:
    """Return the hash of a module's source, and the loaded modules of its package that it imports."""
    try:
        source = Path(sys.modules[module_name].__file__ or "").read_bytes()
    except KeyError, AttributeError, OSError:  # A frozen application has no sources: Numba hashes its executable.
        return b"", []
    names = set()
    for parent, members in _IMPORT.findall(source.decode()):
        if parent.partition(".")[0] == module_name.partition(".")[0]:
            names |= {parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))}
    return hashlib.sha256(source).digest(), sorted(names & sys.modules.keys())


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Numba would compile a function again for each constant that a kernel passes to it."""
    compiled: Any = njit(**_OPTIONS, **options)(function)
    template = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template(tuple(map(types.unliteral, kinds)), named)
    return compiled


class _CheckedFiles(IndexDataCacheFile):
    """A damaged entry is a miss, and a failed write is dropped. Damaged machine code would crash, so it is summed."""

    helper: subprocess.Popen[bytes] | None = None

    def load(self, key: Any) -> Any:
        if self.helper:
            with suppress(subprocess.TimeoutExpired):
                self.helper.wait(_LONGEST_WAIT)
        return super().load(key)

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):
            super().save(key, data)

    def _dump(self, content: Any) -> bytes:
        data: bytes = super()._dump(content)
        return data + self._compute_checksum(data)  # Unpickling stops before the checksum.

    def _load_data(self, name: str) -> Any:
        data = Path(self._data_path(name)).read_bytes()
        return pickle.loads(data) if data[:-4] and self._compute_checksum(data[:-4]) == data[-4:] else None

    def _compute_checksum(self, data: bytes) -> bytes:
        # Numba writes the index first. If the data file is then not replaced, the stamp marks the old one as stale.
        return zlib.crc32(data, zlib.crc32(repr(self._source_stamp).encode())).to_bytes(4)

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # A damaged pickle can raise anything.
            return {}
