"""Detection, from values alone, of the column that groups dependent rows, such as the visits of one patient.

A column is a group key if rows with equal keys are clearly more alike, in some other column, than rows with adjacent
keys. A measurement is none, since its effects are smooth.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from dgd_mpi.data.hashing import hash_cells, hash_uint64
from dgd_mpi.io.table import Column, Table
from dgd_mpi.io.type_inference import has_durations, is_majority_of_cells
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.profiling import TableSample, compute_column_ranks, compute_ranks
from dgd_mpi.utils.arrays import Array

# One over the probability that two rows share a key. With fewer groups, no fold could hold a fifth of them out.
MIN_EFFECTIVE_GROUP_COUNT = 14
MIN_REPEATED_FRACTION = 0.2  # of the rows, whose key occurs more than once
MAX_CANDIDATE_COLUMNS = 32
MAX_ROW_PAIRS = 2000  # compared for each key and table

# A column's dependence on a key is its mean rank gap between adjacent groups less that within groups, as a fraction of
# that between any two rows. If the column also varies smoothly with the key, it needs more, since the effect of a
# measurement need not be quite smooth.
MIN_LABEL_DEPENDENCE = 0.15
MIN_NUMBER_DEPENDENCE = 0.5
MAX_SMOOTH_GAP_RATIO = 0.85  # of the gap between adjacent groups to that between any rows
MIN_DEPENDENCE_Z_SCORE = 4.5  # every key is tested against every column
MAX_TIED_GAP_RATIO = 0.05  # of the gap within groups to that between any rows, for a column that the key determines
MIN_ROWS_PER_REGRESSOR = 10
MIN_ORDER_Z_SCORE = 3.0  # of a rank correlation, or of smoothness, that shows the order of the keys to be informative

KEY_BUCKET_COUNT = 256  # of the hashed histogram that gives the effective group count
SIZE_BUCKET_COUNT = 8192  # of the hashed histogram that gives the group sizes
MAX_SIZE_BUCKET_LOAD = 1 / 8  # groups for each bucket; the groups are sampled to keep collisions rare


@dataclass(frozen=True)
class Grouping:
    """A column whose equal values mark dependent rows.

    Attributes:
        column: The column name.
        is_nominal: Whether its values are mere labels, which say nothing about a new group.
        is_subject: Whether each group is one subject under the privacy policy. No model can then recognise a group.
        has_dependents: Whether another column was seen to depend on it. If not, it matters only if it names subjects.
        tied_columns: The inputs that are constant within a group, the key included.
        tied_fraction: Their fraction of all inputs.
    """

    column: str
    is_nominal: bool
    is_subject: bool = False
    has_dependents: bool = True
    tied_columns: tuple[str, ...] = ()
    tied_fraction: float = 0.0


class _PairSums(NamedTuple):
    """Additive statistics of one key. A gap is the absolute difference of two ranks. Each has shape (column_count,)."""

    pair_count: Array
    within_gaps: Array
    adjacent_gaps: Array
    random_gaps: Array
    squared_random_gaps: Array
    row_count: Array
    rank_products: Array  # of the key's centred rank and the column's


def _sort_by_key(key_column: Column) -> tuple[Array, Array]:
    """Return the indices of the rows that have a key, in the order of the keys, and the size of each group."""
    has_exact_numbers = key_column.codes is None and key_column.rounding_errors is None
    keys = key_column.numbers if has_exact_numbers else hash_cells(key_column)
    row_indices = np.flatnonzero(~key_column.compute_missing_mask())
    order = row_indices[np.argsort(keys[row_indices], kind="stable")]
    return order, np.unique(keys[order], return_counts=True)[1]


def _compute_pair_sums(key_column: Column, ranks: Array) -> Array:
    """Return the `_PairSums` of one table as an array, given its `ranks` of shape (row_count, column_count)."""
    order, group_sizes = _sort_by_key(key_column)
    if len(group_sizes) < 2:
        return np.zeros((len(_PairSums._fields), ranks.shape[1]))
    group_starts = np.cumsum(group_sizes) - group_sizes
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    # One frequent value, such as a zero, must not outweigh the other groups.
    paired_sizes = np.minimum(group_sizes, 2 * len(order) // len(group_sizes))
    offsets = np.arange(len(order)) - group_starts[groups]
    positions = np.flatnonzero((group_sizes[groups] > 1) & (offsets < paired_sizes[groups]))
    positions = positions[:: len(positions) // MAX_ROW_PAIRS + 1]
    own_groups, draws = groups[positions], (hash_uint64(positions) >> np.uint64(32)).astype(np.int64)
    sizes, starts, distances = group_sizes[own_groups], group_starts[own_groups], draws % paired_sizes[own_groups]
    following_positions = starts + sizes + distances
    partner_positions = (
        starts + (offsets[positions] + 1 + draws % (sizes - 1)) % sizes,
        np.where(following_positions < len(order), following_positions, np.maximum(starts - 1 - distances, 0)),
        draws % len(order),
    )
    own_ranks = ranks[order[positions]]
    within, adjacent, random = (np.abs(own_ranks - ranks[order[partners]]) for partners in partner_positions)
    centred_key_ranks = (group_starts + group_sizes / 2)[groups] / len(order) - 0.5
    ones = np.ones(ranks.shape[1])
    return np.array(
        _PairSums(
            pair_count=len(positions) * ones,
            within_gaps=within.sum(axis=0),
            adjacent_gaps=adjacent.sum(axis=0),
            random_gaps=random.sum(axis=0),
            squared_random_gaps=np.square(random).sum(axis=0),
            row_count=len(order) * ones,
            rank_products=centred_key_ranks @ ranks[order],
        )
    )


def _compute_dependence(sums: _PairSums) -> Array:
    """Return each column's dependence on the key, or 0 where it is not significant."""
    pair_count = np.maximum(sums.pair_count, 1)
    gap_variance = np.maximum(sums.squared_random_gaps / pair_count - np.square(sums.random_gaps / pair_count), 0)
    # The variance of two sums, of which one can count a pair twice.
    standard_error = np.sqrt(3 * gap_variance * pair_count)
    differences = sums.adjacent_gaps - sums.within_gaps
    is_significant = (differences > MIN_DEPENDENCE_Z_SCORE * standard_error) & (sums.random_gaps > 0)
    return np.minimum(differences / np.where(is_significant, sums.random_gaps, np.inf), 1)


