"""Computation of each row's subject and split key. Rows with equal split keys are assigned to the same fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dgd_mpi.data.hashing import hash_rows, hash_uint64
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.io.table import Table
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.inference import SplitSpec
from dgd_mpi.splitting.near_duplicates import merge_near_duplicate_hashes
from dgd_mpi.utils.arrays import Array

# A split by contiguous blocks divides a table into about TARGET_BLOCK_COUNT blocks. It uses fewer, down to
# MIN_BLOCK_COUNT, if the blocks would otherwise be shorter than PREFERRED_MIN_BLOCK_ROWS.
TARGET_BLOCK_COUNT = 20
MIN_BLOCK_COUNT = 5
PREFERRED_MIN_BLOCK_ROWS = 30


@dataclass(frozen=True, eq=False)
class SplitKeys:
    """The keys of the local agents' rows.

    Attributes:
        keys: For each local agent, integers of shape (row_count,).
        count: The number of distinct keys over all agents.
    """

    keys: list[Array]
    count: int


@dataclass(frozen=True, eq=False)
class RowKeys:
    """The subjects and split keys of the local agents' rows.

    Attributes:
        subjects: One for each local agent.
        duplicate_keys: They are equal among duplicates.
        group_keys: They are equal within a group or a contiguous block. None if neither is held out.
    """

    subjects: list[Subjects]
    duplicate_keys: SplitKeys
    group_keys: SplitKeys | None


@dataclass(frozen=True, eq=False)
class _HashGroups:
    """The local agents' rows, grouped by hash."""

    hashes: list[Array]
    subjects: list[Subjects]  # a row's ID is the index of the first row with its hash
    distinct_count: int  # of hashes, over all agents

    def to_first_row_keys(self) -> SplitKeys:
        return SplitKeys([subjects.ids for subjects in self.subjects], self.distinct_count)


def _compute_block_length(row_count: float) -> int:
    preferred_length = max(row_count / TARGET_BLOCK_COUNT, PREFERRED_MIN_BLOCK_ROWS)
    return max(int(min(preferred_length, row_count / MIN_BLOCK_COUNT)), 1)


def _compute_group_hashes(
    table: Table, row_indices: Array, split_spec: SplitSpec, uses_group_column: bool, salt: int = 0
) -> Array:
    """Return row hashes that are equal within a group or, for rows without a group, among duplicates."""
    if split_spec.duplicate_columns:
        duplicate_hashes = hash_rows(table, split_spec.duplicate_columns)
    else:
        duplicate_hashes = hash_uint64(row_indices, salt)
    if not (uses_group_column and split_spec.grouping):
        return duplicate_hashes
    name = split_spec.grouping.column
    return np.where(table.columns[name].compute_missing_mask(), duplicate_hashes, hash_rows(table, [name]))


def _group_duplicates_and_groups(
    split_spec: SplitSpec, group_rows: Callable[[bool], _HashGroups], row_subjects: list[Subjects]
) -> tuple[_HashGroups, _HashGroups | None, list[Subjects]]:
    """Return the sets of duplicates, the groups if there is a group column, and the subjects.

    `group_rows` takes whether to use the group column. Without groups or near-duplicates, each row is a subject of
    `row_subjects`, since equal rows can describe different people.
    """
    duplicates = group_rows(False)
    groups = group_rows(True) if split_spec.grouping else None
    if groups and split_spec.subject_column:
        return duplicates, groups, groups.subjects
    return duplicates, groups, duplicates.subjects if split_spec.near_duplicate_columns else row_subjects


def _find_repeated_hashes(hashes: Array) -> tuple[Array, int]:
    """Return the sorted hashes that occur more than once, and the number of distinct hashes."""
    sorted_hashes = np.sort(hashes)
    repeats = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    return repeats[np.diff(repeats, prepend=~repeats[:1]) != 0], len(hashes) - len(repeats)


def _group_hashes_locally(local_hashes: list[Array], network: Network) -> _HashGroups:
    """Group equal hashes within each agent. Only the counts of distinct hashes are sent."""
    subjects, distinct_counts = [], []
    for hashes in local_hashes:
        repeated_hashes, distinct_count = _find_repeated_hashes(hashes)
        distinct_counts.append(distinct_count)
        if len(repeated_hashes):
            _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
            subjects.append(Subjects(first_indices[inverse], np.broadcast_to(1.0, len(hashes))))
        else:
            subjects.append(Subjects.from_row_count(len(hashes)))
    return _HashGroups(local_hashes, subjects, round(network.aggregator.allreduce_sum(Purpose.COUNTS, distinct_counts)))


