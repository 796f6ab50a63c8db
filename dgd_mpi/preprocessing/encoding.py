"""The fitted feature encoding, which transforms a table's columns into model inputs and is stored in the model file."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dgd_mpi.io.conversion import (
    encode_categories,
    parse_date_column,
    parse_duration_column,
    parse_numeric_column,
    parse_plain_column,
    resolve_time_zones,
    validate_datetime_kind,
)
from dgd_mpi.io.number_format import ParseOptions
from dgd_mpi.io.table import Column, Table, take_with_default
from dgd_mpi.preprocessing.encoded_rows import EncodedRows, standardize_features
from dgd_mpi.preprocessing.input_spec import InputSpec
from dgd_mpi.preprocessing.site_encoding import SiteFeature
from dgd_mpi.preprocessing.site_names import find_site_indices
from dgd_mpi.utils.arrays import Array, RowMatrix
from dgd_mpi.utils.serialization import from_stored_dict, stored_as, to_stored_dict

# The stored keys that are omitted if their value is None.
_OPTIONAL_KEYS = ("weight_column", "subject", "site_column", "optional_columns", "site", "given_site", "kept")

# Called for each input with its parsed numbers or its category indices, of shape (row_count,).
ColumnObserver = Callable[[Table, InputSpec, Array], None]


@dataclass(frozen=True)
class Encoding:
    """The transformation from a table to a matrix of model inputs, and the options for parsing such a table.

    The encoded columns are the numeric features of all inputs, then the one-hot columns of all inputs, and last one
    code for each target-encoded input: the index of the row's category, or -1.
    """

    inputs: list[InputSpec]
    target_names: list[str]
    classes: list[str] | None  # None for regression
    # All columns of the training table, to match a table without a header by position.
    column_names: list[str] = field(metadata=stored_as("columns"))
    has_column_names: bool = field(default=True, metadata=stored_as("named"))  # the training table had a header
    is_plain: bool = field(default=False, metadata=stored_as("plain"))  # --plain: no preprocessing
    missing_markers: list[str] = field(default_factory=list, metadata=stored_as("missing"))  # the values of --missing
    decimal_mark: str | None = field(default=None, metadata=stored_as("decimal"))
    date_order: str | None = None  # "dmy" or "mdy"
    weight_column: str | None = None
    subject_column: str | None = field(default=None, metadata=stored_as("subject"))  # identifies each row's subject
    # The inputs that new rows may lack: the labels of groups, and serial numbers that the model hardly uses.
    optional_columns: list[str] | None = None
    site_column: str | None = None  # partitioned the training table into sites
    # Set if the site is an input, which is then the last of `inputs`.
    site_feature: SiteFeature | None = field(default=None, metadata=stored_as("site"))
    # The index in `site_names` of the site of all new rows, or -1 for an unknown site.
    bound_site_index: int | None = field(default=None, metadata=stored_as("given_site"))
    # Valid values that look like sentinels for a missing value (--keep-value).
    keep_values: list[float] | None = field(default=None, metadata=stored_as("kept"))
    uses_raw_parquet_types: bool = False  # see `ReadOptions`; true for a model of format 1 or 2, which lacks the key

    @property
    def output_count(self) -> int:
        """The number of scores per row: one per target or class, and one for binary classification."""
        if self.classes is None:
            return len(self.target_names)
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def table_input_names(self) -> list[str]:
        """The inputs that the training table had as columns: all except the site."""
        return self.input_names[:-1] if self.site_feature else self.input_names

    @property
    def required_input_names(self) -> list[str]:
        """The inputs that new rows must have: all except the site and `optional_columns`."""
        return [name for name in self.table_input_names if name not in (self.optional_columns or ())]

    @property
    def site_names(self) -> list[str]:
        """The sites that the model distinguishes."""
        return (self.inputs[-1].target_encoded_categories or self.inputs[-1].categories) if self.site_feature else []

    @property
    def input_names(self) -> list[str]:
        return [spec.name for spec in self.inputs]

    @cached_property
    def input_indices(self) -> Array:
        """The index in `inputs` of the source of each encoded column, with shape `(encoded_column_count,)`."""
        column_counts = [len(spec.numeric_features) for spec in self.inputs] + [
            len(spec.categories) for spec in self.inputs
        ]
        column_counts += [bool(spec.target_encoded_categories) for spec in self.inputs]
        return np.repeat(np.tile(np.arange(len(self.inputs)), 3), column_counts)

    def find_column_indices(self, input_name: str) -> Array:
        """Return the indices of the encoded columns of the input `input_name`."""
        return np.flatnonzero(self.input_indices == self.input_names.index(input_name))

    @property
    def target_encoded_inputs(self) -> list[InputSpec]:
        """The inputs whose category codes are the last encoded columns."""
        return [spec for spec in self.inputs if spec.target_encoded_categories]

    @property
    def encoded_column_count(self) -> int:
        return sum(len(spec.numeric_features) + len(spec.categories) for spec in self.inputs) + len(
            self.target_encoded_inputs
        )

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that the model file stores. It shares lists with this object."""
        payload = to_stored_dict(self)
        payload["inputs"] = [spec.to_json() for spec in self.inputs]
        payload["site"] = self.site_feature.to_json() if self.site_feature else None
        return {key: value for key, value in payload.items() if value is not None or key not in _OPTIONAL_KEYS}

    @classmethod
    def from_json(cls, payload: dict[str, Any]) -> "Encoding":
        """Construct an encoding from a `payload` that `to_json` returned."""
        inputs = [InputSpec.from_json(input_payload) for input_payload in payload["inputs"]]
        site_payload = payload.get("site")
        site_feature = site_payload and SiteFeature.from_json(site_payload)
        return from_stored_dict(
            cls, {"uses_raw_parquet_types": True, **payload, "inputs": inputs, "site": site_feature}
        )

    def bind_site(self, site_name: object) -> "Encoding":
        """Return an encoding that assigns all rows to `site_name`, ignoring any site column. None changes nothing."""
        if site_name is None or self.site_feature is None:
            return self
        column = Column.from_text([str(site_name)], ParseOptions())
        if self.site_feature.uses_file_names:  # a file name is a string even if it looks like a number
            column = Column(np.full(1, np.nan), np.zeros(1, np.int32), [str(site_name)])
        site_indices = self._encode_site_column(Table({self.site_feature.name: column}, np.ones(1), ""))
        return replace(self, bound_site_index=int(site_indices[0]))

    def infer_site_from_name(self, table_name: str | None, table: Table) -> "Encoding":
        """Return an encoding bound to the site that `table_name` matches.

        A site that is already bound, or a site column in `table`, takes precedence.
        """
        if (
            table_name is None
            or self.site_feature is None
            or self.bound_site_index is not None
            or self.site_feature.name in table.columns
        ):
            return self
        return replace(self, bound_site_index=find_site_indices([table_name], self.site_names)[0])

    def _encode_site_column(self, table: Table) -> Array:
        column_name = self.inputs[-1].name
        if not (self.site_feature and self.site_feature.uses_file_names):
            return encode_categories(table, column_name, self.site_names)
        codes, names = table.columns[column_name].to_categorical()
        return np.array(find_site_indices(names, self.site_names), np.int32)[codes]

    def _encode_categorical_input(self, table: Table, spec: InputSpec, observer: ColumnObserver | None) -> Array:
        """Return each row's index among the input's target-encoded categories, or else among its one-hot categories."""
        if spec.name not in table.columns and spec.name in (self.optional_columns or ()):
            return np.full(len(table), -1, np.int32)
        if self.site_feature is None or spec is not self.inputs[-1]:
            category_indices = encode_categories(table, spec.name, spec.known_categories, spec.salt)
        elif self.bound_site_index is None and spec.name in table.columns:
            category_indices = self._encode_site_column(table)
        else:
            return np.full(len(table), -1 if self.bound_site_index is None else self.bound_site_index, np.int32)
        if observer:
            observer(table, spec, category_indices)
        return category_indices

    @cached_property
    def _site_columns(self) -> slice:
        """The encoded columns of the site input: one for each site, or a single code if it is target-encoded."""
        column_indices = np.flatnonzero(self.input_indices == len(self.inputs) - 1)
        return slice(column_indices[0], column_indices[-1] + 1)

    def decode_site_indices(self, encoded_rows: Array) -> Array:
        """Return the index in `site_names`, or -1, of each of `encoded_rows`. The site must be an input."""
        values = encoded_rows[:, self._site_columns]
        if self.inputs[-1].target_encoded_categories:
            return values[:, 0].astype(int)
        return np.where(values.any(axis=1), values.argmax(axis=1), -1)

    def assign_sites(self, encoded_rows: Array, site_indices: Array | int) -> Array:
        """Return a copy of `encoded_rows` at `site_indices`, which has one index for each row or one for all."""
        assigned_rows, codes = encoded_rows.copy(), np.reshape(site_indices, (-1, 1))
        is_target_encoded = bool(self.inputs[-1].target_encoded_categories)
        assigned_rows[:, self._site_columns] = codes if is_target_encoded else codes == np.arange(len(self.site_names))
        return assigned_rows

    def _parse_numeric_input(self, table: Table, spec: InputSpec) -> Array:
        if spec.name not in table.columns:  # it is optional
            return np.full(len(table), np.nan)
        if self.is_plain:
            return parse_plain_column(table, spec.name)
        if spec.kind == "date":
            trend = next((feature for feature in spec.numeric_features if feature.name == "value"), None)
            seconds = parse_date_column(
                table, spec.name, self.date_order, trend.mean if trend else None, spec.has_past_dates
            )
            if trend:
                validate_datetime_kind(table, spec.name, seconds, trend.mean, trend.scale)
            return resolve_time_zones(table, spec.name, seconds, spec.has_time_zone)
        if table.columns[spec.name].is_datetime:
            raise table.make_input_error(0, spec.name, "it holds dates, but held numbers in training.")
        if spec.is_duration:
            return parse_duration_column(table, spec.name, allows_numbers=True)
        return parse_numeric_column(table, spec.name)

    def encode_table(self, table: Table, observer: ColumnObserver | None = None) -> RowMatrix:
        """Return the encoded rows of `table`, with shape `(row_count, encoded_column_count)`.

        Args:
            table: Has a column for each of `required_input_names`.
            observer: Called once for each input that is read from `table`.

        Raises:
            InputError: A cell cannot be parsed as the kind that its column had in training.
        """
        features = []
        for spec in self.inputs:
            if spec.numeric_features:
                values = self._parse_numeric_input(table, spec)
                if observer and spec.name in table.columns:
                    observer(table, spec, values)
                features += [(values, feature) for feature in spec.numeric_features]
        numeric_values = standardize_features(features, len(table))
        one_hot_inputs = [spec for spec in self.inputs if spec.categories]
        if not one_hot_inputs and not self.target_encoded_inputs:
            return numeric_values
        target_encoded_names = [spec.name for spec in self.target_encoded_inputs]
        category_codes = np.empty((len(table), len(target_encoded_names)), np.int32)
        for input_index, spec in enumerate(self.target_encoded_inputs):
            category_codes[:, input_index] = self._encode_categorical_input(table, spec, observer)
        one_hot_indices = np.empty((len(table), len(one_hot_inputs)), np.int16)
        column_offset = len(features)
        for input_index, spec in enumerate(one_hot_inputs):
            if spec.target_encoded_categories:
                # Translate the codes: a category with no one-hot column must not match a similar spelling that has one.
                index_by_category = {category: index for index, category in enumerate(spec.categories)}
                index_by_code = [index_by_category.get(category, -1) for category in spec.target_encoded_categories]
                codes = category_codes[:, target_encoded_names.index(spec.name)]
                category_indices = take_with_default(index_by_code, codes, -1, np.int32)
            else:
                category_indices = self._encode_categorical_input(table, spec, observer)
            one_hot_indices[:, input_index] = np.where(category_indices < 0, -1, category_indices + column_offset)
            column_offset += len(spec.categories)
        return EncodedRows(numeric_values, one_hot_indices, category_codes, self.encoded_column_count)
