"""Data drift detection: a column-by-column comparison of new rows with the training statistics."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.io.table import Table
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.preprocessing.input_spec import InputSpec, MagnitudeStatistics, NumericFeature, ReferenceStatistics
from dgd_mpi.utils.arrays import Array

MIN_DRIFT_ROWS = 20  # to report a whole column as shifted or unusable
MIN_UNUSABLE_FRACTION = 0.9
MIN_CRITICAL_IMPORTANCE = 0.01  # as a fraction of the importance of all columns
OUTLIER_STD = 6
OPEN_RANGE_OUTLIER_STD = 100  # for columns in which new values are expected
SMALL_OUTLIER_STD = 3  # a value near zero is an outlier only if it is this far from the mean
SHIFT_LOG_MULTIPLE, OUTLIER_LOG_MULTIPLE = 3, 4.5  # multiples of the training RMS of log(magnitude / nonzero RMS)
SHIFT_MIN_RATIO, OUTLIER_MIN_RATIO = 2, 10  # a small value must also be below the nonzero RMS by this factor
LOG_TOLERANCE = 1e-9
MAX_WARNINGS = 10


@dataclass(frozen=True)
class ColumnDrift:
    """The drift detected in one input column.

    Attributes:
        is_unusable: Nearly all of at least `MIN_DRIFT_ROWS` values are missing, unseen or out of range, in a column
            where new sites and later dates do not explain that.
    """

    column_name: str
    message: str
    is_unusable: bool


def _detect_out_of_range(
    values: Array, feature: NumericFeature, magnitudes: MagnitudeStatistics | None
) -> tuple[Array, Array]:
    """Return two masks of `values`: those that indicate a shift if they are the majority, and individual outliers."""
    z_scores = np.abs(values - feature.mean) / feature.scale
    is_distant = z_scores > OUTLIER_STD
    if magnitudes is None:
        return is_distant, is_distant
    log_ratios = np.log(np.abs(values)) - math.log(magnitudes.nonzero_rms)
    # A heavy tail explains a large z-score, but not a sign that never occurred in training.
    has_opposite_sign = values * magnitudes.sign < 0

    def apply_thresholds(log_multiple: float, min_ratio: float) -> tuple[Array, Array]:
        is_large = is_distant & (
            has_opposite_sign | (log_ratios > log_multiple * magnitudes.upper_log_rms + LOG_TOLERANCE)
        )
        is_small = log_ratios < -log_multiple * magnitudes.lower_log_rms - LOG_TOLERANCE
        is_below_ratio = (values != 0) & (log_ratios < -math.log(min_ratio))
        return is_large | (is_small & is_distant), is_small & is_below_ratio

    is_distant_shift, is_small_shift = apply_thresholds(SHIFT_LOG_MULTIPLE, SHIFT_MIN_RATIO)
    is_distant_outlier, is_small_outlier = apply_thresholds(OUTLIER_LOG_MULTIPLE, OUTLIER_MIN_RATIO)
    return is_distant_shift | is_small_shift, is_distant_outlier | (is_small_outlier & (z_scores > SMALL_OUTLIER_STD))


def _get_reference_statistics(spec: InputSpec) -> ReferenceStatistics:
    """Return the training statistics of an input. A model of format 1 shows only whether it encodes missing values."""
    encodes_missing = "" in spec.categories or any(feature.name == "empty" for feature in spec.numeric_features)
    return spec.reference_statistics or ReferenceStatistics(
        "many" if encodes_missing else "none", allows_new_values=spec.kind == "date"
    )


class DriftReport:
    """A `ColumnObserver` that counts missing, unseen and out-of-range values over all batches that are encoded.

    Args:
        encoding: The encoding of the model.
        importances: Each input's fraction of the model's importance, by name. An input that is not listed has 1.
    """

    def __init__(self, encoding: Encoding, importances: Mapping[str, float]) -> None:
        self._encoding, self._importances = encoding, importances
        self._cell_counts: dict[str, Counter[str]] = defaultdict(Counter)
        # For each input, some categories of the batches that had no known one. Two show that the column varies.
        self._unseen_categories: dict[str, set[str]] = defaultdict(set)

    def __call__(self, table: Table, spec: InputSpec, values: Array) -> None:
        """Count one input of `table`. `values`, of shape `(row_count,)`, are its numbers or its category indices."""
        if spec.kind == "category":
            is_missing = table.columns[spec.name].compute_missing_mask()
            masks = {"missing": is_missing, "unseen": (values < 0) & ~is_missing}
            if masks["unseen"].all():
                codes, categories = table.columns[spec.name].to_categorical()
                self._unseen_categories[spec.name].update(categories[code] for code in np.unique(codes)[:2])
        else:
            masks = {"missing": np.isnan(values)}
            if spec.numeric_features[0].name == "value" and not self._encoding.is_plain:
                masks["shifted"], masks["outlier"] = self._compute_range_masks(spec, values)
                masks["zero"] = values == 0
        self._cell_counts[spec.name].update({key: int(mask.sum()) for key, mask in masks.items()}, rows=len(values))

    @staticmethod
    def _compute_range_masks(spec: InputSpec, values: Array) -> tuple[Array, Array]:
        feature, reference = spec.numeric_features[0], _get_reference_statistics(spec)
        with np.errstate(all="ignore"):
            if reference.allows_new_values:
                is_outlier = np.abs(values - feature.mean) > OPEN_RANGE_OUTLIER_STD * feature.scale
                return is_outlier, is_outlier
            return _detect_out_of_range(values, feature, reference.magnitudes)

    def _detect_column_drift(self, spec: InputSpec) -> ColumnDrift | None:
        counts, reference = self._cell_counts[spec.name], _get_reference_statistics(spec)
        row_count = counts["rows"]
        missing_count = 0 if reference.missing_frequency == "many" else counts["missing"]
        nonzero_count = row_count - counts["missing"] - counts["zero"]  # zero is the same in any unit
        is_shifted = 2 * counts["shifted"] > max(nonzero_count, MIN_DRIFT_ROWS - 1)
        out_of_range_count = counts["shifted"] if is_shifted else counts["outlier"]
        affects_most_rows = (
            row_count >= MIN_DRIFT_ROWS
            and missing_count + out_of_range_count + counts["unseen"] >= MIN_UNUSABLE_FRACTION * row_count
        )
        findings = []
        if counts["unseen"]:
            cause = "never seen in training, or too rare there to be stored"
            known_categories = [category for category in spec.known_categories if category]
            known_names = (
                format_name_list(known_categories, 4)
                if spec.salt is None
                else f"{len(known_categories):,}, stored as hashes"
            )
            findings.append(f"{counts['unseen']:,} have an unseen category ({cause}; the model has {known_names})")
        if missing_count and (reference.missing_frequency == "none" or affects_most_rows):
            quantifier = "those" if reference.missing_frequency == "none" else "most"
            findings.append(f"{missing_count:,} are missing, unlike {quantifier} in training")
        if out_of_range_count:
            feature = spec.numeric_features[0]
            moments = (
                "" if spec.kind == "date" else f" (mean {feature.mean:.4g}, standard deviation {feature.scale:.3g})"
            )
            findings.append(f"{out_of_range_count:,} are far outside the training range{moments}")
        if not findings:
            return None
        message = f"Column {spec.name!r}: of {row_count:,} value(s), {', and '.join(findings)}."
        if counts["unseen"] and self._encoding.site_feature and spec.name == self._encoding.site_feature.name:
            message += " Rows at an unseen site were predicted with the model that all sites share."
        # One unseen category in all rows is a new site or period, whereas a recoded column has several.
        is_new_site = counts["unseen"] == row_count and len(self._unseen_categories[spec.name]) == 1
        is_expected = reference.allows_new_values or is_new_site
        return ColumnDrift(
            spec.name, message, affects_most_rows and spec.reference_statistics is not None and not is_expected
        )

    def _get_importance(self, drift: ColumnDrift) -> float:
        return self._importances.get(drift.column_name, 1.0)

    def _rank_drifted_columns(self) -> list[ColumnDrift]:
        """Return the drifted columns, the unusable ones first, each group by descending importance."""
        drifts = filter(None, map(self._detect_column_drift, self._encoding.inputs))
        return sorted(drifts, key=lambda drift: (not drift.is_unusable, -self._get_importance(drift)))

    def format_site_warning(self, requested_site: object, option_name: str) -> str | None:
        """Return a warning if the model has a site input and the rows had no site, or else None.

        Args:
            requested_site: The site that the user named, or None.
            option_name: The option that names a site, as the warning shows it: "--site" or "site=".
        """
        encoding = self._encoding
        if (
            encoding.site_feature is None
            or self._cell_counts[encoding.site_feature.name]["rows"]
            or encoding.bound_site_index not in (None, -1)
        ):
            return None
        if requested_site is None:
            cause = f"There is no column {encoding.site_feature.name!r} and no {option_name}"
        else:
            separator = "" if option_name.endswith("=") else " "
            cause = f"{option_name}{separator}{requested_site} does not match exactly one training site"
        return (
            f"{cause}, so the rows were predicted with the model that all sites share. "
            f"The sites are {format_name_list(encoding.site_names)}."
        )

    def format_warnings(self) -> list[str]:
        """Return the drift warnings, the most severe first. Call it after all rows have been encoded."""
        drifts = self._rank_drifted_columns()
        messages = [drift.message for drift in drifts[:MAX_WARNINGS]]
        if remaining_names := [drift.column_name for drift in drifts[MAX_WARNINGS:]]:
            messages.append(f"Other columns that differ from the training data: {format_name_list(remaining_names)}.")
        for name in self._encoding.optional_columns or ():
            if not self._cell_counts[name]["rows"]:
                messages.append(f"There is no column {name!r}, so the rows were predicted without it.")
        return messages

    def find_critical_drift(self) -> list[ColumnDrift]:
        """Return the unusable columns by descending importance, if its sum reaches `MIN_CRITICAL_IMPORTANCE`."""
        unusable = [drift for drift in self._rank_drifted_columns() if drift.is_unusable]
        return unusable if sum(map(self._get_importance, unusable)) >= MIN_CRITICAL_IMPORTANCE else []
