"""What a user can say about a file where the file itself is ambiguous."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from unmiss.errors import InputError, unknown
from unmiss.table.text_format import TextFormat

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ColumnFormat(TextFormat):
    """How a column of an earlier file was read. It settles what a new file, perhaps of one row, leaves open."""

    name: str | None = None  # Without one it goes by position.
    gaps: frozenset[str] = frozenset()  # markers, beside the usual ones
    labels: frozenset[str] = frozenset()
    fractional: bool = False  # even if the new file has only whole numbers


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. Whatever is left at None is worked out from the file.

    Parameters
    ----------
    na, keep : tuples of (column, text)
        Further markers of a gap, and real values that look like one. A column of None is every column.
    categorical, numeric : tuples of names
        Columns to read as labels, or as numbers.
    exclude : tuple of names
        Columns to carry as written: like categorical ones, they stay text unless their type would spell them alike.
    sheet : str, optional
        A workbook's sheet, by name or by number from 1.
    encoding : str, optional
        If not UTF-8.
    header : bool, optional
        Whether the first row holds names.
    decimal : "." or ",", optional
    day_first : bool, optional
        How to read 03/04/2021.
    separator : str, optional
    totals : bool, default=True
        Whether to look for rows that total others. If not, they are data.
    column_formats : tuple
        How a saved model's file was read. The other options override these.
    table : str, optional
        The table or view to read, if the source is an SQLite file or a PostgreSQL URI.

    Examples
    --------
    >>> import pathlib, unmiss
    >>> _ = pathlib.Path("prices.csv").write_text("item;price\\n007;2,50\\n012;\\n")
    >>> options = unmiss.files.ReadOptions(na=(("price", "2.5"),))
    >>> unmiss.files.read("prices.csv", options).frame["price"].to_list()
    [None, None]
    """

    na: tuple[tuple[str | None, str], ...] = ()
    keep: tuple[tuple[str | None, str], ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    sheet: str | None = None
    encoding: str | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    separator: str | None = None
    column_formats: tuple[ColumnFormat, ...] = ()
    exclude: tuple[str, ...] = ()
    totals: bool = True
    table: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or not separator.isascii() or separator.isalnum() or separator in '"\r\n':
                raise InputError(f"--separator must be one punctuation mark, 'tab' or 'space', not {separator!r}.")
            object.__setattr__(self, "separator", separator)
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"Unknown --encoding {self.encoding!r}. Try utf-8, cp1252 or utf-16.") from None

    def formats_for(self, names: Sequence[str]) -> list[ColumnFormat]:
        """One for each column; an empty one where there is none."""
        known = {column_format.name: column_format for column_format in self.column_formats}
        if None in known and len(names) == len(self.column_formats):
            return list(self.column_formats)
        nothing = ColumnFormat()
        return [known.get(name, nothing) for name in names]

    def check_columns(self, names: Sequence[str]) -> None:
        known = set(names)
        for name in (*(column for column, _ in (*self.na, *self.keep)), *self.categorical, *self.numeric):
            if name is not None and name not in known:
                raise unknown("column", name, names)
