"""Fitting of a `ScenarioRouter` from securely aggregated counts."""

from dataclasses import replace

import numpy as np

from dgd_mpi.data.moments import compute_mean_and_variance
from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.models.scenarios.router import ScenarioRouter, compute_bloom_indices
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.profiling import parse_month_name
from dgd_mpi.splitting.scenario import Scenario
from dgd_mpi.splitting.timeline import CALENDAR_STRIDES, Timeline
from dgd_mpi.utils.arrays import Array, iter_block_slices

BLOCK_ROW_COUNT = 8192
# The candidate ends of the training period, in standard deviations from the mean time. A uniform time ends at 1.73.
END_TIME_GRID = np.append(np.linspace(0, 4, 2048, endpoint=False), np.geomspace(4, 400, 256))
TAIL_POINT_COUNT = 6
TAIL_MARGIN_STD = 3
BLOOM_BITS_PER_GROUP = 16  # under 1% of new groups then pass for known ones
MAX_BLOOM_BIT_COUNT = 1 << 22


def _project_rows(shard: Shard, weights: Array) -> Array:
    blocks = (shard.inputs[block] @ weights for block in iter_block_slices(len(shard), BLOCK_ROW_COUNT))
    return np.concatenate([np.empty(0), *blocks])


def build_time_weights(encoding: Encoding, timeline: Timeline) -> Array:
    """Return the weights of the encoded columns that order rows as `timeline` does. They are 0 if it is no input."""
    weights = np.zeros(encoding.encoded_column_count)
    for name, stride in zip(timeline.columns, CALENDAR_STRIDES, strict=False):
        if name in encoding.input_names:
            spec = encoding.inputs[encoding.input_names.index(name)]
            values = [feature.scale * (feature.name == "value") for feature in spec.numeric_features]
            values += np.nan_to_num(list(map(parse_month_name, spec.categories))).tolist()
            weights[encoding.find_column_indices(name)[: len(values)]] = stride * np.array(values)
    return weights


def _estimate_end_time(dataset: ShardedDataset, time_weights: Array, network: Network) -> float:
    """Return a time that hardly any row of `dataset` exceeds. Collective.

    The latest time describes one subject. So the end is extrapolated from the first grid points that fewer than 1, 2,
    ... times the minimum subject count exceed: by one of their steps, and a margin if the steps are irregular.
    """
    local_times = [_project_rows(shard, time_weights) for shard in dataset.shards]
    mean, variance = compute_mean_and_variance(local_times, network)
    grid = mean + np.sqrt(variance) * END_TIME_GRID
    local_histograms = (
        np.bincount(np.searchsorted(grid[:-1], times), minlength=len(grid)).astype(float) for times in local_times
    )
    histogram = network.aggregator.reduce_sum(Purpose.COUNTS, local_histograms)

    def extrapolate_on_root() -> float:
        assert histogram is not None
        later_counts, policy = histogram.sum() - np.cumsum(histogram), network.aggregator.policy
        multiples = range(1, TAIL_POINT_COUNT + 1)
        points = grid[[policy.meets_min_count(later_counts, multiple=multiple).sum() for multiple in multiples]]
        if points[0] == points[1]:  # many rows share the latest time
            return float(points[0])
        steps = -np.diff(points)
        return float(points[0] + steps.mean() + TAIL_MARGIN_STD * steps.std(ddof=1))

    return network.run_on_root(extrapolate_on_root)


def add_time_test(router: ScenarioRouter, dataset: ShardedDataset, weights: Array, network: Network) -> ScenarioRouter:
    """Return `router` with a test for rows after `dataset`, by the `weights` of `build_time_weights`. Collective."""
    return replace(router, time_weights=weights, end_time=np.array(_estimate_end_time(dataset, weights, network)))


def add_group_test(
    router: ScenarioRouter, dataset: ShardedDataset, encoding: Encoding, column_name: str, network: Network
) -> ScenarioRouter:
    """Return `router` with a test for values of the input `column_name` that are rare in `dataset`. Collective."""
    spec, indices = encoding.inputs[encoding.input_names.index(column_name)], encoding.find_column_indices(column_name)
    if spec.target_encoded_categories:
        return replace(router, group_indices=indices[-1:], unknown_value=np.array(-1.0))
    if spec.categories:
        return replace(router, group_indices=indices)
    selector = np.arange(dataset.column_count) == indices[0]
    local_groups = [np.unique(_project_rows(shard, selector), return_counts=True) for shard in dataset.shards]
    max_group_count = network.aggregator.allreduce_sum(Purpose.COUNTS, (len(values) for values, _ in local_groups))
    bit_count = min(BLOOM_BITS_PER_GROUP * round(max_group_count), MAX_BLOOM_BIT_COUNT)
    local_counts = (
        sum(np.bincount(positions, sizes, bit_count) for positions in compute_bloom_indices(values, bit_count))
        for values, sizes in local_groups
    )
    is_frequent = network.aggregator.threshold_counts(Purpose.LABELS, local_counts)
    return replace(router, group_indices=indices[:1], known_number_filter=is_frequent)


def compute_new_group_fraction(router: ScenarioRouter, dataset: ShardedDataset, network: Network) -> float:
    """Return the fraction of the rows of `dataset` whose groups `router` does not recognise. Collective."""

    def count_rows(shard: Shard) -> int:
        blocks = (shard.inputs[block] for block in iter_block_slices(len(shard), BLOCK_ROW_COUNT))
        return sum(int(np.count_nonzero(router.assign_scenarios(rows) & Scenario.NEW_GROUPS)) for rows in blocks)

    return float(network.aggregator.allreduce_sum(Purpose.COUNTS, map(count_rows, dataset.shards)) / dataset.row_count)
