"""The binned rows on which boosters are trained and validated. Targets and scores are standardised."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dgd_mpi.data.shards import Shard, ShardedDataset
from dgd_mpi.models.boosting.secret_streams import SecretStream
from dgd_mpi.models.boosting.trees import BinMapper
from dgd_mpi.network.base import Network
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class BinnedShard:
    """One agent's training or validation rows, sorted by subject.

    Attributes:
        bins: Shape (binned_column_count, row_count).
        row_major_bins: A contiguous copy of the transpose of `bins`.
        targets: Shape (row_count, output_count).
        weights: The row weights, scaled to a mean of 1 over the network's training rows.
        init_score: Shape (row_count, output_count).
        subject_ids: The subject of each row. Empty if no subject has two rows.
        subject_shares: For each row, 1 over the number of agents that hold rows of its subject.
    """

    bins: Array
    row_major_bins: Array
    targets: Array
    weights: Array
    init_score: Array
    subject_ids: Array
    subject_shares: Array

    @classmethod
    def from_shard(cls, shard: Shard, bin_mapper: BinMapper, init_score: Array, mean_weight: float) -> Self:
        """Sort and bin the rows of `shard`.

        Args:
            shard: A subset of the agent's rows.
            bin_mapper: The fold's bins.
            init_score: The scores of all the agent's rows, which `shard.row_indices` indexes.
            mean_weight: The mean weight of the network's training rows.
        """
        shard = shard.select_rows(np.argsort(shard.subjects.ids, kind="stable"))
        subjects, shard_scores = shard.subjects, init_score[shard.row_indices]
        bins = bin_mapper.assign_bins(shard.inputs, shard_scores)
        has_repeated_subjects = (np.diff(subjects.ids) == 0).any()
        return cls(
            bins=bins,
            row_major_bins=np.ascontiguousarray(bins.T),
            targets=shard.targets,
            weights=shard.get_weights_or_ones() / mean_weight,
            init_score=shard_scores,
            subject_ids=subjects.ids.astype(np.int32) if has_repeated_subjects else np.empty(0, np.int32),
            subject_shares=subjects.agent_fractions.astype(np.float32),
        )

    @cached_property
    def subject_starts(self) -> Array | slice:
        """An index of the first row of each subject."""
        return np.flatnonzero(np.diff(self.subject_ids, prepend=-1)) if len(self.subject_ids) else slice(None)

    def sum_by_subject(self, values: Array) -> Array:
        """Sum `values`, whose last axis is the rows, over the rows of each subject."""
        return np.add.reduceat(values, np.r_[self.subject_starts], axis=-1) if len(self.subject_ids) else values

    def repeat_by_row(self, values: Array) -> Array:
        """Repeat `values`, whose last axis is the subjects, for each row of a subject."""
        if not len(self.subject_ids):
            return values
        return np.repeat(values, np.diff(np.r_[self.subject_starts, len(self.subject_ids)]), axis=-1)

    def bind_stream(self, stream: SecretStream) -> SecretStream:
        """Return the child of `stream` for these rows, so that other rows never get the same noise."""
        return stream.bind_arrays([self.bins, self.targets, self.weights, self.subject_ids])


@dataclass(frozen=True, eq=False)
class BinnedFold:
    """The data that the boosters of one fold, or those of the final model, share.

    Attributes:
        fold_id: Unique within a run.
        bin_mapper: Fitted on the training rows.
        dataset: The training rows before binning.
        training_shards: One for each local agent.
        validation_shards: One for each local agent, or none for the final model.
        base_score: The score of the mean target, shape (output_count,).
        loss: The training loss.
        squared_mean_shifts: The result of `compute_squared_mean_shifts` for the training shards.
        secret_streams: For each local agent, the source of its candidate splits and its noise.
    """

    fold_id: int
    bin_mapper: BinMapper
    dataset: ShardedDataset
    training_shards: list[BinnedShard]
    validation_shards: list[BinnedShard]
    base_score: Array
    loss: Loss
    squared_mean_shifts: list[Array]
    secret_streams: list[SecretStream]


def compute_squared_mean_shifts(shards: Sequence[BinnedShard], network: Network) -> list[Array]:
    """Measure how far each of the local `shards` is from the network's rows. Collective.

    Returns:
        For each shard, with shape (binned_column_count,): the squared difference between its mean bin index and the
        network's, divided by the network's variance.
    """
    local_moments = [
        (bins.shape[1], bins.sum(axis=1, dtype=float), np.einsum("cr,cr->c", bins, bins, dtype=float))
        for bins in (shard.bins for shard in shards)
    ]
    row_count, sums, squared_sums = network.aggregator.allreduce_sum_many(Purpose.COLUMN_MOMENTS, local_moments)
    mean = sums / row_count
    variance = np.maximum(squared_sums / row_count - mean**2, 1e-9)
    return [
        np.square((local_sums - local_row_count * mean) / max(local_row_count, 1)) / variance
        for local_row_count, local_sums, _ in local_moments
    ]
