"""Loading of the --test data, and assignment of its rows to agents."""

import os
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.data.partitioning import make_agent_names
from dgd_mpi.data.shards import Shard, ShardedDataset, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.io.conversion import encode_categories
from dgd_mpi.loading.labelled_table import LabelledTable, format_rare_class_notes
from dgd_mpi.loading.loader import expand_glob, resolve_site_paths
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.preprocessing.site_names import match_site_names
from dgd_mpi.privacy.purposes import Purpose


def _concatenate_shards(shards: list[Shard], encoding: Encoding) -> Shard:
    """Concatenate the shards of zero or more files. A subject in two files counts twice, as it would at two agents."""
    if len(shards) == 1:
        return shards[0]
    inputs = np.vstack([np.empty((0, encoding.encoded_column_count)), *(shard.inputs[:] for shard in shards)])
    targets = np.vstack([np.empty((0, encoding.output_count)), *(shard.targets for shard in shards)])
    offsets = np.cumsum([0, *map(len, shards)])[:-1]
    subject_ids = np.concatenate(
        [np.arange(0), *(shard.subjects.ids + offset for shard, offset in zip(shards, offsets, strict=True))]
    )
    weights = np.concatenate([[], *(shard.get_weights_or_ones() for shard in shards)])
    times = [shard.times for shard in shards if shard.times is not None]
    return Shard(
        inputs,
        targets,
        Subjects(subject_ids, np.ones(len(subject_ids))),
        weights if any(shard.weights is not None for shard in shards) else None,
        times=np.concatenate([[], *times]) if len(times) == len(shards) else None,
        row_indices=np.arange(len(subject_ids)),
    )


def _align_optional_fields(shards: list[Shard], network: Network) -> list[Shard]:
    """Keep the times only if all agents have them, and give all agents weights if any has them."""
    local_flags = ((shard.times is None, shard.weights is not None) for shard in shards)
    untimed_agent_count, weighted_agent_count = network.aggregator.allreduce_sum_many(Purpose.COUNTS, local_flags)
    return [
        replace(
            shard,
            times=None if untimed_agent_count else shard.times,
            weights=shard.get_weights_or_ones() if weighted_agent_count else None,
        )
        for shard in shards
    ]


