"""Materialize Arrow streams and polars LazyFrames, without importing a library that the input does not use."""

import sys
from typing import Any

lazy import pyarrow as pa

from unmiss.errors import InputError

# These export an Arrow stream, but are used through their own library's interface.
_NATIVE_CLASSES = {
    "pandas": ("DataFrame", "Series"),
    "polars": ("DataFrame", "LazyFrame", "Series"),
    "pyarrow": ("Table", "ChunkedArray"),
}


def is_instance(data: Any, module_name: str, *class_names: str) -> bool:
    """Test `isinstance` without importing `module_name`: if the module is not loaded, `data` cannot be from it."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(data, tuple(getattr(module, name) for name in class_names))


def read_arrow_stream(data: Any) -> Any:
    """Return a pyarrow Table if `data` is a stream of record batches, and otherwise `data` itself."""
    if not hasattr(type(data), "__arrow_c_stream__"):
        return data
    if any(is_instance(data, module_name, *class_names) for module_name, class_names in _NATIVE_CLASSES.items()):
        return data
    try:
        reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid:  # The stream's type is not a struct, so it is a single column.
        return data
    table = reader.read_all()
    if reader is data and table.num_rows == 0:
        raise InputError(
            "The record batch reader has no rows. A reader can be consumed only once: to use its rows again, pass "
            "the table that reader.read_all() returns."
        )
    return table


def collect_table(data: Any) -> Any:
    """Return the in-memory table for a polars LazyFrame or an Arrow stream, and any other `data` unchanged."""
    return data.collect() if is_instance(data, "polars", "LazyFrame") else read_arrow_stream(data)
