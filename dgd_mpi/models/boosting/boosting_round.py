"""One round of Newton boosting for several boosters at once, in three round trips over the spanning tree.

1. The sites take turns to propose the splits of each booster's next trees.
2. From subject counts, the root merges leaves into groups that all meet the minimum count.
3. Each site adds noise to its groups' clipped gradient sums. From their securely aggregated total,
   the root computes a Newton step for each and broadcasts it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dgd_mpi.backend import get_backend
from dgd_mpi.models.boosting.booster import Booster
from dgd_mpi.models.boosting.leaf_groups import LeafGroups
from dgd_mpi.models.boosting.secret_streams import SecretStream
from dgd_mpi.models.boosting.subject_counts import quantize_capped_counts, reduce_subject_counts
from dgd_mpi.models.boosting.trees import ObliviousTreeEnsemble
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

MAGNITUDE_FRACTION_BITS = 28  # of the fixed-point mean magnitudes of the derivatives
MAX_DERIVATIVE_MAGNITUDE = 1e6  # caps an agent's term of such a mean, so that the sum fits in an int64
GROUP_SUM_BITS = 30  # of a group's fixed-point sum of derivatives, which is sent as an int32
NOISE_RANGE_STD = 8  # standard deviations of the noise for which that sum has room
MAX_QUANTIZED_LEAF_VALUE = 127  # leaf values are int8


def _split_by_sizes(values: Array, sizes: Sequence[int]) -> list[Array]:
    return np.split(values, np.cumsum(sizes)[:-1])


def _assign_proposers(booster: Booster, rng: np.random.Generator) -> Array:
    """Return the agent that proposes each tree, by systematic sampling in proportion to its proposal's row count.

    A site below the minimum subject count has a negligible weight, so it proposes only if all sites are that small.
    """
    dataset, tree_count = booster.fold.dataset, booster.tree_shape.trees_per_round
    proposal_row_counts = np.minimum(dataset.row_counts, booster.max_proposal_row_count)
    cumulative_weights = np.cumsum(proposal_row_counts * (np.array(dataset.meets_min_count) + 1e-9))
    quantiles = (np.arange(tree_count) + rng.random()) / tree_count
    return np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])


class _LeafValues(NamedTuple):
    """The root's result for one booster.

    Attributes:
        quantized_values: int8, shape (output_count, total_group_count). Later rounds correct the rounding error.
        scales: The multipliers of the values, shape (output_count, tree_count).
        tree_order: The tree indices by decreasing gain, net of the gain expected by chance.
    """

    quantized_values: Array
    scales: Array
    tree_order: Array


def _build_ensemble(splits: Array, groups: LeafGroups, leaf_values: _LeafValues) -> ObliviousTreeEnsemble:
    """Return the trees in order of decreasing gain, with each group's value copied to its leaves."""
    order = leaf_values.tree_order
    values = leaf_values.quantized_values.take(groups.group_indices[order] + groups.group_offsets[order, None], axis=1)
    return ObliviousTreeEnsemble(
        splits=splits[order],
        leaf_values=np.ascontiguousarray(values.swapaxes(0, 1)),
        leaf_scales=np.ascontiguousarray(leaf_values.scales.T[order]),
    )


def _compute_noise_variances(
    booster: Booster, hessian_sums: Array, mean_magnitudes: Array, regularization_share: float = 1.0
) -> Array:
    """Return the variance of the noise on the gradient sums of groups with `hessian_sums`.

    It is proportional to the sums' sampling variance, which gives the least total information about the subjects for a
    given loss. It is also linear in `hessian_sums`, so the agents' independent terms add up to the network's variance.

    Args:
        booster: The booster that the trees extend.
        hessian_sums: Shape (output_count, group_count).
        mean_magnitudes: The mean absolute gradient, Hessian and squared gradient, shape (output_count, 3).
        regularization_share: The caller's fraction of the L2 term, which gives noise to groups where it has no rows.
    """
    config = booster.config
    mean_hessian, mean_squared_gradient = mean_magnitudes[:, 1:2], mean_magnitudes[:, 2:]
    variance_ratio = 2 * booster.noise_temperature * booster.tree_shape.trees_per_round / config.learning_rate
    effective_row_counts = hessian_sums / mean_hessian + regularization_share * config.l2_regularization
    return variance_ratio * mean_squared_gradient * effective_row_counts


def _compute_quantization_steps(booster: Booster, mean_magnitudes: Array) -> Array:
    """Return the units of the fixed-point sums of gradients and Hessians, with shape (output_count, 2)."""
    max_sums = mean_magnitudes[:, :2] * booster.fold.dataset.row_count
    max_sums[:, :1] += NOISE_RANGE_STD * np.sqrt(_compute_noise_variances(booster, max_sums[:, 1:], mean_magnitudes))
    return max_sums / 2.0**GROUP_SUM_BITS


