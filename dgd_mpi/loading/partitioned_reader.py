"""Reading of each agent's partition of one shared table. An MPI rank parses only its own rows.

A record is an entry of the file, and a row is a record that passes the row filter. Partitioning applies to rows, but
no rank knows in advance which records are rows. So each rank speculatively parses the records that it would own if all
passed. If any fails the filter, or if a column determines the owners, a second pass parses the actual partition.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dgd_mpi.config.data import TableSettings
from dgd_mpi.data.partitioning import Partitioner, assign_rows_by_column, group_rows_by_owner
from dgd_mpi.errors import InputError
from dgd_mpi.io.memory import enforce_memory_limit
from dgd_mpi.io.row_filter import RowFilter, has_possible_footer_row, read_validated_tables
from dgd_mpi.io.source import FullScanRequired, TableSource
from dgd_mpi.io.table import Table
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class TablePartitions:
    """The local agents' partitions of a table.

    Attributes:
        tables: For each local agent, its rows in file order.
        row_indices: For each local agent, the indices of its rows among all rows that pass the filter.
        row_count: The number of rows that pass the filter, over all agents.
        skipped_row_count: The number of records without a target, over all agents.
    """

    tables: list[Table]
    row_indices: list[Array]
    row_count: int
    skipped_row_count: int


class _RecordSelector:
    """Selects records from consecutive batches. `select_range(start, stop)` returns the selected record indices."""

    def __init__(self, select_range: Callable[[int, int], Array]) -> None:
        self._select_range = select_range
        self._selected_indices = [np.zeros(0, int)]
        self.record_count = 0  # seen so far, whether selected or not

    def __call__(self, batch_size: int) -> Array:
        """Return the indices, within the next batch, of its selected records."""
        start, self.record_count = self.record_count, self.record_count + batch_size
        self._selected_indices.append(self._select_range(start, self.record_count))
        return self._selected_indices[-1] - start

    def get_selected_indices(self) -> Array:
        """Return the indices, within the file, of all records selected so far."""
        return np.concatenate(self._selected_indices)


def _create_index_selector(record_indices: Array) -> _RecordSelector:
    """Return a selector of the sorted `record_indices`."""
    return _RecordSelector(lambda start, stop: record_indices[slice(*np.searchsorted(record_indices, (start, stop)))])


@dataclass(eq=False)
class PartitionedReader:
    """Partitions one table among the agents, with the same result under MPI and in the simulator.

    Attributes:
        source: The table, which every rank can read.
        column_indices: The index in `source` of each column to read, by name.
        row_filter: Selects the usable rows.
        partition_column: The column that determines each row's owner, or None for random partitioning.
        settings: Supplies the partitioning scheme.
        network: The agents that receive the rows.
        seed: The seed of random partitioning.
        needs_full_scan: Whether every rank must parse all records, because the file cannot be split into records
            without parsing, or because it has an error whose exact position must be reported.
    """

    source: TableSource
    column_indices: Mapping[str, int]
    row_filter: RowFilter
    partition_column: str | None
    settings: TableSettings
    network: Network
    seed: int
    needs_full_scan: bool = False

    def _create_partitioner(self, only_agent: int | None = None) -> Partitioner:
        return Partitioner(self.network.size, self.seed, self.settings.deal == "uneven", only_agent)

    def _validate_row_count(self, table: Table, row_count: int, record_count: int, skipped_row_count: int) -> None:
        """Reject too few rows. The counts cover all agents, and `table` has this process's records. Collective."""
        source_name, agent_count = self.source.header.source_name, self.network.size
        if not row_count:
            local_masks = [self.row_filter.find_present_targets(table).astype(float)] * len(self.network.agents)
            is_target_present = self.network.aggregator.allreduce_sum(Purpose.COUNTS, local_masks) > 0
            raise self.row_filter.make_no_rows_error(source_name, record_count > skipped_row_count, is_target_present)
        if row_count < agent_count:
            raise InputError(
                f"{source_name} has {row_count} row(s) with a target, too few for {agent_count} agents. "
                "Use fewer agents."
            )

    def partition_table(self, table: Table) -> TablePartitions:
        """Partition the fully parsed `table` in a process that holds all agents. This empties `table`."""
        agent_count = self.network.size
        row_mask, skipped_row_count = self.row_filter.compute_row_mask(table)
        record_indices = np.flatnonzero(row_mask)
        row_count = len(record_indices)
        self._validate_row_count(table, row_count, len(table), skipped_row_count)
        if self.partition_column is None:
            owners = self._create_partitioner().assign_rows(row_count)
        else:
            owners = assign_rows_by_column(
                table.select_columns([self.partition_column]).filter_rows(row_mask),
                self.partition_column,
                self.settings,
                agent_count,
            )
        row_indices = group_rows_by_owner(owners, agent_count)
        tables = table.split_rows([record_indices[indices] for indices in row_indices])
        return TablePartitions(tables, row_indices, row_count, skipped_row_count)

    def read_local_partition(self) -> TablePartitions:
        """Read the partition of the only local agent, in a process that holds one of several. Collective."""
        network, row_filter, (agent,) = self.network, self.row_filter, self.network.agents
        table, selector = self._parse_records(
            self._select_first_pass_columns(), lambda: self._create_speculative_selector(agent)
        )
        row_mask, local_skipped_count = network.run_with_error_propagation(lambda: row_filter.compute_row_mask(table))
        record_indices, record_count = selector.get_selected_indices(), selector.record_count
        filter_results = network.aggregator.allgather(
            Purpose.DEALING, [(record_count, local_skipped_count, record_indices[~row_mask])]
        )
        record_counts, skipped_counts, rejected_by_agent = zip(*filter_results, strict=True)
        if any(count != record_count for count in record_counts):
            raise make_host_mismatch_error(self.source)
        skipped_row_count, rejected_indices = sum(skipped_counts), np.sort(np.concatenate(rejected_by_agent))
        row_count = record_count - len(rejected_indices)
        self._validate_row_count(table, row_count, record_count, skipped_row_count)
        if self.partition_column is None and not len(rejected_indices):
            return TablePartitions([table], [record_indices], row_count, skipped_row_count)

        if self.partition_column is None:
            row_indices = np.flatnonzero(self._create_partitioner(agent).assign_rows(row_count) == agent)
        else:
            parsed_row_indices = record_indices[row_mask] - np.searchsorted(rejected_indices, record_indices[row_mask])
            row_indices = self._partition_on_root(
                table.select_columns([self.partition_column]).filter_rows(row_mask),
                parsed_row_indices,
                self.partition_column,
            )
        table.columns.clear()  # free the first pass before the second
        # A row's record index is its row index plus the number of rejected records before it.
        rejected_positions = rejected_indices - np.arange(len(rejected_indices))
        owned_record_indices = row_indices + np.searchsorted(rejected_positions, row_indices, "right")
        table, _ = self._parse_records(self.column_indices, lambda: _create_index_selector(owned_record_indices))
        return TablePartitions([table], [row_indices], row_count, skipped_row_count)

    def _select_first_pass_columns(self) -> Mapping[str, int]:
        """Return all columns or, if a second pass is certain, only those needed to filter and partition the rows."""
        if self.partition_column is None:
            return self.column_indices
        names = [*self.row_filter.target_names, *filter(None, [self.row_filter.weight_column, self.partition_column])]
        return {name: self.column_indices[name] for name in names}

    def _create_speculative_selector(self, agent: int) -> _RecordSelector:
        """Return a selector of the records that `agent` owns if every record passes the filter."""
        partitioner = self._create_partitioner(agent)
        return _RecordSelector(
            lambda start, stop: start + np.flatnonzero(partitioner.assign_rows(stop - start) == agent)
        )

    def _partition_on_root(self, key_table: Table, row_indices: Array, partition_column: str) -> Array:
        """Return the local agent's row indices. Partitioning needs the whole column, so the root gathers it.

        `key_table` holds `partition_column` for the locally parsed rows, whose indices are `row_indices`.
        """
        network = self.network
        gathered_keys = network.aggregator.gather(Purpose.DEALING, [(key_table, row_indices)])
        partitions: list[Array] = []  # filled in place, because run_on_root would broadcast a return value

        def assign_partitions() -> None:
            key_tables, indices_by_agent = zip(*gathered_keys or (), strict=True)
            file_order = np.empty(sum(map(len, indices_by_agent)), np.intp)
            file_order[np.concatenate(indices_by_agent)] = np.arange(len(file_order))
            table = Table.concatenate(key_tables).take_rows(file_order)
            owners = assign_rows_by_column(table, partition_column, self.settings, network.size)
            partitions.extend(group_rows_by_owner(owners, network.size))

        network.run_on_root(assign_partitions)
        return network.aggregator.scatter(Purpose.DEALING, partitions if network.is_root else None)[0]

    def _parse_records(
        self, column_indices: Mapping[str, int], create_selector: Callable[[], _RecordSelector]
    ) -> tuple[Table, _RecordSelector]:
        """Parse the selected records. If any rank cannot parse its own in isolation, all ranks scan the whole file."""
        if not self.needs_full_scan:
            selector = create_selector()
            table = self._try_parse_selected(column_indices, selector)
            self.needs_full_scan = bool(self.network.aggregator.allreduce_sum(Purpose.COUNTS, [table is None]))
            if table is not None and not self.needs_full_scan:
                return table, selector
        selector = create_selector()
        batches = (
            batch.take_rows(selector(len(batch))) for batch in read_validated_tables(self.source, self.column_indices)
        )
        return self.network.run_with_error_propagation(lambda: self._concatenate_batches(batches)), selector

    def _try_parse_selected(self, column_indices: Mapping[str, int], selector: _RecordSelector) -> Table | None:
        """Parse only the selected records. Return None after an error, an empty file or a possible footer row."""
        try:
            table = self._concatenate_batches(self.source.read_selected_tables(column_indices, selector))
        except (FullScanRequired, InputError):
            return None
        has_last_record = len(table) and selector.get_selected_indices()[-1] == selector.record_count - 1
        return None if not selector.record_count or (has_last_record and has_possible_footer_row(table)) else table

    def _concatenate_batches(self, batches: Iterator[Table]) -> Table:
        return Table.concatenate(list(enforce_memory_limit(batches, self.source.header.source_name)))


def make_host_mismatch_error(source: TableSource) -> InputError:
    """Return the error for a shared `source` whose content differs between ranks."""
    return InputError(
        f"{source.header.source_name} differs between hosts. For one file per agent, put {{rank}} in the path."
    )
