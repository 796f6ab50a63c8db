"""Resolution of the column flags into targets, inputs and other roles, and into column indices for each table."""

import difflib
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dgd_mpi.config.data import HoldOutSettings, TableSettings
from dgd_mpi.errors import InputError, mark_confidential
from dgd_mpi.io.number_format import normalize_text
from dgd_mpi.io.source import Header, make_unique_name
from dgd_mpi.io.table_schema import TableSchema

MAX_AUXILIARY_COLUMNS = 100  # bounds the cost of reading dropped columns
DEFAULT_SITE_FEATURE_NAME = "site"  # the input that identifies a row's source file

_GENERATED_NAME_PATTERN = re.compile(r"column \d+|Unnamed: \d+|__index_level_\d+__")


def format_name_list(names: Sequence[str], max_count: int = 8) -> str:
    """Return the first `max_count` of `names`, quoted and comma-separated, followed by the count of the rest."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + suffix


def is_generated_name(name: str) -> bool:
    """Return whether `name` is one that this package or pandas generates for an unnamed column."""
    return bool(_GENERATED_NAME_PATTERN.fullmatch(name))


def match_column_names(requested_names: Iterable[str], available_names: Sequence[str]) -> dict[str, int]:
    """Return the index in `available_names` of each of `requested_names` that has a match.

    An exact match takes precedence. Otherwise, a case-insensitive match counts if it is unique.
    """
    requested_names = list(requested_names)
    index_by_name = {name: index for index, name in enumerate(available_names)}
    indices_by_normalized_name: dict[str, list[int]] = {}
    for name in index_by_name.keys() - set(requested_names):
        indices_by_normalized_name.setdefault(normalize_text(name), []).append(index_by_name[name])
    matches = {}
    for name in requested_names:
        if name in index_by_name:
            matches[name] = index_by_name[name]
        elif len(indices_by_normalized_name.get(normalize_text(name), [])) == 1:
            matches[name] = indices_by_normalized_name.pop(normalize_text(name))[0]
    return matches


@dataclass
class ColumnSelection:
    """The role of each column. Names are those of the reference table: the first that has column names.

    Attributes:
        column_names: All columns of the reference table, in its order.
        has_column_names: False if the names are generated.
        target_names: The target columns.
        is_classification: Whether the single target contains class labels.
        input_names: The input columns.
        categorical_names: The columns that --categorical, --schema or the source's types mark as categorical.
        partition_column: The column that determines each row's agent.
        column_indices_by_table: For each table, the index of each column to read; -1 if a sparse table lacks it.
        auxiliary_names: Dropped columns that are still read, because they may identify groups of related rows.
        declared_categorical_names: The columns marked categorical by a flag, not merely by a data frame's dtype.
        time_column: The column named by --time-column.
        group_column: The column named by --group-column.
        weight_column: The column of sample weights.
        site_feature_name: The name under which the site may become an input, or None if it may not.
        schema: The fields of --schema, under the names of their columns. It has no fields without that flag.
    """

    column_names: list[str]
    has_column_names: bool
    target_names: list[str]
    is_classification: bool
    input_names: list[str]
    categorical_names: set[str]
    partition_column: str | None
    column_indices_by_table: list[dict[str, int]]
    auxiliary_names: list[str]
    declared_categorical_names: set[str]
    time_column: str | None
    group_column: str | None
    weight_column: str | None
    site_feature_name: str | None
    schema: TableSchema

    def get_declared_category_columns(self) -> set[str]:
        """Return the columns whose categories the user declared, by a flag or by an `enum` of the schema."""
        return self.declared_categorical_names | {field.name for field in self.schema.fields if field.categories}


def resolve_column_name(name_or_number: str, header: Header, flag: str) -> str:
    """Return the name in `header` of the column that `name_or_number` specifies: by name, else by 1-based position.

    Raises:
        InputError: There is no such column. The message names `flag`.
    """
    names = header.column_names
    if matches := match_column_names([name_or_number], names):
        return names[matches[name_or_number]]
    if re.fullmatch(r"\d{1,9}", name_or_number.strip()) and 1 <= int(name_or_number) <= len(names):
        return names[int(name_or_number) - 1]
    if not header.has_column_names:
        raise InputError(
            f"{flag} {name_or_number}: {header.source_name} has no header, so give a number from 1 to {len(names)}."
        )
    close_matches = difflib.get_close_matches(name_or_number, names, 1)
    hint = f"Did you mean {mark_confidential(repr(close_matches[0]))}? " if close_matches else ""
    name_list = mark_confidential(format_name_list(names, 20))
    raise InputError(f"{flag} {name_or_number}: {header.source_name} has no such column. {hint}It has {name_list}.")


def validate_target_columns(headers: Sequence[Header], settings: TableSettings) -> None:
    """Raise InputError if one of `headers` lacks a column that `settings.target` specifies by name.

    Call this before sending the headers to other sites: one that lacks the target may be a misdetected data row.
    """
    for header, target in itertools.product(headers, settings.target):
        if header.has_column_names and not header.is_sparse and not target.strip().isdecimal():
            resolve_column_name(target, header, "--target")


def _resolve_target_names(reference: Header, settings: TableSettings, is_classification: bool) -> list[str]:
    target_names = list(dict.fromkeys(resolve_column_name(target, reference, "--target") for target in settings.target))
    target_names = target_names or list(reference.target_names)
    if not target_names:
        choices = (
            format_name_list(reference.column_names, 20)
            if reference.has_column_names
            else f"a number from 1 to {len(reference.column_names)}"
        )
        raise InputError(f"Specify the column of {reference.source_name} to predict with --target: {choices}.")
    if is_classification and len(target_names) > 1:
        raise InputError(
            f"Classification requires one column of class labels, but there are {len(target_names)} targets. "
            "Give one --target."
        )
    return target_names


def _resolve_weight_column(reference: Header, settings: TableSettings, target_names: list[str]) -> str | None:
    if settings.weight_column is None:
        return reference.weight_column
    if reference.weight_column:
        raise InputError("Give either weight_column or sample_weight, not both.")
    name = resolve_column_name(settings.weight_column, reference, "--weight-column")
    if name in target_names:
        raise InputError(f"{name!r} is given to both --target and --weight-column. Choose one.")
    return name


def _find_column_indices(
    header: Header, reference: Header, required_names: list[str], normalized_dropped_names: set[str]
) -> dict[str, int]:
    """Return the index in `header` of each required column. Reject a header whose columns differ from `reference`."""
    if not header.has_column_names:
        if len(header.column_names) != len(reference.column_names):
            raise InputError(
                f"{header.source_name} has {len(header.column_names)} columns and no header, but "
                f"{reference.source_name} has {len(reference.column_names)}. Give every site the same columns."
            )
        index_by_name = {name: index for index, name in enumerate(reference.column_names)}
        return {name: index_by_name[name] for name in required_names}
    index_by_name = match_column_names(reference.column_names, header.column_names)
    if header.is_sparse:
        return {name: index_by_name.get(name, -1) for name in required_names}
    matched_indices = set(index_by_name.values())
    extra_names = [
        name
        for index, name in enumerate(header.column_names)
        if index not in matched_indices and not is_generated_name(name)
    ]
    for present_in, absent_from, names in (
        (reference, header, [name for name in required_names if name not in index_by_name]),
        (header, reference, [name for name in extra_names if normalize_text(name) not in normalized_dropped_names]),
    ):
        if names:
            raise InputError(
                f"{absent_from.source_name} has no column {format_name_list(names)}, which {present_in.source_name} "
                "has. Give every site the same columns, or exclude these with --drop."
            )
    return {name: index_by_name[name] for name in required_names}


def _select_auxiliary_columns(
    reference: Header, headers: Sequence[Header], dropped_names: set[str], required_names: set[str | None]
) -> list[str]:
    """Return the dropped columns to read: up to `MAX_AUXILIARY_COLUMNS` common to all tables, and any required ones."""
    names = [name for name in reference.column_names if name in dropped_names]
    matches_by_table = [match_column_names(names, header.column_names) for header in headers if header.has_column_names]
    common_names = [name for name in names if all(name in matches for matches in matches_by_table)]
    selected_names = common_names[:MAX_AUXILIARY_COLUMNS]
    return [name for name in names if name in selected_names or name in required_names]


def _merge_sparse_headers(reference: Header, headers: Sequence[Header]) -> Header:
    """Return a header with the union of the features of all LIBSVM files."""
    sparse_headers = [header for header in headers if header.is_sparse]
    for header in sparse_headers:
        validate_libsvm_index_base(
            header.source_name, header.column_names, reference.source_name, reference.column_names
        )
    names = sorted({name for header in sparse_headers for name in header.column_names[1:]}, key=_parse_feature_index)
    return Header(reference.source_name, ("label", *names), True, reference.target_names, is_sparse=True)


def _match_schema(schema: TableSchema, reference: Header) -> TableSchema:
    """Return `schema` with the column names of `reference`. Fields match by name, and unnamed columns by position."""
    field_names, column_names = [field.name for field in schema.fields], reference.column_names
    matches = {name: column_names[index] for name, index in match_column_names(field_names, column_names).items()}
    unmatched_fields = [name for name in field_names if name not in matches]
    unnamed_columns = [
        name
        for name in (reference.target_names if reference.has_column_names else column_names)
        if name not in (*matches.values(), reference.weight_column)
    ]
    if unmatched_fields and len(unmatched_fields) != len(unnamed_columns):
        remedy = "" if reference.has_column_names else " It has no header, so declare each of its columns, in order."
        raise InputError(
            f"{schema.source_name} declares {format_name_list(unmatched_fields)}, but {reference.source_name} has no "
            f"such column.{remedy}"
        )
    return schema.rename_fields(matches | dict(zip(unmatched_fields, unnamed_columns, strict=False)))


def select_columns(
    headers: Sequence[Header],
    settings: TableSettings,
    is_classification: bool,
    hold_out: HoldOutSettings | None = None,
    schema: TableSchema | None = None,
) -> ColumnSelection:
    """Assign a role to each column. All agents compute the same result, or raise the same error.

    Args:
        headers: The headers of all tables. The flags refer to the first that has column names.
        settings: The column flags.
        is_classification: Whether the target contains class labels.
        hold_out: The settings that name the time and group columns.
        schema: The contents of --schema.

    Raises:
        InputError: A flag names an unknown column, flags conflict, the tables' columns differ, or no input remains.
    """
    reference = next((header for header in headers if header.has_column_names), headers[0])
    if reference.is_sparse:
        reference = _merge_sparse_headers(reference, headers)
    target_names = _resolve_target_names(reference, settings, is_classification)
    schema = _match_schema(schema or TableSchema(), reference)

    # --drop may also name a column that only other tables have, or the site feature derived from the file names.
    non_reference_names = {normalize_text(name) for header in headers for name in header.column_names}
    non_reference_names -= set(map(normalize_text, reference.column_names))
    file_site_name = make_unique_name(DEFAULT_SITE_FEATURE_NAME, reference.column_names) if len(headers) > 1 else None
    non_reference_names |= {file_site_name} if file_site_name else set()
    normalized_dropped_names = set(map(normalize_text, settings.drop))
    dropped_names = {
        resolve_column_name(name, reference, "--drop")
        for name in settings.drop
        if normalize_text(name) not in non_reference_names
    }
    if conflicts := [name for name in target_names if name in dropped_names]:
        raise InputError(f"{conflicts[0]!r} is given to both --target and --drop. Choose one.")
    categorical_names = {resolve_column_name(name, reference, "--categorical") for name in settings.categorical}
    weight_column = _resolve_weight_column(reference, settings, target_names)

    partition_column = None
    site_name = None if {DEFAULT_SITE_FEATURE_NAME, file_site_name} & normalized_dropped_names else file_site_name
    if settings.site_column is not None:
        partition_column = resolve_column_name(settings.site_column, reference, "--site-column")
        has_other_role = partition_column in (*dropped_names, *categorical_names, *target_names)
        site_name = None if has_other_role else partition_column
        dropped_names |= {partition_column} - categorical_names
    elif settings.sort_column:
        partition_column = resolve_column_name(settings.sort_column, reference, "--deal sorted:")

    if reference.has_column_names:  # drop the unnamed columns that some tables lack, such as a saved row index
        names_by_table = [set(header.column_names) for header in headers if header.has_column_names]
        dropped_names |= {
            name
            for name in reference.column_names
            if is_generated_name(name) and not all(name in names for names in names_by_table)
        }
    input_names = [
        name
        for name in reference.column_names
        if name not in dropped_names and name not in (*target_names, weight_column)
    ]
    if not input_names:
        raise InputError(
            f"{reference.source_name} has no input column left. "
            f"Its columns were read as {format_name_list(reference.column_names)}."
        )
    declared_categorical_names = categorical_names | (
        {partition_column} if partition_column and settings.site_column else set()
    )
    categorical_names.update(name for name in reference.categorical_names if schema.get_kind(name) is None)
    categorical_names.update(name for name in input_names if schema.get_kind(name) == "category")

    hold_out = hold_out or HoldOutSettings()
    time_column = hold_out.time_column and resolve_column_name(hold_out.time_column, reference, "--time-column")
    group_column = hold_out.group_column and resolve_column_name(hold_out.group_column, reference, "--group-column")
    if conflicts := [name for name in (time_column, group_column) if name in target_names]:
        raise InputError(f"{conflicts[0]!r} is the target, so it cannot also be --time-column or --group-column.")
    auxiliary_names = (
        []
        if settings.plain
        else _select_auxiliary_columns(reference, headers, dropped_names, {time_column, group_column})
    )
    required_names = list(
        dict.fromkeys([*input_names, *target_names, *auxiliary_names, *filter(None, [partition_column, weight_column])])
    )
    return ColumnSelection(
        column_names=list(reference.column_names),
        has_column_names=reference.has_column_names,
        target_names=target_names,
        is_classification=is_classification,
        input_names=input_names,
        categorical_names=categorical_names,
        partition_column=partition_column,
        column_indices_by_table=[
            _find_column_indices(header, reference, required_names, normalized_dropped_names) for header in headers
        ],
        auxiliary_names=auxiliary_names,
        declared_categorical_names=declared_categorical_names,
        time_column=time_column,
        group_column=group_column,
        weight_column=weight_column,
        site_feature_name=None if settings.plain or site_name in (time_column, group_column) else site_name,
        schema=schema,
    )


def validate_libsvm_index_base(
    source_name: str, column_names: Sequence[str], other_source_name: str, other_column_names: Sequence[str]
) -> None:
    """Reject two LIBSVM sources that appear offset by one: only one has index 0, and the other has a larger last index.

    Args:
        source_name: The name of one source, for the error message.
        column_names: Its columns: "label", then "feature <index>" in ascending order.
        other_source_name: The name of the other source.
        other_column_names: Its columns, in the same form.
    """
    index_ranges = sorted(
        (_parse_feature_index(names[1]), _parse_feature_index(names[-1]), name)
        for name, names in ((source_name, column_names), (other_source_name, other_column_names))
    )
    (first_index, last_index, zero_based_name), (other_first_index, other_last_index, one_based_name) = index_ranges
    if first_index < other_first_index and last_index < other_last_index:
        raise InputError(
            f"Indices start at 0 in {zero_based_name} but at 1 in {one_based_name}. Save both with the same index base."
        )


def _parse_feature_index(column_name: str) -> int:
    return int(column_name.removeprefix("feature "))
