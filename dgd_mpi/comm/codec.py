"""The encoding of every value that one rank sends to another: MessagePack, followed by the raw data of arrays.

These values can be sent, nested in any way:

- None, bool, int, float, str, bytes, list, tuple, dict, Counter, set, frozenset, range and Path;
- NumPy scalars and arrays, except structured ones. An object array's elements must themselves be on this list;
- instances of any dataclass, NamedTuple, Enum or `DgdError` that a module of this package declares at its top level.

Decoding imports only modules of this package, and calls no dataclass's `__init__` or `__post_init__`. It does not check
field values against their annotations.

A message is the length of its MessagePack document, the document, and each array's data at an aligned offset. In the
document, a value without a MessagePack type is a list that starts with an extension value, whose code is a `_Tag`.
"""

import dataclasses
import importlib
import math
import re
import struct
from collections import Counter
from collections.abc import Callable
from enum import Enum, IntEnum, auto
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from dgd_mpi.errors import DgdError, InputError, MalformedMessageError
from dgd_mpi.utils.arrays import Array

ALIGNMENT_BYTES = 16
_LENGTH_STRUCT = struct.Struct("<Q")
_CLASS_NAME_PATTERN = re.compile(r"(dgd_mpi(?:\.[a-z]\w*)+):(\w+)", re.ASCII)
_PLAIN_DTYPE_PATTERN = re.compile(r"[<>|][biufcmMSU]\d+(\[\w+\])?", re.ASCII)
_UNICODE_ERRORS = "surrogatepass"  # a file name that is not valid UTF-8 contains surrogates


class _Tag(IntEnum):
    TUPLE = auto()
    SET = auto()
    FROZENSET = auto()
    COUNTER = auto()
    RANGE = auto()
    PATH = auto()
    BIG_INTEGER = auto()
    SCALAR = auto()
    ARRAY = auto()
    OBJECT_ARRAY = auto()
    INSTANCE = auto()


_MARKERS = {tag: msgpack.ExtType(int(tag), b"") for tag in _Tag}
_COLLECTION_MARKERS = {tuple: _MARKERS[_Tag.TUPLE], set: _MARKERS[_Tag.SET], frozenset: _MARKERS[_Tag.FROZENSET]}


def _align_offset(offset: int) -> int:
    return offset + -offset % ALIGNMENT_BYTES


@lru_cache(256)
def _parse_dtype(name: str) -> np.dtype[Any]:
    if not _PLAIN_DTYPE_PATTERN.fullmatch(name):
        raise TypeError(f"{name!r} is not a numeric, datetime or fixed-width string dtype")
    return np.dtype(name)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


@cache
def _resolve_class(class_name: str) -> Any:
    """Return the class "module:name", if this package declares it as a dataclass, NamedTuple, Enum or DgdError."""
    if match := _CLASS_NAME_PATTERN.fullmatch(class_name):
        cls = vars(importlib.import_module(match[1])).get(match[2])
        if (
            isinstance(cls, type)
            and (cls.__module__, cls.__qualname__) == match.groups()
            and (dataclasses.is_dataclass(cls) or _is_named_tuple(cls) or issubclass(cls, Enum | DgdError))
        ):
            return cls
    raise TypeError(f"{class_name!r} is not a top-level dataclass, NamedTuple, Enum or DgdError of dgd_mpi")


@cache
def _list_field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls))


def _flatten_instance(instance: Any) -> list[Any]:
    """Return the class name of `instance`, followed by the values from which `_build_instance` rebuilds it."""
    cls: Any = type(instance)
    class_name = f"{cls.__module__}:{cls.__qualname__}"
    _resolve_class(class_name)
    if isinstance(instance, Enum):
        return [class_name, instance.name]
    if isinstance(instance, DgdError):
        return [class_name, instance.redacted_message if isinstance(instance, InputError) else str(instance)]
    if isinstance(instance, tuple):
        return [class_name, *instance]
    field_names = _list_field_names(cls)
    for name in getattr(instance, "__dict__", {}).keys() - field_names:
        if not isinstance(getattr(cls, name, None), cached_property):
            raise TypeError(f"the attribute {name!r} of {class_name!r} is neither a field nor a cached_property")
    return [class_name, *(getattr(instance, name) for name in field_names)]


def _build_instance(class_name: str, *values: Any) -> Any:
    cls = _resolve_class(class_name)
    if issubclass(cls, Enum):
        (member_name,) = values
        return cls[member_name]
    if issubclass(cls, DgdError | tuple):
        return cls(*values)
    instance = object.__new__(cls)
    for name, value in zip(_list_field_names(cls), values, strict=True):
        object.__setattr__(instance, name, value)  # the dataclass may be frozen
    return instance


def _build_object_array(shape: list[int], elements: list[Any]) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _build_scalar(dtype_name: str, data: bytes) -> Any:
    return np.ndarray((), _parse_dtype(dtype_name), data)[()]


