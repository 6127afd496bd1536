"""The model file: JSON and arrays, with a format version and a checksum. Loading a file executes no code from it.

Layout: the magic line, the format version (4 bytes), the SHA-256 of the body (32 bytes), and the body. The body is the
length of the JSON (8 bytes), the JSON, and the arrays' bytes. Numbers are little-endian.
"""

import hashlib
import json
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from enum import Enum
from pkgutil import resolve_name
from typing import Any

import numpy as np

from unmiss.atomic import replacing
from unmiss.errors import InputError
from unmiss.impute.fitted import Fitted
from unmiss.impute.migrations import FORMAT_VERSION, Record, migrate
from unmiss.impute.registry import METHODS
from unmiss.parameters import FilePath
from unmiss.stored import STORED, require
from unmiss.table.cells import to_key

_MAGIC = b"unmiss model\n"
_HEADER = struct.Struct("<I32s")
_JSON_LENGTH = struct.Struct("<Q")
_ARRAY_DTYPE_KINDS = "biuf"


@dataclass(frozen=True)
class SavedModel:
    """The contents of a model file: the method's name, its constructor parameters and its fitted state."""

    method: str
    parameters: dict[str, Any]
    fitted: Fitted


class UnstorableError(TypeError):
    """A fitted model contains an object that is not plain data."""


def write_model(model: SavedModel, path: FilePath) -> None:
    """Write `model` to `path`, readable only by its owner, because nearest-neighbor methods store training rows."""
    with replacing(path, private=True) as temporary_path:
        temporary_path.write_bytes(to_bytes(model))


def read_model(path: FilePath) -> SavedModel:
    """Read the model file at `path`, or raise `InputError`."""
    try:
        with open(path, "rb") as file:
            data = file.read(len(_MAGIC))
            if data == _MAGIC:  # Any other file may be large, and is rejected without reading the rest.
                data += file.read()
            return from_bytes(data, str(path))
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from error


def to_bytes(model: SavedModel) -> bytes:
    """Serialize `model`. Raise `UnstorableError` if its fitted state is not plain data."""
    array_buffer = bytearray()
    tag_by_class = {cls: tag for tag, cls in STORED.items()}

    def encode_item(item: Any, strict: bool) -> Any:
        """Convert `item` to JSON data. Unless `strict`, unsupported objects, such as dates, become strings."""
        if isinstance(item, np.ndarray) and item.dtype.kind in _ARRAY_DTYPE_KINDS:
            dtype = item.dtype.newbyteorder("<")
            offset = len(array_buffer)
            array_buffer.extend(item.astype(dtype, copy=False).tobytes())
            return {"array": dtype.str, "shape": item.shape, "start": offset}
        if type(item) in tag_by_class:
            names = ["name"] if isinstance(item, Enum) else [field.name for field in fields(item)]
            encoded_fields = {name: encode_item(getattr(item, name), strict) for name in names}
            return {"class": tag_by_class[type(item)], "fields": encoded_fields}
        if isinstance(item, Mapping):
            return {"dict": [[to_key(key), encode_item(value, strict)] for key, value in item.items()]}
        if strict and not isinstance(item, list | tuple | str | int | float | np.generic | None):
            raise UnstorableError(type(item).__name__)
        if isinstance(item, Iterable) and not isinstance(item, str | bytes):
            elements = [encode_item(element, strict) for element in item]
            return {"tuple": elements} if isinstance(item, tuple) else elements
        return None if item is None else to_key(item)

    content = {
        "method": model.method,
        "parameters": encode_item(model.parameters, strict=False),
        "fitted": encode_item(model.fitted, strict=True),
    }
    json_bytes = json.dumps(content, separators=(",", ":")).encode()
    body = b"".join([_JSON_LENGTH.pack(len(json_bytes)), json_bytes, array_buffer])
    return b"".join([_MAGIC, _HEADER.pack(FORMAT_VERSION, hashlib.sha256(body).digest()), body])


def from_bytes(data: bytes, name: str) -> SavedModel:
    """Deserialize a model, migrating it from an earlier format. `name` identifies the source in error messages."""
    if not data.startswith(_MAGIC):
        raise InputError(f"{name} is not an unmiss model file. Make one with `unmiss fit` or `save`.")
    body_offset = len(_MAGIC) + _HEADER.size
    header = data[len(_MAGIC) : body_offset].ljust(_HEADER.size, b"\0")
    version, checksum = _HEADER.unpack(header)
    body = memoryview(data)[body_offset:]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} has model format {version}, newer than this unmiss reads ({FORMAT_VERSION}). Upgrade unmiss."
        )
    if version == 0 or checksum != hashlib.sha256(body).digest():
        raise InputError(f"The model file {name} is damaged: its checksum does not match. Copy or fit it again.")
    try:
        return _parse_body(body, version)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        raise InputError(f"The model file {name} is damaged, or from a newer unmiss ({error}).") from error


def _parse_body(body: memoryview, version: int) -> SavedModel:
    (json_length,) = _JSON_LENGTH.unpack_from(body)
    json_end = _JSON_LENGTH.size + json_length
    content = json.loads(bytes(body[_JSON_LENGTH.size : json_end]))
    array_buffer = body[json_end:]
    method = METHODS[content["method"]]
    resolve_name(method.spec or method.estimator)  # Importing a method registers its stored classes.
    parameters = _decode_item(content["parameters"], array_buffer)
    record = _decode_item(content["fitted"], array_buffer)
    fitted = _instantiate_records(migrate(record, version))
    require(isinstance(fitted, Fitted) and isinstance(parameters, dict), "content")
    return SavedModel(content["method"], parameters, fitted)


def _decode_item(item: Any, array_buffer: memoryview) -> Any:
    """Convert JSON data back to Python objects. Stored classes become `Record`s, so that they can be migrated."""
    if isinstance(item, list):
        return [_decode_item(element, array_buffer) for element in item]
    if not isinstance(item, dict):
        return item
    if "array" in item:
        dtype = np.dtype(item["array"])
        require(dtype.kind in _ARRAY_DTYPE_KINDS and min(item["shape"], default=0) >= 0, "array")
        flat_array = np.frombuffer(array_buffer, dtype, count=int(np.prod(item["shape"])), offset=item["start"])
        return flat_array.reshape(item["shape"]).astype(dtype.newbyteorder("="))
    if "dict" in item:
        return {key: _decode_item(value, array_buffer) for key, value in item["dict"]}
    if "tuple" in item:
        return tuple(_decode_item(item["tuple"], array_buffer))
    return Record(item["class"], {name: _decode_item(value, array_buffer) for name, value in item["fields"].items()})


def _instantiate_records(item: Any) -> Any:
    """Recursively replace each `Record` with an instance of its stored class."""
    if isinstance(item, Record):
        cls = STORED[item.tag]
        arguments = {name: _instantiate_records(value) for name, value in item.fields.items()}
        return cls[arguments["name"]] if issubclass(cls, Enum) else cls(**arguments)
    if isinstance(item, list):
        return [_instantiate_records(element) for element in item]
    return item