def _compute_leaf_values(
    booster: Booster, groups: LeafGroups, group_sums: Array, mean_magnitudes: Array
) -> _LeafValues:
    """Compute the regularised Newton step of each group.

    Args:
        booster: The booster that the trees extend.
        groups: Its merged leaves.
        group_sums: The network's sums of gradients and Hessians, shape (output_count, total_group_count, 2).
        mean_magnitudes: The mean absolute gradient, Hessian and squared gradient, shape (output_count, 3).
    """
    config = booster.config
    gradient_sums, hessian_sums = group_sums[:, :, 0], group_sums[:, :, 1]
    mean_hessian, mean_squared_gradient = mean_magnitudes[:, 1:2], mean_magnitudes[:, 2:]
    regularized_hessians = hessian_sums + config.l2_regularization * mean_hessian
    steps = -gradient_sums / regularized_hessians
    noise_variances = _compute_noise_variances(booster, hessian_sums, mean_magnitudes)
    chance_gains = (mean_squared_gradient / mean_hessian * hessian_sums + noise_variances) / regularized_hessians
    group_gains = -steps * gradient_sums - chance_gains
    if booster.fold.loss.link != "identity":  # the Hessian can vanish, so the Newton step is unbounded
        steps = np.clip(steps, -config.max_delta_step, config.max_delta_step)
    steps *= config.compute_learning_rate(len(booster.round_ensembles)) / booster.tree_shape.trees_per_round
    scales = np.maximum.reduceat(np.abs(steps), groups.group_offsets, axis=1) / MAX_QUANTIZED_LEAF_VALUE
    quantized_values = np.rint(steps / np.repeat(scales + 1e-300, groups.group_counts, axis=1)).astype(np.int8)
    tree_gains = np.add.reduceat(group_gains.sum(axis=0), groups.group_offsets)
    return _LeafValues(quantized_values, scales, np.argsort(-tree_gains, kind="stable"))


