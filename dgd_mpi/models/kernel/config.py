"""The hyperparameters of the kernel model. Every agent must use an equal configuration.

Each mechanism can be disabled on its own. `SearchConfig` lists those of the search.

    target encoding                     target_encoding.enabled = False
    target transform                    target_transform.enabled = False
    residual clipping                   residual_clipping.enabled = False
    linear extrapolation                extrapolation.enabled = False
    bounds on predictions               extrapolation.use_score_bounds = False
    whitening on a sample               preconditioner.use_sample = False
    tail correction of that sample      preconditioner.correct_linear_tails = False
    growth beyond the search's limit    growth.max_feature_count = 0
    ridge baseline                      ridge_baseline.enabled = False
    local-only baseline                 local_baseline.enabled = False
    momentum                            schedule.tune_momentum = False
    the "slower" stage                  schedule.retry_with_smaller_step = False
    the trial of equation (3)           schedule.try_dgd = False
"""

from dataclasses import dataclass, field

import numpy as np

from dgd_mpi.config.model import DEFAULT_FEATURE_COUNT, MAX_FEATURE_COUNT
from dgd_mpi.models.kernel.search.config import FULL_BUDGET, REDUCED_BUDGET, SearchConfig
from dgd_mpi.training.config import ScheduleConfig
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True)
class TargetEncodingConfig:
    """Target encoding of the columns that have too many categories for one-hot encoding."""

    enabled: bool = True  # False encodes every category as 0, so the model ignores those columns
    backfitting_iterations: int = 3  # alternations between the linear fit and the category effects; at least 1
    max_linear_column_count: int = 256  # columns in that linear fit
    input_clip_std: float = 8.0  # those columns are clipped at this many standard deviations
    min_variance_ratio: float = 1e-4  # lower bound of the effects' variance, relative to the noise variance
    block_row_count: int = 16_384  # rows that are made dense at once


@dataclass(frozen=True)
class TargetTransformConfig:
    """The transform of the targets for the search and the target encoding, which fit by least squares."""

    enabled: bool = True  # False gives them the targets unchanged, whatever the loss
    huber_clip_bound: float = 5.0  # under the Huber loss, in units of the target's scale
    log_offset: float = 1.0  # under a log link, is added before the logarithm; in units of the target's mean


@dataclass(frozen=True)
class ResidualClippingConfig:
    """The bound on one subject's influence on local values. Losses with a bounded gradient do not need it."""

    enabled: bool = True  # False trains on the targets as they are, as --privacy none does
    max_norm_ratio: float = 3.0  # of a residual to the largest that the minimum subject count reaches
    max_weight_fraction: float = 0.05  # a residual that this much of the row weight reaches is never clipped
    l2_penalty: float = 1e-4  # of the linear model, for each row; shrinking its slopes would clip a true heavy tail
    sample_value_count: int = 4_000_000  # it trains on a sample with about this many input values


@dataclass(frozen=True)
class ExtrapolationConfig:
    """The linear model that replaces the kernel model outside the training range, and bounds on predictions."""

    enabled: bool = True  # False uses the kernel model everywhere
    sample_row_count: int = 8192  # rows from which the range and the linear model are estimated
    min_bound_std: float = 1.25  # the smallest candidate for a column's bound, in standard deviations
    bound_growth: float = 1.5  # ratio of consecutive candidates
    bound_count: int = 20  # number of candidates
    l2_penalty: float = 0.01  # relative to a column's variance; prevents huge opposite slopes of collinear columns
    use_score_bounds: bool = True  # False never clips predictions to the range of the targets
    min_target_bound_std: float = 0.25  # the smallest candidate for a target's bound, in units of its scale
    target_bound_growth: float = 1.03  # ratio of consecutive candidates
    target_bound_count: int = 240  # number of candidates
    tail_count_multiple: int = 4  # a tail's width is measured between the minimum subject count and this multiple of it
    tail_step_count: int = 3  # widths by which a target's bound lies beyond the outer of those two points

    @property
    def bound_grid(self) -> Array:
        """The candidate bounds in increasing order, with shape (bound_count,)."""
        return self.min_bound_std * self.bound_growth ** np.arange(self.bound_count)

    @property
    def target_bound_grid(self) -> Array:
        """The candidate bounds of a target in increasing order, with shape (target_bound_count,)."""
        return self.min_target_bound_std * self.target_bound_growth ** np.arange(self.target_bound_count)


