"""Encoded rows: a `Shard` for each agent, and the `ShardedDataset` that they form.

A local agent is one that this process holds: one agent under MPI, and all agents in the simulator.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dgd_mpi.data.subjects import Subjects
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array, RowMatrix


@dataclass(frozen=True, eq=False)
class _RowSubset:
    """A view of selected rows of a matrix."""

    source: RowMatrix
    row_indices: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.row_indices), self.source.shape[1]

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, rows: Any, /) -> Array:
        return self.source[self.row_indices[rows]]


@dataclass(frozen=True, eq=False)
class _TransformedRows:
    """A view of a matrix that transforms rows when they are read."""

    source: RowMatrix
    transform: Callable[[Array], Array]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return len(self.source), self[:0].shape[1]

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any, /) -> Array:
        return self.transform(self.source[rows])


@dataclass(frozen=True, eq=False)
class Shard:
    """The encoded rows of one agent. Selecting rows selects them in every attribute.

    Attributes:
        inputs: Shape (row_count, column_count). It may be a lazy view; indexing returns a dense array.
        targets: Shape (row_count, output_count).
        subjects: Each row's subject.
        weights: Shape (row_count,), or None for unit weights.
        split_keys: Shape (row_count,). Rows with equal keys are assigned to the same fold.
        times: Shape (row_count,). Set only for a time-based validation split.
        row_indices: Shape (row_count,). Each row's index among all rows of its agent.
    """

    inputs: RowMatrix
    targets: Array
    subjects: Subjects
    weights: Array | None = None
    split_keys: Array | None = None
    times: Array | None = None
    row_indices: Array | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def get_weights_or_ones(self) -> Array:
        """Return the row weights, with shape (row_count,). They are ones if the shard is unweighted."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def _select_with_inputs(self, inputs: RowMatrix, indices: Array | slice) -> "Shard":
        optional_fields = self.weights, self.split_keys, self.times, self.row_indices
        selected_fields = (values if values is None else values[indices] for values in optional_fields)
        return Shard(inputs, self.targets[indices], self.subjects[indices], *selected_fields)

    def select_rows(self, indices: Array) -> "Shard":
        """Return the rows at `indices`, with a view of their inputs."""
        return self._select_with_inputs(_RowSubset(self.inputs, indices), indices)

    def copy_rows(self, indices: Array | slice) -> "Shard":
        """Return the rows at `indices`, with their inputs as a dense array."""
        return self._select_with_inputs(self.inputs[indices], indices)


@dataclass(frozen=True, eq=False)
class ShardedDataset:
    """A set of rows distributed over all agents, such as a validation set. Build it with `create_dataset`.

    No method communicates.

    Attributes:
        shards: One for each local agent.
        row_counts: One for each agent of the network.
        subject_counts: One for each agent of the network. A subject with rows at several agents counts fractionally.
        meets_min_count: For each agent of the network, whether a statistic of its rows alone may be released.
        has_private_shards: Whether the agents must keep their rows secret from each other.
        policy: The privacy policy of the network that created the dataset.
    """

    shards: list[Shard]
    row_counts: list[int]
    subject_counts: list[float]
    meets_min_count: list[bool]
    has_private_shards: bool
    policy: PrivacyPolicy

    @property
    def row_count(self) -> int:
        """The number of rows over all agents."""
        return sum(self.row_counts)

    @property
    def column_count(self) -> int:
        return self.shards[0].inputs.shape[1]

    @property
    def output_count(self) -> int:
        return self.shards[0].targets.shape[1]

    @property
    def has_enough_subjects(self) -> bool:
        """Whether the rows of all agents together meet the policy's minimum subject count."""
        return bool(self.policy.meets_min_count(sum(self.subject_counts)))

    def get_targets(self) -> list[Array]:
        """Return each local agent's targets, with shape (row_count, output_count)."""
        return [shard.targets for shard in self.shards]

    def get_dense_inputs(self) -> list[Array]:
        """Return each local agent's inputs as a dense array of shape (row_count, column_count)."""
        return [shard.inputs[:] for shard in self.shards]

    def find_small_sites(self, feature_count: int) -> list[int]:
        """Return the agents whose private rows are too few to gossip an iterate of `feature_count` features."""
        if not self.has_private_shards or len(self.subject_counts) == 1:
            return []
        return [
            agent
            for agent, count in enumerate(self.subject_counts)
            if count > 0 and not self.policy.permits_gossip(count, feature_count)
        ]

    def find_reportable_agents(self, agents: range) -> list[bool]:
        """Return whether each of `agents` may report a metric of its own rows.

        Subtracting the reported metrics from the overall one gives the metric of the remaining agents. If that would
        describe too few subjects, the smallest reportable agent is withheld too (complementary suppression).
        """
        is_reportable = list(self.meets_min_count)
        # A withheld agent with enough subjects has a few that dominate its weight, so it counts as one subject.
        effective_counts = np.where(self.policy.meets_min_count(np.array(self.subject_counts)), 1, self.subject_counts)
        withheld_count = sum(np.where(is_reportable, 0, effective_counts))
        if any(is_reportable) and withheld_count > 0 and not self.policy.meets_min_count(withheld_count):
            is_reportable[int(np.argmin(np.where(is_reportable, self.subject_counts, np.inf)))] = False
        return [is_reportable[agent] for agent in agents]

    def exclude_agents(self, is_excluded: Sequence[bool], agents: range) -> "ShardedDataset":
        """Return the dataset with empty shards at the excluded agents.

        Args:
            is_excluded: One flag for each agent of the network.
            agents: The indices of the local agents.
        """
        shards = [
            shard.copy_rows(slice(0)) if is_excluded[agent] else shard
            for agent, shard in zip(agents, self.shards, strict=True)
        ]
        return ShardedDataset(
            shards,
            np.where(is_excluded, 0, self.row_counts).tolist(),
            np.where(is_excluded, 0, self.subject_counts).tolist(),
            np.where(is_excluded, False, self.meets_min_count).tolist(),
            self.has_private_shards,
            self.policy,
        )

    def map_targets(self, transform: Callable[[Array], Array]) -> "ShardedDataset":
        """Return the dataset with `transform` applied to each shard's targets."""
        return replace(self, shards=[replace(shard, targets=transform(shard.targets)) for shard in self.shards])

    def map_inputs(self, transform: Callable[[Array], Array]) -> "ShardedDataset":
        """Return the dataset with `transform` applied lazily, to each block of input rows when it is read."""
        return replace(
            self, shards=[replace(shard, inputs=_TransformedRows(shard.inputs, transform)) for shard in self.shards]
        )

    def to_dense(self) -> "ShardedDataset":
        """Return the dataset with its inputs materialized as dense arrays."""
        return replace(self, shards=[shard.copy_rows(slice(None)) for shard in self.shards])


