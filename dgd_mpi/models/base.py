"""The interfaces between the pipeline and a model type. See docs/add-a-model.md."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from dgd_mpi.io.archive import ArrayGroups
from dgd_mpi.utils.arrays import Array, RowMatrix

if TYPE_CHECKING:  # prediction imports this module, and must not pay for the training stack
    from dgd_mpi.data.shards import ShardedDataset
    from dgd_mpi.data.synthetic import Synthetic
    from dgd_mpi.features.block_space import BlockSpace
    from dgd_mpi.loading.site_data import SiteData
    from dgd_mpi.network.base import Network
    from dgd_mpi.network.host_info import HostInfo
    from dgd_mpi.objectives.losses import Loss
    from dgd_mpi.preprocessing.target_scaling import TargetScale
    from dgd_mpi.schema.sites import SiteMetrics
    from dgd_mpi.schema.training import TrainingSummary
    from dgd_mpi.splitting.splitter import Splitter
    from dgd_mpi.training.loop import TrainingLoop
    from dgd_mpi.training.supervisor import Supervisor

FoldPredictor = Callable[[int, "ShardedDataset"], list[Array]]


class Predictor(Protocol):
    """A fitted function of encoded rows, made of plain arrays.

    Attributes:
        family: The key of its model type in the registry, which model.npz stores.
    """

    family: ClassVar[str]

    def predict_scores(self, inputs: RowMatrix) -> Array:
        """Return scores in the targets' units, before the inverse link.

        Args:
            inputs: Encoded rows, shape (row_count, column_count).

        Returns:
            Shape (row_count, output_count).
        """

    def to_archive(self) -> tuple[dict[str, Any], ArrayGroups]:
        """Return JSON metadata and named groups of arrays."""

    @classmethod
    def from_archive(cls, metadata: dict[str, Any], groups: ArrayGroups) -> Self:
        """Rebuild a predictor from the output of `to_archive`."""


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """The services that the pipeline gives a trainer.

    Attributes:
        network: The agents and their collectives.
        hosts: The host of each agent, for memory checks.
        seed: The seed of all keyed random streams.
        supervisor: Progress, history, checkpoints and stop requests.
        loop: Runs a gossip method. A model type that uses none ignores it.
        synthetic: The distribution of the rows if they are synthetic, for the exact excess risk.
    """

    network: "Network"
    hosts: "Sequence[HostInfo]"
    seed: int
    supervisor: "Supervisor"
    loop: "TrainingLoop"
    synthetic: "Synthetic | None" = None


@dataclass(frozen=True, eq=False)
class ValidationResult:
    """The cross-validation of a model, from which the pipeline computes scores and prediction intervals.

    Squared errors are summed over the validation rows on the standardised target scale, with shape (output_count,).

    Attributes:
        validation_sets: The validation rows of each evaluated fold.
        predict_fold_scores: Given a fold index and any rows of the sites, of which only `row_indices` is read, it
            returns for each local agent the scores of the model trained on that fold's training rows alone. They have
            shape (row_count, output_count) and the units of `Predictor.predict_scores`.
        baseline_errors: The squared errors of the reference models "mean" and "ridge" on the same rows, or empty.
        predict_local_only_scores: Like `predict_fold_scores`, for models that each agent trained on its own part of the
            fold. The scores of an agent that has no such model are NaN.
        predict_kernel_scores: Like `predict_fold_scores`, for the kernel component of a blend.
    """

    validation_sets: "list[ShardedDataset]"
    predict_fold_scores: FoldPredictor
    baseline_errors: Mapping[str, Array] = field(default_factory=dict)
    predict_local_only_scores: FoldPredictor | None = None
    predict_kernel_scores: FoldPredictor | None = None


@dataclass(frozen=True)
class Workload:
    """The shape of one iteration, which the speed-up benchmark reproduces. `block_space` is its basis, if in blocks."""

    feature_count: int
    precision: str
    loss: "Loss"
    uses_gossip: bool
    block_space: "BlockSpace | None" = None


@dataclass(frozen=True, eq=False)
class GossipResult:
    """The outcome of the training loop, for a model that used it.

    Attributes:
        iterates: The final iterate of each local agent, shape (local_agent_count, output_count * feature_count).
        workload: The shape of one iteration.
        build_predictor: Maps one agent's iterate to its predictor. None if all agents share one model.
    """

    iterates: Array
    workload: Workload
    build_predictor: Callable[[Array], Predictor] | None


@dataclass(frozen=True, eq=False)
class FitResult:
    """A trained model. Only the first three fields are required.

    Attributes:
        predictor: The final model, identical on all agents.
        target_scale: The transformation of the targets for training.
        loss: The training loss, on that scale.
        validation: None if no rows were held out.
        gossip: None if the model did not use the training loop.
        metrics: The report's entries on the method and the features. None if the model has no kernel model.
        site_metrics: The errors that training measured at each local agent. Empty if it measured none.
        notes: Sentences for the summary.
    """

    predictor: Predictor
    target_scale: "TargetScale"
    loss: "Loss"
    validation: ValidationResult | None = None
    gossip: GossipResult | None = None
    metrics: "TrainingSummary | None" = None
    site_metrics: "Sequence[SiteMetrics]" = ()
    notes: Sequence[str] = ()


class ModelTrainer(Protocol):
    """A training algorithm. Its constructor only stores settings and hyperparameters."""

    def fit(self, site_data: "SiteData", splitter: "Splitter", context: TrainingContext) -> FitResult:
        """Train on `site_data`, choosing only on the folds of `splitter`. Collective."""
