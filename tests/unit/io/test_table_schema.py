"""The reader of --schema, and the matching of its fields to a table's columns."""

import json
import re
from datetime import UTC, datetime

import pytest

from dgd_mpi.config.data import TableSettings
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import select_columns
from dgd_mpi.io.source import Header
from dgd_mpi.io.table_schema import SchemaField, parse_table_schema, read_schema_text

DESCRIPTOR = {
    "fields": [
        {"name": "Id", "type": "string"},
        {"name": "day", "type": "date", "constraints": {"minimum": "2020-01-01"}},
        {"name": "ward", "type": "integer", "constraints": {"enum": [1, 2.0, 2]}},
        {"name": "smoker", "type": "boolean"},
        {"name": "cost", "type": "number", "title": "ignored", "constraints": {"minimum": 0, "maximum": "1e3"}},
    ],
    "primaryKey": ["Id", "day"],
    "missingValues": ["", {"value": "-99"}],
}
SCHEMA = parse_table_schema(json.dumps(DESCRIPTOR))


def test_parse_table_schema_reads_fields_key_and_missing_values():
    assert SCHEMA.fields == (
        SchemaField("Id", "string"),
        SchemaField("day", "date", minimum=datetime(2020, 1, 1, tzinfo=UTC).timestamp()),
        SchemaField("ward", "integer", categories=("1", "2")),
        SchemaField("smoker", "boolean", categories=("False", "True")),
        SchemaField("cost", "number", 0, 1000),
    )
    assert [field.kind for field in SCHEMA.fields] == ["category", "date", "category", "category", "number"]
    assert (SCHEMA.primary_key, SCHEMA.missing_values) == (("Id", "day"), ("-99",))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{"fields": [\n{"name": "a",]}', "s.json, line 2, column 1"),
        ("[]", 'non-empty array "fields"'),
        ('{"fields": {"a": 1}}', '"fields" must be an array'),
        ('{"fields": ["a"]}', 'field 1 must be an object with a "name"'),
        ('{"fields": [{"name": "a"}, {"name": "a"}]}', "2 fields named 'a'"),
        ('{"fields": [{"name": "a", "type": "float"}]}', "field 1 ('a'): \"type\" must be one of"),
        ('{"fields": [{"name": "a", "type": "number", "constraints": {"minimum": NaN}}]}', "finite number"),
        ('{"fields": [{"name": "a", "type": "date", "constraints": {"maximum": "soon"}}]}', "ISO 8601"),
        ('{"fields": [{"name": "a", "type": "number", "constraints": {"minimum": 2, "maximum": 1}}]}', "is above"),
        ('{"fields": [{"name": "a", "constraints": {"enum": [null]}}]}', '"enum" must list strings or numbers'),
        ('{"fields": [{"name": "a"}], "primaryKey": "b"}', "names 'b', which is not a field"),
    ],
)
def test_parse_table_schema_invalid_text_names_position_and_cause(text, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        parse_table_schema(text, "s.json")


def test_read_schema_text_accepts_a_path_or_a_dict(tmp_path):
    path = tmp_path / "s.json"
    with pytest.raises(InputError, match=r"s\.json: cannot read the file"):
        read_schema_text(str(path))
    path.write_text(json.dumps(DESCRIPTOR), encoding="utf-8-sig")
    for value in path, DESCRIPTOR:
        assert parse_table_schema(read_schema_text(TableSettings(schema=value).schema)) == SCHEMA


@pytest.mark.parametrize(
    ("column_names", "has_column_names"),
    [(("id", "day", "ward", "smoker", "y"), True), (("column 1", "column 2", "column 3", "column 4", "y"), False)],
)
def test_select_columns_matches_fields_by_name_or_position(column_names, has_column_names):
    header = Header("data", column_names, has_column_names, target_names=("y",))
    schema = select_columns([header], TableSettings(), False, schema=SCHEMA).schema
    assert tuple(field.name for field in schema.fields) == column_names
    assert schema.primary_key == column_names[:2]


def test_select_columns_rejects_a_field_without_a_column():
    header = Header("data.csv", ("id", "day", "ward", "cost"), True)
    with pytest.raises(InputError, match=r"declares 'smoker', but data\.csv has no such column"):
        select_columns([header], TableSettings(target=("cost",)), False, schema=SCHEMA)
