"""The hyperparameters of the blend."""

from dataclasses import dataclass, field

from dgd_mpi.models.boosting.config import BoostingConfig
from dgd_mpi.models.kernel.config import REDUCED_KERNEL_CONFIG, KernelConfig


@dataclass(frozen=True)
class WeightSelectionConfig:
    """The grid search for the components' weights. Penalties are fractions of the validation loss."""

    grid_division_count: int = 8  # weights are multiples of 1 over this
    l2_penalty_scale: float = 10.0  # the penalty on the squared weights is this over the validation subject count
    max_l2_penalty: float = 0.1  # also the penalty on a time split: one period says little about the next
    l0_penalty: float = 0.002  # for each component with a nonzero weight


@dataclass(frozen=True)
class BlendConfig:
    """Everything about the blend that no flag sets."""

    kernel: KernelConfig = field(default_factory=KernelConfig)
    reduced_kernel: KernelConfig = REDUCED_KERNEL_CONFIG  # for large tables, where time is better spent on trees
    min_reduced_kernel_row_count: int | None = 20_000  # `reduced_kernel` applies from this size; None disables
    boosting: BoostingConfig = field(default_factory=BoostingConfig)
    weight_selection: WeightSelectionConfig = field(default_factory=WeightSelectionConfig)
    use_base_score_calibration: bool = True  # make the predictions have the weighted total of the training targets
    prediction_block_row_count: int = 8192  # training rows that the final model scores at once

    def select_kernel_config(self, row_count: int) -> KernelConfig:
        """Return the configuration of the kernel component for a table of `row_count` rows."""
        threshold = self.min_reduced_kernel_row_count
        return self.reduced_kernel if threshold is not None and row_count >= threshold else self.kernel
