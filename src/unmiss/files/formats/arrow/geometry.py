"""Keep the GEOMETRY and GEOGRAPHY types of Parquet, which pyarrow reads as bytes unless a type is registered."""

from contextlib import ExitStack, suppress
from typing import Self

import pyarrow as pa

from unmiss.parallel import SharedSetting

GEOMETRY_TYPES = ("GEOMETRY", "GEOGRAPHY")
_NAME = "geoarrow.wkb"


class WkbType(pa.ExtensionType):
    """GeoArrow's well-known binary. `metadata` is JSON with the coordinate system, and is passed through unread."""

    def __init__(self, storage_type: pa.DataType, metadata: bytes) -> None:
        self.metadata = metadata
        super().__init__(storage_type, _NAME)

    def __arrow_ext_serialize__(self) -> bytes:
        return self.metadata

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Self:
        return cls(storage_type, serialized)


@SharedSetting
def register_geometry_type() -> ExitStack:
    """Register `WkbType` for the duration of a block, so that a GeoArrow library can still register its own."""
    undo = ExitStack()
    with suppress(pa.ArrowKeyError):  # Such a library has done so already.
        pa.register_extension_type(WkbType(pa.binary(), b"{}"))
        undo.callback(pa.unregister_extension_type, _NAME)
    return undo
