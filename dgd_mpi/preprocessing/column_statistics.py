"""Distributed profiling and validation of the numeric and date columns among the inputs and targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import ColumnSelection
from dgd_mpi.io.conversion import (
    parse_duration_column,
    parse_numeric_column,
    parse_numeric_targets,
    parse_training_dates,
    parse_weight_column,
    resolve_time_zones,
)
from dgd_mpi.io.dates import CYCLIC_FEATURE_NAMES
from dgd_mpi.io.number_format import normalize_text, parse_number
from dgd_mpi.io.table import Column, Table
from dgd_mpi.io.type_inference import TypeCounts, has_durations, has_past_dates, infer_time_zone_use
from dgd_mpi.preprocessing.aggregation import ShardedColumn, SubjectCounter
from dgd_mpi.preprocessing.column_moments import ColumnMoments, compute_column_moments
from dgd_mpi.preprocessing.input_spec import MagnitudeStatistics, compute_feature_values
from dgd_mpi.preprocessing.magnitudes import compare_magnitudes
from dgd_mpi.preprocessing.sentinel_values import validate_no_sentinels
from dgd_mpi.preprocessing.variation import VariationFlags, compute_variation_flags
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

MIN_TARGET_STD = 1e-140  # below this, squared errors underflow
MIN_PLAIN_MAGNITUDE = 1e-70  # the norm of a Hessian-vector product sums fourth powers, which underflow not far below

FeatureKey = tuple[str, str]  # a column's name, and the name of one of its numeric features


@dataclass(frozen=True)
class ColumnStatistics:
    """The aggregated statistics of all numeric features.

    Attributes:
        variation_flags: Which statistics of each feature meet the minimum cell size.
        moments: Only for the features with `has_variation`.
        magnitudes: By column name, only for numeric columns with `has_variation` and `has_nonzero`.
        notes: Notes on sites that seem to use different units.
    """

    variation_flags: dict[FeatureKey, VariationFlags]
    moments: dict[FeatureKey, ColumnMoments]
    magnitudes: dict[str, MagnitudeStatistics]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class ColumnProfiler:
    """Computes `ColumnStatistics`, and rejects values that would silently degrade a model.

    Attributes:
        tables: The table of each local agent.
        row_count: The number of rows at all agents.
        keep_value: The unparsed values of --keep-value.
    """

    tables: Sequence[Table]
    row_count: int
    selection: ColumnSelection
    keep_value: Sequence[str]
    subject_counter: SubjectCounter

    def _parse_local_features(
        self,
        table: Table,
        kinds: Mapping[str, str],
        type_counts_by_column: Mapping[str, TypeCounts],
        date_order: str | None,
    ) -> dict[FeatureKey, Array]:
        features = {}
        for name, kind in kinds.items():
            if kind in ("number", "counter"):
                if has_durations(type_counts_by_column[name]):
                    table.columns[name] = Column(parse_duration_column(table, name), is_duration=True)
                hint = " For categories give --categorical, and to leave the column out, --drop."
                features[name, "value"] = parse_numeric_column(table, name, hint)
            elif kind == "date":
                seconds = parse_training_dates(table, name, date_order, has_past_dates(type_counts_by_column[name]))
                seconds = resolve_time_zones(table, name, seconds, infer_time_zone_use(type_counts_by_column[name]))
                table.columns[name] = Column(seconds, is_datetime=True)  # so that encoding does not parse them again
                for feature_name in ("value", *CYCLIC_FEATURE_NAMES):
                    features[name, feature_name] = compute_feature_values(seconds, feature_name)
        if not self.selection.is_classification:
            for name in self.selection.target_names:
                features[name, "value"] = parse_numeric_targets(table, [name])[:, 0]
        return features

    def compute_statistics(
        self,
        kinds: Mapping[str, str],
        type_counts_by_column: Mapping[str, TypeCounts],
        date_order: str | None,
        site_names: Sequence[str] | None,
    ) -> ColumnStatistics:
        """Count the subjects of each numeric feature, then aggregate those that meet the minimum count. Collective.

        The date and duration columns of `tables` are replaced by their parsed values.

        Args:
            kinds: The kind of each input column, by name.
            type_counts_by_column: The aggregated type counts of each input column.
            date_order: "dmy", "mdy", or None if it is unknown.
            site_names: The names of all agents, or None to skip the comparison of their units.

        Raises:
            InputError: A cell cannot be parsed, a column has a sentinel value, or a target is nearly constant.
        """
        local_features = self.subject_counter.network.run_with_error_propagation(
            lambda: [
                self._parse_local_features(table, kinds, type_counts_by_column, date_order) for table in self.tables
            ]
        )
        features: dict[FeatureKey, ShardedColumn] = {
            key: [site_features[key] for site_features in local_features] for key in local_features[0]
        }
        variation_flags = compute_variation_flags(features, self.subject_counter)
        varying_features = {key: column for key, column in features.items() if variation_flags[key].has_variation}
        numeric_columns = {
            name: column for (name, _), column in varying_features.items() if kinds.get(name, "number") == "number"
        }
        # An input that is constant except for a few sentinels is dropped. A target is not, so all targets are checked.
        targets = {
            name: features[name, "value"]
            for name in self.selection.target_names
            if not self.selection.is_classification
        }
        validate_no_sentinels(self.tables, targets | numeric_columns, self.parse_keep_values(), self.subject_counter)
        self._validate_target_variation(targets, variation_flags)
        weight_column = self.selection.weight_column
        weights = [parse_weight_column(table, weight_column) for table in self.tables] if weight_column else None
        moments = compute_column_moments(varying_features, self.subject_counter, weights)
        for name in targets:
            if (target_moments := moments.get((name, "value"))) and 0 < target_moments.std < MIN_TARGET_STD:
                raise InputError(
                    f"The target {name!r} has a standard deviation below {MIN_TARGET_STD:g}, so its squared errors "
                    "underflow to zero. Multiply it by a power of ten."
                )
        nonzero_columns = {
            name: column for name, column in numeric_columns.items() if variation_flags[name, "value"].has_nonzero
        }
        nonzero_rms = [moments[name, "value"].nonzero_rms for name in nonzero_columns]
        comparison = compare_magnitudes(nonzero_columns, nonzero_rms, site_names, self.subject_counter)
        return ColumnStatistics(variation_flags, moments, comparison.magnitudes, comparison.notes)

    def validate_min_magnitude(self, column_names: Sequence[str]) -> None:
        """Raise InputError if one of `column_names` would underflow under --plain, which scales nothing. Collective."""

        def compare_with_thresholds(site_index: int) -> Array:
            columns = self.tables[site_index].columns
            max_magnitudes = [np.fmax.reduce(np.abs(columns[name].numbers), initial=0) for name in column_names]
            return np.greater.outer(max_magnitudes, (0, MIN_PLAIN_MAGNITUDE))

        site_counts = self.subject_counter.allreduce_sum(Purpose.COUNTS, compare_with_thresholds)
        for name, (nonzero_site_count, large_site_count) in zip(column_names, site_counts, strict=True):
            if nonzero_site_count and not large_site_count:
                raise InputError(
                    f"No value of {name!r} exceeds {MIN_PLAIN_MAGNITUDE:g} in magnitude, and under --plain such values "
                    "underflow to zero. Multiply the column by a power of ten."
                )

    def _validate_target_variation(
        self, targets: Mapping[str, ShardedColumn], variation_flags: Mapping[FeatureKey, VariationFlags]
    ) -> None:
        """Reject a target that differs for only a few subjects, whom a model would disclose. A constant one passes."""
        policy = self.subject_counter.policy
        for name, column in targets.items():
            if not variation_flags[name, "value"].has_variation and policy.meets_min_count(self.row_count, multiple=4):
                varies_locally = [len(values) and values.min() < values.max() for values in column]
                if self.subject_counter.allreduce_sum(Purpose.COUNTS, varies_locally.__getitem__):
                    raise InputError(
                        f"The target {name!r} is the same for all but fewer than {policy.format_min_count()}, whose "
                        "values a model would disclose. Use more rows, or --plain if the rows are not confidential."
                    )

    def parse_keep_values(self) -> list[float]:
        """Return the numbers in `keep_value`. Any other value raises InputError unless the target has classes."""
        values = [parse_number(normalize_text(text), "," if "," in text else ".") for text in self.keep_value]
        if None in values and not self.selection.is_classification:
            raise InputError(
                f"--keep-value takes numbers, or classes of the target, not {self.keep_value[values.index(None)]!r}."
            )
        return [value for value in values if value is not None]
