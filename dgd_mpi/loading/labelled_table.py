"""Loading of labelled rows for evaluation, from a file or from memory, with the encoding of the training data."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgd_mpi.config.data import ParseSettings
from dgd_mpi.data.hashing import hash_rows, hash_uint64
from dgd_mpi.data.partitioning import factorize_column, group_rows_by_owner
from dgd_mpi.data.shards import Shard
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list, match_column_names, resolve_column_name
from dgd_mpi.io.conversion import encode_categories, encode_class_targets, parse_numeric_targets, parse_weight_column
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.readers.frame_conversion import Frame, to_frame
from dgd_mpi.io.readers.frames import FrameSource
from dgd_mpi.io.row_filter import LabelledRowReader
from dgd_mpi.io.source import TableSource
from dgd_mpi.io.table import Table
from dgd_mpi.network.simulator import create_single_agent_network
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.preprocessing.column_matching import create_read_options, find_column_indices, resolve_date_order
from dgd_mpi.preprocessing.encoding import ColumnObserver, Encoding
from dgd_mpi.preprocessing.sentinel_values import validate_no_sentinels
from dgd_mpi.privacy.policy import PrivacyPolicy, get_stored_run_policy
from dgd_mpi.splitting.timeline import Timeline
from dgd_mpi.utils.arrays import Array

# Dropping a larger fraction of the rows, for classes unseen in training, would make the metrics meaningless.
MAX_UNKNOWN_CLASS_FRACTION = 0.1


def _align_targets(targets: Frame, encoding: Encoding) -> Frame:
    """Return `targets` with the order and names of the training targets.

    Columns match by name. They match by position instead if there is only one, or if either side has no names.
    """
    target_names = encoding.target_names
    if len(targets.columns) != len(target_names):
        raise InputError(
            f"There are {len(targets.columns)} column(s) of targets, "
            f"but the model predicts {format_name_list(target_names)}."
        )
    index_by_name = match_column_names(target_names, targets.column_names or ())
    if len(index_by_name) == len(target_names):
        columns = [targets.columns[index_by_name[name]] for name in target_names]
        return replace(targets, columns=columns, column_names=target_names)
    generated_names = [f"y{index + 1}" for index in range(len(target_names))]
    has_generated_names = [name.rstrip("_") for name in target_names] == generated_names
    if targets.column_names and len(target_names) > 1 and not has_generated_names:
        raise InputError(
            f"The targets are {format_name_list(targets.column_names)}, "
            f"but the model predicts {format_name_list(target_names)}."
        )
    return replace(targets, column_names=target_names)


def _open_labelled_source(encoding: Encoding, data: Any, parse_settings: ParseSettings) -> TableSource:
    read_options = create_read_options(encoding, parse_settings)
    if isinstance(data, str | os.PathLike):
        return open_source(os.fspath(data), read_options)
    if not isinstance(data, tuple):
        return FrameSource("The data", to_frame(data, "The data"), None, read_options)
    inputs, targets = to_frame(data[0], "The data"), to_frame(data[1], "The targets", allow_1d=True)
    targets = _align_targets(targets, encoding)
    if (
        not inputs.column_names or not encoding.has_column_names
    ):  # the inputs match by position, so the targets must too
        targets = replace(targets, column_names=None)
    weights = to_frame(data[2], "The weights", allow_1d=True) if len(data) > 2 and data[2] is not None else None
    return FrameSource("The data", inputs, targets, read_options, weights)


def _identify_subjects(table: Table, encoding: Encoding) -> Subjects:
    """Return each row's subject: its value in the subject column, or else the row itself."""
    if not encoding.subject_column:
        return Subjects.from_row_count(len(table))
    is_missing = table.columns[encoding.subject_column].compute_missing_mask()
    hashes = np.where(is_missing, hash_uint64(np.arange(len(table))), hash_rows(table, [encoding.subject_column]))
    return Subjects(np.unique(hashes, return_inverse=True)[1], np.broadcast_to(1.0, len(table)))


