"""Training of boosted trees, both standalone and on the residuals of another model's scores."""

from collections.abc import Sequence

from dgd_mpi.data.moments import compute_shard_weight, compute_weighted_sum
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.models.base import TrainingContext
from dgd_mpi.models.boosting import FINAL_STAGE
from dgd_mpi.models.boosting.binned_data import BinnedFold, BinnedShard, compute_squared_mean_shifts
from dgd_mpi.models.boosting.binning import BinMapperFactory, ColumnLayout
from dgd_mpi.models.boosting.booster import Booster
from dgd_mpi.models.boosting.checkpoint import BoostingCheckpoint
from dgd_mpi.models.boosting.config import BoostingConfig
from dgd_mpi.models.boosting.depth_search import Trial, run_depth_search
from dgd_mpi.models.boosting.privacy_allowance import PrivacyAllowance
from dgd_mpi.models.boosting.secret_streams import SecretStream, load_noise_key
from dgd_mpi.models.boosting.tree_shapes import TreeShape, build_tree_shapes
from dgd_mpi.objectives.losses import Loss
from dgd_mpi.preprocessing.target_scaling import TargetScale
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.splitter import Fold
from dgd_mpi.utils.arrays import Array

# For each local agent, another model's scores of all its rows, with shape (row_count, output_count).
InitScores = Sequence[Array]


