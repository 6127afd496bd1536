"""Select the adapter for a table's library, without importing the other libraries."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa
lazy import sklearn

from unmiss.errors import InputError, listing
from unmiss.streams import collect_table, is_instance
from unmiss.table.cells import to_key
from unmiss.table.frames.base import Frame
from unmiss.table.frames.numpy_frame import ArrayFrame
lazy from unmiss.table.frames.arrow_frame import ArrowFrame
lazy from unmiss.table.frames.pandas_frame import PandasFrame
lazy from unmiss.table.frames.polars_frame import PolarsFrame


def wrap_frame(data: Any) -> Frame:
    """Return the adapter for a pandas, polars or pyarrow table, for an Arrow stream, or for a 2D array-like."""
    frame = data if isinstance(data, Frame) else _create_adapter(collect_table(data))
    if frame.has_names and len(frame.column_indices) < len(frame.names):
        duplicate_names = [name for name, count in Counter(map(to_key, frame.names)).items() if count > 1]
        raise InputError(f"More than one column is named {listing(duplicate_names)}. Give each column its own name.")
    return frame


def _create_adapter(data: Any) -> Frame:
    if is_instance(data, "pandas", "DataFrame"):
        return PandasFrame(data)
    if is_instance(data, "polars", "DataFrame"):
        return PolarsFrame(data)
    if is_instance(data, "pyarrow", "Table"):
        return ArrowFrame(data)
    if isinstance(data, str | os.PathLike):
        raise InputError(f"Pass a table, not the name of a file: unmiss.files.read({str(data)!r}).frame is one.")
    if is_instance(data, "dask.dataframe", "DataFrame"):
        raise InputError("Only an imputer's fit and transform take a Dask frame. Pass frame.compute() or a sample.")
    if is_instance(data, "scipy.sparse", "spmatrix", "sparray"):
        raise TypeError("A sparse matrix is not supported, as its zeros are not gaps. Pass X.toarray().")
    if isinstance(data, Mapping):
        raise InputError("Pass a table, not a dict. pandas.DataFrame(data) or polars.DataFrame(data) makes one.")
    return ArrayFrame(data)


def get_library_name(data: Any) -> str:
    """Return the name of the top-level package that defines the type of `data`."""
    return type(data).__module__.partition(".")[0]


def create_empty_frame(libraries: Collection[str | None]) -> Frame:
    """Return a frame whose `build_table` uses pandas or pyarrow if it is in `libraries` and installed, else polars."""
    if "pandas" in libraries and find_spec("pandas"):
        return wrap_frame(pd.DataFrame({}))
    if "pyarrow" in libraries and find_spec("pyarrow"):
        return wrap_frame(pa.table({}))
    return wrap_frame(np.empty((0, 0)))


def get_requested_library(estimator: Any) -> str:
    """Return the library that `set_output` requests, or "default"."""
    estimator_setting = getattr(estimator, "_sklearn_output_config", {}).get("transform")
    return str(estimator_setting or sklearn.get_config()["transform_output"])


def convert_to_library(table: Any, requested_library: str) -> Any:
    """Convert `table` for `set_output`. scikit-learn's own conversion loses dtypes, or fails."""
    current_library = get_library_name(table)
    if requested_library == "pandas" and current_library in ("polars", "pyarrow"):
        return table.to_pandas()
    if requested_library == "polars" and current_library in ("pandas", "pyarrow"):
        return pl.DataFrame(table)
    return table
