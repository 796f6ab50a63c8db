"""Distributed schema inference: fitting one `Encoding` for all agents from sums that meet the minimum cell size."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial

from dgd_mpi.config.data import TableSettings
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.io.column_selection import ColumnSelection
from dgd_mpi.io.table import Table
from dgd_mpi.io.type_inference import TypeCounts, infer_column_kind, infer_date_order
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.preprocessing.category_privacy import derive_salt, is_evidently_public
from dgd_mpi.preprocessing.class_labels import infer_classes
from dgd_mpi.preprocessing.column_kinds import aggregate_type_counts, infer_global_column_kind
from dgd_mpi.preprocessing.column_limit import validate_encoded_column_count
from dgd_mpi.preprocessing.column_statistics import ColumnProfiler
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.preprocessing.identifiers import detect_identifier_columns, validate_no_unparsed_dates
from dgd_mpi.preprocessing.input_builder import InputSpecBuilder
from dgd_mpi.preprocessing.input_spec import InputSpec, NumericFeature
from dgd_mpi.preprocessing.vocabulary import Vocabulary, build_vocabularies


class EncoderFitter:
    """Fits the `Encoding` that all agents share, and collects notes on its decisions.

    Args:
        tables: The table of each local agent.
        subjects: The subjects of each local agent's rows.
        row_counts: The row count of every agent in the network.
        selection: The roles of the columns.
        settings: The user's options for reading and encoding tables.
        network: The network of all agents.
        group_names: The columns of group labels, which are categorical. They may
            identify subjects, so their categories are hashed whatever the user declared.
        site_names: The name of every agent, if the agents are sites whose units could differ.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        subjects: Sequence[Subjects],
        row_counts: Sequence[int],
        selection: ColumnSelection,
        settings: TableSettings,
        network: Network,
        group_names: Sequence[str] = (),
        site_names: Sequence[str] | None = None,
    ) -> None:
        self.tables, self.selection, self.settings, self.network = tables, selection, settings, network
        self.group_names = group_names
        self.site_names = None if settings.sort_column else site_names
        self.subject_counter = SubjectCounter(subjects, network)
        self.row_count = sum(row_counts)
        self.date_order = settings.date_order
        self._forced_categorical_names = {*selection.categorical_names, *group_names}
        self._input_notes: list[str] = []
        self._other_notes: list[str] = []

    @cached_property
    def classes(self) -> list[str] | None:
        """The class labels of a classification target. The first access is collective."""
        if not self.selection.is_classification:
            return None
        target_name = self.selection.target_names[0]
        vocabulary = self._build_vocabularies([target_name], None)[target_name]
        classes, notes = infer_classes(self.tables, target_name, vocabulary, self.settings, self.subject_counter)
        self._other_notes += notes
        return classes

    def replace_rows(self, tables: Sequence[Table], subjects: Sequence[Subjects], row_counts: Sequence[int]) -> None:
        """Fit the inputs' encoding to these rows instead. The arguments are as in the constructor."""
        self.tables, self.row_count = tables, sum(row_counts)
        self.subject_counter = SubjectCounter(subjects, self.network)

    def fit_encoding(self, decimal_mark: str | None) -> Encoding:
        """Return the encoding, which records the tables' `decimal_mark` for reading new rows. Collective.

        Raises:
            InputError: A column is invalid, no input is usable, or there are over `MAX_ENCODED_COLUMNS` columns.
        """
        selection, settings = self.selection, self.settings
        profiler = ColumnProfiler(self.tables, self.row_count, selection, settings.keep_value, self.subject_counter)
        site_column = selection.partition_column if settings.site_column else None
        if settings.plain:
            profiler.validate_min_magnitude(
                selection.input_names + ([] if selection.is_classification else selection.target_names)
            )
            inputs = [InputSpec(name, "number", [NumericFeature("value")]) for name in selection.input_names]
        else:
            type_counts_by_column = aggregate_type_counts(self.tables, selection, self.subject_counter)
            kinds = self._infer_column_kinds(type_counts_by_column)
            statistics = profiler.compute_statistics(kinds, type_counts_by_column, self.date_order, self.site_names)
            self._other_notes += statistics.notes
            vocabularies = self._build_vocabularies(
                [name for name, kind in kinds.items() if kind == "category"],
                derive_salt(selection.column_names, self.row_count, statistics.moments.values()),
            )
            builder = InputSpecBuilder(
                type_counts_by_column,
                statistics,
                self.subject_counter,
                self.row_count,
                self._forced_categorical_names,
                site_column,
                partial(self._validate_identifiers, type_counts_by_column),
            )
            inputs = builder.build_inputs(kinds, vocabularies)
            self._input_notes = builder.format_notes() + self._format_date_order_notes(inputs)
        encoding = Encoding(
            inputs=inputs,
            target_names=selection.target_names,
            classes=self.classes,
            column_names=selection.column_names,
            has_column_names=selection.has_column_names,
            is_plain=settings.plain,
            missing_markers=list(settings.missing),
            decimal_mark=decimal_mark,
            date_order=self.date_order,
            weight_column=selection.weight_column,
            site_column=site_column,
            keep_values=None if settings.plain else profiler.parse_keep_values() or None,
        )
        validate_encoded_column_count(encoding.encoded_column_count)
        return encoding

    def get_notes(self) -> list[str]:
        """Return the notes that `fit_encoding` collected for the user."""
        return self._input_notes + self._other_notes

    def _validate_identifiers(self, type_counts_by_column: Mapping[str, TypeCounts], names: Sequence[str]) -> None:
        for name in names:
            if name not in self._forced_categorical_names:
                validate_no_unparsed_dates(self.tables, name, type_counts_by_column[name], self.network)

    def _format_date_order_notes(self, inputs: Sequence[InputSpec]) -> list[str]:
        if self.date_order and any(spec.kind == "date" and spec.numeric_features[0].name == "value" for spec in inputs):
            return [f"Dates such as 01/02/2024 have the {'day' if self.date_order == 'dmy' else 'month'} first."]
        return []

    def _infer_column_kinds(self, type_counts_by_column: Mapping[str, TypeCounts]) -> dict[str, str]:
        """Return the kind of each column, and set `date_order` if the dates imply one. Collective."""
        unforced_counts = {
            name: type_counts
            for name, type_counts in type_counts_by_column.items()
            if name not in self._forced_categorical_names
        }
        self.date_order = self.date_order or infer_date_order(unforced_counts)
        kinds = {
            name: infer_global_column_kind(type_counts, self.network.size, self.subject_counter.policy)
            for name, type_counts in unforced_counts.items()
        }
        for name, kind in kinds.items():
            declared_kind = self.selection.schema.get_kind(name)
            if declared_kind and (kind, declared_kind) != ("counter", "number") and kind != "empty":
                kinds[name] = declared_kind
        possible_identifiers = {
            name: type_counts
            for name, type_counts in unforced_counts.items()
            if kinds[name] == "category" and infer_column_kind(type_counts) == "identifier"
        }
        identifier_names = detect_identifier_columns(self.tables, possible_identifiers, self.subject_counter)
        kinds |= dict.fromkeys(identifier_names, "identifier")
        return {name: kinds.get(name, "category") for name in type_counts_by_column}

    def _build_vocabularies(self, column_names: Sequence[str], salt: str | None) -> dict[str, Vocabulary]:
        """Return each column's vocabulary, hashed with `salt` unless that is None or it is public. Collective.

        Inputs are first counted as hashes, so no text is sent before the counts show that it is public.
        """

        def build_for_columns(names: Iterable[str], salt: str | None) -> dict[str, Vocabulary]:
            columns = {name: [table.columns[name] for table in self.tables] for name in names}
            return build_vocabularies(columns, self.settings.sort_column is not None, self.subject_counter, salt)

        policy = self.subject_counter.policy
        declared_names = self.selection.get_declared_category_columns() - set(self.group_names)
        private_names = [
            name for name in column_names if salt is not None and policy.is_enabled and name not in declared_names
        ]
        vocabularies = {
            name: vocabulary
            for name, vocabulary in build_for_columns(private_names, salt).items()
            if name in self.group_names or not is_evidently_public(vocabulary, policy)
        }
        public_names = [name for name in column_names if name not in vocabularies]
        vocabularies |= build_for_columns(public_names, None)
        merge_descriptions = [
            _format_merged_variants(name, vocabulary)
            for name, vocabulary in vocabularies.items()
            if vocabulary.merged_variants
        ]
        if merge_descriptions:
            self._other_notes.append(f"Merged spellings of one category in {', '.join(merge_descriptions)}.")
        return vocabularies


def _format_merged_variants(column_name: str, vocabulary: Vocabulary) -> str:
    """Name a column, with examples of its merged spellings unless they are hashed."""
    if vocabulary.salt is not None:
        return repr(column_name)
    return f"{column_name!r} ({'; '.join(map(_format_variants, vocabulary.merged_variants[:3]))})"


def _format_variants(frequent_variants: Sequence[str]) -> str:
    """Describe one merged category. Only its spellings that meet the minimum cell size can be named."""
    if len(frequent_variants) > 1:
        return " = ".join(map(repr, frequent_variants))
    return f"{frequent_variants[0]!r} and rarer forms"
