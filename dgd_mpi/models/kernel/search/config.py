"""Hyperparameters of the kernel model's search.

Unless a comment says otherwise, an error is a summed squared error on validation rows, and lengths in input space are
in standard deviations of a column. Every agent must use an equal configuration.

Each mechanism can be disabled on its own:

    asinh transforms            asinh.enabled = False
    feature screening           screening.enabled = False
    diagonal metric learning    metric.learn_diagonal = False
    full metric learning        metric.learn_full = False
    landmark resampling         metric.max_landmark_resamples = 0
    kernel selection            kernel.kernel_names has one name
    kernel error factors        kernel.gaussian_error_factor = kernel.rank_limited_error_factor = 1
    linear trend                trend.enabled = False
    time extrapolation          time.enabled = False
    input clipping              clipping.enabled = False
    feature-count growth        max_feature_count = default_feature_count
    feature-count reduction     rank_saturated_error_ratio = 0
    the same on small tables    reduce_small_table_features = False
"""

from dataclasses import dataclass, field, replace

import numpy as np

from dgd_mpi.config.model import DEFAULT_FEATURE_COUNT
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True)
class RidgeConfig:
    """Cross-validated ridge regression, which scores every candidate. Penalties are relative to the MSE."""

    log10_penalty_range: tuple[float, float] = (1, -12)  # first and last exponent of the decreasing penalty grid
    penalty_count: int = 40  # size of the grid
    tie_error_ratio: float = 1.001  # errors within this ratio are a tie, which the larger penalty wins
    small_penalty_threshold: float = 0.1  # a penalty below this / row_count costs the final solver many iterations
    small_penalty_cost: float = 0.005  # relative error added per squared decade below that threshold; 0 disables
    significance_coefficient: float = 0.5  # c in the smallest significant error ratio, 1 + c / sqrt(subject_count)
    min_float32_row_count: int = 2000  # with fewer training rows, float32 saves almost no time
    float32_penalty_count: int = 31  # leading part of the grid that float32 can resolve
    min_float32_mse: float = 0.002  # a smaller MSE may be limited by float32 rounding
    reference_penalty: float = 1e-5  # the penalty that is factorised; the others are solved as shifts from it
    jitter_safety_factor: float = 3  # diagonal jitter of the covariance, as a multiple of its estimated rounding error
    max_jitter_attempts: int = 6  # each attempt multiplies the jitter by 10

    @property
    def penalty_grid(self) -> Array:
        """The candidate penalties in decreasing order, with shape `(penalty_count,)`."""
        return np.logspace(*self.log10_penalty_range, self.penalty_count)


@dataclass(frozen=True)
class MixtureConfig:
    """The Gaussian mixture from which landmarks are sampled."""

    depth: int = 6  # maximum levels of bisection; each costs about four round trips
    coarse_depth: int = 3  # the same while feature specs are compared
    sampling_std_factor: float = 0.8  # standard deviation of the landmarks, relative to that of the rows
    jitter_std: float = 0.01  # noise that keeps the landmarks distinct where all rows are equal
    rows_per_point: float = 1.0  # divides the subject counts, since a group that repeats its inputs may be one person
    min_subjects_per_column: int = 4  # with fewer, a covariance would reveal the rows' span, so only variances are used
    max_full_covariance_columns: int = 64  # with more columns, only variances are used
    seed_hash_threshold: float = 0.0731  # binarises inputs for the secret seed; unlike the mean, an unlikely cell value


@dataclass(frozen=True)
class ClippingConfig:
    """Bounds beyond which an input value is treated as a data error."""

    enabled: bool = True  # False makes every bound infinite
    bound_std: int = 40  # bound of an ordinary column
    heavy_tail_bound_std: int = 2000  # bound of a heavy-tailed column
    tail_threshold_std: float = 5  # tail values lie between this and `bound_std`
    min_tail_value_count: int = 2  # a column with this many tail values is heavy-tailed
    sample_bound_factor: float = 1.25  # samples are clipped at this multiple of the bound, so outliers stay beyond it