def _drop_unknown_classes(
    table: Table, encoding: Encoding, classes: list[str], policy: PrivacyPolicy
) -> tuple[Table, int]:
    """Return the rows whose label is in `classes`, and the number of rows with an unknown label.

    Training drops rare classes, so a few unknown labels are expected. Frequent ones indicate a misspelling, and raise
    InputError.
    """
    target_name = encoding.target_names[0]
    class_indices = encode_categories(table, target_name, classes)
    # A marker such as NA is a missing target, unless it is one of the classes.
    is_missing_marker = encode_categories(table, target_name, [""]) == 0
    is_unknown = (class_indices < 0) & (~is_missing_marker | (class_indices.max() < 0))
    has_frequent_unknowns = is_unknown.mean() > MAX_UNKNOWN_CLASS_FRACTION and policy.meets_min_count(
        _identify_subjects(table, encoding).count_subjects(is_unknown)
    )
    if has_frequent_unknowns or class_indices.max() < 0:
        message = (
            f"the label is not one of the training classes ({format_name_list(classes)}). Correct it or delete the row."
        )
        raise table.make_input_error(int(is_unknown.argmax()), target_name, message)
    return table.filter_rows(class_indices >= 0), int(is_unknown.sum())


def format_rare_class_notes(row_count: float) -> list[str]:
    """Return the note that `row_count` test rows of unknown classes were dropped, or no note if it is 0."""
    return [f"Dropped {row_count:,.0f} test row(s) of rare classes that the model does not know."] if row_count else []


def _validate_numeric_targets(
    table: Table, encoding: Encoding, needs_nonnegative_targets: bool, policy: PrivacyPolicy
) -> None:
    """Raise InputError for target values that training would reject."""
    values_by_name = dict(zip(encoding.target_names, encode_targets(table, encoding).T, strict=True))
    if not encoding.is_plain:
        counter = SubjectCounter([Subjects.from_row_count(len(table))], create_single_agent_network(policy=policy))
        local_values = {name: [values] for name, values in values_by_name.items()}
        validate_no_sentinels([table], local_values, encoding.keep_values or (), counter)
    for name, values in values_by_name.items():
        if needs_nonnegative_targets and values.min() < 0:
            message = "the target is negative, but the model's loss requires targets of 0 or more. Correct it."
            raise table.make_input_error(int((values < 0).argmax()), name, message)


def encode_targets(table: Table, encoding: Encoding) -> Array:
    """Return the targets of `table`, with shape (row_count, output_count). All labels must be in `encoding.classes`."""
    if encoding.classes is None:
        return parse_numeric_targets(table, encoding.target_names)
    return encode_class_targets(
        encode_categories(table, encoding.target_names[0], encoding.classes), len(encoding.classes)
    )


