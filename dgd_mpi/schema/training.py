"""What a model trainer reports: the method, the features and the components of a blend."""

from dataclasses import dataclass, field, replace
from typing import Self

from dgd_mpi.schema.section import Section
from dgd_mpi.schema.theory import TheoremTuning
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class FeatureSummary(Section):
    """The feature map of the kernel model.

    Attributes:
        kind: The type of feature map, such as "linear" or "landmarks".
        feature_count: The number of features. 0 if the model only predicts the mean.
        kernel: The name of the kernel.
        gamma: The kernel's scale parameter, or None if it has none. Under a learned metric, that of the Euclidean
            metric of the same size.
        metric: "euclidean", or the type of the learned metric.
        has_linear_trend: Whether the inputs are included as linear features.
        whitening_regularization: The regularisation of the whitening transform, or None without whitening.
        precision: The floating-point type of the features.
        gradient_source: "rows", "gram" or "recompute": the data from which gradients were computed.
    """

    kind: str
    feature_count: int = field(metadata=stored_as("count"))
    kernel: str
    gamma: float | None
    metric: str
    has_linear_trend: bool = field(metadata=stored_as("linear_trend"))
    whitening_regularization: float | None = field(metadata=stored_as("whitening"))
    precision: str
    gradient_source: str = field(metadata=stored_as("gradient"))


@dataclass(frozen=True, kw_only=True)
class BlendComponent(Section):
    """One component of a blend.

    Attributes:
        name: "kernel", "grids" (boosted trees) or "grids on the kernel" (residual boosting).
        tree_depth: The depth of the trees. None for the kernel model.
        tree_count: The number of trees. None for the kernel model.
        weight: The component's weight in the blend.
        validation_rmse: The validation RMSE of this component alone. None if it is withheld for privacy.
        validation_loss: Its log loss or deviance on the same rows, if the run has such a loss.
    """

    name: str
    tree_depth: int | None = field(default=None, metadata=stored_as("depth"))
    tree_count: int | None = field(default=None, metadata=stored_as("grids"))
    weight: float = field(metadata=stored_as("share"))
    validation_rmse: float | None
    validation_loss: float | None = None


@dataclass(frozen=True, kw_only=True)
class TrainingSummary(Section):
    """The result of training. All fields but `components` describe the last stage of the kernel model.

    Attributes:
        method: The name of the optimisation method.
        method_reason: Why it was selected, as a clause.
        momentum: The momentum coefficient.
        iteration_count: The number of iterations.
        step_size: The step size. 0 or None for a method that has none.
        features: The feature map.
        theory: The tuning of Theorem 1, if it was used.
        excess_risk: The worst agent's excess risk. Synthetic problem only.
        training_rmse: The RMSE of each agent's iterate on its local rows, over the whole network.
        disagreement: The RMS distance of the iterates from their mean, relative to the norm of the mean.
        message_count: The number of messages sent.
        byte_count: The number of bytes sent.
        components: The components of the blend, if boosted trees were tried.
    """

    method: str
    method_reason: str
    momentum: float
    iteration_count: int = field(metadata=stored_as("iterations"))
    step_size: float | None
    features: FeatureSummary
    theory: TheoremTuning | None
    excess_risk: float | None
    training_rmse: float | None
    disagreement: float
    message_count: int = field(metadata=stored_as("messages"))
    byte_count: int = field(metadata=stored_as("bytes"))
    components: list[BlendComponent] | None = field(default=None, metadata=stored_as("parts"))

    def withhold_validation_errors(self) -> Self:
        """Return a copy without any error on the validation rows."""
        components = self.components and [
            replace(component, validation_rmse=None, validation_loss=None) for component in self.components
        ]
        return replace(self, components=components)
