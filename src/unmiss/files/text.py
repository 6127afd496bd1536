"""Read and write the text of a file, which may be gzipped or standard input."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from unmiss.errors import InputError
from unmiss.files import limits
from unmiss.files.formats.registry import STANDARD, Format
from unmiss.files.signatures import describe_signature


def make_decoding_error(path: Path, encoding: str | None) -> InputError:
    name = "Standard input" if str(path) == STANDARD else path
    advice = " Unless it is a binary file, name its encoding, as in --encoding cp1252 or --encoding utf-16."
    hint = describe_signature(path) or advice
    return InputError(f"{name} is not {(encoding or 'utf-8').upper()} text.{hint}")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"Cannot unpack {path}: it is cut short, damaged or not gzipped.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def read_blocks(path: Path, form: Format, encoding: str | None, size: int, *, whole: bool = False) -> Iterator[bytes]:
    """Yield the file's text as UTF-8, `size` characters at a time. If it will be held `whole`, limit its size."""
    with translate_read_errors(path), ExitStack() as stack:
        file: Any = sys.stdin.buffer if str(path) == STANDARD else stack.enter_context(path.open("rb"))
        if form.gzipped:
            file = stack.enter_context(gzip.open(file))
        text = io.TextIOWrapper(file, encoding or "utf-8", newline="")
        stack.callback(text.detach)  # Standard input stays open.
        byte_count, is_size_unchecked = 0, path.is_file() and str(path) != STANDARD
        try:
            while block := text.read(size).encode():
                if whole:
                    byte_count += len(block)
                    limits.check_unpacked(byte_count)
                if is_size_unchecked and byte_count > limits.UNPACKED_BYTES // 32:
                    _check_size(path, form)
                    is_size_unchecked = False
                yield block
        except UnicodeError as error:
            raise make_decoding_error(path, encoding) from error


def _check_size(path: Path, form: Format) -> None:
    """Refuse a file before it is held. A gzip trailer has the size only modulo 4 GiB, so that is counted."""
    if not form.gzipped:
        limits.check_unpacked(path.stat().st_size)
        return
    with gzip.open(path) as file:
        while file.read(1 << 20):
            limits.check_unpacked(file.tell())


def read_lines(path: Path, form: Format, encoding: str | None) -> list[str]:
    """Return every line with its line end."""
    data = b"".join(read_blocks(path, form, encoding, 1 << 24, whole=True))
    return [line.decode() for line in data.splitlines(keepends=True)]


def open_text_writer(file: IO[bytes], encoding: str | None) -> codecs.StreamWriter:
    """Unlike `io.TextIOWrapper`, this writes UTF-16's byte-order mark to a `file` that cannot seek."""
    return codecs.getwriter(encoding or "utf-8")(file)
