"""Loading of rows under --epsilon. Only the schema and the column names decide anything, and no statistic is sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dgd_mpi.data.hashing import hash_cells, hash_rows, hash_uint64
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import ColumnSelection, select_columns
from dgd_mpi.io.conversion import encode_class_targets
from dgd_mpi.io.memory import enforce_memory_limit
from dgd_mpi.io.source import Header, TableSource
from dgd_mpi.io.table import Column, Table
from dgd_mpi.loading.loader import Loader, SiteSources
from dgd_mpi.preprocessing.declared_columns import DeclaredColumn, declare_inputs, declare_targets
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array


class DeclaredRows(NamedTuple):
    """Rows of one agent, with every value in its declared domain. They include all of the agent's rows of a unit.

    Attributes:
        inputs: Numbers or category indices, with shape (input_count, row_count). NaN is a missing value.
        targets: Numbers or one-hot classes, with shape (row_count, output_count).
        unit_hashes: Identifies each row's unit, and depends on no other unit.
        unit_sizes: The number of rows of each row's unit.
    """

    inputs: Array
    targets: Array
    unit_hashes: Array
    unit_sizes: Array

    def filter_rows(self, row_mask: Array) -> "DeclaredRows":
        """Return the rows that the boolean `row_mask` selects, which must not divide a unit."""
        return DeclaredRows(self.inputs[:, row_mask], *(array[row_mask] for array in self[1:]))

    def sample_units(self, fraction: float, seed: int) -> Array:
        """Return a row mask that selects each unit with probability `fraction`, by its hash and `seed`."""
        return hash_uint64(self.unit_hashes, salt=seed) < fraction * 2.0**64


@dataclass(frozen=True, eq=False)
class DeclaredData:
    """The rows of a differentially private run.

    Attributes:
        inputs: The input columns.
        targets: The target columns.
        encoding: How to read new rows. It has no inputs yet, since their features depend on noisy statistics.
        agent_names: One for each agent of the network.
        rows: One entry for each local agent.
        test_rows: The same for --test, or empty.
        is_shared: Whether every agent read all training rows, from one table.
    """

    inputs: list[DeclaredColumn]
    targets: list[DeclaredColumn]
    encoding: Encoding
    agent_names: list[str]
    rows: list[DeclaredRows]
    test_rows: list[DeclaredRows]
    is_shared: bool = False


def _hash_rows_with_occurrence(values: Array) -> Array:
    """Hash each column of `values`, with its position among its duplicates. Adding one changes no other hash."""
    columns = {str(index): Column(row) for index, row in enumerate(values)}
    hashes = hash_rows(Table(columns, np.arange(values.shape[1]), ""), columns)
    order = np.argsort(hashes)
    occurrences = np.empty_like(order)
    occurrences[order] = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    return hashes ^ hash_uint64(occurrences)


def _read_rows(source: TableSource, column_indices: Mapping[str, int], data: DeclaredData) -> DeclaredRows:
    """Read the rows of `source` that have every target. The rows of `data` are not used."""
    columns, group_column = [*data.inputs, *data.targets], data.encoding.subject_column
    names = [*(column.name for column in columns), *filter(None, [group_column])]
    column_indices = {name: column_indices[name] for name in names}
    value_batches, group_batches = [np.empty((len(columns), 0))], [np.empty(0, np.uint64)]
    for table in enforce_memory_limit(source.read_tables(column_indices), source.header.source_name):
        values = np.array([column.parse_values(table, data.encoding.date_order) for column in columns])
        is_labelled = ~np.isnan(values[len(data.inputs) :]).any(axis=0)
        value_batches.append(values[:, is_labelled])
        if group_column:
            group_batches.append(hash_cells(table.columns[group_column])[is_labelled])
    values = np.hstack(value_batches)
    unit_hashes = np.concatenate(group_batches) if group_column else _hash_rows_with_occurrence(values)
    _, unit_indices, unit_sizes = np.unique(unit_hashes, return_inverse=True, return_counts=True)
    inputs, targets = np.split(values, [len(data.inputs)])
    classes = data.encoding.classes
    targets = encode_class_targets(targets[0], len(classes)) if classes else np.ascontiguousarray(targets.T)
    return DeclaredRows(inputs, targets, unit_hashes, unit_sizes[unit_indices])


def _select_columns(headers: Sequence[Header], loader: Loader) -> ColumnSelection:
    for header in headers:
        if header.is_sparse:
            raise InputError(f"--epsilon cannot read {header.source_name}: a LIBSVM file's rows determine its columns.")
        if header.weight_column:
            raise InputError("--epsilon gives each unit the same weight, so it cannot be combined with sample_weight.")
    return select_columns(headers, loader.settings, loader.is_classification, loader.hold_out, loader.schema)


def _gather_headers(site_sources: SiteSources, loader: Loader) -> list[Header]:
    """Return the names in the headers of all tables, without what the readers detected in their rows. Collective."""
    network = loader.network
    headers = [
        replace(source.header, categorical_names=(), has_trailing_separator=False, decimal_mark=None, notes=())
        for source in site_sources.sources
    ]
    # A header that does not match the schema may be a data row, and must not be sent.
    network.run_with_error_propagation(lambda: [_select_columns([header], loader) for header in headers])
    return network.aggregator.allgather(
        Purpose.HEADERS, headers * len(network.agents) if site_sources.is_shared else headers
    )


def _read_local_rows(
    site_sources: SiteSources, column_indices: Sequence[Mapping[str, int]], data: DeclaredData, loader: Loader
) -> list[DeclaredRows]:
    """Return the rows of each local agent. A shared table is partitioned by unit. Collective."""
    network = loader.network
    tables = network.run_with_error_propagation(
        lambda: [
            _read_rows(source, column_indices[agent], data)
            for source, agent in zip(site_sources.sources, network.agents, strict=False)
        ]
    )
    if not site_sources.is_shared:
        return tables
    owners = hash_uint64(tables[0].unit_hashes, salt=loader.seed + 1) % network.size
    return [tables[0].filter_rows(owners == agent) for agent in network.agents]


def load_declared_data(loader: Loader, site_sources: SiteSources, test_sources: SiteSources | None) -> DeclaredData:
    """Read the rows of the local agents, clipped to the schema of `loader`. Collective.

    Args:
        loader: The settings, which must specify the decimal mark, and the schema.
        site_sources: The training tables.
        test_sources: The tables of --test, if any.

    Raises:
        InputError: A table is malformed, or its column names do not match the schema and the flags.
    """
    settings, agent_count = loader.settings, loader.network.size
    headers = _gather_headers(site_sources, loader) + (_gather_headers(test_sources, loader) if test_sources else [])
    selection = _select_columns(headers, loader)
    inputs, targets = declare_inputs(selection), declare_targets(selection, loader.can_infer_classification)
    encoding = Encoding(
        inputs=[],
        target_names=selection.target_names,
        classes=list(targets[0].categories) or None,
        column_names=selection.column_names,
        has_column_names=selection.has_column_names,
        missing_markers=list(settings.missing),
        decimal_mark=settings.decimal,
        date_order=settings.date_order,
        subject_column=selection.group_column,
    )
    data = DeclaredData(inputs, targets, encoding, site_sources.agent_names, [], [], site_sources.is_shared)
    indices = selection.column_indices_by_table
    return replace(
        data,
        rows=_read_local_rows(site_sources, indices[:agent_count], data, loader),
        test_rows=_read_local_rows(test_sources, indices[agent_count:], data, loader) if test_sources else [],
    )
