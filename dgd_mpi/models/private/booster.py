"""Gradient boosting with random oblivious trees, whose leaf values come from noisy sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.loading.declared_data import DeclaredRows
from dgd_mpi.models.boosting.trees import MAX_EDGE_COUNT, ObliviousTreeEnsemble
from dgd_mpi.models.private.config import PrivateConfig
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.privacy.budget import BudgetAccount, Contributions
from dgd_mpi.utils.arrays import Array

MAX_LOGISTIC_HESSIAN = 0.25
MAX_CLIP_FACTOR = 1.6  # by which one update may change the clip bound
THRESHOLD_MASK = MAX_EDGE_COUNT + 1


@dataclass(frozen=True, eq=False)
class NoisyCells:
    """The noisy statistics of the cells of one partition of the rows.

    Attributes:
        gradient_sums: Of the clipped negative gradients, relative to the clip bound. Shape (cell_count, output_count).
        counts: The non-negative counts, weighted by the relative Hessian. Shape (cell_count,).
        noise_std: The noise in each of `gradient_sums`.
    """

    gradient_sums: Array
    counts: Array
    noise_std: float

    def compute_means(self, config: PrivateConfig) -> Array:
        """Return each cell's mean gradient, shrunk towards 0 by as much as noise dominates it."""
        return self.gradient_sums / (self.counts + config.noise_shrinkage * self.noise_std + config.l2_penalty)[:, None]

    def center_gradients(self) -> "NoisyCells":
        """Return the cells after subtracting the mean gradient over all of them."""
        mean = self.gradient_sums.sum(axis=0) / max(self.counts.sum(), self.noise_std)
        return NoisyCells(self.gradient_sums - self.counts[:, None] * mean, self.counts, self.noise_std)

    def estimate_gain(self, config: PrivateConfig) -> float:
        """Return the reduction of the squared gradients by `compute_means`, less what noise alone would give."""
        denominators = self.counts + config.noise_shrinkage * self.noise_std + config.l2_penalty
        return max(float(((np.square(self.gradient_sums) - self.noise_std**2) / denominators[:, None]).sum()), 0.0)


class NoisyGradients:
    """The scores of the local training rows, and the releases that are computed from their gradients.

    Args:
        local_rows: The rows of each local agent, with standardised or one-hot targets.
        loss: The squared or the logistic loss.
        base_score: The initial score, with shape (output_count,).
        clip_bound: The initial bound of the L2 norm of a row's gradient.
        config: The hyperparameters.
    """

    def __init__(
        self,
        local_rows: Sequence[DeclaredRows],
        loss: Loss,
        base_score: Array,
        clip_bound: float,
        config: PrivateConfig,
    ) -> None:
        self.local_rows, self.clip_bound, self._loss, self._config = local_rows, clip_bound, loss, config
        self.local_scores = [np.tile(base_score, (len(rows.targets), 1)) for rows in local_rows]

    def _compute_clipped_values(self, scores: Array, targets: Array) -> Array:
        """Return each row's clipped negative gradient and its count, together of L2 norm at most `hypot(1, weight)`."""
        gradients = -self._loss.compute_gradient(scores, targets)
        norms = np.sqrt(np.einsum("ij,ij->i", gradients, gradients))
        hessians = np.minimum(
            self._loss.compute_hessian_diagonal(scores, targets).max(axis=1) / MAX_LOGISTIC_HESSIAN, 1
        )
        return np.column_stack(
            [gradients / np.maximum(norms, self.clip_bound)[:, None], self._config.count_weight * hessians]
        )

    def release_cells(
        self,
        name: str,
        account: BudgetAccount,
        share: float,
        local_cells: Sequence[Sequence[Array]],
        cell_counts: Sequence[int],
    ) -> list[NoisyCells]:
        """Release partitions of the rows. The arguments are as in `BudgetAccount.release_sums`. Collective."""
        count_weight = self._config.count_weight
        max_norm = math.hypot(1, count_weight)
        contributions = [
            Contributions(cells, self._compute_clipped_values(scores, rows.targets) / max_norm, rows.unit_sizes)
            for rows, scores, cells in zip(self.local_rows, self.local_scores, local_cells, strict=True)
        ]
        partitions, noise_std = account.release_sums(name, share, contributions, cell_counts)
        return [
            NoisyCells(
                max_norm * sums[:, :-1], np.maximum(max_norm * sums[:, -1] / count_weight, 0), max_norm * noise_std
            )
            for sums in partitions
        ]

    def adapt_clip_bound(self, account: BudgetAccount, share: float, target_fraction: float, unit_count: float) -> None:
        """Move the bound towards one that clips `target_fraction` of `unit_count`. Spends `share`. Collective."""
        contributions = []
        for rows, scores in zip(self.local_rows, self.local_scores, strict=True):
            is_clipped = np.linalg.norm(self._loss.compute_gradient(scores, rows.targets), axis=1) > self.clip_bound
            contributions.append(
                Contributions([np.zeros(len(scores), int)], is_clipped[:, None] * 1.0, rows.unit_sizes)
            )
        (sums,), noise_std = account.release_sums("clipped count", share, contributions, [1])
        # Adding the noise to both counts keeps the bound still where they cannot be told apart.
        ratio = (max(sums.item(), 0) + noise_std) / (target_fraction * unit_count + noise_std)
        self.clip_bound *= min(max(math.sqrt(ratio), 1 / MAX_CLIP_FACTOR), MAX_CLIP_FACTOR)

    def fit_tree(self, splits: Array, local_bins: Sequence[Array], account: BudgetAccount, share: float) -> Array:
        """Take a Newton step in each leaf of the tree with `splits`, for `share` of `account`. Collective.

        Returns:
            The leaf values, with shape (leaf_count, output_count).
        """
        local_leaves = [_find_leaves(splits, bins) for bins in local_bins]
        (leaves,) = self.release_cells(
            "tree", account, share, [[indices] for indices in local_leaves], [2 ** len(splits)]
        )
        step_size = self._config.learning_rate / self._loss.compute_curvature_bound(self.local_rows[0].targets)
        leaf_values = step_size * self.clip_bound * leaves.compute_means(self._config)
        for scores, leaf_indices in zip(self.local_scores, local_leaves, strict=True):
            scores += leaf_values.take(leaf_indices, axis=0)
        return leaf_values