class _EncodedValue:
    """The parts of the message for `value`. Arrays are referenced, and are not copied until `to_buffer` is called."""

    def __init__(self, value: Any) -> None:
        self._arrays: list[tuple[int, Array]] = []  # each with its offset in the data section
        self._data_byte_count = 0
        try:
            self._document = msgpack.packb(
                value, default=self._flatten_value, strict_types=True, unicode_errors=_UNICODE_ERRORS
            )
        except TypeError as error:
            raise TypeError(f"cannot send a value to another rank: {error}. See {__name__} for the types") from error
        self._data_offset = _align_offset(_LENGTH_STRUCT.size + len(self._document))
        self.byte_count = self._data_offset + self._data_byte_count

    def _flatten_array(self, array: Array) -> list[Any]:
        if array.dtype == object:
            return [_MARKERS[_Tag.OBJECT_ARRAY], list(array.shape), array.ravel().tolist()]
        _parse_dtype(array.dtype.str)
        # The memory order is preserved, because it determines the rounding errors of BLAS.
        order = "F" if array.flags.fnc else "C"
        offset = _align_offset(self._data_byte_count)
        self._arrays.append((offset, array.T if order == "F" else array))
        self._data_byte_count = offset + array.nbytes
        return [_MARKERS[_Tag.ARRAY], array.dtype.str, list(array.shape), order, offset]

    def _flatten_value(self, value: Any) -> list[Any]:
        """Return the tagged list for a `value` that has no MessagePack type."""
        value_type: Any = type(value)
        if value_type in _COLLECTION_MARKERS:
            return [_COLLECTION_MARKERS[value_type], *value]
        if value_type is np.ndarray or value_type is np.memmap:
            return self._flatten_array(value)
        if isinstance(value, np.generic):
            _parse_dtype(value.dtype.str)
            return [_MARKERS[_Tag.SCALAR], value.dtype.str, value.tobytes()]
        if value_type is int:  # beyond 64 bits
            return [_MARKERS[_Tag.BIG_INTEGER], hex(value)]
        if value_type is Counter:
            return [_MARKERS[_Tag.COUNTER], dict(value)]
        if value_type is range:
            return [_MARKERS[_Tag.RANGE], value.start, value.stop, value.step]
        if isinstance(value, Path):
            return [_MARKERS[_Tag.PATH], str(value)]
        return [_MARKERS[_Tag.INSTANCE], *_flatten_instance(value)]

    def to_buffer(self) -> memoryview:
        buffer = np.zeros(self.byte_count, np.uint8).data  # zeros, so that padding discloses no memory contents
        _LENGTH_STRUCT.pack_into(buffer, 0, len(self._document))
        buffer[_LENGTH_STRUCT.size : _LENGTH_STRUCT.size + len(self._document)] = self._document
        for offset, array in self._arrays:
            np.ndarray(array.shape, array.dtype, buffer, self._data_offset + offset)[...] = array
        return buffer


_BUILDERS: dict[_Tag, Callable[..., Any]] = {
    _Tag.TUPLE: lambda *items: items,
    _Tag.SET: lambda *items: set(items),
    _Tag.FROZENSET: lambda *items: frozenset(items),
    _Tag.COUNTER: Counter,
    _Tag.RANGE: range,
    _Tag.PATH: Path,
    _Tag.BIG_INTEGER: lambda digits: int(digits, 16),
    _Tag.SCALAR: _build_scalar,
    _Tag.OBJECT_ARRAY: _build_object_array,
    _Tag.INSTANCE: _build_instance,
}


class _Decoder:
    """Decodes one `message`."""

    def __init__(self, message: memoryview) -> None:
        document_end = _LENGTH_STRUCT.size + _LENGTH_STRUCT.unpack_from(message)[0]
        if _align_offset(document_end) > len(message):
            raise ValueError(f"it has {len(message)} bytes, but its header declares at least {document_end}")
        self._document, self._data = message[_LENGTH_STRUCT.size : document_end], message[_align_offset(document_end) :]
        if self._data.readonly:
            self._data = memoryview(bytearray(self._data))
        self._data_byte_count = 0
        self._unused_tag_count = 0

    def _parse_tag(self, code: int, data: bytes) -> _Tag:
        self._unused_tag_count += 1
        return _Tag(code)

    def _build_array(self, dtype_name: str, shape: list[int], order: Any, offset: int) -> Array:
        dtype = _parse_dtype(dtype_name)
        if offset != _align_offset(self._data_byte_count) or min(shape, default=0) < 0:
            raise ValueError(f"an array has the invalid offset {offset} or shape {shape}")
        array: Array = np.ndarray(shape, dtype, self._data, offset, order=order)
        self._data_byte_count = offset + math.prod(shape) * dtype.itemsize
        return array

    def _build_value(self, items: list[Any]) -> Any:
        if not items or type(items[0]) is not _Tag:
            return items
        self._unused_tag_count -= 1
        return (self._build_array if items[0] is _Tag.ARRAY else _BUILDERS[items[0]])(*items[1:])

    def decode_document(self) -> Any:
        value = msgpack.unpackb(
            self._document,
            ext_hook=self._parse_tag,
            list_hook=self._build_value,
            strict_map_key=False,
            unicode_errors=_UNICODE_ERRORS,
        )
        if self._unused_tag_count:
            raise ValueError("a type tag is not the first item of a list")
        if self._data_byte_count != len(self._data):
            raise ValueError(f"it has {len(self._data)} bytes of array data, but declares {self._data_byte_count}")
        return value


def encode_message(value: Any) -> memoryview:
    """Return the message for `value`. Each array is copied once, into the message.

    Raises:
        TypeError: `value` contains an object of a type that cannot be sent.
    """
    return _EncodedValue(value).to_buffer()


def count_message_bytes(value: Any) -> int:
    """Return `len(encode_message(value))` without copying any array. It raises the same errors."""
    return _EncodedValue(value).byte_count


def decode_message(message: bytes | memoryview, sender: int) -> Any:
    """Return the value in `message`. Its arrays are writable, and are views of `message` if that is writable.

    Raises:
        MalformedMessageError: `message`, which came from the rank `sender`, is not a result of `encode_message`.
    """
    try:
        return _Decoder(memoryview(message)).decode_document()
    except (ValueError, TypeError, LookupError, OverflowError, ImportError, RecursionError, struct.error) as error:
        raise MalformedMessageError.from_cause(sender, str(error) or type(error).__name__) from error
