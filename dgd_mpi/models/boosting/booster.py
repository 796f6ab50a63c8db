"""The local state of one boosted sequence of trees. Nothing in this module communicates."""

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.models.boosting.binned_data import BinnedFold, BinnedShard
from dgd_mpi.models.boosting.clipping import clip_derivatives, compute_split_gradients
from dgd_mpi.models.boosting.config import BoostingConfig
from dgd_mpi.models.boosting.leaf_groups import LeafGroups
from dgd_mpi.models.boosting.split_sampling import SplitSampler
from dgd_mpi.models.boosting.tree_shapes import TreeShape
from dgd_mpi.models.boosting.trees import ObliviousTreeEnsemble
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.utils.arrays import Array


class Booster:
    """The trees fitted so far, and the scores that they give the local agents' rows.

    An `agent_index` argument is a position among the local agents.

    Attributes:
        fold: The training and validation rows.
        tree_shape: The structure of the trees.
        uses_init_score: Whether boosting starts from the rows' initial scores. Otherwise it starts from the base score.
        noise_temperature: The level of the noise on the leaf sums, as `privacy_allowance` defines it. 0 is no noise.
        config: The hyperparameters.
        clip_bounds: The largest gradient and Hessian sum of one subject in one leaf, shape (output_count, 2). None
            disables clipping.
        max_proposal_row_count: The most rows that a site samples to select the splits of one tree.
        round_ensembles: The trees of each completed round.
    """

    def __init__(
        self,
        fold: BinnedFold,
        tree_shape: TreeShape,
        uses_init_score: bool,
        column_weights: Array,
        noise_temperature: float,
        config: BoostingConfig,
    ) -> None:
        """Create a booster without trees. `column_weights` holds the initial sampling weight of each binned column."""
        self.fold = fold
        self.tree_shape = tree_shape
        self.uses_init_score = uses_init_score
        self.noise_temperature = noise_temperature
        self.config = config
        self.clip_bounds: Array | None = None
        sampling = config.split_sampling
        self.max_proposal_row_count = int(
            np.clip(fold.dataset.row_count * sampling.proposal_row_fraction, *sampling.proposal_row_count_range)
        )
        self.round_ensembles: list[ObliviousTreeEnsemble] = []
        self._backend = get_backend()
        self._split_sampler = SplitSampler(tree_shape, fold.bin_mapper.edge_counts, column_weights, sampling)
        self._training_scores = [self._initialize_scores(shard) for shard in fold.training_shards]
        self._validation_scores = [self._initialize_scores(shard) for shard in fold.validation_shards]
        self._derivatives: list[Array] = []
        self._split_gradients: list[Array] = []

    @property
    def checkpoint_key(self) -> str:
        """The prefix of this booster's array groups in a checkpoint."""
        start_name = "guided" if self.uses_init_score else "alone"
        return f"course{self.fold.fold_id}-{start_name}-depth{self.tree_shape.depth}"

    @property
    def output_count(self) -> int:
        return len(self.fold.base_score)

    @property
    def leaf_count(self) -> int:
        """The number of leaves of one tree."""
        return 1 << self.tree_shape.depth

    def add_round(self, ensemble: ObliviousTreeEnsemble) -> None:
        """Append the trees of `ensemble`, which are in order of decreasing gain, and update all scores."""
        self.round_ensembles.append(ensemble)
        shards = self.fold.training_shards + self.fold.validation_shards
        for shard, scores in zip(shards, self._training_scores + self._validation_scores, strict=True):
            ensemble.accumulate_scores(scores, shard.bins)
        self._split_sampler.record_splits(ensemble.splits)

    def compute_derivatives(self) -> list[Array]:
        """Return each local agent's weighted gradients and Hessians, with shape (output_count, row_count, 2).

        The Hessian is evaluated at targets that equal the predictions, as in Fisher scoring. Its sums then do not
        depend on the targets, and need no noise.
        """
        loss, local_derivatives = self.fold.loss, []
        for shard, scores in zip(self.fold.training_shards, self._training_scores, strict=True):
            derivatives = np.empty((*scores.shape, 2), np.float32)
            predictions = loss.apply_inverse_link(scores.T)
            derivatives[:, :, 0] = loss.compute_gradient(scores.T, shard.targets).T * shard.weights
            derivatives[:, :, 1] = loss.compute_hessian_diagonal(scores.T, predictions).T * shard.weights
            local_derivatives.append(derivatives)
        return local_derivatives

    def update_derivatives(self) -> Array:
        """Compute, clip and keep the derivatives of each row at the current training scores.

        Returns:
            Shape (local_agent_count, output_count, 3): the sums of the absolute gradients, the Hessians and the squared
            gradients.
        """
        self._derivatives, self._split_gradients = self.compute_derivatives(), []
        magnitude_sums = np.empty((len(self._derivatives), self.output_count, 3))
        for shard, derivatives, sums in zip(self.fold.training_shards, self._derivatives, magnitude_sums, strict=True):
            split_gradients = derivatives[:, :, 0]
            if self.clip_bounds is not None:
                split_gradients = compute_split_gradients(shard, split_gradients, self.clip_bounds)
                clip_derivatives(derivatives, self.clip_bounds, shard.subject_shares)
            self._split_gradients.append(split_gradients)
            gradients = derivatives[:, :, 0].astype(float)
            sums[:, 0] = np.abs(gradients).sum(axis=1)
            sums[:, 1] = derivatives[:, :, 1].sum(axis=1, dtype=float)
            sums[:, 2] = np.einsum("or,or->o", gradients, gradients)
        return magnitude_sums

    def sum_validation_errors(self, agent_index: int) -> Array:
        """Return the result of `_sum_errors` for one agent's validation rows."""
        shard = self.fold.validation_shards[agent_index]
        return _sum_errors(shard, self._validation_scores[agent_index], self.fold.loss)

    def sum_training_errors(self, agent_index: int) -> Array:
        """Return the result of `_sum_errors` for one agent's training rows."""
        shard = self.fold.training_shards[agent_index]
        return _sum_errors(shard, self._training_scores[agent_index], self.fold.loss)

    def propose_splits(
        self, agent_index: int, tree_indices: Array, rng: np.random.Generator, meets_min_count: bool
    ) -> Array:
        """Grow trees on a systematic sample of one agent's rows. Each tree fits one output's gradients, in rotation.

        Args:
            agent_index: The proposing agent.
            tree_indices: The positions of its trees within the round.
            rng: Its private generator.
            meets_min_count: Whether it has enough subjects. If not, the splits are random and use none of its rows.

        Returns:
            The splits, shape (tree_count, depth, 3).
        """
        shard, tree_count = self.fold.training_shards[agent_index], len(tree_indices)
        row_count = len(shard.targets)
        sample_size = min(row_count, self.max_proposal_row_count) * meets_min_count
        offsets = rng.integers(max(row_count, 1), size=(tree_count, 1))
        row_indices = (np.arange(sample_size) * row_count + offsets) // max(sample_size, 1)
        previous_tree_count = len(self.round_ensembles) * self.tree_shape.trees_per_round
        output_indices = (previous_tree_count + tree_indices) % self.output_count
        gradients = self._split_gradients[agent_index][output_indices[:, None], row_indices]
        candidates = self._split_sampler.sample_candidates(tree_indices, rng)
        splits = np.empty((tree_count, self.tree_shape.depth, 3), np.int32)
        self._backend.select_splits(shard.row_major_bins, gradients, row_indices, candidates, splits)
        squared_mean_shift = self.fold.squared_mean_shifts[agent_index] * meets_min_count
        return self._split_sampler.insert_random_splits(splits, squared_mean_shift, rng)

    def count_leaf_subjects(self, agent_index: int, splits: Array) -> Array:
        """Count one agent's subjects in each leaf of the trees with `splits`. The shape is (tree_count, leaf_count)."""
        shard, subject_counts = self.fold.training_shards[agent_index], np.zeros((len(splits), self.leaf_count))
        self._backend.count_leaf_subjects(shard.bins, splits, shard.subject_ids, shard.subject_shares, subject_counts)
        return subject_counts

    def sum_group_derivatives(self, agent_index: int, splits: Array, groups: LeafGroups) -> Array:
        """Sum one agent's clipped derivatives in each of `groups`, the merged leaves of the trees with `splits`.

        Returns:
            The sums of the gradients and Hessians, shape (output_count, total_group_count, 2).
        """
        shard = self.fold.training_shards[agent_index]
        group_sums = np.zeros((self.output_count, groups.total_group_count, 2))
        is_clipped = self.clip_bounds is not None
        self._backend.accumulate_group_sums(
            shard.bins,
            splits,
            groups.group_indices,
            groups.group_offsets,
            shard.subject_ids if is_clipped else shard.subject_ids[:0],
            shard.subject_shares,
            self._derivatives[agent_index],
            np.array(self.clip_bounds if is_clipped else [[]]),
            group_sums,
        )
        return group_sums

    def _initialize_scores(self, shard: BinnedShard) -> Array:
        """Return the scores before the first round, with shape (output_count, row_count)."""
        if self.uses_init_score:
            return np.array(shard.init_score.T, order="C")
        return np.array(np.broadcast_to(self.fold.base_score, shard.init_score.shape).T, order="C")


def _sum_errors(shard: BinnedShard, scores: Array, loss: Loss) -> Array:
    """Return sums over the subjects, whose weight is w and whose weighted loss is l.

    They are those of w, l, w * w, w * l and l * l, and then of the weighted squared error of each output.
    """
    squared_errors = shard.weights @ np.square(loss.apply_inverse_link(scores.T) - shard.targets)
    row_losses = shard.weights * loss.compute_row_losses(scores.T, shard.targets)
    weights, losses = shard.sum_by_subject(shard.weights), shard.sum_by_subject(row_losses)
    return np.array(
        [weights.sum(), losses.sum(), weights @ weights, weights @ losses, losses @ losses, *squared_errors]
    )
