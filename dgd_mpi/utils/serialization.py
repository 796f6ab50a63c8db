"""Conversion between dataclass instances and the dictionaries that are stored in files.

A field declares its stored key with `field(metadata=stored_as("key"))`, so that it can be renamed without changing
the file format. A field without a declaration is stored under its own name.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import Field, fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")

_METADATA_KEY = "stored_as"


def stored_as(key: str) -> dict[str, str]:
    """Return the `metadata` of a dataclass field that is stored under `key`."""
    return {_METADATA_KEY: key}


def to_stored_dict(instance: DataclassInstance) -> dict[str, Any]:
    """Return the field values of `instance` by stored key, in field order. Values are neither copied nor converted."""
    return {get_stored_key(field): getattr(instance, field.name) for field in fields(instance)}


def from_stored_dict(cls: type[T], mapping: Mapping[str, Any]) -> T:
    """Construct the dataclass `cls` from `mapping`, which holds field values by stored key. Values are not converted.

    Raises:
        TypeError: `mapping` has an unknown key, or lacks the key of a field that has no default.
    """
    field_names = {get_stored_key(field): field.name for field in fields(cls)}
    if unknown_keys := [key for key in mapping if key not in field_names]:
        raise TypeError(f"{cls.__name__} has no field with the stored key {unknown_keys[0]!r}")
    return cls(**{field_names[key]: value for key, value in mapping.items()})


def get_stored_key(field: Field[Any]) -> str:
    return str(field.metadata.get(_METADATA_KEY, field.name))
