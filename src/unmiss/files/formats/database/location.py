"""Recognize a database among the inputs and outputs, without loading a driver."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unmiss.passwords import mask_password

POSTGRESQL_SCHEME = re.compile(r"^postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)  # SQLAlchemy appends a driver's name.
_SQLITE_SIGNATURE = b"SQLite format 3\0"


def get_database_kind(location: str | Path) -> str | None:
    """Return "postgresql" for a connection URI, "sqlite" for an existing SQLite file, and otherwise None."""
    if POSTGRESQL_SCHEME.match(str(location)):
        return "postgresql"
    with suppress(OSError):
        if Path(location).is_file():  # Reading a pipe would consume its data.
            with open(location, "rb") as file:
                return "sqlite" if file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE else None
    return None


@dataclass(frozen=True, repr=False)
class OutputTable:
    """The table `name` to create in `database`, which is a connection URI or the path of an SQLite file."""

    database: str
    name: str

    @property
    def kind(self) -> str:
        return get_database_kind(self.database) or "sqlite"

    def __repr__(self) -> str:
        return f"table {self.name!r} in {mask_password(self.database)}"


type Destination = str | Path | OutputTable