def find_dominated_groups(
    shards: Sequence[Shard], group_indices: Sequence[Array], group_count: int, network: Network
) -> Array:
    """Find the groups in which a few subjects hold so much weight that weighted sums would disclose them. Collective.

    Args:
        shards: One for each local agent. If they are unweighted, no group is dominated and nothing is sent.
        group_indices: For each local agent, each row's group, or -1 for none, with shape (row_count,).
        group_count: The number of groups.
        network: The agents to aggregate over.

    Returns:
        A boolean mask of shape (group_count,).
    """
    if shards[0].weights is None:
        return np.zeros(group_count, bool)
    subject_weights = [
        shard.subjects.compute_weights_by_group(shard.get_weights_or_ones(), indices)
        for shard, indices in zip(shards, group_indices, strict=True)
    ]
    local_weights = (
        np.bincount(groups, weights * fractions, group_count) for groups, weights, fractions in subject_weights
    )
    group_weights = network.aggregator.allreduce_sum(Purpose.COUNTS, local_weights)
    # Secure aggregation of a long array can round a small entry to zero if another is huge. The maximum below then
    # makes that group count as dominated.
    local_concentrations = (
        np.bincount(groups, fractions * np.square(weights / np.maximum(group_weights[groups], weights)), group_count)
        for groups, weights, fractions in subject_weights
    )
    concentrations = network.aggregator.allreduce_sum(Purpose.COUNTS, local_concentrations)
    return np.asarray(~network.aggregator.policy.meets_min_effective_count(concentrations))


def has_dominant_subjects(shards: Sequence[Shard], network: Network) -> bool:
    """Return whether a few subjects dominate the total weight of all agents, given the local `shards`. Collective."""
    return bool(find_dominated_groups(shards, [np.zeros(len(shard), int) for shard in shards], 1, network)[0])


def select_pooled_rows(dataset: ShardedDataset, subsets: Sequence[ShardedDataset]) -> list[Shard]:
    """Return each local agent's rows of `dataset` that `subsets` hold, such as the validation sets of all folds.

    Only the `row_indices` of `subsets` are read, and the rows keep the order of `subsets`.
    """
    return [
        shard.select_rows(np.concatenate([np.asarray(subset.shards[index].row_indices, int) for subset in subsets]))
        for index, shard in enumerate(dataset.shards)
    ]


def create_dataset(shards: list[Shard], has_private_shards: bool, network: Network) -> ShardedDataset:
    """Exchange the row and subject counts of `shards`, and return their dataset. Collective.

    Every new set of rows must pass through this function, so that no sum over a dataset can isolate a small site.

    Args:
        shards: One for each local agent.
        has_private_shards: Whether the agents must keep their rows secret from each other. If so, the sites that
            `PrivacyPolicy.find_exposed_sites` selects get empty shards.
        network: The agents that hold the dataset.
    """
    policy = network.aggregator.policy
    has_private_shards = has_private_shards and policy.is_enabled
    local_counts = (
        (len(shard), shard.subjects.count_subjects(), shard.subjects.meets_min_count(shard.weights, policy))
        for shard in shards
    )
    agent_counts = network.aggregator.allgather(Purpose.COUNTS, local_counts)
    row_counts, subject_counts, meets_min_count = map(list, zip(*agent_counts, strict=True))
    dataset = ShardedDataset(shards, row_counts, subject_counts, meets_min_count, has_private_shards, policy)
    if not has_private_shards:
        return dataset
    return dataset.exclude_agents(policy.find_exposed_sites(dataset.subject_counts), network.agents)
