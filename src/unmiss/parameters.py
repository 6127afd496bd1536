"""The types of public parameters, and constructors written from a class's annotations."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import field, make_dataclass
from datetime import date, time, timedelta
from inspect import get_annotations
from typing import Any, Protocol, dataclass_transform

import numpy as np


class Shaped(Protocol):
    """A pandas, polars, pyarrow or Dask table, or a NumPy array."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


class ArrowStream(Protocol):
    """An exporter of the Arrow C stream interface, such as a DuckDB relation or a record batch reader."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class LazyTable(Protocol):
    """A polars LazyFrame."""

    def collect(self) -> Any: ...


TableLike = Shaped | ArrowStream | LazyTable | Sequence[Sequence[object]]
Records = Mapping[Any, Any] | Sequence[Mapping[Any, Any]]
ColumnLike = Shaped | Iterable[object]
Columns = Hashable | Iterable[Hashable] | None
Censored = bool | Columns
Marker = str | float | date
MissingValues = Marker | Iterable[Marker] | Mapping[Any, Marker | Iterable[Marker]] | None
Bound = float | str | date | time | timedelta | None
Bounds = Mapping[Any, tuple[Bound, Bound]] | None
Expressions = Mapping[Any, str] | None
AddRows = bool | str | float | timedelta
Circular = Mapping[Any, float] | str | bool | None
Predictors = Mapping[Any, Columns] | None
Shifts = Mapping[Any, float | Mapping[str | None, float]] | None
Seed = int | np.random.RandomState | None
FilePath = str | os.PathLike[str]


@dataclass_transform(kw_only_default=True, eq_default=False)
def keyword_parameters[Configured: type](cls: Configured) -> Configured:
    """Give a class the constructor that scikit-learn expects: each public annotation, inherited ones too, is stored.

    The class does not become a dataclass, because Dask would then take two fits with equal parameters for one.
    """
    hints = {name: hint for base in cls.__mro__ for name, hint in get_annotations(base).items() if name[0] != "_"}
    fields = [(name, hint, field(default=getattr(cls, name))) for name, hint in hints.items()]
    cls.__init__ = make_dataclass(cls.__name__, fields, kw_only=True).__init__  # type: ignore[misc]
    return cls
