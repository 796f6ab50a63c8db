"""Classification metrics from securely aggregated sums: the ROC AUC and the confusion matrix."""

from collections.abc import Sequence

import numpy as np

from dgd_mpi.data.shards import find_dominated_groups
from dgd_mpi.evaluation.histograms import allreduce_counts, assign_asinh_bins, sum_by_bin
from dgd_mpi.evaluation.scored_shard import ScoredShard
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array

TOTAL_RANK_BINS = 8192  # divided among the outputs
MIN_RANK_BINS_PER_CLASS = 512
MAX_CONFUSION_CLASSES = 32


def to_class_indices(probabilities: Array) -> Array:
    """Return the most probable class of each row, with shape (row_count,).

    `probabilities` may be one-hot targets. Its shape is (row_count, output_count), with one output for two classes.
    """
    return (probabilities[:, 0] > 0.5).astype(int) if probabilities.shape[1] == 1 else probabilities.argmax(axis=1)


def compute_log_odds(probabilities: Array) -> Array:
    """Return the logit of `probabilities`, which are clipped so that it is finite."""
    probabilities = np.clip(probabilities, 1e-15, 1 - 1e-15)
    return np.log(probabilities / (1 - probabilities))


class RankHistogram:
    """A histogram of one agent's predicted probabilities, from which the AUC follows as a Mann-Whitney rank sum.

    The histogram, which is aggregated, does not depend on the labels. They enter only through one rank sum for each
    class. Rows in the same bin count as ties.

    Attributes:
        histogram: The weight in each bin, shape (output_count, bin_count).
    """

    def __init__(self, scored_shard: ScoredShard, probabilities: Array, class_priors: Array) -> None:
        """Bin the rows of `scored_shard`.

        Args:
            scored_shard: The rows, with one-hot targets.
            probabilities: Their predicted probabilities, shape (row_count, output_count).
            class_priors: Shape (output_count,). The bins are narrowest around these probabilities.
        """
        bin_count = max(TOTAL_RANK_BINS // probabilities.shape[1], MIN_RANK_BINS_PER_CLASS)
        log_odds_ratios = compute_log_odds(probabilities) - compute_log_odds(class_priors)
        self._scored_shard = scored_shard
        self._bin_indices = assign_asinh_bins(4 * log_odds_ratios, bin_count)
        self.histogram = sum_by_bin(self._bin_indices, scored_shard.weights, bin_count)

    def compute_rank_sums(self, histogram: Array) -> Array:
        """Return the weighted rank sum of each class's local rows, with shape (output_count,).

        The ranks are among the rows that `histogram` counts: this agent's, or those of all agents.
        """
        midranks = np.cumsum(histogram, axis=1) - histogram / 2
        row_ranks = midranks[np.arange(len(midranks)), self._bin_indices]
        return self._scored_shard.weights @ (self._scored_shard.shard.targets * row_ranks)


def compute_roc_auc(rank_sums: Array, class_weights: Array, total_weight: float) -> float | None:
    """Return the mean one-against-rest ROC AUC of the classes that have rows, or None if all rows have one class.

    Args:
        rank_sums: From `RankHistogram.compute_rank_sums`, shape (output_count,).
        class_weights: The weight of each class's rows, shape (output_count,).
        total_weight: The weight of all rows.
    """
    negative_weights = total_weight - class_weights
    is_defined = (class_weights > 0) & (negative_weights > 1e-9 * total_weight)
    if not is_defined.any():
        return None
    areas = (rank_sums - class_weights**2 / 2)[is_defined] / (class_weights * negative_weights)[is_defined]
    return float(np.clip(areas, 0, 1).mean())


def compute_confusion_matrix(
    scored_shards: Sequence[ScoredShard], probabilities: Sequence[Array], is_private: bool, network: Network
) -> list[list[float | None]] | None:
    """Return the summed weights by actual class (rows) and predicted class (columns). Collective.

    The result is None for more than `MAX_CONFUSION_CLASSES` classes.

    Args:
        scored_shards: One for each local agent.
        probabilities: Their predicted probabilities, each of shape (row_count, output_count).
        is_private: Whether to suppress, as None, the cells that have too few subjects or that a few subjects dominate.
        network: The agents to aggregate over.
    """
    class_count = max(probabilities[0].shape[1], 2)
    if class_count > MAX_CONFUSION_CLASSES:
        return None
    cell_count = class_count**2
    shards = [scored.shard for scored in scored_shards]
    cell_indices = [
        to_class_indices(shard.targets) * class_count + to_class_indices(shard_probabilities)
        for shard, shard_probabilities in zip(shards, probabilities, strict=True)
    ]
    is_releasable = np.ones(cell_count, bool)
    if is_private:
        local_counts = (
            shard.subjects.count_by_group(indices, cell_count)
            for shard, indices in zip(shards, cell_indices, strict=True)
        )
        subject_counts = allreduce_counts(local_counts, network)
        is_dominated = find_dominated_groups(shards, cell_indices, cell_count, network)
        meets_min_count = network.aggregator.policy.meets_min_count(subject_counts)
        is_releasable = (meets_min_count & ~is_dominated) | (subject_counts == 0)
    local_weights = (
        np.bincount(indices, scored.weights, cell_count) * is_releasable
        for scored, indices in zip(scored_shards, cell_indices, strict=True)
    )
    weights = network.aggregator.allreduce_sum(Purpose.ERRORS, local_weights)
    cells = [float(weights[index]) if is_releasable[index] else None for index in range(cell_count)]
    return [cells[start : start + class_count] for start in range(0, cell_count, class_count)]