def _compute_block_keys(block_length: int, hashes: Array, subjects: Subjects) -> Array:
    """Return each row's block key, by content-defined chunking.

    A block starts at each row whose rehashed value is the minimum of a window of `block_length` rows, and its key is
    that row's hash. A duplicate joins the block of its first occurrence. The boundaries depend on content, not on
    position, so a row sequence that two sites share is divided identically at both.
    """
    from scipy.ndimage import minimum_filter1d

    is_first_occurrence = subjects.ids == np.arange(len(hashes))
    hashes = hashes[is_first_occurrence]
    priorities = (hash_uint64(hashes) >> np.uint64(11)).astype(float)  # 53 bits are exact in float64
    block_starts = np.where(priorities == minimum_filter1d(priorities, block_length), np.arange(len(hashes)), 0)
    return hashes[np.maximum.accumulate(block_starts)][(np.cumsum(is_first_occurrence) - 1)[subjects.ids]]


def compute_separate_table_keys(
    tables: Sequence[Table], row_count: int, split_spec: SplitSpec, network: Network
) -> RowKeys:
    """Compute the row keys when each agent has its own table. Collective.

    Only content can match rows across tables, so the split keys are hashes.

    Args:
        tables: One for each local agent.
        row_count: The number of rows over all agents.
        split_spec: Defines the groups and duplicates.
        network: The agents that hold the tables.
    """

    def group_rows(uses_group_column: bool) -> _HashGroups:
        local_hashes = [
            _compute_group_hashes(table, np.arange(len(table)), split_spec, uses_group_column, salt=agent)
            for agent, table in zip(network.agents, tables, strict=True)
        ]
        if split_spec.near_duplicate_columns:
            local_hashes = [
                merge_near_duplicate_hashes(table, split_spec.near_duplicate_columns, hashes)
                for table, hashes in zip(tables, local_hashes, strict=True)
            ]
        return _group_hashes_locally(local_hashes, network)

    row_subjects = [Subjects.from_row_count(len(table)) for table in tables]
    duplicates, groups, subjects = _group_duplicates_and_groups(split_spec, group_rows, row_subjects)
    group_keys = SplitKeys(groups.hashes, groups.distinct_count) if groups and split_spec.kind == "group" else None
    if split_spec.kind == "runs":
        block_length = _compute_block_length(row_count / network.size)
        block_keys = list(map(partial(_compute_block_keys, block_length), duplicates.hashes, duplicates.subjects))
        block_count = network.aggregator.allreduce_sum(Purpose.COUNTS, (len(np.unique(keys)) for keys in block_keys))
        group_keys = SplitKeys(block_keys, round(block_count))
    return RowKeys(subjects, SplitKeys(duplicates.hashes, duplicates.distinct_count), group_keys)


def _merge_hash_occurrences(occurrences: list[tuple[Array, Array]], hash_count: int) -> list[tuple[Array, Array]]:
    """Merge the agents' occurrences of the repeated hashes.

    Args:
        occurrences: For each agent, the indices of the repeated hashes that it holds, and its first row index for each.
        hash_count: The number of repeated hashes.

    Returns:
        For each agent and each of its hashes, the first row index over all agents and the number of agents that hold
        the hash.
    """
    first_rows, agent_counts = np.full(hash_count, np.iinfo(np.intp).max), np.zeros(hash_count, np.int32)
    for hash_indices, row_indices in occurrences:
        first_rows[hash_indices] = np.minimum(first_rows[hash_indices], row_indices)
        agent_counts[hash_indices] += 1
    return [(first_rows[hash_indices], agent_counts[hash_indices]) for hash_indices, _ in occurrences]


def _create_unique_subjects(local_row_indices: Sequence[Array]) -> list[Subjects]:
    """Return one subject for each row, whose ID is the row's index in the whole table."""
    return [Subjects(indices, np.broadcast_to(1.0, len(indices)), has_unique_ids=True) for indices in local_row_indices]


