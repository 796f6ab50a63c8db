"""Detection of near-duplicate clusters, such as repeated measurements, by nearest-neighbour search in rank space.

The rows of a cluster are much closer to each other than to any other row.
"""

import numpy as np

from dgd_mpi.io.table import Table
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.profiling import TableSample, compute_ranks
from dgd_mpi.utils.arrays import Array

# With fewer columns, distance gaps occur by chance. More columns add no information and slow the search.
COLUMN_COUNT_RANGE = 3, 8
MAX_COLLISION_PROBABILITY = 0.02  # of two rows, for a column to count as continuous
NEIGHBOUR_COUNT = 32  # examined for each row
MIN_DISTANCE_RATIO = 3  # of the distances to two consecutive neighbours, at the boundary of a cluster
PROBE_ROW_COUNT = 64  # rows of each table that are tested for near duplicates


def _find_cluster_neighbours(distances: Array) -> Array:
    """Return which neighbours precede each row's last distance gap.

    `distances` has shape (row_count, neighbour_count), nearest first. The result has one column fewer, because the
    farthest neighbour precedes no gap.
    """
    is_gap = distances[:, 1:] > MIN_DISTANCE_RATIO * distances[:, :-1]
    return np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1]


def _count_clustered_probes(table: Table, column_names: list[str]) -> tuple[int, int]:
    """Probe a sample of distinct rows, and return the number that belong to a cluster and the number probed."""
    points = np.unique(compute_ranks(table, column_names), axis=0)
    if len(points) <= NEIGHBOUR_COUNT:
        return 0, 0
    probes = points[:: max(len(points) // PROBE_ROW_COUNT, 1)]
    squared_distances = np.square(points).sum(axis=1) - 2 * probes @ points.T + np.square(probes).sum(axis=1)[:, None]
    # The first sorted column is the distance of each probe to itself.
    nearest_squares = np.sort(np.partition(squared_distances, NEIGHBOUR_COUNT)[:, : NEIGHBOUR_COUNT + 1])[:, 1:]
    return int(_find_cluster_neighbours(np.sqrt(np.maximum(nearest_squares, 0)))[:, 0].sum()), len(probes)


def find_near_duplicate_columns(sample: TableSample) -> tuple[str, ...]:
    """Return the continuous inputs in which most rows of `sample` have near duplicates, if any. Collective."""
    profiles = sample.profiles
    min_column_count, max_column_count = COLUMN_COUNT_RANGE
    column_names = [
        name
        for name in sample.content_columns
        if profiles[name].kind == "number"
        and not profiles[name].is_text
        and profiles[name].collision_probability < MAX_COLLISION_PROBABILITY
    ][:max_column_count]
    if len(column_names) < min_column_count:
        return ()
    clustered_count, probe_count = sample.network.aggregator.allreduce_sum_many(
        Purpose.DEPENDENCE, (_count_clustered_probes(table, column_names) for table in sample.tables)
    )
    return tuple(column_names) if clustered_count > probe_count / 2 else ()


def merge_near_duplicate_hashes(table: Table, column_names: tuple[str, ...], hashes: Array) -> Array:
    """Return, for each row, the minimum hash in its near-duplicate cluster.

    Args:
        table: The rows to cluster.
        column_names: The columns in which distances are measured.
        hashes: A uint64 array of shape (row_count,).
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    points, point_indices = np.unique(compute_ranks(table, column_names), axis=0, return_inverse=True)
    if len(points) <= NEIGHBOUR_COUNT:
        return hashes
    distances, neighbours = KDTree(points).query(points, range(2, NEIGHBOUR_COUNT + 2))
    sources, neighbour_ranks = np.nonzero(_find_cluster_neighbours(distances))
    edges = sources, neighbours[sources, neighbour_ranks]
    adjacency = coo_array((np.ones(len(sources), bool), edges), (len(points), len(points)))
    cluster_count, cluster_indices = connected_components(adjacency, directed=False)
    min_hashes = np.full(cluster_count, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(min_hashes, cluster_indices[point_indices], hashes)
    return min_hashes[cluster_indices[point_indices]]