def _find_leaves(splits: Array, bins: Array) -> Array:
    """Return each row's leaf, as the score of a tree whose leaf values are their own indices."""
    tree = ObliviousTreeEnsemble(splits[None], np.arange(2 ** len(splits), dtype=np.int8)[None, None], np.ones((1, 1)))
    scores = np.zeros((1, bins.shape[1]))
    tree.accumulate_scores(scores, bins)
    return scores[0].astype(np.intp)


def sample_splits(
    gains: Array, edge_weights: Sequence[Array], shape: tuple[int, int], rng: np.random.Generator, config: PrivateConfig
) -> Array:
    """Return random threshold splits, with shape (*shape, 3).

    Args:
        gains: The estimated gain of each binned column.
        edge_weights: For each binned column, the relative probability of each edge.
        shape: The tree count and the depth.
        rng: A generator that all agents share.
        config: The hyperparameters.
    """
    has_edges = np.array([len(weights) > 0 for weights in edge_weights]) + 1e-12
    relevances = has_edges * (gains + 1e-12)
    probabilities = relevances / relevances.sum()
    probabilities += config.uniform_split_fraction * (has_edges / has_edges.sum() - probabilities)
    columns = rng.choice(len(gains), shape, p=probabilities)
    edge_indices = np.zeros(shape, int)
    for column, weights in enumerate(edge_weights):
        if len(weights):
            is_chosen = columns == column
            edge_indices[is_chosen] = rng.choice(len(weights), is_chosen.sum(), p=weights / weights.sum())
    return np.stack([columns, MAX_EDGE_COUNT - edge_indices, np.full(shape, THRESHOLD_MASK)], axis=2).astype(np.int32)


def build_ensemble(splits: Array, leaf_values: Array, averaged_fraction: float) -> ObliviousTreeEnsemble:
    """Return the mean of the ensembles after each of the last `averaged_fraction` of the rounds.

    Args:
        splits: Shape (tree_count, depth, 3).
        leaf_values: Shape (tree_count, leaf_count, output_count).
        averaged_fraction: Averaging cancels noise, since each tree corrects that of its predecessors.
    """
    tree_count = len(splits)
    tree_weights = np.minimum(np.arange(tree_count, 0, -1) / max(averaged_fraction * tree_count, 1), 1)
    values = leaf_values.transpose(0, 2, 1)
    scales = np.maximum(np.abs(values).max(axis=2), np.finfo(np.float32).tiny) / np.iinfo(np.int8).max
    quantized_values = np.ascontiguousarray(np.rint(values / scales[..., None]), np.int8)
    return ObliviousTreeEnsemble(splits, quantized_values, np.ascontiguousarray(scales * tree_weights[:, None]))
