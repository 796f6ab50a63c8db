"""Column profiling: statistics of the first rows of each table, in file order, summed over all agents."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from dgd_mpi.data.hashing import hash_cells, hash_rows
from dgd_mpi.io.column_selection import ColumnSelection, is_generated_name
from dgd_mpi.io.number_format import normalize_text
from dgd_mpi.io.table import Column, Table, take_with_default
from dgd_mpi.io.type_inference import (
    TYPE_COUNT_KEYS,
    TypeCounts,
    count_cell_types,
    infer_column_kind,
    is_possible_row_counter,
)
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

MAX_SAMPLE_ROWS = 20_000  # for each table
MAX_SAMPLE_CELLS = 500_000  # for each table
MIN_SORTED_FRACTION = 0.98  # of the steps in a sorted column that have the same sign
STEP_RELATIVE_TOLERANCE = 0.05  # for two steps to count as equal; it admits months written as rounded year fractions
MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# The integers that each part of a date can be. The middle bound is reached by any sample that spans the part's cycle.
CALENDAR_RANGES = {"year": (1900, 1900, 2100), "month": (1, 11, 12), "day": (1, 28, 31)}


@dataclass(frozen=True)
class ColumnProfile:
    """Statistics of one column over the samples of all tables.

    A step is a nonzero difference between consecutive numbers, in file order.

    Attributes:
        type_counts: The number of cells of each type.
        kind: The result of `infer_column_kind`, or "counter" for a row counter.
        value_count: The number of non-missing values.
        distinct_count: The number of distinct values in each table, summed over the tables.
        repeated_value_count: The number of rows whose value also occurs in another row of the same table.
        collision_probability: The probability that two rows of a table have the same value.
        is_discrete: Whether the column holds only strings and integers.
        step_count: The number of steps.
        increasing_fraction: The fraction of steps that are positive, or 0.5 if there are no steps.
        equal_step_fraction: The fraction of steps that equal the previous step.
        change_fraction: The fraction of rows that differ from the previous row.
        calendar_parts: The keys of `CALENDAR_RANGES` whose range the values fit.
        spanned_calendar_parts: Those of them whose middle bound a value reaches.
    """

    type_counts: TypeCounts
    kind: str
    value_count: float
    distinct_count: float
    repeated_value_count: float
    collision_probability: float
    is_discrete: bool
    step_count: float
    increasing_fraction: float
    equal_step_fraction: float
    change_fraction: float
    calendar_parts: frozenset[str]
    spanned_calendar_parts: frozenset[str]

    @property
    def is_text(self) -> bool:
        """Whether most values are text."""
        return self.type_counts["text"] > self.value_count / 2

    @property
    def is_serial(self) -> bool:
        """Whether the values are integers that never repeat, as serial numbers are."""
        return self.kind in ("number", "counter") and self.is_discrete and not self.repeated_value_count

    @property
    def is_sorted(self) -> bool:
        """Whether the column is nearly monotonic, in either direction."""
        return abs(self.increasing_fraction - 0.5) >= MIN_SORTED_FRACTION - 0.5


class _ColumnCounts(NamedTuple):
    """The additive statistics from which a `ColumnProfile` is computed."""

    value_count: float
    distinct_count: float
    repeated_value_count: float
    equal_pair_count: float
    pair_count: float
    non_integer_count: float
    increase_count: float
    decrease_count: float
    change_count: float
    equal_step_count: float
    non_counter_table_count: float  # tables in which the column cannot be a row counter


def parse_month_name(text: str) -> float:
    """Return 1 to 12 if `text` starts like the English name of a month, and NaN otherwise."""
    prefix = normalize_text(text)[:3]
    return MONTH_ABBREVIATIONS.index(prefix) + 1 if prefix in MONTH_ABBREVIATIONS else np.nan


def parse_calendar_values(column: Column) -> Array:
    """Return the numbers of `column`, with month names as 1 to 12 and other strings as NaN."""
    if column.codes is None:
        return column.numbers
    months = take_with_default(list(map(parse_month_name, column.strings)), column.codes, np.nan, float)
    return np.where(column.codes < 0, column.numbers, months)


def _count_calendar_values(column: Column) -> list[int]:
    """Return, for each of `CALENDAR_RANGES` in turn, the integers within it and those from its middle bound on."""
    values = parse_calendar_values(column)
    integers = values[values == np.floor(values)]
    return [
        int(np.count_nonzero((integers >= lower) & (integers <= last)))
        for first, middle, last in CALENDAR_RANGES.values()
        for lower in (first, middle)
    ]


def _compute_column_counts(column: Column, is_row_counter: bool) -> Array:
    """Return the `_ColumnCounts` of one table's column, its calendar counts and its type counts, as one flat array."""
    hashes, numbers = hash_cells(column), column.numbers[~np.isnan(column.numbers)]
    frequencies = np.unique(hashes[~column.compute_missing_mask()], return_counts=True)[1].astype(float)
    missing_count = len(hashes) - frequencies.sum()
    type_counts = count_cell_types(column)
    with np.errstate(all="ignore"):
        steps = np.diff(numbers)[numbers[1:] != numbers[:-1]]
        is_equal_step = np.abs(np.diff(steps)) <= STEP_RELATIVE_TOLERANCE * np.abs(steps[1:])
    counts = _ColumnCounts(
        value_count=frequencies.sum(),
        distinct_count=len(frequencies),
        repeated_value_count=frequencies[frequencies > 1].sum(),
        equal_pair_count=frequencies @ frequencies + missing_count**2,
        pair_count=len(hashes) ** 2,
        non_integer_count=int(np.count_nonzero(numbers != np.floor(numbers))),
        increase_count=int(np.count_nonzero(numbers[1:] > numbers[:-1])),
        decrease_count=int(np.count_nonzero(numbers[1:] < numbers[:-1])),
        change_count=int(np.count_nonzero(hashes[1:] != hashes[:-1])),
        equal_step_count=int(np.count_nonzero(is_equal_step)),
        non_counter_table_count=not is_row_counter,
    )
    return np.array([*counts, *_count_calendar_values(column), *(type_counts[key] for key in TYPE_COUNT_KEYS)], float)


