"""The reader of --schema: a Frictionless Table Schema in JSON, which declares the types and domains of columns."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dgd_mpi.errors import InputError
from dgd_mpi.io.dates import parse_date
from dgd_mpi.io.number_format import format_numeric_category, normalize_text, parse_number

# The column kind of each Frictionless type. None leaves the kind to type inference.
KIND_BY_TYPE = {
    "number": "number",
    "integer": "number",
    "year": "number",
    "boolean": "category",
    "string": "category",
    "date": "date",
    "datetime": "date",
    "time": "date",
    "yearmonth": "date",
    **dict.fromkeys(("any", "duration", "object", "array", "list", "geopoint", "geojson")),
}
INTEGER_TYPES = ("integer", "year")
MAX_BOUND_MAGNITUDE = 1e150  # the squares of larger values overflow


@dataclass(frozen=True)
class SchemaField:
    """The declaration of one column.

    Attributes:
        name: The column's name.
        type: A key of `KIND_BY_TYPE`.
        minimum: The inclusive lower bound, if any. For a date it is in seconds since the Unix epoch.
        maximum: The inclusive upper bound, in the same units.
        categories: The values of `enum` as text, if any. A boolean has "False" and "True".
    """

    name: str
    type: str = "any"
    minimum: float | None = None
    maximum: float | None = None
    categories: tuple[str, ...] = ()

    @property
    def kind(self) -> str | None:
        """The kind of the column: "number", "date" or "category", or None if the type does not determine it."""
        return "category" if self.categories else KIND_BY_TYPE[self.type]

    @property
    def has_class_labels(self) -> bool:
        """Whether, as a target, the column holds classes. Numbers do not, even if they have an `enum`."""
        return self.kind == "category" and KIND_BY_TYPE[self.type] != "number"


@dataclass(frozen=True)
class TableSchema:
    """The declarations of a table. The default declares nothing.

    Attributes:
        source_name: The schema's name in error messages.
        fields: In the order of declaration.
        primary_key: The names of the fields that together identify a row.
        missing_values: The cells that mark a missing value.
    """

    source_name: str = "--schema"
    fields: tuple[SchemaField, ...] = ()
    primary_key: tuple[str, ...] = ()
    missing_values: tuple[str, ...] = ()

    def get_field(self, name: str) -> SchemaField | None:
        """Return the field called `name`, or None if there is none."""
        return next((field for field in self.fields if field.name == name), None)

    def get_kind(self, name: str) -> str | None:
        """Return the `SchemaField.kind` of the field called `name`, or None if there is none."""
        field = self.get_field(name)
        return field.kind if field else None

    def list_names(self, kind: str) -> list[str]:
        """Return the names of the fields whose `SchemaField.kind` is `kind`."""
        return [field.name for field in self.fields if field.kind == kind]

    def rename_fields(self, new_name_by_name: dict[str, str]) -> "TableSchema":
        """Return the schema with only the fields in `new_name_by_name`, under their new names."""
        fields = (replace(field, name=new_name_by_name.get(field.name, "")) for field in self.fields)
        has_primary_key = new_name_by_name.keys() >= set(self.primary_key)  # a part of a key identifies no row
        return replace(
            self,
            fields=tuple(field for field in fields if field.name),
            primary_key=tuple(new_name_by_name[name] for name in self.primary_key) if has_primary_key else (),
        )


def _is_inline(setting_value: str) -> bool:
    return setting_value.lstrip().startswith("{")


def read_schema_text(setting_value: str) -> str:
    """Return the JSON text of --schema, whose `setting_value` is a path or the text itself.

    Raises:
        InputError: The file cannot be read.
    """
    if _is_inline(setting_value):
        return setting_value
    try:
        return Path(setting_value).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"--schema {setting_value}: cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"--schema {setting_value}: the file is not UTF-8 text. Give a JSON file.") from None


def _get_member(parent: dict[str, Any], key: str, default: Any, location: str) -> Any:
    """Return `parent[key]`, which must have the JSON type of `default`, or else `default`."""
    value = parent.get(key, default)
    if not isinstance(value, type(default)):
        expected = {"dict": "an object", "list": "an array", "str": "a string"}[type(default).__name__]
        raise InputError(f'{location}: "{key}" must be {expected}, not {json.dumps(value)[:40]}.')
    return value


def _parse_bound(constraints: dict[str, Any], key: str, field_type: str, location: str) -> float | None:
    """Return the constraint `key`. An exclusive bound counts as the inclusive one."""
    value, kind = constraints.get(key, constraints.get(f"exclusive{key.title()}")), KIND_BY_TYPE[field_type]
    if value is None or kind not in ("number", "date"):
        return None
    text = normalize_text(str(value))
    bound = parse_date(text, None) if kind == "date" else parse_number(text, None)
    if bound is None or not abs(bound) <= MAX_BOUND_MAGNITUDE:
        expected = "a date or time in ISO 8601" if kind == "date" else "a finite number"
        raise InputError(f'{location}: "{key}" must be {expected}, not {json.dumps(value)[:40]}.')
    return bound


def _format_values(entries: list[Any], key: str, location: str) -> tuple[str, ...]:
    """Return the text of each of `entries`, which is a value or an object with a "value"."""
    texts = []
    for entry in entries:
        value = entry.get("value") if isinstance(entry, dict) else entry
        if not isinstance(value, str | int | float) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(f'{location}: "{key}" must list strings or numbers, not {json.dumps(entry)[:40]}.')
        texts.append(format_numeric_category(value) if isinstance(value, float) else str(value).strip())
    return tuple(dict.fromkeys(texts))


def _parse_field(descriptor: Any, location: str) -> SchemaField:
    if not isinstance(descriptor, dict) or not _get_member(descriptor, "name", "", location).strip():
        raise InputError(f'{location} must be an object with a "name".')
    name = descriptor["name"].strip()
    location = f"{location} ({name!r})"
    field_type = _get_member(descriptor, "type", "any", location)
    if field_type not in KIND_BY_TYPE:
        raise InputError(f'{location}: "type" must be one of {", ".join(KIND_BY_TYPE)}, not {field_type!r}.')
    constraints = _get_member(descriptor, "constraints", {}, location)
    minimum, maximum = (_parse_bound(constraints, key, field_type, location) for key in ("minimum", "maximum"))
    if minimum is not None and maximum is not None and minimum > maximum:
        raise InputError(f'{location}: "minimum" is above "maximum".')
    entries = _get_member(constraints, "enum", _get_member(descriptor, "categories", [], location), location)
    categories = _format_values(entries or ([False, True] if field_type == "boolean" else []), "enum", location)
    return SchemaField(name, field_type, minimum, maximum, tuple(filter(None, categories)))


def parse_table_schema(text: str, setting_value: str = "{") -> TableSchema:
    """Parse the JSON `text` of a Table Schema. Properties that the package does not use are ignored.

    Args:
        text: The result of `read_schema_text`.
        setting_value: The value of --schema, for error messages.

    Raises:
        InputError: The text is not JSON, or not a valid schema. The message gives the position.
    """
    source_name = "--schema" if _is_inline(setting_value) else f"--schema {setting_value}"
    try:
        descriptor = json.loads(text)
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{source_name}, {position}: invalid JSON: {error.msg}.") from None
    if not isinstance(descriptor, dict) or not _get_member(descriptor, "fields", [], source_name):
        raise InputError(f'{source_name} must be a JSON object with a non-empty array "fields".')
    fields = tuple(
        _parse_field(field_descriptor, f"{source_name}, field {position}")
        for position, field_descriptor in enumerate(descriptor["fields"], 1)
    )
    name_counts = Counter(field.name for field in fields)
    for name, count in name_counts.items():
        if count > 1:
            raise InputError(f"{source_name} has {count} fields named {name!r}. Give each a unique name.")
    if isinstance(descriptor.get("primaryKey"), str):
        descriptor["primaryKey"] = [descriptor["primaryKey"]]
    primary_key, missing_values = (
        _format_values(_get_member(descriptor, key, [], source_name), key, source_name)
        for key in ("primaryKey", "missingValues")
    )
    if unknown_names := [name for name in primary_key if name not in name_counts]:
        raise InputError(f'{source_name}: "primaryKey" names {unknown_names[0]!r}, which is not a field.')
    return TableSchema(source_name, fields, primary_key, tuple(filter(None, missing_values)))
