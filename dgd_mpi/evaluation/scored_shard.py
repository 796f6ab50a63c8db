"""Labelled rows with a model's scores for them, and out-of-fold prediction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dgd_mpi.data.shards import Shard, ShardedDataset, select_pooled_rows
from dgd_mpi.models.base import ValidationResult
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ScoredShard:
    """The rows of one agent, with a model's scores.

    Attributes:
        shard: The rows, with targets in their original units.
        scores: In the targets' units, before the inverse link. Shape (row_count, output_count).
    """

    shard: Shard
    scores: Array

    @cached_property
    def weights(self) -> Array:
        """The row weights, with shape (row_count,). They are ones if the shard is unweighted."""
        return self.shard.get_weights_or_ones()

    @cached_property
    def subject_fractions(self) -> Array:
        """The fraction of a subject that each row counts as, with shape (row_count,)."""
        return self.shard.subjects.compute_row_fractions()

    def copy_rows(self, indices: Array | slice) -> "ScoredShard":
        """Return the rows at `indices`, with their inputs as a dense array."""
        return ScoredShard(self.shard.copy_rows(indices), self.scores[indices])

    def subsample_rows(self, stride: int) -> "ScoredShard":
        """Return every `stride`-th row."""
        return self if stride == 1 else self.copy_rows(slice(None, None, stride))


def predict_out_of_fold(validation: ValidationResult, dataset: ShardedDataset) -> list[ScoredShard]:
    """Return each local agent's validation rows of all folds, each scored by the model of its own fold.

    Args:
        validation: The folds and their models.
        dataset: All rows, from which the inputs and targets are copied in their original units.
    """
    validation_sets = validation.validation_sets
    fold_scores = [validation.predict_fold_scores(fold_index, fold) for fold_index, fold in enumerate(validation_sets)]
    return [
        ScoredShard(shard.copy_rows(slice(None)), np.vstack(scores))
        for shard, *scores in zip(select_pooled_rows(dataset, validation_sets), *fold_scores, strict=True)
    ]


def predict_with_fold_ensemble(validation: ValidationResult, calibration_set: ShardedDataset) -> list[ScoredShard]:
    """Score each local agent's rows of `calibration_set` with the mean of the fold models in `validation`.

    No fold was trained on these rows, and the mean of the fold models is the closest substitute for the final model.
    """
    fold_count = len(validation.validation_sets)
    fold_scores = [validation.predict_fold_scores(fold_index, calibration_set) for fold_index in range(fold_count)]
    return [
        ScoredShard(shard, np.mean(scores_by_fold, axis=0))
        for shard, *scores_by_fold in zip(calibration_set.to_dense().shards, *fold_scores, strict=True)
    ]
