"""The optimisation problem of a kernel model whose feature map is fixed. Both trainers build on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dgd_mpi.config.model import ObjectiveSettings
from dgd_mpi.data.moments import compute_total_weight
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.block_space import BlockSpace
from dgd_mpi.features.feature_space import FeatureSpace
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.models.base import TrainingContext
from dgd_mpi.models.kernel.checkpoint import KernelState
from dgd_mpi.models.kernel.config import KernelConfig
from dgd_mpi.models.kernel.local_risks import build_local_risks, extend_gram_risk
from dgd_mpi.models.kernel.memory import MemoryPlanner
from dgd_mpi.models.kernel.preconditioning import FeatureSpaceFactory
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.models.kernel.theorem_tuning import build_excess_risk_estimator
from dgd_mpi.models.kernel.training_data import TrainingData
from dgd_mpi.models.model import Model, TargetStatistics
from dgd_mpi.objectives.risk import GramRisk, Objective, Risk
from dgd_mpi.preprocessing.target_scaling import TargetScale
from dgd_mpi.training.monitor import EvaluationCallback, Monitor
from dgd_mpi.training.validation import Validator
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class LocalProblem:
    """The local agents' risks on one training set.

    Attributes:
        dataset: The training rows, after the column transform.
        space: The basis in which iterates are expressed.
        risk: Each local agent's empirical risk in that basis.
    """

    dataset: ShardedDataset
    space: FeatureSpace
    risk: Risk


@dataclass(frozen=True, eq=False)
class KernelProblem:
    """Builds risks, monitors and predictors for one model space.

    Attributes:
        site_data: The encoded rows of the sites.
        training_data: The same rows with standardised targets, and their folds.
        state: The model space, and the list in which monitors record mean iterates.
        objective_settings: The flags for the penalty and the gradient.
        config: The hyperparameters.
        precision: The value of --precision.
        has_intercept: Whether the basis includes a constant feature.
        score_bounds: As in `KernelPredictor`.
    """

    context: TrainingContext
    site_data: SiteData
    training_data: TrainingData
    state: KernelState
    objective_settings: ObjectiveSettings
    config: KernelConfig
    precision: str
    has_intercept: bool
    score_bounds: Array | None = None

    @cached_property
    def gradient_kind(self) -> str:
        """Whether gradients come from stored feature "rows", from the "gram" matrix, or "recompute" the features."""
        planner = MemoryPlanner(self.training_data, self.objective_settings, self.precision, self.config, self.context)
        return planner.select_route(self.state.model_space).kind

    @cached_property
    def _initial_intercept(self) -> Array | None:
        """The scores of the class frequencies, if the basis is whitened and so ends in the constant. Collective.

        Other targets are scaled so that a score of 0 predicts their mean. From 0, which predicts equal probabilities,
        early stopping could end before the intercept had converged.
        """
        loss, hyperparameters = self.training_data.loss, self.state.model_space.hyperparameters
        if loss.link != "logit" or hyperparameters.whitening_mu is None:
            return None
        return loss.apply_link(TargetScale.fit_standard(self.training_data.full_dataset, self.context.network).mean)

    def _build_objective(self, dataset: ShardedDataset, space: FeatureSpace) -> Objective:
        network = self.context.network
        total_weight = compute_total_weight(dataset, network)
        intercept = None if isinstance(space, BlockSpace) else self._initial_intercept  # blocks mix in the constant
        return Objective(network.size, total_weight, self.objective_settings.ridge, self.training_data.loss, intercept)

    def _transform_columns(self, dataset: ShardedDataset) -> ShardedDataset:
        column_transform = self.state.model_space.column_transform
        return dataset.map_inputs(column_transform) if column_transform else dataset

    def build_local_problem(self, dataset: ShardedDataset) -> LocalProblem:
        """Fit the basis on `dataset`, which precedes the column transform, and build the risks in it. Collective."""
        network = self.context.network
        factory = FeatureSpaceFactory(
            self.state.model_space,
            self.precision,
            self.has_intercept,
            self.training_data.sampler,
            self.config.preconditioner,
            stores_features=self.gradient_kind == "rows",
        )
        with network.timer.measure_phase("features"):
            space = factory.build_space(dataset)
            dataset = self._transform_columns(dataset)
            risk = build_local_risks(dataset, space, self._build_objective(dataset, space), self.gradient_kind)
        return LocalProblem(dataset, space, risk)

    def extend_local_problem(
        self, base: LocalProblem, added_dataset: ShardedDataset, full_dataset: ShardedDataset
    ) -> LocalProblem | None:
        """Add `added_dataset` to the Gram matrices of `base`, which must not be used again. Collective.

        Returns:
            The problem on `full_dataset`. None if `base` has no Gram matrices or the rows do not add up to it.
        """
        covers_all_rows = base.dataset.row_count + added_dataset.row_count == full_dataset.row_count
        if not isinstance(base.risk, GramRisk) or not covers_all_rows:
            return None
        full_dataset, added_dataset = self._transform_columns(full_dataset), self._transform_columns(added_dataset)
        with self.context.network.timer.measure_phase("features"):
            risk = extend_gram_risk(
                base.risk, added_dataset, base.space, self._build_objective(full_dataset, base.space)
            )
        return LocalProblem(full_dataset, base.space, risk)

    def create_monitor(
        self,
        space: FeatureSpace,
        is_releasable: Sequence[bool],
        validation_set: ShardedDataset | None = None,
        withholds_training_error: bool = False,
    ) -> Monitor:
        """Return the monitor that evaluates iterates in `space`. Collective.

        Args:
            space: The basis of the iterates.
            is_releasable: For each local agent, whether its own training error may be reported.
            validation_set: Validation rows, after the column transform.
            withholds_training_error: As in `Monitor`.
        """
        network, synthetic, data = self.context.network, self.context.synthetic, self.training_data
        validator = estimate_excess_risk = None
        with network.timer.measure_phase("features"):
            if validation_set:
                validator = Validator(validation_set, space, data.loss, network)
            if synthetic:
                row_count = self.config.excess_risk_sample_row_count
                estimate_excess_risk = build_excess_risk_estimator(synthetic, space, row_count, self.context.seed)
        return Monitor(
            network,
            data.target_scale,
            is_releasable,
            validator,
            estimate_excess_risk,
            self._bind_observer(space),
            self.state.mean_iterates,
            withholds_training_error,
        )

    def build_predictor(self, space: FeatureSpace, iterate: Array) -> KernelPredictor:
        """Return the predictor of one `iterate` in `space`, which has shape (output_count * feature_count,)."""
        coefficients, intercept = self.training_data.target_scale.unscale_coefficients(
            *space.to_map_coefficients(iterate.reshape(-1, space.feature_count))
        )
        return KernelPredictor(
            space.feature_map,
            coefficients,
            intercept,
            space.precision,
            self.training_data.target_encoder,
            self.state.model_space.column_transform,
            score_bounds=self.score_bounds,
        )

    def _bind_observer(self, space: FeatureSpace) -> EvaluationCallback | None:
        observer = self.context.supervisor.hooks.observer
        if observer is None:
            return None

        def build_model(iterate: Array) -> Model:
            target_statistics = TargetStatistics.from_loss(self.training_data.loss)
            return Model(self.site_data.encoding, self.build_predictor(space, iterate), {}, target_statistics)

        return lambda record, iterates: observer(record, iterates, build_model)