@dataclass(frozen=True)
class AsinhConfig:
    """Inverse hyperbolic sine transforms of long-tailed columns."""

    enabled: bool = True  # False transforms no column
    sample_row_count: int = 4096  # rows to which the transforms are fitted
    log10_widths: tuple[float, ...] = (0, -0.5, -1, -1.5, -2, -2.5, -3)  # candidates for w in asinh((x - center) / w)
    min_log_likelihood_gain: float = 0.1  # per row, for a column's transform to be proposed


@dataclass(frozen=True)
class ScreeningConfig:
    """Forward selection of the columns that the kernel uses."""

    enabled: bool = True  # False keeps every column
    min_column_count: int = 4  # a kernel on fewer columns is not screened
    max_rounds: int = 4  # rounds of forward selection
    max_columns_per_round: int = 8  # columns that one round may add
    familywise_error_rate: float = 0.05  # bound, per round, on the probability of selecting any irrelevant column
    kernel_name: str = "matern"  # kernel of the model of the selected columns
    max_landmark_count: int = 48  # landmarks of that model
    rows_per_landmark: int = 20  # limits those landmarks on small samples
    min_relative_eigenvalue: float = 1e-6  # directions of that model's features with less variance are dropped
    input_clip_std: float = 4  # inputs are clipped to this magnitude before the tests
    residual_scale: float = 2  # standardised residuals r are made robust as tanh(r / residual_scale)
    min_error_ratio: float = 1.05  # factor by which the selected columns must reduce the error to be adopted


@dataclass(frozen=True)
class TrendConfig:
    """The linear trend: weighted input columns appended to the kernel features."""

    enabled: bool = True  # False gives no kernel model a trend; the linear model remains a candidate
    weight_range: tuple[float, float] = (0.3, 1.5)  # minimum and maximum initial weight of a column
    rows_per_column: float = 400  # rows per trend column at which that weight is 1
    max_feature_fraction: float = 0.25  # a trend that needs more of the feature budget is omitted
    weight_multipliers: tuple[float, ...] = (0, 8)  # also tried: no trend, and one for a nearly linear target


@dataclass(frozen=True)
class TimeConfig:
    """Extrapolation of the columns that increase with time."""

    enabled: bool = True  # False treats them as ordinary columns
    min_correlation: float = 0.8  # with time; above it, a column's future values lie outside its training range
    min_error_ratio: float = 1.02  # factor by which a use of time must reduce the error on past periods
    level_hinge_count: int = 20  # hinge functions of the local level model
    level_hinge_height: float = 4.0  # large, so that a shift is penalised less in the level than in seasonal columns


@dataclass(frozen=True)
class OptimizerConfig:
    """The optimisers of the metric: Rprop for a diagonal one, and L-BFGS for a full one."""

    initial_step_size: float = 0.4  # per coordinate in Rprop; the first L-BFGS step has half this norm
    max_step_size: float = 0.8  # in any one coordinate
    lbfgs_history_size: int = 12  # curvature pairs kept
    lbfgs_backtracking_factor: float = 0.35  # fraction of a step that is tried after the step fails to reduce the loss
    lbfgs_min_curvature_cosine: float = 1e-3  # between a step and its change in gradient, for the pair to be kept
    rprop_increase_factor: float = 1.2  # on the step size, while a gradient keeps its sign
    rprop_decrease_factor: float = 0.5  # on the step size, when a gradient changes sign
    rprop_min_step_size: float = 0.05  # in any one coordinate