@dataclass(frozen=True, eq=False)
class LabelledTable:
    """Validated rows with targets, before encoding.

    Attributes:
        table: The rows that have a target and a positive weight.
        encoding: The training encoding, whose weight column and subject column are those of `table`, or None.
        site_column: The column of site names, if `table` has one.
        timeline: The training timeline, if `table` has its columns.
        dropped_row_count: The number of rows dropped for an unknown class.
    """

    table: Table
    encoding: Encoding
    site_column: str | None
    timeline: Timeline | None
    dropped_row_count: int

    @classmethod
    def from_data(
        cls,
        encoding: Encoding,
        data: Any,
        *,
        weight_column: str | None = None,
        group_column: str | None = None,
        site_column: str | None = None,
        site: str | None = None,
        table_name: str | None = None,
        needs_nonnegative_targets: bool = False,
        needs_subject_column: bool = False,
        parse_settings: ParseSettings | None = None,
        timeline: Timeline | None = None,
        policy: PrivacyPolicy | None = None,
    ) -> "LabelledTable":
        """Read and validate labelled rows.

        A column that an argument names must exist. If the argument is None, the training column is used if present.

        Args:
            encoding: The encoding of the training data.
            data: A path, a data frame that includes the targets, or a tuple (inputs, targets[, weights]).
            weight_column: The column of row weights.
            group_column: The column that identifies subjects.
            site_column: The column of site names.
            site: The site of all rows.
            table_name: A file or table name, from which the site is inferred if the rows specify none.
            needs_nonnegative_targets: Whether to reject negative targets.
            needs_subject_column: Whether a subject column is required if training had one, because the metrics are
                subject to `policy`.
            parse_settings: Overrides the parse settings of training.
            timeline: The training timeline.
            policy: Defaults to the policy of a stored model.

        Raises:
            InputError: If a required column is absent or a target is invalid.
        """
        parse_settings = parse_settings or ParseSettings()
        policy = policy or get_stored_run_policy()
        source = _open_labelled_source(encoding, data, parse_settings)
        header, target_names = source.header, encoding.target_names
        training_columns = encoding.weight_column, encoding.subject_column, encoding.site_column
        time_columns = timeline.columns if timeline else ()
        data_header = header
        if header.weight_column:  # sample_weight is appended as the last column, and matches no training column
            if weight_column:
                raise InputError("Give either weight_column or sample_weight, not both.")
            data_header, weight_column = replace(header, column_names=header.column_names[:-1]), header.weight_column
        optional_columns = [*filter(None, training_columns), *time_columns]
        column_indices = find_column_indices(data_header, encoding, target_names, optional_columns)

        def select_column(requested_name: str | None, flag: str, training_name: str | None) -> str | None:
            """Return the name of the column for `flag`, and add it to `column_indices`."""
            if requested_name is None:
                return training_name if training_name in column_indices else None
            header_name = resolve_column_name(requested_name, header, flag)
            name = next((name for name in column_indices if match_column_names([name], [header_name])), header_name)
            column_indices[name] = header.column_names.index(header_name)
            return name

        weight_column = select_column(weight_column, "--weight-column", encoding.weight_column)
        subject_column = select_column(group_column, "--group-column", encoding.subject_column)
        site_column = select_column(site_column, "--site-column", encoding.site_column)
        if needs_subject_column and encoding.subject_column and not subject_column:
            raise InputError(
                f"{header.source_name} has no column {encoding.subject_column!r}, which identifies each row's "
                f"subject, so its metrics might describe fewer than {policy.format_min_count()}. Add the column; any "
                "consistent subject IDs are sufficient."
            )
        reader = LabelledRowReader(source, column_indices, target_names, encoding.classes is not None, weight_column)
        table = Table.concatenate(list(reader))
        date_order = parse_settings.date_order or encoding.date_order
        encoding = replace(encoding, weight_column=weight_column, subject_column=subject_column, date_order=date_order)
        dropped_row_count = 0
        if encoding.classes is None:
            _validate_numeric_targets(table, encoding, needs_nonnegative_targets, policy)
        else:
            table, dropped_row_count = _drop_unknown_classes(table, encoding, encoding.classes, policy)
        encoding = resolve_date_order(encoding, table).bind_site(site).infer_site_from_name(table_name, table)
        has_time_columns = set(time_columns) <= set(column_indices)
        return cls(table, encoding, site_column, timeline if has_time_columns else None, dropped_row_count)

    def factorize_sites(self) -> tuple[Array, list[str]]:
        """Return each row's site index, with shape (row_count,), and the site names.

        A table without a site column is one site, named after its source.
        """
        if self.site_column is None:
            return np.zeros(len(self.table), int), [self.table.source_name]
        return factorize_column(self.table, self.site_column)

    def to_shard(self, row_mask: Array | None = None, observer: ColumnObserver | None = None) -> Shard:
        """Encode all rows, or those that the boolean `row_mask` selects. `observer` is passed to `encode_table`."""
        table, encoding = self.table if row_mask is None else self.table.filter_rows(row_mask), self.encoding
        weights = parse_weight_column(table, encoding.weight_column) if encoding.weight_column else None
        inputs, targets = encoding.encode_table(table, observer), encode_targets(table, encoding)
        times = self.timeline.extract_times(table) if self.timeline else None
        subjects = _identify_subjects(table, encoding)
        return Shard(inputs, targets, subjects, weights, times=times, row_indices=np.arange(len(table)))

    def to_site_shards(self, observer: ColumnObserver | None = None) -> dict[str, Shard]:
        """Encode all rows, and return a shard for each site name. `observer` is passed to `encode_table`."""
        shard = self.to_shard(observer=observer)
        site_indices, site_names = self.factorize_sites()
        if len(site_names) == 1:
            return {site_names[0]: shard}
        site_shards = map(shard.select_rows, group_rows_by_owner(site_indices, len(site_names)))
        return dict(zip(site_names, site_shards, strict=True))


def read_labelled_shard(encoding: Encoding, data: Any, **options: Any) -> Shard:
    """Read and encode all rows that have a target. The arguments are those of `LabelledTable.from_data`."""
    return LabelledTable.from_data(encoding, data, **options).to_shard()
