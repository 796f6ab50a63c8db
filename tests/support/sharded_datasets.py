"""Sharded datasets on a path of three simulated agents, built from arrays without the loader."""

import numpy as np

from dgd_mpi.data.shards import Shard, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.models.kernel.search.feature_map_factory import FeatureMapFactory
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.splitting.splitter import Fold

from support.datasets import make_smooth_data

AGENT_COUNT = 3
VALIDATION_ROW_COUNT = 400
NETWORK = Simulator(gossip_matrix("path", AGENT_COUNT))


def _create_shard(inputs, targets, weights=None):
    return Shard(inputs, targets.reshape(len(inputs), -1), Subjects.from_row_count(len(inputs)), weights=weights)


def create_sharded_dataset(inputs, targets):
    """Partition the rows into contiguous blocks, one for each agent."""
    shards = map(_create_shard, np.array_split(inputs, AGENT_COUNT), np.array_split(targets, AGENT_COUNT))
    return create_dataset(list(shards), False, NETWORK)


def create_fold(inputs, targets):
    """Return a fold that validates on the first `VALIDATION_ROW_COUNT` rows and trains on the others."""
    training = create_sharded_dataset(inputs[VALIDATION_ROW_COUNT:], targets[VALIDATION_ROW_COUNT:])
    return Fold(training, create_sharded_dataset(inputs[:VALIDATION_ROW_COUNT], targets[:VALIDATION_ROW_COUNT]))


def create_map_factory(dataset):
    """Return a factory of landmark features for `dataset`, without input clipping."""
    column_count = dataset.column_count
    return FeatureMapFactory("landmarks", dataset, np.zeros(column_count), np.full(column_count, np.inf), NETWORK, 0)


def create_equivalent_datasets(seed):
    """Return a dataset with integer weights, and an unweighted one that repeats each row as often as its weight.

    The first agent has so few rows that its Gram matrix is computed by a different code path.
    """
    weighted_shards, repeated_shards = [], []
    for agent, row_count in enumerate((6, 80, 120)):
        inputs, targets = make_smooth_data(row_count, seed + agent)
        targets, weights = np.abs(targets), np.random.default_rng(agent).integers(5, size=row_count)
        weighted_shards.append(_create_shard(inputs, targets, weights.astype(float)))
        repeated_shards.append(_create_shard(inputs.repeat(weights, axis=0), targets.repeat(weights)))
    return create_dataset(weighted_shards, False, NETWORK), create_dataset(repeated_shards, False, NETWORK)
