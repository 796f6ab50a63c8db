"""The public domains of columns under --epsilon, and the conversion of any cell to a value in its domain.

A cell's value depends only on that cell and the schema, and no cell causes an error.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import ColumnSelection
from dgd_mpi.io.conversion import encode_categories
from dgd_mpi.io.dates import PERIOD_SECONDS, parse_date
from dgd_mpi.io.number_format import BOOLEAN_VALUES, make_natural_sort_key, normalize_text
from dgd_mpi.io.table import Table, take_with_default
from dgd_mpi.io.table_schema import INTEGER_TYPES, SchemaField, TableSchema
from dgd_mpi.utils.arrays import Array

MAX_CLASS_COUNT = 100
MIN_CYCLE_COUNT = 2  # a date gets cyclic features for each period that fits this often into its range


@dataclass(frozen=True)
class DeclaredColumn:
    """A column with a finite domain.

    Attributes:
        name: The column's name.
        kind: "number", "date" or "category".
        minimum: The lower bound of a number, or of a date in seconds since the Unix epoch.
        maximum: The upper bound.
        is_integer: Whether a number is declared to be an integer.
        categories: The domain of a category.
        cyclic_feature_names: For a date, those of `dates.CYCLIC_FEATURE_NAMES` that are inputs.
    """

    name: str
    kind: str
    minimum: float = 0.0
    maximum: float = 0.0
    is_integer: bool = False
    categories: tuple[str, ...] = ()
    cyclic_feature_names: tuple[str, ...] = ()

    def parse_values(self, table: Table, date_order: str | None) -> Array:
        """Return each row's clipped number or category index, or NaN if the cell is missing or invalid."""
        if self.kind == "category":
            indices = encode_categories(table, self.name, self.categories)
            return np.where(indices < 0, np.nan, indices)
        column, is_date = table.columns[self.name], self.kind == "date"
        values = column.numbers if column.is_datetime == is_date else np.full(len(table), np.nan)
        if column.codes is not None:
            texts = map(normalize_text, column.strings)
            parsed = [parse_date(text, date_order) if is_date else BOOLEAN_VALUES.get(text) for text in texts]
            values = np.where(column.codes < 0, values, take_with_default(parsed, column.codes, np.nan, float))
        return np.clip(values, self.minimum, self.maximum)


def _has_domain(field: SchemaField | None) -> bool:
    return field is not None and (bool(field.categories) or None not in (field.minimum, field.maximum))


def _declare_column(name: str, schema: TableSchema, remedy: str = "") -> DeclaredColumn:
    field = schema.get_field(name)
    if field is None or not _has_domain(field):
        raise InputError(
            f"--epsilon needs the domain of the column {name!r}. In {schema.source_name}, give it a number or date "
            f'"type" with the "constraints" "minimum" and "maximum", or else an "enum"{remedy}.'
        )
    if field.categories or field.minimum is None or field.maximum is None:
        return DeclaredColumn(name, "category", categories=field.categories)
    column = DeclaredColumn(name, field.kind or "", field.minimum, field.maximum, field.type in INTEGER_TYPES)
    if field.kind != "date":
        return column
    periods = [
        period
        for period, seconds in PERIOD_SECONDS.items()
        if field.maximum - field.minimum >= MIN_CYCLE_COUNT * seconds and (period != "day" or field.type == "datetime")
    ]
    names = tuple(f"{period} {function}" for period in periods for function in ("sin", "cos"))
    return replace(column, cyclic_feature_names=names)


def declare_inputs(selection: ColumnSelection) -> list[DeclaredColumn]:
    """Return the input columns. The group column is none, nor is a primary key that has no domain.

    Raises:
        InputError: An input has no domain in the schema, or none is left.
    """
    schema = selection.schema
    names = [
        name
        for name in selection.input_names
        if name != selection.group_column and (name not in schema.primary_key or _has_domain(schema.get_field(name)))
    ]
    if not names:
        raise InputError("Every column is a target, a key or dropped, so no input is left.")
    return [_declare_column(name, schema, "; or --drop the column") for name in names]


def _convert_to_classes(column: DeclaredColumn) -> DeclaredColumn:
    classes = column.categories
    if column.is_integer and column.maximum - column.minimum < MAX_CLASS_COUNT:
        classes = tuple(map(str, range(math.ceil(column.minimum), math.floor(column.maximum) + 1)))
    if not 2 <= len(classes) <= MAX_CLASS_COUNT:
        raise InputError(f'The class target {column.name!r} needs an "enum" of 2 to {MAX_CLASS_COUNT} labels.')
    return DeclaredColumn(column.name, "category", categories=tuple(sorted(classes, key=make_natural_sort_key)))


def _convert_to_number(column: DeclaredColumn) -> DeclaredColumn:
    if column.kind == "number":
        return column
    try:
        values = [float(BOOLEAN_VALUES.get(normalize_text(category), category)) for category in column.categories]
        return DeclaredColumn(column.name, "number", min(values), max(values), all(map(float.is_integer, values)))
    except ValueError:
        raise InputError(f"The target {column.name!r} must be declared as a number, or as the only class.") from None


def declare_targets(selection: ColumnSelection, can_infer_classification: bool) -> list[DeclaredColumn]:
    """Return the target columns: numbers, or one category whose categories are the classes.

    Args:
        selection: The roles of the columns, and the schema.
        can_infer_classification: Whether a single target whose type is not numeric implies classification.

    Raises:
        InputError: A target has no domain in the schema, or one that does not suit the loss.
    """
    columns = [_declare_column(name, selection.schema) for name in selection.target_names]
    field = selection.schema.get_field(columns[0].name)
    has_labels = len(columns) == 1 and field and field.has_class_labels
    if selection.is_classification or (can_infer_classification and has_labels):
        return [_convert_to_classes(columns[0])]
    return list(map(_convert_to_number, columns))
