"""Which extension means which format, and where a table can be written."""

from dataclasses import dataclass
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from unmiss.errors import InputError
from unmiss.files.formats.database.location import Destination, OutputTable, get_database_kind
from unmiss.passwords import mask_password

STANDARD = "-"  # standard input or output

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".data", ".dat"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), "workbook"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".sav", ".zsav"), "spss"),
    ".dta": "stata",
    **dict.fromkeys((".xpt", ".sas7bdat"), "sas"),
    ".arff": "arff",
    ".npy": "npy",
}
# The module of each kind, which has `open_source` and `write`.
_MODULES = {
    "text": "delimited.source",
    "workbook": "excel.source",
    "arff": "arff.source",
    **dict.fromkeys(("parquet", "arrow"), "arrow.source"),
    **dict.fromkeys(("spss", "stata", "sas"), "statistical.source"),
    **dict.fromkeys(("sqlite", "postgresql"), "database.source"),
}
_READ_ONLY = {".xls": ".xlsx", ".sas7bdat": ".xpt"}  # with the nearest extension that can be written
_SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_GZIPPABLE = ("text", "jsonl", "arff")
_CHOICES = ".csv, .tsv, .txt, .csv.gz, .parquet, .arrow, .xlsx, .jsonl, .arff, .sav, .dta, .xpt or .npy"


@dataclass(frozen=True)
class Format:
    kind: str | None  # None for an unknown extension
    suffix: str
    gzipped: bool = False


def format_of(path: Destination) -> Format:
    if isinstance(path, OutputTable):
        return Format(path.kind, "")
    if str(path) == STANDARD:
        return Format("text", ".csv")
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    return Format(_KINDS.get(suffix), suffix, name.endswith(".gz"))


def module_for(form: Format) -> Any:
    kind = form.kind or "text"
    return import_module(f"unmiss.files.formats.{_MODULES.get(kind, kind)}")


def check_destination(destination: Destination) -> Format:
    """Refuse a place that a table cannot be written to, before any work is spent on the table."""
    form = format_of(destination)
    if isinstance(destination, OutputTable) or str(destination) == STANDARD:
        return form
    path = Path(destination)
    if get_database_kind(destination) or form.suffix in _SQLITE_SUFFIXES:
        raise InputError(
            f"{mask_password(str(destination))} is a database. Only fill and ampute write to one, with --output-table."
        )
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if form.kind is None and path.exists() and not path.is_file():
        return format_of(STANDARD)  # A device or a pipe.
    if form.suffix in _READ_ONLY:
        raise InputError(f"Cannot write {path}: {form.suffix} files are only read. Use {_READ_ONLY[form.suffix]}.")
    if form.kind is None or (form.gzipped and form.kind not in _GZIPPABLE):
        raise InputError(f"Cannot tell what format to write from the name {path}. End it in {_CHOICES}.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    return form


def default_destination(source: str | Path, tag: str = "filled") -> Path:
    """NAME.TAG.EXT beside the source, numbered if that exists, in the source's format or the nearest writable one."""
    path = Path("table.csv" if str(source) == STANDARD or get_database_kind(source) == "postgresql" else source)
    form = format_of(path)
    if path.is_dir():
        path = path if path.name not in ("", "..") else path.resolve()
        stem, ending = path.name.removesuffix(".parquet"), ".parquet"
    else:
        cut = len(path.name) - len(form.suffix) - len(".gz") * form.gzipped
        stem, ending = path.name[:cut], path.name[cut:]
        if form.kind is None:
            ending = ".csv"
        elif form.suffix in _READ_ONLY:
            ending = _READ_ONLY[form.suffix]
    names = (f"{stem}.{tag}{f'-{number}' if number > 1 else ''}{ending}" for number in count(1))
    return next(free for free in map(path.with_name, names) if not free.exists())