def _build_profile(summed_counts: Array) -> ColumnProfile:
    """Build a profile from the results of `_compute_column_counts`, summed over the tables."""
    counts = _ColumnCounts(*summed_counts[: len(_ColumnCounts._fields)].tolist())
    fitting_counts, high_counts = summed_counts[len(counts) : -len(TYPE_COUNT_KEYS)].reshape(-1, 2).T
    is_fitting = fitting_counts == max(counts.value_count, 1)
    summed_type_counts = map(int, summed_counts[-len(TYPE_COUNT_KEYS) :])
    type_counts = +Counter(dict(zip(TYPE_COUNT_KEYS, summed_type_counts, strict=True)))  # unary + drops zero counts
    kind = infer_column_kind(type_counts)
    step_count = counts.increase_count + counts.decrease_count
    return ColumnProfile(
        type_counts=type_counts,
        kind="counter" if kind == "number" and not counts.non_counter_table_count else kind,
        value_count=counts.value_count,
        distinct_count=counts.distinct_count,
        repeated_value_count=counts.repeated_value_count,
        collision_probability=counts.equal_pair_count / max(counts.pair_count, 1),
        is_discrete=not counts.non_integer_count,
        step_count=step_count,
        increasing_fraction=counts.increase_count / step_count if step_count else 0.5,
        equal_step_fraction=counts.equal_step_count / max(step_count - 1, 1),
        change_fraction=counts.change_count / max(counts.value_count, 1),
        calendar_parts=frozenset(compress(CALENDAR_RANGES, is_fitting)),
        spanned_calendar_parts=frozenset(compress(CALENDAR_RANGES, is_fitting & (high_counts > 0))),
    )


def compute_column_ranks(column: Column) -> Array:
    """Return each cell's mid-rank, scaled to (0, 1). Strings are ranked by hash, so their order is arbitrary."""
    values = column.numbers if column.codes is None else hash_cells(column)
    _, value_indices, frequencies = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(frequencies) - frequencies / 2) / max(len(value_indices), 1))[value_indices]


def compute_sample_row_limit(selection: ColumnSelection) -> int:
    """Return the maximum number of rows to sample from a table with the columns of `selection`."""
    column_count = len([*selection.input_names, *selection.auxiliary_names, *selection.target_names])
    return min(MAX_SAMPLE_ROWS, max(MAX_SAMPLE_CELLS // column_count, 500))


class TableSample:
    """The first rows of each local agent's table, with column profiles over all agents. The constructor is collective.

    Args:
        tables: For each local agent, its table or at least the first `compute_sample_row_limit` rows of it.
        selection: The columns to profile: inputs, auxiliary columns and targets.
        network: The agents to aggregate over.

    Attributes:
        is_truncated: Whether any table reached the row limit.
        profiles: The profile of each column, by name.
        content_columns: The inputs without serial numbers and unique identifiers, which differ even between duplicates.
    """

    def __init__(self, tables: Sequence[Table], selection: ColumnSelection, network: Network) -> None:
        self.network, self.selection = network, selection
        self.column_names = [*selection.input_names, *selection.auxiliary_names, *selection.target_names]
        row_limit = compute_sample_row_limit(selection)
        self.tables = [table.take_rows(np.arange(row_limit)) if len(table) > row_limit else table for table in tables]
        summed_counts, truncated_table_count = network.aggregator.allreduce_sum_many(
            Purpose.DEPENDENCE, ((self._compute_table_counts(table), len(table) == row_limit) for table in self.tables)
        )
        self.is_truncated = bool(truncated_table_count)
        self.profiles = dict(zip(self.column_names, map(_build_profile, summed_counts), strict=True))
        self.content_columns = [
            name
            for name in selection.input_names
            if self.profiles[name].kind != "identifier" and not self.profiles[name].is_serial
        ]

    def _compute_table_counts(self, table: Table) -> Array:
        has_column_names = self.selection.has_column_names
        return np.array(
            [
                _compute_column_counts(
                    table.columns[name],
                    is_possible_row_counter(table, name, has_column_names and is_generated_name(name)),
                )
                for name in self.column_names
            ]
        )

    def drop_duplicates(self) -> list[Table]:
        """Return the tables without rows that repeat an earlier row's content columns and targets, in file order."""
        deduplicated_tables = []
        for table in self.tables:
            hashes = hash_rows(table, self.content_columns + self.selection.target_names)
            is_first_occurrence = np.zeros(len(table), bool)
            is_first_occurrence[np.unique(hashes, return_index=True)[1]] = True
            deduplicated_tables.append(table.filter_rows(is_first_occurrence))
        return deduplicated_tables


def compute_ranks(table: Table, column_names: Sequence[str]) -> Array:
    """Return the ranks in (0, 1) of `column_names` in `table`, with shape (row_count, len(column_names)).

    Unlike values, ranks are comparable across units and robust to outliers.
    """
    return np.column_stack([compute_column_ranks(table.columns[name]) for name in column_names])
