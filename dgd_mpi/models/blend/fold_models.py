"""The blend as it was trained on each fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.models.blend.components import ScoreScaler, TreeComponent, build_blend_predictor
from dgd_mpi.models.blend.predictor import BlendPredictor
from dgd_mpi.models.boosting.depth_search import Trial
from dgd_mpi.models.boosting.trainer import InitScores
from dgd_mpi.utils.arrays import Array

WeightedTrial = tuple[float, Trial]


@dataclass(frozen=True, eq=False)
class BlendFoldModels:
    """One blend for each evaluated fold.

    Attributes:
        predictors: The blends, without their kernel models.
        fold_init_scores: The scores of each fold's kernel model, in the targets' units.
        dataset: All rows, of which only the inputs are read.
    """

    predictors: list[BlendPredictor]
    fold_init_scores: list[InitScores]
    dataset: ShardedDataset

    @classmethod
    def from_trials(
        cls,
        weighted_trials: Sequence[WeightedTrial],
        fold_init_scores: list[InitScores],
        dataset: ShardedDataset,
        score_scaler: ScoreScaler,
    ) -> Self:
        """Blend each fold's boosters of `weighted_trials`, truncated to their selected round counts."""
        predictors = []
        for fold_index in range(len(fold_init_scores)):
            components = [
                TreeComponent(weight, trial.boosters[fold_index], trial.selected_round_count)
                for weight, trial in weighted_trials
            ]
            predictors.append(build_blend_predictor(None, components, score_scaler))
        return cls(predictors, fold_init_scores, dataset)

    def predict_scores(self, fold_index: int, dataset: ShardedDataset) -> list[Array]:
        """Implement `ValidationResult.predict_fold_scores`."""
        predictor, init_scores = self.predictors[fold_index], self.fold_init_scores[fold_index]
        scores = []
        for shard, full_shard, init_score in zip(dataset.shards, self.dataset.shards, init_scores, strict=True):
            inputs = full_shard.select_rows(np.asarray(shard.row_indices)).inputs
            scores.append(predictor.predict_from_init_score(init_score[shard.row_indices], inputs))
        return scores
