"""A test for serial correlation in file order, as in a time series or repeated visits without an identifying column."""

import numpy as np

from dgd_mpi.data.hashing import hash_rows
from dgd_mpi.io.table import Table
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.profiling import TableSample, compute_ranks
from dgd_mpi.utils.arrays import Array

LONG_LAG_RANGE = 10, 200  # the long lag is 1/20 of the row count, clipped to this range
MAX_RANK_GAP_RATIO = 0.9  # of the mean rank gap at lag 1 to that at the long lag, in a correlated column
NOISE_MARGIN_FACTOR = 3.0  # divided by sqrt(pair count), this is about four standard errors of that ratio
MAX_BLOCK_CHANGE_FRACTION = 0.2  # below this `change_fraction`, the file counts as grouped by the column


def _sum_lagged_rank_gaps(table: Table, column_names: list[str], block_columns: list[str]) -> Array:
    """Sum the absolute rank differences over the row pairs that are equal in `block_columns`.

    The result has shape (2, len(column_names) + 1). Its rows are for lag 1 and the long lag, and its last column is
    the pair count.
    """
    ranks, block_hashes = compute_ranks(table, column_names), hash_rows(table, block_columns)
    sums = []
    for lag in 1, int(np.clip(len(table) // 20, *LONG_LAG_RANGE)):
        is_same_block = block_hashes[lag:] == block_hashes[:-lag]
        sums.append(np.append(np.abs(ranks[lag:] - ranks[:-lag])[is_same_block].sum(axis=0), is_same_block.sum()))
    return np.array(sums)


def has_serial_correlation(sample: TableSample) -> bool:
    """Return whether adjacent rows of `sample` are similar in both an input and a target. Collective.

    A model needs both to predict a row from its neighbours in the file. Sorting also makes adjacent rows similar,
    without any dependence. So sorted columns are ignored, and if the file is grouped by a categorical column, rows
    are compared only within a category.
    """
    profiles, target_names = sample.profiles, sample.selection.target_names
    input_names = [name for name in sample.content_columns if not profiles[name].is_sorted]
    if not input_names or any(profiles[name].is_sorted for name in target_names):
        return False
    declared_names = sample.selection.declared_categorical_names
    categorical_names = [name for name in sample.content_columns if profiles[name].is_text or name in declared_names]
    block_columns = [name for name in categorical_names if profiles[name].change_fraction < MAX_BLOCK_CHANGE_FRACTION]
    local_sums = (
        _sum_lagged_rank_gaps(table, input_names + target_names, block_columns) for table in sample.drop_duplicates()
    )
    short_lag_sums, long_lag_sums = sample.network.aggregator.allreduce_sum(Purpose.DEPENDENCE, local_sums)
    short_pair_count, long_pair_count = short_lag_sums[-1], long_lag_sums[-1]
    if not short_pair_count or not long_pair_count:
        return False
    max_ratio = min(MAX_RANK_GAP_RATIO, 1 - NOISE_MARGIN_FACTOR / min(short_pair_count, long_pair_count) ** 0.5)
    is_correlated = short_lag_sums[:-1] / short_pair_count < max_ratio * long_lag_sums[:-1] / long_pair_count
    return bool(is_correlated[: len(input_names)].any() and is_correlated[len(input_names) :].any())