def _append_residual_ranks(ranks: Array, input_count: int) -> Array:
    """Append the ranks of the last column's residuals after a linear fit to the first `input_count` columns.

    A group's effect on the target can be small beside those of the inputs, and yet most of the model's error.
    """
    regressor_count = min(input_count, len(ranks) // MIN_ROWS_PER_REGRESSOR, MAX_CANDIDATE_COLUMNS)
    regressors, target = ranks[:, :regressor_count] - 0.5, ranks[:, -1] - 0.5
    residuals = target - regressors @ np.linalg.lstsq(regressors, target)[0]
    return np.column_stack([ranks, compute_column_ranks(Column(residuals.round(9)))])


def _compute_key_hashes(table: Table, name: str) -> Array:
    column = table.columns[name]
    return hash_uint64(hash_cells(column)[~column.compute_missing_mask()])


def _select_candidate_keys(sample: TableSample, excluded_names: Sequence[str]) -> list[str]:
    """Return the columns with enough repeated values to be a key, labels first. Collective."""
    # The first rows of a long, shuffled table hold few of a group's rows.
    names = [
        name
        for name, profile in sample.profiles.items()
        if name not in excluded_names
        and profile.kind not in ("date", "empty")
        and not has_durations(profile.type_counts)
        and not is_majority_of_cells(profile.type_counts, "possible date")  # the encoder must reject it
        and profile.distinct_count >= MIN_EFFECTIVE_GROUP_COUNT
        and profile.repeated_value_count
        > (0 if sample.is_truncated and profile.is_discrete else MIN_REPEATED_FRACTION * profile.value_count)
    ]
    names.sort(key=lambda name: (not sample.profiles[name].is_discrete, -sample.profiles[name].distinct_count))
    names = names[:MAX_CANDIDATE_COLUMNS]
    if not names:
        return []

    def count_buckets(table: Table) -> Array:
        buckets = ((_compute_key_hashes(table, name) % KEY_BUCKET_COUNT).astype(int) for name in names)
        return np.array([np.bincount(indices, minlength=KEY_BUCKET_COUNT) for indices in buckets], float)

    histograms = sample.network.aggregator.reduce_sum(Purpose.DEPENDENCE, map(count_buckets, sample.tables))

    def select_on_root() -> list[str]:
        assert histograms is not None
        effective_counts = np.square(histograms.sum(axis=1)) / np.square(histograms).sum(axis=1)
        return [name for name, count in zip(names, effective_counts, strict=True) if count >= MIN_EFFECTIVE_GROUP_COUNT]

    return sample.network.run_on_root(select_on_root)


def detect_grouping(sample: TableSample, time_names: Sequence[str] = ()) -> Grouping | None:
    """Return the key on which the other columns of `sample` depend most, or None. Collective.

    Args:
        sample: The first rows of each table.
        time_names: The columns that give a row's time. A number that is tied to the time, such as a weekly price index,
            is no key, because holding out a later period covers that dependence.
    """
    selection, profiles = sample.selection, sample.profiles
    declared_columns = selection.get_declared_category_columns()
    declared_names = [name for name in profiles if name in declared_columns]
    key_names = _select_candidate_keys(sample, [*selection.target_names, *declared_names])
    if not key_names:
        return None
    tested_names = key_names + declared_names[:MAX_CANDIDATE_COLUMNS]
    column_names = list(dict.fromkeys([*sample.content_columns, *time_names, *selection.target_names]))
    local_sums = (
        np.array([_compute_pair_sums(table.columns[name], ranks) for name in tested_names])
        for table in sample.drop_duplicates()
        for ranks in [_append_residual_ranks(compute_ranks(table, column_names), len(sample.content_columns))]
    )
    global_sums = sample.network.aggregator.allreduce_sum(Purpose.DEPENDENCE, local_sums)
    sums_by_name = {name: _PairSums(*sums) for name, sums in zip(tested_names, global_sums, strict=True)}

    def mask_other_columns(name: str) -> Array:
        return np.append(np.not_equal(column_names, name), True)

    def find_tied_columns(name: str) -> set[str]:
        sums = sums_by_name[name]
        is_tied = (sums.within_gaps <= MAX_TIED_GAP_RATIO * sums.random_gaps) & (sums.random_gaps > 0)
        return set(compress(column_names, is_tied)) - {name}

    def compute_smoothness(name: str) -> Array:
        """Return by what fraction each other column's gap is smaller between adjacent groups than between any rows."""
        sums = sums_by_name[name]
        gap_ratios = np.divide(
            sums.adjacent_gaps, sums.random_gaps, out=np.ones(len(sums.random_gaps)), where=sums.random_gaps > 0
        )
        return (1 - gap_ratios) * mask_other_columns(name)

    def is_nominal(name: str) -> bool:
        sums, profile = sums_by_name[name], profiles[name]
        correlations = 12 * sums.rank_products / np.maximum(sums.row_count, 1) * mask_other_columns(name)
        order_evidence = max(np.abs(correlations).max(), compute_smoothness(name)[-2:].max())  # smooth in the target
        is_ordered = order_evidence * profile.distinct_count**0.5 > MIN_ORDER_Z_SCORE
        return profile.is_text or (profile.is_discrete and not is_ordered)

    def sum_dependence(name: str) -> float:
        dependence = _compute_dependence(sums_by_name[name]) * mask_other_columns(name)
        is_rough = profiles[name].is_discrete & (compute_smoothness(name) < 1 - MAX_SMOOTH_GAP_RATIO)
        thresholds = np.where(is_rough | profiles[name].is_text, MIN_LABEL_DEPENDENCE, MIN_NUMBER_DEPENDENCE)
        return dependence[dependence >= thresholds].sum()

    # An attribute of a declared category, such as the size of a site, is that category under another name.
    category_attributes = set().union(*map(find_tied_columns, tested_names[len(key_names) :]))
    scores = {
        name: sum_dependence(name)
        for name in key_names
        if name not in category_attributes
        and (profiles[name].is_text or not time_names or not find_tied_columns(name).issuperset(time_names))
    }
    best_score = max(scores.values(), default=0.0)
    if not best_score:  # text that repeats only a few times may still name people, and is of no use as an input
        label_names = (name for name in scores if profiles[name].is_text)
        return next((Grouping(name, is_nominal=True, has_dependents=False) for name in label_names), None)
    # A subject's attributes define groups that are nearly the same or coarser, so its label has the most values.
    close_names = [name for name, score in scores.items() if score >= best_score / 2]
    name = max(close_names, key=lambda name: (profiles[name].distinct_count, profiles[name].is_text, is_nominal(name)))
    tied_names = tuple(filter((find_tied_columns(name) | {name}).__contains__, sample.content_columns))
    tied_fraction = len(tied_names) / max(len(sample.content_columns), 1)
    return Grouping(name, is_nominal(name), tied_columns=tied_names, tied_fraction=tied_fraction)


def has_mostly_small_groups(tables: Sequence[Table], column_name: str, network: Network) -> bool:
    """Return whether most rows are in groups with fewer rows than the minimum subject count. Collective.

    Groups can span agents, so they are sampled and counted by hash. Only the root sees the counts.

    Args:
        tables: All rows of each local agent.
        column_name: The group key.
        network: The agents that hold the tables.
    """
    aggregator = network.aggregator
    local_groups = [np.unique(_compute_key_hashes(table, column_name), return_counts=True) for table in tables]
    max_group_count, row_count = aggregator.allreduce_sum_many(
        Purpose.COUNTS, ((len(sizes), sizes.sum()) for _, sizes in local_groups)
    )
    fraction = min(MAX_SIZE_BUCKET_LOAD * SIZE_BUCKET_COUNT / max(max_group_count, 1), 1)
    local_histograms = (
        np.bincount((hashes % SIZE_BUCKET_COUNT).astype(int), sizes * (hashes / 2.0**64 <= fraction), SIZE_BUCKET_COUNT)
        for hashes, sizes in local_groups
    )
    group_sizes = aggregator.reduce_sum(Purpose.DEPENDENCE, local_histograms)

    def decide_on_root() -> bool:
        assert group_sizes is not None
        return bool(group_sizes[~aggregator.policy.meets_min_count(group_sizes)].sum() / fraction > row_count / 2)

    return network.run_on_root(decide_on_root)
