"""Distributed type inference: each column's kind, and whether it admits new values, from one sum of type counts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dgd_mpi.io.column_selection import ColumnSelection, is_generated_name
from dgd_mpi.io.table import Column, Table
from dgd_mpi.io.type_inference import (
    TYPE_COUNT_KEYS,
    TypeCounts,
    count_cell_types,
    has_distinct_integers,
    has_only_booleans,
    infer_column_kind,
    is_possible_row_counter,
)
from dgd_mpi.preprocessing.aggregation import SubjectCounter
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose

# A column is an identifier if less than this fraction of its subjects have a category that meets the minimum count.
MAX_IDENTIFIER_COVERAGE = 0.1
YEAR_RANGE = 1900, 2100
# Random integers from a range of width w are distinct in n rows with a probability of about exp(-n^2 / 2w).
MIN_IDENTIFIER_DENSITY = 20  # of n^2 / w

# The additional keys count sites.
_AGGREGATED_COUNT_KEYS = (*TYPE_COUNT_KEYS, "only missing markers", "closed range", "not row counter", "not identifier")


def _has_open_range(column: Column) -> bool:
    """Return whether one site's `column` behaves like a time or a location, which takes new values in new rows.

    That holds for years, for numbers that never decrease, and for strings that each fill one block of rows.
    """
    if column.codes is not None:
        return bool(np.count_nonzero(np.diff(column.codes)) < len(column.strings))
    for numbers in column.numbers[:1000], column.numbers:  # a short prefix rules out most columns
        values = numbers[~np.isnan(numbers)]
        if np.any(values[1:] < values[:-1]) and np.any(values != np.clip(np.floor(values), *YEAR_RANGE)):
            return False
    return True


def _is_possible_identifier(column: Column) -> bool:
    """Return whether one site's `column` has distinct integers that rise, or are too dense to be distinct by chance."""
    numbers = column.numbers
    return has_distinct_integers(column) and bool(
        np.all(numbers[1:] > numbers[:-1])
        or len(numbers) ** 2 / MIN_IDENTIFIER_DENSITY + numbers.min() >= numbers.max()
    )


def _compute_local_type_counts(table: Table, column_name: str, selection: ColumnSelection) -> list[int]:
    """Return one site's type counts of a column, in the order of `_AGGREGATED_COUNT_KEYS`."""
    if not len(table):
        return [0] * len(_AGGREGATED_COUNT_KEYS)
    column = table.columns[column_name]
    type_counts = count_cell_types(column)
    has_cells = bool(type_counts)
    type_counts["only missing markers"] = int(has_cells and infer_column_kind(type_counts) == "empty")
    type_counts["absent"] = int(not has_cells)
    has_generated_name = selection.has_column_names and is_generated_name(column_name)
    is_row_counter = is_possible_row_counter(table, column_name, has_generated_name)
    type_counts["not row counter"] = int(column_name == selection.time_column or not is_row_counter)
    type_counts["not identifier"] = int(not _is_possible_identifier(column))
    type_counts["closed range"] = int(not _has_open_range(column))
    return [type_counts[key] for key in _AGGREGATED_COUNT_KEYS]


def aggregate_type_counts(
    tables: Sequence[Table], selection: ColumnSelection, subject_counter: SubjectCounter
) -> dict[str, TypeCounts]:
    """Return the type counts of each input of `selection`, summed over the `tables` of all agents. Collective."""
    input_names = selection.input_names
    totals = subject_counter.allreduce_sum(
        Purpose.COLUMN_KINDS,
        lambda site_index: [_compute_local_type_counts(tables[site_index], name, selection) for name in input_names],
    )
    return {
        name: Counter(dict(zip(_AGGREGATED_COUNT_KEYS, map(round, counts), strict=True)))
        for name, counts in zip(input_names, totals.tolist(), strict=True)
    }


def infer_global_column_kind(type_counts: TypeCounts, agent_count: int, policy: PrivacyPolicy) -> str:
    """Return "empty", "number", "counter", "date", "identifier" or "category".

    This extends `infer_column_kind` with "counter" for a row counter, and returns "identifier" only if counting the
    categories over the network could not contradict it.

    Args:
        type_counts: The column's counts from `aggregate_type_counts`.
        agent_count: The number of agents in the network.
        policy: Gives the minimum subject count of a category.
    """
    kind = "number" if has_only_booleans(type_counts) else infer_column_kind(type_counts)
    if kind == "number" and not type_counts["not row counter"]:
        return "counter"
    # With fewer agents than the minimum count, a category that meets it repeats within some site, which holds at least
    # 1 / agent_count of its rows.
    repeated_cell_count = type_counts["text"] - type_counts["singleton text"] + type_counts["number"]
    is_certain_identifier = (
        not policy.meets_min_count(agent_count)
        and repeated_cell_count * agent_count < MAX_IDENTIFIER_COVERAGE * type_counts["text"]
    )
    return "category" if kind == "identifier" and not is_certain_identifier else kind


def is_missing_at_any_site(type_counts: TypeCounts, kind: str) -> bool:
    """Return whether a column of `kind` with these aggregated `type_counts` is entirely missing at some site."""
    return bool(type_counts["absent"] or (kind != "category" and type_counts["only missing markers"]))