@dataclass(frozen=True, eq=False)
class BoostingRound:
    """One round, in which all `boosters` share each message.

    Attributes:
        boosters: The boosters to extend.
        round_id: Positive and unique within a run. It keys the random streams.
        network: The agents.
        seed: The seed of the stream that assigns the proposers, which all agents share.
    """

    boosters: Sequence[Booster]
    round_id: int
    network: Network
    seed: int

    def fit_trees(self) -> list[ObliviousTreeEnsemble]:
        """Return the next trees of each booster, without adding them to it. Collective."""
        booster_splits, mean_magnitudes = self._aggregate_proposals()
        leaf_groups = self._merge_small_leaves(booster_splits)
        leaf_values = self._fit_leaf_values(booster_splits, leaf_groups, mean_magnitudes)
        return list(map(_build_ensemble, booster_splits, leaf_groups, leaf_values))

    def _derive_stream(self, name: str, booster: Booster, agent_index: int) -> SecretStream:
        return booster.fold.secret_streams[agent_index].derive_stream(name, booster.checkpoint_key, self.round_id)

    def _aggregate_proposals(self) -> tuple[list[Array], list[Array]]:
        """Return each booster's splits and the mean magnitudes of its derivatives. Collective.

        Both travel in one sum, to which an agent contributes zeros for the trees that it does not propose. The
        magnitudes, of shape (output_count, 3), set the noise and the fixed-point scale of the leaf sums.
        """
        agents = self.network.agents
        shared_rng = create_rng(self.seed, "grids", 0, self.round_id)
        segments = []
        for booster in self.boosters:
            dataset, shape = booster.fold.dataset, booster.tree_shape
            proposers = _assign_proposers(booster, shared_rng)
            magnitudes = np.minimum(booster.update_derivatives() / dataset.row_count, MAX_DERIVATIVE_MAGNITUDE)
            quantized_magnitudes = np.ceil(magnitudes * 2.0**MAGNITUDE_FRACTION_BITS).astype(np.int64)
            splits = np.zeros((len(agents), shape.trees_per_round, shape.depth, 3), np.int64)
            for agent_index, agent in enumerate(agents):
                if len(tree_indices := np.flatnonzero(proposers == agent)):
                    rng = self._derive_stream("splits", booster, agent_index).create_rng()
                    splits[agent_index, tree_indices] = booster.propose_splits(
                        agent_index, tree_indices, rng, dataset.meets_min_count[agent]
                    )
            segments += [splits.reshape(len(agents), -1), quantized_magnitudes.reshape(len(agents), -1)]
        summed_message = self.network.aggregator.allreduce_integer_sum(Purpose.CUTS, np.hstack(segments))
        summed_segments = _split_by_sizes(summed_message, [segment.shape[1] for segment in segments])
        booster_splits = [
            segment.reshape(-1, booster.tree_shape.depth, 3).astype(np.int32)
            for booster, segment in zip(self.boosters, summed_segments[::2], strict=True)
        ]
        mean_magnitudes = [
            (segment.reshape(-1, 3) + 1) / 2.0**MAGNITUDE_FRACTION_BITS for segment in summed_segments[1::2]
        ]
        return booster_splits, mean_magnitudes

    def _split_by_booster(self, values: Array) -> list[Array]:
        """Split one value per leaf of the round into a view of shape (tree_count, leaf_count) for each booster."""
        sizes = [booster.tree_shape.trees_per_round * booster.leaf_count for booster in self.boosters]
        return [
            segment.reshape(-1, booster.leaf_count)
            for segment, booster in zip(_split_by_sizes(values, sizes), self.boosters, strict=True)
        ]

    def _merge_small_leaves(self, booster_splits: Sequence[Array]) -> list[LeafGroups]:
        """Return each booster's groups of leaves, all of which meet the minimum subject count. Collective."""
        policy = self.network.aggregator.policy

        def count_subjects(agent_index: int) -> Array:
            return np.concatenate(
                [
                    quantize_capped_counts(booster.count_leaf_subjects(agent_index, splits), self.network.size, policy)
                    for booster, splits in zip(self.boosters, booster_splits, strict=True)
                ]
            )

        local_counts = list(map(count_subjects, range(len(self.network.agents))))
        summed_counts = reduce_subject_counts(local_counts, self.network)
        packed_flags = None
        if summed_counts is not None:
            flags = np.zeros(len(summed_counts), bool)
            booster_counts, booster_flags = self._split_by_booster(summed_counts), self._split_by_booster(flags)
            for subject_counts, is_split_allowed in zip(booster_counts, booster_flags, strict=True):
                get_backend().mark_allowed_splits(subject_counts, policy.min_subject_count, is_split_allowed)
            packed_flags = np.packbits(flags)
        unpacked_flags = np.unpackbits(self.network.broadcast(packed_flags)).view(bool)
        return list(map(LeafGroups, self._split_by_booster(unpacked_flags)))

    def _compute_noisy_sums(
        self, agent_index: int, booster: Booster, splits: Array, groups: LeafGroups, mean_magnitudes: Array
    ) -> Array:
        """Return one agent's result of `Booster.sum_group_derivatives`, with its noise on the gradient sums."""
        group_sums = booster.sum_group_derivatives(agent_index, splits, groups)
        if booster.noise_temperature:
            variances = _compute_noise_variances(booster, group_sums[:, :, 1], mean_magnitudes, 1 / self.network.size)
            # Two runs whose trees or temperatures differ get independent noise, so that no difference cancels it.
            stream = self._derive_stream("noise", booster, agent_index)
            stream = stream.bind_arrays([splits, groups.group_counts, np.array([booster.noise_temperature])])
            group_sums[:, :, 0] += np.sqrt(variances) * stream.sample_normal(variances.shape)
        return group_sums

    def _fit_leaf_values(
        self, booster_splits: list[Array], leaf_groups: list[LeafGroups], mean_magnitudes: list[Array]
    ) -> list[_LeafValues]:
        """Return each booster's leaf values. Collective."""
        quantization_steps = list(map(_compute_quantization_steps, self.boosters, mean_magnitudes))

        def build_message(agent_index: int) -> Array:
            compute_sums = partial(self._compute_noisy_sums, agent_index)
            booster_sums = map(compute_sums, self.boosters, booster_splits, leaf_groups, mean_magnitudes)
            return np.concatenate(
                [
                    np.rint(sums / steps[:, None]).astype(np.int32).ravel()
                    for sums, steps in zip(booster_sums, quantization_steps, strict=True)
                ]
            )

        local_messages = map(build_message, range(len(self.network.agents)))
        summed_message = self.network.aggregator.reduce_integer_sum(Purpose.CELLS, local_messages)
        leaf_values = None
        if summed_message is not None:
            sizes = [
                2 * booster.output_count * groups.total_group_count
                for booster, groups in zip(self.boosters, leaf_groups, strict=True)
            ]
            group_sums = [
                segment.reshape(len(steps), -1, 2) * steps[:, None]
                for segment, steps in zip(_split_by_sizes(summed_message, sizes), quantization_steps, strict=True)
            ]
            leaf_values = list(map(_compute_leaf_values, self.boosters, leaf_groups, group_sums, mean_magnitudes))
        return self.network.broadcast(leaf_values)
