"""Bounds on the derivatives that one subject adds to a leaf. No subject is excluded from training.

A subject's magnitude is the sum of the absolute derivatives of its rows. A bound is the k-th largest magnitude, rounded
up, where k is the minimum subject count. It therefore affects fewer than k subjects, and is no subject's value.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from dgd_mpi.models.boosting.binned_data import BinnedShard
from dgd_mpi.models.boosting.subject_counts import quantize_capped_counts, reduce_subject_counts
from dgd_mpi.network.base import Network
from dgd_mpi.utils.arrays import Array

BINS_PER_OCTAVE = 4
MIN_EXPONENT = -40
BIN_COUNT = 256  # bin i holds the magnitudes up to 2 ** (MIN_EXPONENT + i / BINS_PER_OCTAVE)


def clip_derivatives(derivatives: Array, bounds: Array, subject_shares: Array) -> None:
    """Bound the derivatives of each row in place, as `TreePasses.accumulate_group_sums` bounds those of a subject.

    Args:
        derivatives: Weighted gradients and Hessians, shape (output_count, row_count, 2).
        bounds: Shape (output_count, 2).
        subject_shares: Each row's fraction of the bounds, shape (row_count,).
    """
    gradients, hessians = derivatives[:, :, 0], derivatives[:, :, 1]
    gradient_bounds, hessian_bounds = bounds.T[:, :, None].astype(np.float32) * subject_shares
    factors = 1 / np.maximum(hessians / hessian_bounds, 1)
    hessians *= factors
    gradients[:] = np.minimum(np.maximum(gradients * factors, -gradient_bounds), gradient_bounds)


def compute_split_gradients(shard: BinnedShard, gradients: Array, bounds: Array) -> Array:
    """Return the `gradients`, of shape (output_count, row_count), from which a site selects splits.

    An extreme subject stays at its bound in every round, and would attract splits until they isolated it. So a subject
    with r times the gradient bound of `bounds` gets 1 / r of that bound.
    """
    max_magnitudes = bounds[:, :1].astype(np.float32) * shard.subject_shares[shard.subject_starts]
    factors = max_magnitudes / np.maximum(shard.sum_by_subject(np.abs(gradients)), max_magnitudes)
    return gradients * shard.repeat_by_row(np.square(factors))


def _count_subjects_by_magnitude(shard: BinnedShard, derivatives: Array) -> Array:
    """Return one agent's histograms of its subjects' magnitudes, with shape (output_count, 2, BIN_COUNT).

    A subject's rows at other agents are assumed to have the same magnitude as the local ones.
    """
    shares = shard.subject_shares[shard.subject_starts]
    magnitudes = shard.sum_by_subject(np.abs(derivatives).swapaxes(1, 2)) / shares
    exponents = np.log2(np.maximum(magnitudes, 2.0**MIN_EXPONENT)) - MIN_EXPONENT
    bin_indices = np.fmin(np.ceil(BINS_PER_OCTAVE * exponents), BIN_COUNT - 1).astype(int)
    return np.array([[np.bincount(indices, shares, BIN_COUNT) for indices in pair] for pair in bin_indices])


def estimate_clip_bounds(
    shards: Sequence[Sequence[BinnedShard]], derivatives: Iterable[Sequence[Array]], network: Network
) -> Array:
    """Return the bounds of several boosters, with shape (booster_count, output_count, 2). Collective.

    Args:
        shards: The training rows, indexed by booster and then by local agent.
        derivatives: Their weighted gradients and Hessians, each with shape (output_count, row_count, 2).
        network: The agents. Only the root sees the histograms.
    """
    policy = network.aggregator.policy
    histograms = np.array(
        [list(map(_count_subjects_by_magnitude, *arguments)) for arguments in zip(shards, derivatives, strict=True)]
    ).swapaxes(0, 1)
    subject_counts = reduce_subject_counts(
        [quantize_capped_counts(counts, network.size, policy) for counts in histograms], network
    )
    bounds = None
    if subject_counts is not None:
        tail_counts = np.cumsum(subject_counts.reshape(histograms.shape[1:])[..., ::-1], axis=-1)
        bin_indices = np.maximum(policy.meets_min_count(tail_counts).sum(axis=-1) - 1, 0)
        bounds = 2.0 ** (MIN_EXPONENT + bin_indices / BINS_PER_OCTAVE)
    return network.broadcast(bounds)
