"""Loading of training data, from files or arrays, into each agent's unencoded table, subjects and split keys."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgd_mpi.config.data import HoldOutSettings, TableSettings
from dgd_mpi.data.partitioning import format_agent_name, make_agent_names
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import ColumnSelection, select_columns, validate_target_columns
from dgd_mpi.io.number_format import make_natural_sort_key
from dgd_mpi.io.readers.format_detection import open_source
from dgd_mpi.io.readers.frame_conversion import to_frame
from dgd_mpi.io.readers.frames import FrameSource
from dgd_mpi.io.row_filter import RowFilter, read_full_table
from dgd_mpi.io.source import Header, ReadOptions, TableSource
from dgd_mpi.io.table import Table
from dgd_mpi.io.table_schema import TableSchema
from dgd_mpi.io.type_inference import TYPE_COUNT_KEYS, count_cell_types, infer_column_kind
from dgd_mpi.loading.migrated_run import infer_migrated_split_spec
from dgd_mpi.loading.partitioned_reader import PartitionedReader, make_host_mismatch_error
from dgd_mpi.network.base import Network
from dgd_mpi.network.simulator import create_single_agent_network
from dgd_mpi.preprocessing.column_limit import validate_table_width
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.inference import SplitSpec, infer_split_spec, resolve_subjects
from dgd_mpi.splitting.profiling import TableSample, compute_sample_row_limit
from dgd_mpi.splitting.row_keys import RowKeys, compute_partition_keys, compute_separate_table_keys
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class RawSite:
    """One agent's unencoded rows, with their subjects and the keys of their duplicates and groups.

    The keys have shape (row_count,). `group_keys` is None if no groups are held out.
    """

    table: Table
    subjects: Subjects
    duplicate_keys: Array
    group_keys: Array | None

    def filter_rows(self, row_mask: Array) -> "RawSite":
        """Return the rows that the boolean `row_mask` selects."""
        group_keys = None if self.group_keys is None else self.group_keys[row_mask]
        return RawSite(
            self.table.filter_rows(row_mask), self.subjects[row_mask], self.duplicate_keys[row_mask], group_keys
        )


def _create_raw_sites(tables: Sequence[Table], row_keys: RowKeys) -> list[RawSite]:
    group_keys = row_keys.group_keys.keys if row_keys.group_keys else [None] * len(tables)
    return list(map(RawSite, tables, row_keys.subjects, row_keys.duplicate_keys.keys, group_keys))


@dataclass(frozen=True, eq=False)
class RawData:
    """The training data before encoding.

    Attributes:
        sites: One for each local agent.
        agent_names: One for each agent of the network.
        headers: One for each source table.
        selection: The role of each column.
        split_spec: How to split the rows for validation.
        distinct_row_count: The number of rows over all agents, with duplicates counted once.
        group_count: The number of groups or contiguous blocks over all agents, or 0 if none are held out.
        skipped_row_count: The number of rows without a target, over all agents.
        has_separate_tables: Whether there are several agents and each has read only its own table.
    """

    sites: list[RawSite]
    agent_names: list[str]
    headers: list[Header]
    selection: ColumnSelection
    split_spec: SplitSpec
    distinct_row_count: int
    group_count: int
    skipped_row_count: int
    has_separate_tables: bool


@dataclass(frozen=True, eq=False)
class SiteSources:
    """Tables that are open, but not yet read.

    Attributes:
        sources: One for each local agent, or the single shared table.
        agent_names: One for each agent of the network.
        is_shared: Whether all agents read one table, which is partitioned among them.
    """

    sources: list[TableSource]
    agent_names: list[str]
    is_shared: bool = False


def expand_glob(path: str) -> list[str]:
    """Return the matches of the glob `path` in natural sort order, or `[path]` if it exists or has no wildcard.

    Raises:
        InputError: If the glob matches no file.
    """
    if os.path.exists(path) or glob.escape(path) == path:
        return [path]
    paths = sorted(glob.glob(os.path.expanduser(path)), key=make_natural_sort_key)
    if not paths:
        raise InputError(f"No file matches {path}. Check the path.")
    return paths


def _expand_agent_glob(path: str, agent_count: int) -> list[str]:
    paths = expand_glob(path)
    if paths != [path] and len(paths) != agent_count:
        raise InputError(
            f"{path} matches {len(paths)} file(s), one for each agent, but there are {agent_count} agent(s). "
            f"Run with -n {len(paths)} (or --simulate {len(paths)})."
        )
    return paths


def resolve_site_paths(path: str, network: Network) -> list[str]:
    """Return one path for each agent if `path` is a glob or contains {rank}, and otherwise `[path]`. Collective."""
    if "{rank}" in path:
        return [path.replace("{rank}", str(agent)) for agent in range(network.size)]
    return network.run_on_root(lambda: _expand_agent_glob(path, network.size))


def _create_row_filter(selection: ColumnSelection) -> RowFilter:
    return RowFilter(selection.target_names, selection.is_classification, selection.weight_column)


@dataclass(frozen=True, eq=False)
class Loader:
    """Loads either one shared table, which it partitions among the agents, or a separate table for each agent.

    Attributes:
        settings: How to parse, select and partition the columns and rows.
        hold_out: The requested validation split.
        network: The agents that receive the rows.
        is_classification: Whether the target is known to hold class labels.
        seed: The seed of the partitioning.
        can_infer_classification: Whether a categorical target implies classification.
        schema: The contents of --schema.
        header_names: As in `ReadOptions`.
        is_cell_independent: As in `ReadOptions`.
        migrated_encoding: That of a resumed run that began in an earlier format, whose reading and split are repeated.
    """

    settings: TableSettings
    hold_out: HoldOutSettings
    network: Network
    is_classification: bool = False
    seed: int = 0
    can_infer_classification: bool = False
    schema: TableSchema | None = None
    header_names: tuple[str, ...] = ()
    is_cell_independent: bool = False
    migrated_encoding: Encoding | None = None

    def load_files(self, path: str) -> RawData:
        """Load the result of `open_files` for `path`. Collective."""
        return self._load_sources(self.open_files(path))

    def load_arrays(self, *arrays: Any, **named_arrays: Any) -> RawData:
        """Load the result of `open_arrays` for `arrays` and `named_arrays`. Collective."""
        return self._load_sources(self.open_arrays(*arrays, **named_arrays))

    def _load_sources(self, site_sources: SiteSources) -> RawData:
        if site_sources.is_shared:
            return self._load_shared_table(site_sources.sources[0])
        return self._load_separate_tables(site_sources.sources, site_sources.agent_names)

    def open_files(self, path: str) -> SiteSources:
        """Open `path`: one shared table, or one file for each agent if it is a glob or contains {rank}. Collective."""
        network, paths = self.network, resolve_site_paths(path, self.network)
        if len(paths) == 1 and (network.size > 1 or paths == [path]):
            source = network.run_with_error_propagation(lambda: open_source(paths[0], self._read_options))
            return SiteSources([source], make_agent_names(network.size), is_shared=True)
        sources = network.run_with_error_propagation(
            lambda: [open_source(paths[agent], self._read_options) for agent in network.agents]
        )
        common_directory = os.path.commonpath([os.path.dirname(os.path.abspath(site_path)) for site_path in paths])
        agent_names = [os.path.relpath(site_path, common_directory) for site_path in paths]
        return SiteSources(sources, agent_names)

    def open_arrays(
        self,
        inputs: Sequence[Any],
        targets: Sequence[Any],
        weights: Sequence[Any] | None = None,
        names: Sequence[str] | None = None,
    ) -> SiteSources:
        """Open arrays or data frames. Collective.

        Args:
            inputs: For each local agent, a table of shape (row_count, column_count). A process that holds all agents
                can pass a single table, which is then partitioned.
            targets: For each table, shape (row_count,) or (row_count, target_count).
            weights: For each table, shape (row_count,) or None.
            names: The names of all agents, if each has its own table.
        """
        network, tables = self.network, list(zip(inputs, targets, weights or [None] * len(inputs), strict=True))
        if len(inputs) == 1 and len(network.agents) == network.size:
            source = self._create_frame_source("The data", *tables[0])
            return SiteSources([source], make_agent_names(network.size), is_shared=True)
        agent_tables = list(zip(network.agents, tables, strict=True))
        sources = network.run_with_error_propagation(
            lambda: [self._create_frame_source(f"Agent {agent}'s data", *table) for agent, table in agent_tables]
        )
        return SiteSources(sources, list(names or make_agent_names(network.size)))

    @property
    def _read_options(self) -> ReadOptions:
        uses_raw_types = bool(self.migrated_encoding and self.migrated_encoding.uses_raw_parquet_types)
        return ReadOptions(
            self.settings.missing,
            self.settings.decimal,
            uses_raw_parquet_types=uses_raw_types,
            header_names=self.header_names,
            is_cell_independent=self.is_cell_independent,
        )

    def _create_frame_source(self, source_name: str, inputs: Any, targets: Any, weights: Any) -> TableSource:
        input_frame = to_frame(inputs, source_name)
        target_frame = to_frame(targets, source_name.replace("data", "targets"), allow_1d=True)
        if weights is not None:
            weights = to_frame(weights, source_name.replace("data", "weights"), allow_1d=True)
        return FrameSource(source_name, input_frame, target_frame, self._read_options, weights)

    def _infer_split_spec(self, tables: Sequence[Table], selection: ColumnSelection, network: Network) -> SplitSpec:
        validate_table_width(tables, selection, self.settings.plain, network)  # before the costly profiling
        if self.settings.plain:
            return SplitSpec()
        if self.migrated_encoding:
            return infer_migrated_split_spec(self.migrated_encoding, tables, selection, self.hold_out.kind, network)
        return infer_split_spec(TableSample(tables, selection, network), self.hold_out.kind, self.settings.date_order)

    def _detect_class_target(
        self, selection: ColumnSelection, tables: Sequence[Table], network: Network
    ) -> ColumnSelection:
        """Return `selection`, marked as classification if its single target is categorical.

        A few strings among numbers do not make a target categorical. Encoding rejects them later, with their position.
        """
        if selection.is_classification or not self.can_infer_classification or len(selection.target_names) > 1:
            return selection
        (target_name,) = selection.target_names
        if (field := selection.schema.get_field(target_name)) and field.kind:
            return replace(selection, is_classification=field.has_class_labels)
        local_type_counts = (count_cell_types(table.columns[target_name]) for table in tables)
        summed_counts = network.aggregator.allreduce_sum(
            Purpose.COLUMN_KINDS, ([counts[key] for key in TYPE_COUNT_KEYS] for counts in local_type_counts)
        )
        type_counts = Counter(dict(zip(TYPE_COUNT_KEYS, summed_counts, strict=True)))
        return replace(selection, is_classification=infer_column_kind(type_counts) == "category")

    def _inspect_first_rows(
        self, batches: Iterable[Table], selection: ColumnSelection
    ) -> tuple[ColumnSelection, SplitSpec]:
        """Infer the target type and the validation split from the first rows of a shared table. Not collective."""
        # The target type is not known yet, so keep the rows whose target could be a class label.
        row_filter = replace(_create_row_filter(selection), is_classification=True)
        remaining_row_count = compute_sample_row_limit(selection)
        head_batches = []
        for batch in batches:
            row_indices = np.flatnonzero(row_filter.compute_row_mask(batch)[0])[:remaining_row_count]
            head_batches.append(batch.take_rows(row_indices))
            remaining_row_count -= len(head_batches[-1])
            if not remaining_row_count:
                break
        if not any(map(len, head_batches)):
            return selection, SplitSpec()  # PartitionedReader rejects a table without usable rows
        head = Table.concatenate(head_batches)
        local_network = create_single_agent_network(policy=self.network.aggregator.policy)
        selection = self._detect_class_target(selection, [head], local_network)
        head = head.filter_rows(_create_row_filter(selection).compute_row_mask(head)[0])
        return selection, self._infer_split_spec([head], selection, local_network) if len(head) else SplitSpec()

    def _load_shared_table(self, source: TableSource) -> RawData:
        network, header = self.network, source.header
        # Each rank opens the path itself. If any rank reads a different header, all must raise together.
        is_header_mismatch = header != network.broadcast(header)
        if network.aggregator.allreduce_sum(Purpose.COUNTS, [is_header_mismatch] * len(network.agents)):
            raise make_host_mismatch_error(source)
        initial_selection = select_columns([header], self.settings, self.is_classification, self.hold_out, self.schema)
        (column_indices,) = initial_selection.column_indices_by_table
        full_table = read_full_table(source, column_indices) if len(network.agents) == network.size else None
        batches = source.read_head_tables(column_indices) if full_table is None else [full_table]
        selection, split_spec = network.run_on_root(lambda: self._inspect_first_rows(batches, initial_selection))
        row_filter, partition_column = _create_row_filter(selection), selection.partition_column
        reader = PartitionedReader(
            source, column_indices, row_filter, partition_column, self.settings, network, self.seed
        )
        partitions = reader.read_local_partition() if full_table is None else reader.partition_table(full_table)
        split_spec = resolve_subjects(split_spec, partitions.tables, network)
        row_keys = compute_partition_keys(
            partitions.tables, partitions.row_indices, partitions.row_count, split_spec, network
        )
        sites = _create_raw_sites(partitions.tables, row_keys)
        agent_names = make_agent_names(network.size)
        if self.settings.site_column and partition_column:
            local_names = (
                format_agent_name(site.table, site.subjects, partition_column, agent, network.aggregator.policy)
                for agent, site in zip(network.agents, sites, strict=True)
            )
            agent_names = network.aggregator.allgather(Purpose.DEALING, local_names)
        return RawData(
            sites,
            agent_names,
            [header],
            selection,
            split_spec,
            row_keys.duplicate_keys.count,
            row_keys.group_keys.count if row_keys.group_keys else 0,
            partitions.skipped_row_count,
            has_separate_tables=False,
        )

    def _load_separate_tables(self, sources: list[TableSource], agent_names: list[str]) -> RawData:
        network = self.network
        if flag := self.settings.find_set_flag("site_column", "deal"):
            raise InputError(f"{flag} partitions a single table, but each agent has its own table. Omit {flag}.")
        network.run_with_error_propagation(
            lambda: validate_target_columns([source.header for source in sources], self.settings)
        )
        headers = network.aggregator.allgather(Purpose.HEADERS, [source.header for source in sources])
        if len({header.weight_column is None for header in headers}) > 1:
            raise InputError("Some sites have a sample_weight and some have none. Give weights for all, or for none.")
        selection = select_columns(headers, self.settings, self.is_classification, self.hold_out, self.schema)
        column_indices = [selection.column_indices_by_table[agent] for agent in network.agents]
        tables = network.run_with_error_propagation(lambda: list(map(read_full_table, sources, column_indices)))
        selection = self._detect_class_target(selection, tables, network)
        row_filter = _create_row_filter(selection)
        # Popping frees each unfiltered table before the next is filtered.
        filter_results = network.run_with_error_propagation(
            lambda: [row_filter.filter_table(tables.pop(0)) for _ in sources]
        )
        tables = [table for table, _ in filter_results]
        local_counts = ((len(table), skipped_count) for table, skipped_count in filter_results)
        row_count, skipped_row_count = map(round, network.aggregator.allreduce_sum_many(Purpose.COUNTS, local_counts))
        split_spec = resolve_subjects(self._infer_split_spec(tables, selection, network), tables, network)
        row_keys = compute_separate_table_keys(tables, row_count, split_spec, network)
        sites = _create_raw_sites(tables, row_keys)
        return RawData(
            sites,
            agent_names,
            headers,
            selection,
            split_spec,
            row_keys.duplicate_keys.count,
            row_keys.group_keys.count if row_keys.group_keys else 0,
            skipped_row_count,
            has_separate_tables=network.size > 1,
        )