@dataclass(frozen=True)
class MetricConfig:
    """Metric learning."""

    learn_diagonal: bool = True  # one weight per column; if False, a full metric starts from the Euclidean one
    learn_full: bool = True  # a matrix
    max_full_metric_columns: int = 128  # with more columns, no full metric is learned
    max_iterations: int = 32  # per optimisation, except in the first of two stages
    n_iter_no_change: int = 4  # an optimisation stops after this many iterations without improvement
    loss_tolerance: float = 0.005  # smallest decrease of the log loss that is an improvement
    diagonal_significance_exponent: float = 2  # validation error may rise by this power of the significance ratio
    full_significance_exponent: float = 0.5  # the same for a matrix, which overfits far more
    ridge_penalty: float = 0.03  # relative to the summed squared error of standardised targets
    validation_row_count: int = 4096  # validation rows sampled
    min_landmark_count: int = 16  # used however few the training rows are
    min_rows_per_landmark: int = 6  # limits the landmarks on small tables
    first_stage_row_count: int = 4096  # training rows of the first stage
    first_stage_landmark_count: int = 128  # there are two stages if the rows allow twice this many landmarks
    first_stage_max_iterations: int = 12  # per optimisation in the first stage
    second_stage_rows_per_landmark: int = 32  # training rows of the second stage, per `cv_feature_count`
    min_rank_gain: float = 1.025  # the second stage halves its landmarks if that raises the error by a smaller factor
    max_full_metric_error_ratio: float = 0.85  # full over diagonal error, below which a matrix starts the second stage
    max_landmark_resamples: int = 2  # in the second stage; 0 disables
    resample_ratio: float = 1.4  # growth of the largest weight at which landmarks are resampled under the new metric
    euclidean_search_margin: float = 1.02  # the Euclidean metric gets its own kernel search if it starts this close
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)


@dataclass(frozen=True)
class KernelSelectionConfig:
    """Selection of the kernel and its scale (the inverse bandwidth, for inputs with a total variance of 1)."""

    kernel_names: tuple[str, ...] = ("matern", "gaussian", "laplace")  # candidates; a single name disables the choice
    initial_kernel_name: str = "matern"  # used while feature specs are compared
    initial_gaussian_scale: float = 0.7  # relative to the scale that suits the Matern kernel
    initial_laplace_scale: float = 0.5  # relative to the scale that suits the Matern kernel
    scale_range: tuple[float, float] = (1 / 64, 64)  # limits of the line search
    max_accepted_error_ratio: float = 0.998  # new over current error, for the line search to take a step
    min_parabola_curvature: float = 1e-3  # lower bound when the log error is interpolated between three scales
    gaussian_error_factor: float = 1.01  # rougher kernels gain more from the final model's extra features; 1 disables
    rank_limited_error_factor: float = 1.03  # the same where the search is short of features; 1 disables

    def get_initial_scale(self, kernel: str) -> float:
        """Return the first scale to try for `kernel`, relative to the scale that suits the Matern kernel."""
        return {"gaussian": self.initial_gaussian_scale, "laplace": self.initial_laplace_scale}.get(kernel, 1.0)


@dataclass(frozen=True)
class FixedKernelConfig:
    """A kernel that is built from the user's settings, without a search."""

    default_kernel_name: str = "gaussian"  # unless --kernel is set
    default_scale: float = 0.3  # unless --gamma is set; below 1, since no validation rows can detect overfitting
    clip_inputs: bool = True  # apply `SearchConfig.clipping`
    use_trend: bool = True  # apply `SearchConfig.trend`, unless --gamma is set
    min_kernel_subject_count: int = 60  # a smaller table gets a linear model, unless a flag selects the kernel
    min_linear_fallback_subject_count: int = 10  # a table smaller still keeps the kernel


@dataclass(frozen=True)
class WhiteningConfig:
    """Derivation of the whitening's regulariser mu from a ridge penalty."""

    mu_range: tuple[float, float] = (1e-9, 10.0)  # minimum and maximum of mu
    default_penalty: float = 0.1  # without validation rows; relative to the summed squared error
    serial_penalty_exponent: float = 0.5  # the best penalty falls as subject_count ** -this if rows are serial


