"""The annotation-driven JSON codec of `Section`."""

import json
import re
from dataclasses import dataclass, field

import pytest

from dgd_mpi.schema.section import FIELD_ORDER, INLINE, SchemaError, Section, written_with
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class Point(Section):
    x: float
    y: float | None


@dataclass(frozen=True, kw_only=True)
class Polyline(Section):
    point_count: int = field(metadata=stored_as("size"))
    origin: Point = field(metadata=INLINE)
    points: list[Point]
    ticks: list[float] | list[str] | None = None
    length: float | None = field(default=None, metadata=written_with("ticks"))
    weights: dict[str, float | None] | None = None


@dataclass(frozen=True, kw_only=True)
class Measurements(Section):
    first: float | None = None
    second: float | None = field(default=None, metadata=stored_as("2nd"))
    third: float | None = None
    field_order: tuple[str, ...] = field(default=(), metadata=FIELD_ORDER)


MINIMAL_POLYLINE = {"size": 1, "x": 0.5, "y": None, "points": [{"x": 1, "y": 2.0}]}


def test_from_dict_converts_nested_and_inline_sections():
    expected = Polyline(point_count=1, origin=Point(x=0.5, y=None), points=[Point(x=1, y=2.0)])
    assert Polyline.from_dict(MINIMAL_POLYLINE) == expected


def test_from_dict_ignores_unknown_key():
    assert Polyline.from_dict(MINIMAL_POLYLINE | {"colour": "red"}).to_dict() == MINIMAL_POLYLINE


@pytest.mark.parametrize(
    "optional_keys",
    [
        {},
        {"ticks": [], "length": None},
        {"ticks": [1.5], "length": 0.0},
        {"ticks": ["a"], "length": None},
        {"weights": {"b": None, "a": 1.0}},
    ],
)
def test_round_trip_preserves_order_nulls_and_number_types(optional_keys):
    stored = MINIMAL_POLYLINE | optional_keys
    assert json.dumps(Polyline.from_dict(stored).to_dict()) == json.dumps(stored)


def test_from_dict_records_field_order():
    stored = {"2nd": None, "first": 1.0}
    measurements = Measurements.from_dict(stored)
    assert measurements.field_order == ("second", "first")
    assert json.dumps(measurements.to_dict()) == json.dumps(stored)


def test_to_dict_writes_unlisted_value_after_ordered_fields():
    assert list(Measurements(first=1.0, field_order=("third",)).to_dict().items()) == [("third", None), ("first", 1.0)]


@pytest.mark.parametrize(
    ("invalid_keys", "message"),
    [
        ({"size": "1"}, "size must be a number, got str"),
        ({"x": None}, "x must be a number, got null"),
        ({"points": {}}, "points must be an array, got dict"),
        ({"points": [3]}, "points[0] must be an object, got int"),
        ({"points": [{"x": 1.0}]}, "the key points[0].y is missing"),
        ({"ticks": ["a", 1.0]}, "ticks[1] must be a string, got float"),
        ({"weights": {"a": []}}, "weights.a must be a number, got list"),
    ],
)
def test_from_dict_names_path_of_invalid_value(invalid_keys, message):
    with pytest.raises(SchemaError, match=re.escape(message)):
        Polyline.from_dict(MINIMAL_POLYLINE | invalid_keys)