def _group_hashes_globally(
    local_hashes: list[Array], local_row_indices: Sequence[Array], network: Network
) -> _HashGroups:
    """Group equal hashes across agents. The root sorts all hashes, and only repeated ones need a second exchange."""
    aggregator = network.aggregator
    gathered_hashes = aggregator.gather(Purpose.DEALING, local_hashes)
    repeated_hashes, distinct_count = network.broadcast(
        _find_repeated_hashes(np.concatenate(gathered_hashes)) if gathered_hashes else None
    )
    if not len(repeated_hashes):
        return _HashGroups(local_hashes, _create_unique_subjects(local_row_indices), distinct_count)

    local_groups, local_occurrences = [], []
    for hashes, row_indices in zip(local_hashes, local_row_indices, strict=True):
        unique_hashes, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        hash_indices = np.minimum(np.searchsorted(repeated_hashes, unique_hashes), len(repeated_hashes) - 1)
        is_repeated = repeated_hashes[hash_indices] == unique_hashes
        first_rows = row_indices[first_indices]
        local_groups.append((first_rows, is_repeated, inverse))
        local_occurrences.append((hash_indices[is_repeated], first_rows[is_repeated]))
    occurrences = aggregator.gather(Purpose.DEALING, local_occurrences)
    merged_occurrences = aggregator.scatter(
        Purpose.DEALING, occurrences and _merge_hash_occurrences(occurrences, len(repeated_hashes))
    )

    subjects = []
    for (first_rows, is_repeated, inverse), (global_first_rows, agent_counts) in zip(
        local_groups, merged_occurrences, strict=True
    ):
        agent_fractions = np.ones(len(first_rows))
        first_rows[is_repeated], agent_fractions[is_repeated] = global_first_rows, 1 / agent_counts
        subjects.append(Subjects(first_rows[inverse], agent_fractions[inverse]))
    return _HashGroups(local_hashes, subjects, distinct_count)


def _merge_near_duplicates_on_root(
    tables: Sequence[Table], column_names: tuple[str, ...], local_hashes: list[Array], network: Network
) -> list[Array]:
    """Merge the hashes of near duplicates. Partitioning spreads a cluster over agents, so the root gathers them."""
    partitions = network.aggregator.gather(
        Purpose.DEALING, zip([table.select_columns(column_names) for table in tables], local_hashes, strict=True)
    )
    if partitions is None:
        return network.aggregator.scatter(Purpose.DEALING, None)
    agent_tables, agent_hashes = zip(*partitions, strict=True)
    hashes = merge_near_duplicate_hashes(Table.concatenate(agent_tables), column_names, np.concatenate(agent_hashes))
    return network.aggregator.scatter(Purpose.DEALING, np.split(hashes, np.cumsum(list(map(len, agent_hashes)))[:-1]))


def compute_partition_keys(
    tables: Sequence[Table], row_indices: Sequence[Array], row_count: int, split_spec: SplitSpec, network: Network
) -> RowKeys:
    """Compute the row keys when the agents hold partitions of one table. Collective.

    The split keys are derived from row indices, not hashes, so changing a column's units does not change the split.

    Args:
        tables: The partition of each local agent.
        row_indices: For each local agent, the indices of its rows in the whole table.
        row_count: The number of rows in the whole table.
        split_spec: Defines the groups and duplicates.
        network: The agents that hold the partitions.
    """

    def group_rows(uses_group_column: bool) -> _HashGroups:
        if not (split_spec.duplicate_columns or split_spec.near_duplicate_columns or uses_group_column):
            return _HashGroups([], _create_unique_subjects(row_indices), row_count)
        hashes = [
            _compute_group_hashes(table, indices, split_spec, uses_group_column)
            for table, indices in zip(tables, row_indices, strict=True)
        ]
        if split_spec.near_duplicate_columns:
            hashes = _merge_near_duplicates_on_root(tables, split_spec.near_duplicate_columns, hashes, network)
        return _group_hashes_globally(hashes, row_indices, network)

    duplicates, groups, subjects = _group_duplicates_and_groups(
        split_spec, group_rows, _create_unique_subjects(row_indices)
    )
    duplicate_keys = duplicates.to_first_row_keys()
    group_keys = groups.to_first_row_keys() if groups and split_spec.kind == "group" else None
    if split_spec.kind == "runs":
        block_count = max(row_count // _compute_block_length(row_count), 1)
        block_keys = [keys * block_count // row_count for keys in duplicate_keys.keys]
        block_sizes = network.aggregator.allreduce_sum(
            Purpose.COUNTS, (np.bincount(keys, minlength=block_count) for keys in block_keys)
        )
        group_keys = SplitKeys(block_keys, int(np.count_nonzero(block_sizes)))
    return RowKeys(subjects, duplicate_keys, group_keys)