@dataclass(frozen=True)
class PreconditionerConfig:
    """The estimate of the feature covariance from which the whitening is computed."""

    use_sample: bool = True  # False estimates it from all training rows
    sample_rows_per_feature: int = 4  # size of the sample
    min_sample_row_count: int = 4 * DEFAULT_FEATURE_COUNT  # used however few the features are
    correct_linear_tails: bool = True  # add the variance of the linear features that the sample misses
    block_value_count: int = 1 << 18  # input values that this correction makes dense at once
    min_float32_flops: float = 2e9  # row_count * feature_count^2 below which float32 would save almost no time
    max_curvature_ratio: float = 2.0  # whiten again if the validation rows raise the curvature by more
    max_dense_feature_count: int = 2048  # a block basis with at most this many kernel features has only pivots
    pivot_count: int = 512  # otherwise, the kernel features with which every block is whitened
    block_size: int = 512  # and the kernel features of a block
    block_rows_per_feature: int = 2  # size of the sample for blocks, which estimates far fewer entries
    rounding_safety_factor: float = 100  # in a block basis, 1 over the largest variance of a feature's rounding error

    def get_sample_row_count(self, feature_count: int, uses_block_basis: bool) -> int:
        """Return the size of the sample for `feature_count` features."""
        dense_count = min(feature_count, self.max_dense_feature_count) if uses_block_basis else feature_count
        row_count = max(self.sample_rows_per_feature * dense_count, self.block_rows_per_feature * feature_count)
        return max(row_count, self.min_sample_row_count)


@dataclass(frozen=True)
class FeatureGrowthConfig:
    """Doubling of the feature count beyond the search's limit, on tables with many rows."""

    max_feature_count: int = MAX_FEATURE_COUNT  # 0 disables it
    min_rows_per_feature: int = 256  # training rows that a doubled count requires
    sample_rows_per_feature: int = 32  # rows on which it is tried
    evaluation_iterations: tuple[int, ...] = (4, 8, 12)  # of conjugate gradients in that trial
    min_error_ratio: float = 1.02  # factor by which it must reduce the squared validation error


@dataclass(frozen=True)
class GradientCostConfig:
    """The cost model of --gradient auto for large kernel models, in multiply-adds of a float32 matrix product."""

    profile_cost: float = 20  # of rebuilding one kernel value and multiplying by it twice, besides 1 for each column
    stored_feature_cost: float = 32  # of reading it instead, from memory that all ranks of a host share
    matrix_entry_cost: float = 10  # of reading one entry of a Gram matrix or of a block
    factorization_cost: float = 1.5  # of a dense whitening, per cubed feature count
    extra_pass_count: int = 15  # curvature estimates and evaluation steps, besides --iterations
    adaptive_pass_count: int = 100  # of early stopping and the refit, for a method that takes no step size
    gradient_pass_count: int = 400  # the same for any other method


@dataclass(frozen=True)
class RidgeBaselineConfig:
    """Ridge regression on the encoded columns, whose validation error is reported for comparison."""

    enabled: bool = True  # False reports only the baseline that predicts the mean
    max_value_count: int = 4_000_000  # it trains on a sample with about this many input values
    min_row_count: int = 4096  # used however many the columns are


@dataclass(frozen=True)
class LocalBaselineConfig:
    """The model that each site would train on its own rows, whose validation error is reported for comparison."""

    enabled: bool = True  # False trains and reports none
    evaluation_iterations: tuple[int, ...] = (1, 2, 4, 7, 12, 20, 35, 60, 100, 170, 300)  # candidates for stopping
    n_iter_no_change: int = 2  # a site stops after this many of them without improvement
    momentum: float = 0.9  # of gradient descent, which is used unless the loss is quadratic


@dataclass(frozen=True)
class KernelConfig:
    """Everything about the kernel model that no flag sets."""

    search: SearchConfig = FULL_BUDGET
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    target_encoding: TargetEncodingConfig = field(default_factory=TargetEncodingConfig)
    target_transform: TargetTransformConfig = field(default_factory=TargetTransformConfig)
    residual_clipping: ResidualClippingConfig = field(default_factory=ResidualClippingConfig)
    extrapolation: ExtrapolationConfig = field(default_factory=ExtrapolationConfig)
    preconditioner: PreconditionerConfig = field(default_factory=PreconditionerConfig)
    growth: FeatureGrowthConfig = field(default_factory=FeatureGrowthConfig)
    gradient_costs: GradientCostConfig = field(default_factory=GradientCostConfig)
    ridge_baseline: RidgeBaselineConfig = field(default_factory=RidgeBaselineConfig)
    local_baseline: LocalBaselineConfig = field(default_factory=LocalBaselineConfig)

    max_training_row_count: int | None = None  # train on a sample of about this size; None uses all rows
    min_subsample_ratio: float = 1.25  # a table that exceeds that size by a smaller factor is not sampled
    upper_bound_sample_row_count: int = 12_288  # rows from which the end of a fold's time range is estimated
    excess_risk_sample_row_count: int = 4096  # synthetic rows on which the excess risk of a kernel is estimated


# For a component of a blend on a large table, where time is better spent on trees.
REDUCED_KERNEL_CONFIG = KernelConfig(
    search=REDUCED_BUDGET,
    schedule=ScheduleConfig(try_dgd=False),
    local_baseline=LocalBaselineConfig(enabled=False),
    max_training_row_count=60_000,
)
# For the synthetic problem and --plain.
PAPER_KERNEL_CONFIG = KernelConfig(
    search=FULL_BUDGET.without_preprocessing(),
    residual_clipping=ResidualClippingConfig(enabled=False),
    schedule=ScheduleConfig(tune_momentum=False, default_iterations=1000),
)
