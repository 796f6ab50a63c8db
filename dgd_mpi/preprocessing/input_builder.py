"""Selection of each input column's encoding from aggregated statistics, with notes for the user."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.io.dates import CYCLIC_FEATURE_NAMES, PERIOD_SECONDS
from dgd_mpi.io.number_format import make_category_key
from dgd_mpi.io.type_inference import (
    TypeCounts,
    has_durations,
    has_past_dates,
    infer_time_zone_use,
    is_majority_of_cells,
)
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.preprocessing.column_kinds import (
    MAX_IDENTIFIER_COVERAGE,
    is_missing_at_any_site,
)
from dgd_mpi.preprocessing.column_statistics import ColumnStatistics
from dgd_mpi.preprocessing.input_spec import InputSpec, MissingFrequency, NumericFeature, ReferenceStatistics
from dgd_mpi.preprocessing.vocabulary import MAX_VOCABULARY_SIZE, Vocabulary

MAX_ONE_HOT_CATEGORIES = 100  # a column with more is target-encoded
MIN_ONE_HOT_FRACTION = 0.01  # of the rows, for a category of such a column to get a one-hot column as well
MIN_MISSING_INDICATOR_FRACTION = 0.02
RELATIVE_STD_TOLERANCE = 1e-15  # a column whose std / |mean| is at most this is constant
MIN_DATE_STD_PERIODS = 0.2  # the std of dates that span most of a period; over less, a cyclic feature repeats the trend
MIN_CYCLIC_FEATURE_STD = 0.05

# In the order of output. "empty", "identifier" and "counter" are also column kinds.
NOTE_TEMPLATES = {
    "empty": "Dropped columns with no values: {}.",
    "sparse": "Dropped columns with values for fewer than {min_count}: {}.",
    "constant": "Dropped columns that are constant, or differ for fewer than {min_count}: {}.",
    "identifier": "Dropped high-cardinality columns (few categories have at least {min_count}): {}.",
    "unparsed": "Dropped columns whose text seems to contain numbers in an unsupported format: {}. "
    "To use one, write each number plainly, in a column of its own.",
    "counter": "Dropped as row counters: {}.",
    "one_hot": "One-hot encoded as categories (a rare or unseen category is all zeros): {}.",
    "target_encoded": "Target-encoded the frequent categories of: {}.",
    "hashed": "Stored categories that could name people only as salted hashes: {}.",
    "unhashed": "Stored the text of categories that are declared, or few and common: {}.",
    "low_coverage": "Most categories have fewer than {min_count}, and are not distinguished: {}.",
    "truncated": f"Kept only the {MAX_VOCABULARY_SIZE:,} most frequent categories of: {{}}.",
    "date": "Read as dates: {}.",
    "duration": "Read as durations, in seconds: {}.",
    "imputed": "Imputed missing values with the mean: {}.",
    "missing_indicator": "Added a missing-value indicator: {}.",
    "indicator_only": "Kept only a missing-value indicator, since the values differ for fewer than {min_count}: {}.",
    "missing_at_site": "Entirely missing at one or more sites: {}.",
}


@dataclass(frozen=True, eq=False)
class InputSpecBuilder:
    """Builds the `InputSpec` of each usable column, and records what happened to every column.

    Attributes:
        type_counts_by_column: The aggregated type counts of each input column.
        row_count: The number of rows at all agents.
        forced_categorical_names: The columns that are categorical whatever their values look like.
        site_column: The column that partitioned the table into sites, if any.
        validate_identifiers: Takes the names of the columns to drop as identifiers, and raises if one must not be.
    """

    type_counts_by_column: Mapping[str, TypeCounts]
    statistics: ColumnStatistics
    subject_counter: SubjectCounter
    row_count: int
    forced_categorical_names: Collection[str]
    site_column: str | None
    validate_identifiers: Callable[[Sequence[str]], None]
    _columns_by_note: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list), init=False)

    def format_notes(self) -> list[str]:
        """Return the notes on the columns that `build_inputs` processed."""
        min_count = self.subject_counter.policy.format_min_count()
        return [
            template.format(format_name_list(self._columns_by_note[key]), min_count=min_count)
            for key, template in NOTE_TEMPLATES.items()
            if self._columns_by_note[key]
        ]

    def build_inputs(self, kinds: Mapping[str, str], vocabularies: Mapping[str, Vocabulary]) -> list[InputSpec]:
        """Return the specifications of the columns that are not dropped.

        Args:
            kinds: The kind of each input column, by name.
            vocabularies: The vocabulary of each column of kind "category".

        Raises:
            InputError: Every column is dropped, or `validate_identifiers` rejects one.
        """
        specs = []
        for name, kind in kinds.items():
            if kind == "category":
                specs.append(self._build_categorical_input(name, vocabularies[name]))
            elif kind in ("number", "date"):
                specs.append(self._build_numeric_input(name, kind))
            else:
                self._columns_by_note[kind].append(name)
        dropped_names = self._columns_by_note.pop("identifier", [])
        self.validate_identifiers(dropped_names)
        for name in dropped_names:
            has_values = is_majority_of_cells(self.type_counts_by_column[name], "possible value")
            is_unparsed = has_values and name not in self.forced_categorical_names
            self._columns_by_note["unparsed" if is_unparsed else "identifier"].append(name)
        inputs = [spec for spec in specs if spec]
        if not inputs:  # if only row counters remain, the user must have intended them as inputs
            specs = [self._build_numeric_input(name, "number") for name in self._columns_by_note.pop("counter", [])]
            inputs = [spec for spec in specs if spec]
        if not inputs:
            raise InputError(
                f"No input column is left in the {self.row_count:,} sample(s). {' '.join(self.format_notes())}"
            )
        if not any(spec.numeric_features or spec.categories for spec in inputs):
            for index, spec in enumerate(inputs):
                vocabulary = vocabularies[spec.name]
                most_frequent_names = vocabulary.category_names[:MAX_ONE_HOT_CATEGORIES]
                inputs[index] = replace(spec, categories=vocabulary.sort_for_encoding(most_frequent_names))
        return inputs

    def _build_reference_statistics(
        self, name: str, kind: str, missing_row_count: int, allows_new_values: bool
    ) -> ReferenceStatistics:
        """Return a column's drift reference. `missing_row_count` must be 0 if it is below the minimum cell size."""
        type_counts = self.type_counts_by_column[name]
        missing_frequency: MissingFrequency = (
            "none" if not missing_row_count else "some" if 2 * missing_row_count < self.row_count else "many"
        )
        if is_missing_at_any_site(type_counts, kind):
            self._columns_by_note["missing_at_site"].append(name)
            missing_frequency = "many"
        return ReferenceStatistics(
            missing_frequency,
            allows_new_values or name == self.site_column or not type_counts["closed range"],
            self.statistics.magnitudes.get(name),
        )

    def _build_numeric_input(self, name: str, kind: str) -> InputSpec | None:
        flags, moments = self.statistics.variation_flags[name, "value"], self.statistics.moments.get((name, "value"))
        is_duration = has_durations(self.type_counts_by_column[name])
        if not flags.has_values:
            self._columns_by_note["sparse"].append(name)
            return None
        if moments is None or moments.std <= RELATIVE_STD_TOLERANCE * abs(moments.mean):
            if not flags.has_missing:
                self._columns_by_note["constant"].append(name)
                return None
            # All values are equal, as in a checkbox column, so only their presence carries information.
            self._columns_by_note["indicator_only"].append(name)
            return InputSpec(
                name,
                kind,
                [NumericFeature("empty")],
                reference_statistics=ReferenceStatistics("many"),
                is_duration=is_duration,
            )
        features = [NumericFeature("value", moments.mean, moments.std)]
        if is_duration:
            self._columns_by_note["duration"].append(name)
        if kind == "date":
            self._columns_by_note["date"].append(name)
            for feature_name in CYCLIC_FEATURE_NAMES:
                cyclic_moments = self.statistics.moments.get((name, feature_name))
                period_seconds = PERIOD_SECONDS[feature_name.split()[0]]
                if (
                    cyclic_moments
                    and moments.std >= MIN_DATE_STD_PERIODS * period_seconds
                    and cyclic_moments.std >= MIN_CYCLIC_FEATURE_STD
                ):
                    features.append(NumericFeature(feature_name, cyclic_moments.mean, cyclic_moments.std))
        if moments.value_count < self.row_count:
            self._columns_by_note["imputed"].append(name)
        missing_row_count = self.row_count - moments.value_count if flags.has_missing else 0
        if missing_row_count >= MIN_MISSING_INDICATOR_FRACTION * self.row_count:
            self._columns_by_note["missing_indicator"].append(name)
            features.append(NumericFeature("empty"))
        reference = self._build_reference_statistics(name, kind, missing_row_count, allows_new_values=kind == "date")
        type_counts = self.type_counts_by_column[name]
        return InputSpec(
            name,
            kind,
            features,
            reference_statistics=reference,
            has_time_zone=infer_time_zone_use(type_counts) if kind == "date" else None,
            is_duration=is_duration,
            has_past_dates=has_past_dates(type_counts),
            is_possible_identifier=kind == "number" and not type_counts["not identifier"],
        )

    def _build_categorical_input(self, name: str, vocabulary: Vocabulary) -> InputSpec | None:
        coverage = vocabulary.compute_coverage(min_row_count=2)
        if len(vocabulary.categories) == 1 and not self.subject_counter.meets_min_count(
            vocabulary.non_modal_subject_count
        ):
            self._columns_by_note["constant" if vocabulary.category_names[0] else "sparse"].append(name)
            return None
        if vocabulary.non_missing_subject_count and (
            not coverage or (coverage < MAX_IDENTIFIER_COVERAGE and name not in self.forced_categorical_names)
        ):
            self._columns_by_note["identifier"].append(name)
            return None
        one_hot_categories, target_encoded_categories = vocabulary.category_names, []
        if len(one_hot_categories) > MAX_ONE_HOT_CATEGORIES:
            target_encoded_categories = vocabulary.category_names
            one_hot_categories = [
                category.text
                for category in vocabulary.categories
                if category.row_count >= MIN_ONE_HOT_FRACTION * self.row_count
            ]
        self._columns_by_note["target_encoded" if target_encoded_categories else "one_hot"].append(name)
        if self.subject_counter.policy.is_enabled:
            self._columns_by_note["unhashed" if vocabulary.salt is None else "hashed"].append(name)
        if coverage < 0.5:
            self._columns_by_note["low_coverage"].append(name)
        if vocabulary.is_truncated:
            self._columns_by_note["truncated"].append(name)
        missing_row_count = sum(
            category.row_count for category in vocabulary.categories if not make_category_key(category.text)
        )
        allows_new_values = bool(target_encoded_categories) or not vocabulary.is_closed_set
        return InputSpec(
            name,
            "category",
            categories=vocabulary.sort_for_encoding(one_hot_categories),
            target_encoded_categories=vocabulary.sort_for_encoding(target_encoded_categories),
            reference_statistics=self._build_reference_statistics(
                name, "category", missing_row_count, allows_new_values
            ),
            salt=vocabulary.salt,
        )