class BoostingTrainer:
    """Selects tree shapes and round counts on folds, and refits the best. Targets and scores are standardised."""

    def __init__(
        self,
        dataset: ShardedDataset,
        column_layout: ColumnLayout,
        init_scores: InitScores,
        loss: Loss,
        target_scale: TargetScale,
        context: TrainingContext,
        config: BoostingConfig,
    ) -> None:
        """Estimate the bin edges. Collective.

        Args:
            dataset: All rows.
            column_layout: The columns that trees may split on.
            init_scores: Used only to estimate the bin edges of the initial scores.
            loss: The training loss.
            target_scale: Converts errors to the targets' units.
            context: The network, the seed and the supervisor.
            config: The hyperparameters. At least one of standalone trees and residual boosting must be enabled.

        Raises:
            InputError: The noise key of a process is too short.
        """
        self._dataset = dataset
        self._loss = loss
        self._target_scale = target_scale
        self._network = context.network
        self._config = config
        policy = context.network.aggregator.policy
        self._allowance = PrivacyAllowance.from_policy(policy, loss, config.privacy)
        key = context.network.run_with_error_propagation(load_noise_key) if policy.is_enabled else b""
        self._secret_stream = SecretStream(key).derive_stream(int(context.seed), type(loss).__name__)
        self._bin_mapper_factory = BinMapperFactory(
            column_layout, dataset, init_scores, context.network, context.seed, config.binning
        )
        self._checkpoint = BoostingCheckpoint(context)
        self._binned_fold_count = 0

    def search_tree_shapes(
        self, folds: Sequence[Fold], fold_init_scores: Sequence[InitScores], is_time_split: bool
    ) -> list[Trial]:
        """Run the depth search. Collective.

        Args:
            folds: The training and validation rows.
            fold_init_scores: For each fold, the scores of a model that was trained on its training rows.
            is_time_split: Whether the validation rows are later than the training rows.

        Returns:
            The selected standalone trial and then the selected residual trial, each only if it is enabled and its trees
            reduced the validation loss.
        """
        config = self._config
        binned_folds = [
            self._build_binned_fold(fold.training, fold.validation, init_scores)
            for fold, init_scores in zip(folds, fold_init_scores, strict=True)
        ]
        tree_shapes = build_tree_shapes(sum(self._dataset.subject_counts), config.tree_shape)
        temperature = self._allowance.search_temperature
        trials = [
            Trial(
                boosters=[
                    self._create_booster(fold, tree_shape, uses_init_score, temperature) for fold in binned_folds
                ],
                full_to_fold_row_ratio=self._dataset.row_count / folds[0].training.row_count,
                max_final_round_count=config.depth_search.max_final_round_count,
            )
            for uses_init_score in (False, True)
            if (config.use_residual_boosting if uses_init_score else config.use_standalone_trees)
            for tree_shape in tree_shapes
        ]
        return run_depth_search(
            trials,
            is_time_split,
            self._allowance,
            self._checkpoint,
            self._target_scale,
            self._network,
            config.depth_search,
        )

    def refit_boosters(
        self, dataset: ShardedDataset, trials: Sequence[Trial], init_scores: InitScores
    ) -> list[Booster]:
        """Train a new booster for each of `trials`, for its final round count. Collective.

        Args:
            dataset: The final training rows.
            trials: Results of `search_tree_shapes`.
            init_scores: The scores of the final model on which residual boosting builds.
        """
        fold = self._build_binned_fold(dataset, None, init_scores)
        boosters = [
            self._create_booster(fold, trial.tree_shape, trial.uses_init_score, trial.final_temperature)
            for trial in trials
        ]
        final_round_counts = [trial.final_round_count for trial in trials]
        round_limit = max(final_round_counts)
        longest_booster = boosters[final_round_counts.index(round_limit)]
        for round_count in range(1, round_limit + 1):
            active_boosters = [
                booster for booster, limit in zip(boosters, final_round_counts, strict=True) if round_count <= limit
            ]
            self._checkpoint.run_round(active_boosters, FINAL_STAGE, round_limit, is_final_limit=True)
            is_finished = round_count == round_limit
            if is_finished or round_count in self._config.depth_search.evaluation_rounds:
                rmse = self._compute_training_rmse(longest_booster)
                self._checkpoint.record_history(FINAL_STAGE, round_count, is_finished, training_rmse=rmse)
        return boosters

    def _compute_training_rmse(self, booster: Booster) -> float:
        local_sums = map(booster.sum_training_errors, range(len(self._network.agents)))
        sums = self._network.aggregator.allreduce_sum(Purpose.ERRORS, local_sums)
        total_weight, squared_errors = sums[0], sums[5:]
        return float(self._target_scale.compute_rmse(squared_errors, total_weight))

    def _build_binned_fold(
        self, training: ShardedDataset, validation: ShardedDataset | None, init_scores: InitScores
    ) -> BinnedFold:
        local_sums = (
            (compute_shard_weight(shard), compute_weighted_sum(shard.targets, shard.weights))
            for shard in training.shards
        )
        total_weight, target_sums = self._network.aggregator.allreduce_sum_many(Purpose.COLUMN_MOMENTS, local_sums)
        mean_weight = total_weight / training.row_count
        self._binned_fold_count += 1
        bin_mapper = self._bin_mapper_factory.fit_bin_mapper(training)

        def bin_shards(dataset: ShardedDataset) -> list[BinnedShard]:
            return [
                BinnedShard.from_shard(shard, bin_mapper, scores, mean_weight)
                for shard, scores in zip(dataset.shards, init_scores, strict=True)
            ]

        training_shards = bin_shards(training)
        return BinnedFold(
            fold_id=self._binned_fold_count,
            bin_mapper=bin_mapper,
            dataset=training,
            training_shards=training_shards,
            validation_shards=bin_shards(validation) if validation else [],
            base_score=self._loss.apply_link(target_sums / total_weight),
            loss=self._loss,
            squared_mean_shifts=compute_squared_mean_shifts(training_shards, self._network),
            secret_streams=[
                shard.bind_stream(self._secret_stream.derive_stream(int(agent)))
                for agent, shard in zip(self._network.agents, training_shards, strict=True)
            ],
        )

    def _create_booster(
        self, fold: BinnedFold, tree_shape: TreeShape, uses_init_score: bool, noise_temperature: float
    ) -> Booster:
        column_weights = self._bin_mapper_factory.compute_column_weights(uses_init_score)
        return Booster(fold, tree_shape, uses_init_score, column_weights, noise_temperature, self._config)
