"""Random sampling of the candidate splits from which a site grows a tree."""

import numpy as np

from dgd_mpi.backend import SPLIT_CANDIDATE_COUNT
from dgd_mpi.models.boosting.config import SplitSamplingConfig
from dgd_mpi.models.boosting.tree_shapes import TreeShape
from dgd_mpi.utils.arrays import Array

THRESHOLD_SPLIT_MASK = 256  # selects the carry bit of bin + offset; a smaller mask gives a bit-mask split


def _build_mask_table(tree_shape: TreeShape, edge_counts: Array) -> Array:
    """Return 256 masks for each column, flattened, so that one random byte samples the mask of a candidate."""
    if not tree_shape.bitmask_split_fraction:
        return np.full(256 * len(edge_counts), THRESHOLD_SPLIT_MASK, np.uint16)
    leading_bits = np.frexp(edge_counts)[1][:, None] - 1
    quantiles = np.arange(256) / (256 * tree_shape.bitmask_split_fraction)  # below 1 for the bit-mask entries
    bit_masks = 1 << np.maximum(leading_bits - (tree_shape.max_bitmask_shift * quantiles**2).astype(int), 0)
    return np.where((quantiles < 1) & (leading_bits > 0), bit_masks, THRESHOLD_SPLIT_MASK).astype(np.uint16).ravel()


class SplitSampler:
    """Samples the candidate splits of one booster, favouring the columns that its recent trees split on."""

    def __init__(
        self, tree_shape: TreeShape, edge_counts: Array, column_weights: Array, config: SplitSamplingConfig
    ) -> None:
        """Start from the prior distribution of the columns.

        Args:
            tree_shape: The booster's trees.
            edge_counts: The number of bin edges of each column, shape (binned_column_count,).
            column_weights: The unnormalised prior, with the same shape.
            config: How the distribution adapts.
        """
        self._config = config
        self._depth = tree_shape.depth
        self._edge_counts = edge_counts.astype(np.int32)
        self._column_weights = column_weights * (edge_counts > 0) + 1e-12
        self._prior_probabilities = self._column_weights / self._column_weights.sum()
        self._decayed_split_counts = config.prior_split_count * self._prior_probabilities
        self._parent_tree_columns: Array | None = None
        self._mask_table = _build_mask_table(tree_shape, edge_counts)

    def record_splits(self, splits: Array) -> None:
        """Adapt to a round's `splits`, which have shape (tree_count, depth, 3) and are in order of decreasing gain."""
        parent_count = max(int(len(splits) * self._config.parent_tree_fraction), 1)
        self._parent_tree_columns = splits[:parent_count, :, 0]
        split_counts = np.bincount(splits[:, :, 0].ravel(), minlength=len(self._prior_probabilities))
        self._decayed_split_counts = self._config.split_count_decay * self._decayed_split_counts + split_counts

    def sample_candidates(self, tree_indices: Array, rng: np.random.Generator) -> Array:
        """Sample candidates for the trees of a round at `tree_indices`.

        Returns:
            Shape (tree_count, depth, 3, SPLIT_CANDIDATE_COUNT). A candidate has the same column at every level.
        """
        return self._sample_splits(self._sample_columns(tree_indices, rng), rng)

    def insert_random_splits(self, splits: Array, squared_mean_shift: Array, rng: np.random.Generator) -> Array:
        """Prepend random splits on the columns in which a site differs from the network, and drop as many last splits.

        A site's own rows cannot show the gain of a split that separates it from other sites.

        Args:
            splits: The site's greedy splits, shape (tree_count, depth, 3). The result has the same shape.
            squared_mean_shift: The site's entry of `BinnedFold.squared_mean_shifts`.
            rng: The site's private generator.
        """
        cumulative_weights = np.cumsum(self._column_weights * squared_mean_shift)
        probability = self._config.max_random_split_fraction * min(cumulative_weights[-1], 1)
        random_split_counts = rng.binomial(self._depth, probability, len(splits))
        if not random_split_counts.any():
            return splits
        draws = rng.random((len(splits), self._depth, 1))
        columns = np.searchsorted(cumulative_weights, cumulative_weights[-1] * draws)
        random_then_greedy = np.hstack([self._sample_splits(columns, rng)[..., 0], splits])
        levels = np.arange(self._depth) + self._depth - random_split_counts[:, None]
        return np.take_along_axis(random_then_greedy, levels[..., None], axis=1)

    def _sample_columns(self, tree_indices: Array, rng: np.random.Generator) -> Array:
        """Return the column of each candidate, with shape (tree_count, 1, SPLIT_CANDIDATE_COUNT)."""
        adaptive_fraction = self._config.adaptive_sampling_fraction
        cumulative_probabilities = np.cumsum(
            (1 - adaptive_fraction) * self._prior_probabilities
            + adaptive_fraction * self._decayed_split_counts / self._decayed_split_counts.sum()
        )
        draws = rng.random((len(tree_indices), SPLIT_CANDIDATE_COUNT + 1))
        candidate_draws, parent_draws = draws[:, :SPLIT_CANDIDATE_COUNT], draws[:, SPLIT_CANDIDATE_COUNT:]
        columns = np.searchsorted(cumulative_probabilities, cumulative_probabilities[-1] * candidate_draws)
        if self._parent_tree_columns is not None:  # columns that had a high gain together are likely to have it again
            inherited_count = self._config.inherited_candidate_count
            has_parent = tree_indices % self._config.inheritance_period == 0
            parent_indices = (parent_draws[has_parent] * len(self._parent_tree_columns)).astype(int)
            parent_levels = (candidate_draws[has_parent, :inherited_count] * self._depth).astype(int)
            columns[has_parent, :inherited_count] = self._parent_tree_columns[parent_indices, parent_levels]
        return columns[:, None]

    def _sample_splits(self, columns: Array, rng: np.random.Generator) -> Array:
        """Sample an offset and a mask at every level for `columns`, of shape (tree_count, 1 or depth, candidate_count).

        Returns:
            Shape (tree_count, depth, 3, candidate_count).
        """
        tree_count, _, candidate_count = columns.shape
        offset_draws, mask_draws = rng.integers(256, size=(2, tree_count, self._depth, candidate_count), dtype=np.uint8)
        splits = np.empty((tree_count, self._depth, 3, candidate_count), np.int32)
        splits[:, :, 0] = columns
        splits[:, :, 1] = 255 - (offset_draws * self._edge_counts[columns] >> 8)
        splits[:, :, 2] = self._mask_table[256 * columns + mask_draws]
        return splits