@dataclass(eq=False)
class _TestSetReader:
    """Reads test files. Each `read_*` method is collective, and returns a shard for each local agent."""

    site_data: SiteData
    needs_nonnegative_targets: bool
    enforces_privacy: bool
    network: Network
    dropped_row_count: float = 0  # rows of unknown classes that this process has read

    def _read_table(self, path: str, table_name: str) -> LabelledTable:
        labelled_table = LabelledTable.from_data(
            self.site_data.encoding,
            path,
            table_name=table_name,
            needs_nonnegative_targets=self.needs_nonnegative_targets,
            needs_subject_column=self.enforces_privacy,
            timeline=self.site_data.split_spec.timeline,
            policy=self.network.aggregator.policy,
        )
        self.dropped_row_count += labelled_table.dropped_row_count
        return labelled_table

    def _match_files_to_sites(self, paths: list[str]) -> list[tuple[int, str]]:
        """Return (agent index, site name) for the site that each file is named after."""
        site_data, network = self.site_data, self.network
        site_names_by_agent = [[name] for name in site_data.agent_names]
        if site_data.encoding.site_column:
            site_names_by_agent = network.aggregator.allgather(Purpose.DEALING, site_data.local_site_names)
        agent_by_site = {name: agent for agent, names in enumerate(site_names_by_agent) for name in names}

        def match_paths() -> list[tuple[int, str]]:
            site_names = match_site_names(paths, list(agent_by_site))
            if None in site_names:
                raise InputError(
                    f"--test: {paths[site_names.index(None)]} is named after none of the sites "
                    f"({format_name_list(site_data.agent_names)}). "
                    "Name each file after its site, or put {rank} in the path. For new sites, use evaluate."
                )
            return [(agent_by_site[name], name) for name in site_names if name is not None]

        return network.run_on_root(match_paths)

    def read_site_files(self, pattern: str) -> list[Shard]:
        """Read each file at the agent that holds the site it is named after.

        Files are assigned in order instead if `pattern` contains {rank}, or if the agents have default names.
        """
        site_data, network = self.site_data, self.network
        if "{rank}" in pattern or site_data.agent_names == make_agent_names(network.size):
            paths, assignments = resolve_site_paths(pattern, network), list(enumerate(site_data.agent_names))
        else:
            paths = network.run_on_root(lambda: expand_glob(pattern))
            assignments = self._match_files_to_sites(paths)

        def read_agent_files(agent: int) -> Shard:
            files = [(path, name) for path, (owner, name) in zip(paths, assignments, strict=True) if owner == agent]
            shards = [self._read_table(path, site_name).to_shard() for path, site_name in files]
            return _concatenate_shards(shards, site_data.encoding)

        return network.run_with_error_propagation(lambda: list(map(read_agent_files, network.agents)))

    def read_split_by_site(self, path: str) -> list[Shard] | None:
        """Partition one table by its site column.

        Return None unless every rank can read `path` and every row belongs to a training site.
        """
        network = self.network
        if network.aggregator.allreduce_sum(Purpose.COUNTS, [not os.path.exists(path)] * len(network.agents)):
            return None
        labelled_table = network.run_with_error_propagation(lambda: self._read_table(path, path))
        table, site_column = labelled_table.table, labelled_table.site_column
        row_masks = [
            encode_categories(table, site_column, site_names) >= 0 if site_column else np.zeros(len(table), bool)
            for site_names in self.site_data.local_site_names
        ]
        assigned_row_count, summed_row_count = network.aggregator.allreduce_sum_many(
            Purpose.COUNTS, ((mask.sum(), len(table)) for mask in row_masks)
        )
        is_fully_assigned = assigned_row_count * network.size == summed_row_count
        # Every process has read the whole table, so only the root keeps its count. A fallback read counts again.
        self.dropped_row_count *= is_fully_assigned and network.is_root
        if not is_fully_assigned:
            return None
        return network.run_with_error_propagation(lambda: list(map(labelled_table.to_shard, row_masks)))

    def read_on_root(self, path: str) -> list[Shard]:
        """Read all rows at agent 0. The other agents get empty shards."""
        network = self.network
        shards = network.run_with_error_propagation(
            lambda: [self._read_table(path, path).to_shard()] if network.is_root else []
        )
        return [_concatenate_shards(shards if agent == 0 else [], self.site_data.encoding) for agent in network.agents]


def read_test_set(
    path: str, site_data: SiteData, needs_nonnegative_targets: bool, network: Network
) -> tuple[ShardedDataset, bool, list[str]]:
    """Read and encode the test rows. Collective.

    Args:
        path: The value of --test: one file, a glob, or a pattern with {rank}.
        site_data: The training data, which defines the encoding and the sites.
        needs_nonnegative_targets: Whether the loss requires targets of 0 or more.
        network: The agents that receive the rows.

    Returns:
        The test set; whether each agent holds the rows of its own sites (if not, agent 0 holds all); and notes for the
        user.
    """
    enforces_privacy = not site_data.encoding.is_plain
    reader = _TestSetReader(site_data, needs_nonnegative_targets, enforces_privacy, network)
    has_separate_files = "{rank}" in path or network.run_on_root(lambda: expand_glob(path)) != [path]
    site_shards = None
    if has_separate_files:
        site_shards = reader.read_site_files(path)
    elif site_data.encoding.site_column:
        site_shards = reader.read_split_by_site(path)
    shards = _align_optional_fields(site_shards or reader.read_on_root(path), network)
    dropped_row_count = network.aggregator.allreduce_sum(
        Purpose.COUNTS, [reader.dropped_row_count] + [0] * (len(network.agents) - 1)
    )
    dataset = create_dataset(shards, has_separate_files and network.size > 1 and enforces_privacy, network)
    return dataset, site_shards is not None, format_rare_class_notes(dropped_row_count)
