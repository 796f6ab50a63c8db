"""The limit on encoded columns, and a cheap check that applies it before any column is profiled."""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import ColumnSelection, is_generated_name
from dgd_mpi.io.table import Table
from dgd_mpi.io.type_inference import is_possible_row_counter
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

MAX_ENCODED_COLUMNS = 5000


def validate_encoded_column_count(column_count: int, is_lower_bound: bool = False) -> None:
    """Raise InputError if `column_count` exceeds `MAX_ENCODED_COLUMNS`. `is_lower_bound` only words the message."""
    if column_count > MAX_ENCODED_COLUMNS:
        raise InputError(
            f"The inputs encode to {'at least ' if is_lower_bound else ''}{column_count:,} columns, counting one for "
            f"each category, and the limit is {MAX_ENCODED_COLUMNS:,}. Leave some out with --drop."
        )


def _count_non_median_rows(table: Table, column_name: str) -> int:
    """Return how many numbers of a column differ from its median, or 0 if it may be dropped for another reason."""
    column = table.columns[column_name]
    if column.strings or is_possible_row_counter(table, column_name, is_generated_name(column_name)):
        return 0
    numbers = np.sort(column.numbers[~np.isnan(column.numbers)])
    return int(np.count_nonzero(numbers != numbers[len(numbers) // 2])) if len(numbers) else 0


def validate_table_width(tables: Sequence[Table], selection: ColumnSelection, is_plain: bool, network: Network) -> None:
    """Reject a table whose varying numeric inputs alone exceed `MAX_ENCODED_COLUMNS`. Collective.

    Args:
        tables: The table of each local agent, or its first rows.
        selection: The roles of the columns.
        is_plain: Whether --plain keeps every input, even a constant one.
        network: The agents, which all raise the error.
    """
    if is_plain or len(selection.input_names) <= MAX_ENCODED_COLUMNS:
        validate_encoded_column_count(len(selection.input_names))
        return
    policy = network.aggregator.policy
    names = [
        name for name in selection.input_names if name not in (selection.group_column, *selection.categorical_names)
    ]

    def count_local_rows(table: Table) -> Array:
        return policy.clip_counts([_count_non_median_rows(table, name) for name in names])

    row_counts = network.aggregator.allreduce_sum(Purpose.COUNTS, map(count_local_rows, tables))
    validate_encoded_column_count(int(np.count_nonzero(policy.meets_min_count(row_counts))), is_lower_bound=True)
