"""The base class of the schema, with a JSON codec that is driven by type annotations.

A section is a frozen dataclass. Its fields declare the stored form:

- Keys are written in field order, under the field's name or the key given with `stored_as`.
- A field without a default is a required key, and None is written as null.
- A field that defaults to None is an optional key, and is omitted if None. `written_with` makes exceptions.
- A section in an `INLINE` field stores its keys directly in the parent's dictionary. If the field is optional, it
  is None when none of those keys is present.
- A `FIELD_ORDER` field is not stored. It overrides the order and presence of the other fields.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import MISSING, Field, dataclass, fields
from functools import cache
from numbers import Real
from types import NoneType, UnionType
from typing import Any, Self, cast, get_args, get_origin

from dgd_mpi.utils.serialization import get_stored_key

INLINE = {"layout": "inline"}
FIELD_ORDER = {"layout": "field order"}
_WRITTEN_WITH = "written_with"

# Accepted instance types and their description. JSON does not distinguish integers from floats.
_SCALAR_TYPES: dict[type, tuple[tuple[type, ...], str]] = {
    int: ((int, float, Real), "a number"),
    float: ((float, int, Real), "a number"),
    bool: ((bool,), "a boolean"),
    str: ((str,), "a string"),
}

_Decoder = Callable[[Any, str], Any]  # from a stored value and its path, such as "timing.phases[0]"


class SchemaError(ValueError):
    """A dictionary does not match the schema. The message gives the path of the value, but not the value."""


def written_with(field_name: str) -> dict[str, str]:
    """Return the `metadata` of an optional key that is written, even as null, whenever `field_name` is not None."""
    return {_WRITTEN_WITH: field_name}


@dataclass(frozen=True)
class Section:
    """A JSON object with a typed field for each key."""

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Construct the section from its `stored` form. Unknown keys are ignored.

        Raises:
            SchemaError: A required key is missing, or a value has the wrong type.
        """
        return _decode_section(cls, stored, "")

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which holds only dictionaries, lists and scalars."""
        stored: dict[str, Any] = {}
        for field in _select_written_fields(self):
            value = _encode_value(getattr(self, field.name))
            stored |= (value or {}) if _has_layout(field, INLINE) else {get_stored_key(field): value}
        return stored


def _has_layout(field: Field[Any], layout: Mapping[str, str]) -> bool:
    return field.metadata.get("layout") == layout["layout"]


def _select_written_fields(section: Section) -> list[Field[Any]]:
    """Return the fields that `section` stores, in order."""
    fields_by_name = {field.name: field for field in fields(section)}
    written_names: list[str] = []
    for name, field in fields_by_name.items():
        if _has_layout(field, FIELD_ORDER):
            written_names[:0] = getattr(section, name)
        elif (
            field.default is MISSING
            or getattr(section, name) is not None
            or getattr(section, field.metadata.get(_WRITTEN_WITH, name)) is not None
        ):
            written_names.append(name)
    return [fields_by_name[name] for name in dict.fromkeys(written_names)]


def _encode_value(value: Any) -> Any:
    if isinstance(value, Section):
        return value.to_dict()
    if isinstance(value, list):
        return [_encode_value(item) for item in value]
    if isinstance(value, dict):
        return {key: _encode_value(item) for key, item in value.items()}
    return value


def _validate_type(value: Any, path: str, accepted_types: tuple[type, ...], description: str) -> Any:
    """Return `value` if it is an instance of one of `accepted_types`."""
    if not isinstance(value, accepted_types):
        actual_type = "null" if value is None else type(value).__name__
        raise SchemaError(f"{path or 'the top level'} must be {description}, got {actual_type}")
    return value


def _decode_section(section_type: Any, stored: Any, path: str) -> Any:
    _validate_type(stored, path, (Mapping,), "an object")
    values = {}
    for field in fields(section_type):
        key = get_stored_key(field)
        key_path = f"{path}.{key}" if path else key
        if _has_layout(field, INLINE):
            values[field.name] = _decode_inline_section(field.type, stored, path)
        elif _has_layout(field, FIELD_ORDER):
            names_by_key = {get_stored_key(other): other.name for other in fields(section_type) if other is not field}
            values[field.name] = tuple(names_by_key[key] for key in stored if key in names_by_key)
        elif key in stored:
            decode_value = _build_decoder(cast(Hashable, field.type))
            values[field.name] = decode_value(stored[key], key_path)
        elif field.default is MISSING:
            raise SchemaError(f"the key {key_path} is missing")
    return section_type(**values)


def _decode_inline_section(annotation: Any, stored: Mapping[str, Any], path: str) -> Any:
    """Decode a field of the type `SomeSection` or `SomeSection | None` from its parent's dictionary."""
    if get_origin(annotation) is not UnionType:
        return _decode_section(annotation, stored, path)
    section_type = get_args(annotation)[0]
    is_present = any(get_stored_key(field) in stored for field in fields(section_type))
    return _decode_section(section_type, stored, path) if is_present else None


@cache
def _build_decoder(annotation: Any) -> _Decoder:
    """Return the function that validates and converts a stored value of the type `annotation`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return lambda value, path: value
    if origin is UnionType:
        return _build_union_decoder(arguments)
    if origin is list:
        decode_item = _build_decoder(arguments[0])
        return lambda value, path: [
            decode_item(item, f"{path}[{index}]")
            for index, item in enumerate(_validate_type(value, path, (list, tuple), "an array"))
        ]
    if origin is dict:
        decode_item = _build_decoder(arguments[1])
        return lambda value, path: {
            key: decode_item(item, f"{path}.{key}")
            for key, item in _validate_type(value, path, (Mapping,), "an object").items()
        }
    if issubclass(annotation, Section):
        return lambda value, path: _decode_section(annotation, value, path)
    accepted_types, description = _SCALAR_TYPES[annotation]
    return lambda value, path: _validate_type(value, path, accepted_types, description)


def _build_union_decoder(member_types: tuple[Any, ...]) -> _Decoder:
    """Return a decoder that uses the first of `member_types` that accepts the value."""
    *first_decoders, last_decoder = [_build_decoder(member) for member in member_types if member is not NoneType]

    def decode_union(value: Any, path: str) -> Any:
        if value is None and NoneType in member_types:
            return None
        for decode_member in first_decoders:
            try:
                return decode_member(value, path)
            except SchemaError:
                continue
        return last_decoder(value, path)

    return decode_union
