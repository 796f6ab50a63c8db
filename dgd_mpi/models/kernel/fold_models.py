"""Predictions of the models that were trained on single folds, for stacking and for calibrating intervals."""

from dataclasses import dataclass

import numpy as np

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.models.kernel.results import SolverResult
from dgd_mpi.models.kernel.training_data import TrainingData, TrainingSplits
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class KernelFoldModels:
    """The fold models of `solver_result`, with the rows and the transforms that they were trained with.

    `score_bounds` are those of the final model.
    """

    training_data: TrainingData
    splits: TrainingSplits
    solver_result: SolverResult
    score_bounds: Array | None = None

    def predict_scores(self, fold_index: int, dataset: ShardedDataset) -> list[Array]:
        """Return the scores of one fold's model for each local agent, with shape (row_count, output_count).

        A row that the fold trained on is encoded as it was in training, and any other as a validation row is.

        Args:
            fold_index: The fold.
            dataset: Any rows of the sites. Only their `row_indices` are read.
        """
        _, iterate = self.solver_result.fold_models[fold_index]
        return self._predict_with_parameters(
            fold_index, dataset, [self._unscale_iterate(fold_index, iterate)] * len(dataset.shards)
        )

    def predict_local_only_scores(self, fold_index: int, dataset: ShardedDataset) -> list[Array]:
        """Return what `predict_scores` does, but from each agent's local-only model. They are NaN if it has none."""
        iterates = self.solver_result.local_baseline_iterates[fold_index]
        return self._predict_with_parameters(
            fold_index, dataset, [self._unscale_iterate(fold_index, iterate) for iterate in iterates]
        )

    def _unscale_iterate(self, fold_index: int, iterate: Array) -> tuple[Array, Array]:
        """Return the coefficients and the intercept, in the targets' units, of an `iterate` in the fold's basis."""
        space, _ = self.solver_result.fold_models[fold_index]
        coefficients, intercept = self.training_data.target_scale.unscale_coefficients(
            *space.to_map_coefficients(iterate.reshape(-1, space.feature_count))
        )
        return coefficients.astype(space.precision), intercept

    def _predict_with_parameters(
        self, fold_index: int, dataset: ShardedDataset, local_parameters: list[tuple[Array, Array]]
    ) -> list[Array]:
        space, _ = self.solver_result.fold_models[fold_index]
        sources = (
            (self.training_data.training_dataset, self.splits.column_transform),
            (self.training_data.validation_dataset, self.splits.validation_transforms[fold_index]),
        )
        transformed_sources = [source.map_inputs(transform) if transform else source for source, transform in sources]
        local_scores = []
        for agent_index, shard in enumerate(dataset.shards):
            coefficients, intercept = local_parameters[agent_index]
            training_indices = self.splits.folds[fold_index].training.shards[agent_index].row_indices
            assert shard.row_indices is not None and training_indices is not None
            is_training_row = np.isin(shard.row_indices, training_indices)
            scores = np.empty((len(shard), len(intercept)))
            for row_mask, source in zip((is_training_row, ~is_training_row), transformed_sources, strict=True):
                inputs = source.shards[agent_index].select_rows(shard.row_indices[row_mask]).inputs
                scores[row_mask] = space.feature_map.apply_coefficients(inputs, coefficients) + intercept
            local_scores.append(scores if self.score_bounds is None else np.clip(scores, *self.score_bounds))
        return local_scores
