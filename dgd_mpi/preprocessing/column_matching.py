"""Matching the columns of a new table to the training columns, and parsing them with the training options."""

from collections.abc import Sequence
from dataclasses import replace

from dgd_mpi.config.data import ParseSettings
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list, match_column_names, validate_libsvm_index_base
from dgd_mpi.io.dates import detect_date_orders
from dgd_mpi.io.number_format import is_numeric_text, normalize_text
from dgd_mpi.io.numeric_dates import insert_date_separators
from dgd_mpi.io.source import Header, ReadOptions
from dgd_mpi.io.table import Table
from dgd_mpi.preprocessing.encoding import Encoding


def create_read_options(encoding: Encoding, parse_settings: ParseSettings, thread_count: int = 1) -> ReadOptions:
    """Return the options for reading new rows. The missing-value markers of `parse_settings` extend `encoding`'s."""
    return ReadOptions(
        (*encoding.missing_markers, *parse_settings.missing),
        parse_settings.decimal,
        encoding.decimal_mark,
        thread_count,
        encoding.uses_raw_parquet_types,
    )


def resolve_date_order(encoding: Encoding, table: Table) -> Encoding:
    """Return `encoding` with the day/month order that the dates in `table` imply, if it has no order yet."""
    if encoding.date_order:
        return encoding
    date_columns = [insert_date_separators(table.columns[spec.name]) for spec in encoding.inputs if spec.kind == "date"]
    date_orders = detect_date_orders(text for column in date_columns for text in column.strings)
    return replace(encoding, date_order=date_orders.pop()) if len(date_orders) == 1 else encoding


def find_column_indices(
    header: Header,
    encoding: Encoding,
    target_names: Sequence[str] = (),
    optional_names: Sequence[str] = (),
    is_file: bool = True,
) -> dict[str, int]:
    """Locate the model's columns in a new table, by name if possible and otherwise by position.

    Args:
        header: The header of the new table.
        encoding: Its inputs are required, except for the site and the optional ones.
        target_names: Further required columns.
        optional_names: Columns to locate if the table has them.
        is_file: Whether the table is a file, which may have all of the training table's columns, or an in-memory table.

    Returns:
        The index of each located column, by name. It is -1 for a feature that a LIBSVM file omits.

    Raises:
        InputError: A required column is missing, or the positions are ambiguous.
    """
    required_names = [*encoding.required_input_names, *target_names]
    optional_names = [*optional_names, *(name for name in encoding.input_names if name not in required_names)]
    column_indices = _match_columns(encoding, header, required_names, optional_names, is_file)
    return {name: column_indices[name] for name in (*required_names, *optional_names) if name in column_indices}


def _match_columns(
    encoding: Encoding, header: Header, required_names: Sequence[str], optional_names: Sequence[str], is_file: bool
) -> dict[str, int]:
    if header.is_sparse and encoding.column_names[0] == "label":
        validate_libsvm_index_base(header.source_name, header.column_names, "the training data", encoding.column_names)
        names = [*required_names, *encoding.table_input_names]
        column_indices = match_column_names(names, header.column_names)
        return {name: column_indices.get(name, -1) for name in names}
    if header.has_column_names:
        column_indices = match_column_names([*encoding.column_names, *optional_names], header.column_names)
        missing_names = [name for name in required_names if name not in column_indices]
        if not missing_names:
            return column_indices
        # A header that contains numbers may be a data row with one invalid cell, which matching by position would drop.
        is_range_header = header.column_names == tuple(map(str, range(len(header.column_names))))
        if encoding.has_column_names or (
            is_file
            and not is_range_header
            and any(is_numeric_text(normalize_text(name)) for name in header.column_names)
        ):
            raise InputError(
                f"{header.source_name} has no column {format_name_list(missing_names)}, which the model needs. "
                f"It has {format_name_list(header.column_names)}."
            )
    return _match_columns_by_position(encoding, header, required_names, is_file)


def _match_columns_by_position(
    encoding: Encoding, header: Header, required_names: Sequence[str], is_file: bool
) -> dict[str, int]:
    """Return the column indices of the first layout of training columns that has the table's column count."""
    non_target_names = [name for name in encoding.column_names if name not in encoding.target_names]
    layouts = [
        non_target_names,
        [name for name in non_target_names if name != encoding.weight_column],
        encoding.table_input_names,
        encoding.required_input_names,
    ]
    if header.target_names and not header.is_sparse:  # a .npz file stores its targets in a separate array
        layouts = [layout + encoding.target_names for layout in layouts]
    elif is_file:
        layouts.insert(0, encoding.column_names)
    layouts = [layout for layout in layouts if set(required_names) <= set(layout)]
    header_column_count = len(header.column_names)
    matches = []
    for column_count in range(header_column_count, header_column_count - 1 - header.has_trailing_separator, -1):
        if layout := next((layout for layout in layouts if len(layout) == column_count), None):
            matches.append({name: index for index, name in enumerate(layout)})
    if matches and any(matches[0][name] != matches[-1][name] for name in required_names):
        raise InputError(
            f"{header.source_name} has no header and its lines end in a separator, so its columns are ambiguous. "
            f"Add a header with the names {format_name_list(required_names)}."
        )
    if matches:
        return matches[0]
    expected_counts = " or ".join(dict.fromkeys(str(len(layout)) for layout in layouts))
    raise InputError(
        f"{header.source_name} has {header_column_count} column(s), which are matched by position, but the model "
        f"expects {expected_counts}: {format_name_list(layouts[0])}."
    )