@dataclass(frozen=True)
class SearchConfig:
    """All hyperparameters of the search. The defaults are the full budget."""

    sample_row_count: int = 12_288  # training rows sampled from each fold
    validation_sample_ratio: float = 0.5  # validation rows sampled from each fold, relative to `sample_row_count`
    cv_feature_count: int = 320  # kernel features of a cross-validated model
    spec_search_feature_count: int = 160  # the same while feature specs are compared
    min_cv_landmark_count: int = 32  # used however few the training rows are
    min_rows_per_cv_landmark: int = 3  # limits the landmarks on small tables
    max_aic_correction: float = 1.15  # above it, only the first fold validates a model whose metric was fitted on it
    mse_tolerance: float = 1e-10  # a smaller MSE is rounding error, and makes no model better than another
    calibration_step_count: int = 8  # Newton steps that fit least-squares scores to a loss that is not quadratic

    default_feature_count: int = DEFAULT_FEATURE_COUNT  # features of the final model
    max_feature_count: int = 2 * DEFAULT_FEATURE_COUNT  # limit of growth; `default_feature_count` disables growth
    saturated_feature_count: int = DEFAULT_FEATURE_COUNT // 2  # used where more features gain almost nothing
    rank_saturated_error_ratio: float = 1.005  # half-rank error ratio below which that is so; 0 disables
    rank_limited_error_ratio: float = 1.02  # half-rank error ratio above which the search is short of features
    reduce_small_table_features: bool = True  # with few rows per feature, take the fewest within one standard error
    reference_row_count: int = 50_000  # rows that `default_feature_count` suits
    feature_growth_exponent: float = 1 / 3  # the feature count grows as this power of the row count
    feature_count_multiple: int = 128  # a grown feature count is rounded to a multiple of this

    ridge: RidgeConfig = field(default_factory=RidgeConfig)
    mixture: MixtureConfig = field(default_factory=MixtureConfig)
    clipping: ClippingConfig = field(default_factory=ClippingConfig)
    asinh: AsinhConfig = field(default_factory=AsinhConfig)
    screening: ScreeningConfig = field(default_factory=ScreeningConfig)
    trend: TrendConfig = field(default_factory=TrendConfig)
    time: TimeConfig = field(default_factory=TimeConfig)
    metric: MetricConfig = field(default_factory=MetricConfig)
    kernel: KernelSelectionConfig = field(default_factory=KernelSelectionConfig)
    fixed_kernel: FixedKernelConfig = field(default_factory=FixedKernelConfig)
    whitening: WhiteningConfig = field(default_factory=WhiteningConfig)

    def without_preprocessing(self) -> "SearchConfig":
        """Return a copy for --plain, in which a fixed kernel has no input clipping, no linear trend and the scale 1."""
        return replace(
            self, fixed_kernel=replace(self.fixed_kernel, clip_inputs=False, use_trend=False, default_scale=1.0)
        )

    def limit_cv_landmark_count(self, landmark_count: int, training_row_count: int) -> int:
        """Return `landmark_count`, limited to what a fit to `training_row_count` rows can use."""
        return min(landmark_count, max(self.min_cv_landmark_count, training_row_count // self.min_rows_per_cv_landmark))

    def select_feature_count(self, row_count: int, agent_count: int, half_rank_error_ratio: float) -> int:
        """Return the final model's feature count: lower if features gain almost nothing, and higher if they gain much.

        Growth stops at the mean row count of an agent, beyond which an agent's Gram matrix would be larger than the
        feature rows that it replaces.

        Args:
            row_count: Training rows of all agents.
            agent_count: Agents that share those rows.
            half_rank_error_ratio: The selected model's error with half of its landmarks, divided by that with all.
        """
        if (
            half_rank_error_ratio < self.rank_saturated_error_ratio
            and self.sample_row_count < row_count <= self.reference_row_count
        ):
            return self.saturated_feature_count
        if (
            half_rank_error_ratio > self.rank_limited_error_ratio
            and self.max_feature_count > self.default_feature_count
        ):
            grown_count = min(
                self.default_feature_count * (row_count / self.reference_row_count) ** self.feature_growth_exponent,
                self.max_feature_count,
                row_count / agent_count,
            )
            rounded_count = round(grown_count / self.feature_count_multiple) * self.feature_count_multiple
            return max(self.default_feature_count, rounded_count)
        return self.default_feature_count


FULL_BUDGET = SearchConfig()
# For a kernel model that is only one component of a blend.
REDUCED_BUDGET = replace(
    FULL_BUDGET,
    sample_row_count=6144,
    cv_feature_count=192,
    default_feature_count=DEFAULT_FEATURE_COUNT // 2,
    max_feature_count=DEFAULT_FEATURE_COUNT // 2,
    metric=replace(FULL_BUDGET.metric, max_iterations=16, max_landmark_resamples=0),
    kernel=replace(FULL_BUDGET.kernel, kernel_names=("matern", "gaussian")),
)
