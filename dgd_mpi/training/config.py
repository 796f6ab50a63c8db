"""The hyperparameters that choose a gossip method, its step size and its iteration count."""

from dataclasses import dataclass

from dgd_mpi.objectives.risk import POWER_ITERATION_COUNT


@dataclass(frozen=True)
class ScheduleConfig:
    """How `Scheduler` fills in what the user's flags leave open. Every agent must use an equal configuration.

    A loss ratio compares two validation losses. The mixing time is about the iterations after which the agents agree.
    """

    # Mechanisms
    tune_momentum: bool = True  # derive the momentum from the condition number; otherwise it is 0
    retry_with_smaller_step: bool = True  # run the "slower" stage if the best iteration precedes the settling time
    try_dgd: bool = True  # after early stopping, test whether equation (3) reaches the same validation loss

    # Momentum
    momentum_range: tuple[float, float] = (0.8, 0.99)  # minimum and maximum of a tuned momentum
    momentum_damping: float = 1.5  # c in momentum = 1 - c / sqrt(condition number * spectral gap)

    # Iteration counts
    max_iterations: int = 20_000  # limit of a count that no flag sets
    max_momentum_iterations: int = 5000  # limit of early stopping, and of the default count, with momentum
    default_iterations: int | None = None  # without validation rows; None derives the count from the whitening
    default_adaptive_iterations: int = 1000  # the derived count for a requested method that takes no step size
    min_adaptive_iterations: int = 8  # minimum that early stopping selects for a method that takes no step size
    mixing_time_factor: float = 3  # c in mixing time = c (1 / spectral gap - 1)
    momentum_settling_factor: float = 4  # momentum overshoots for c momentum / (1 - momentum) iterations
    default_settling_multiple: float = 2  # the derived count is at least this many settling times
    retry_settling_multiple: float = 2  # the "slower" stage moves the best iteration to this many settling times
    step_size_tolerance_ratio: float = 1.1  # a refit whose step is smaller by less keeps its iteration count

    # Curvature estimates
    power_iterations: int = POWER_ITERATION_COUNT  # of the power method, where a step size depends on the estimate
    coarse_power_iterations: int = 8  # where none does; each costs a round trip

    # Evaluation steps, as the ratio of consecutive evaluated iterations. Each step costs several round trips.
    final_evaluation_growth: float = 1.5  # in the final stage
    observer_evaluation_growth: float = 1.2  # in the final stage, if an observer records the learning curve
    coarse_evaluation_growth: float = 1.4  # during early stopping and the trial of equation (3)
    fine_evaluation_growth: float = 1.2  # during early stopping of a method that takes no step size, which is faster

    # Early stopping
    plateau_loss_ratio: float = 0.998  # stop unless doubling the iterations reduces the loss by this factor
    min_plateau_iterations: int = 16  # no plateau is declared earlier
    plateau_warmup_factor: float = 8  # nor before c / (1 - momentum) iterations plus the mixing time
    early_stopping_loss_ratio: float = 1.0005  # select the first evaluation step within this ratio of the best

    # The trial of equation (3). The reference count is the iterations that it is expected to need.
    dgd_trial_loss_ratio: float = 1.002  # it passes within this ratio of the best loss, which is 0.1% in RMSE
    dgd_iteration_budget: int = 1000  # it keeps the momentum if it would need more without; less with many features
    dgd_trial_length_factor: float = 1.5  # its iteration limit, as a multiple of the reference count
    dgd_trial_extra_iterations: int = 8  # added to that limit
    dgd_trial_pass_divisor: float = 2  # it passes no earlier than the reference count divided by this
    dgd_trial_fail_divisor: float = 10  # it fails no earlier than the reference count divided by this
    dgd_trial_mixing_multiple: float = 3  # nor before this many mixing times

    # Divergence, as the ratio of the training error to that of w = 0
    max_intermediate_error_ratio: float = 1e8  # at any evaluation step
    max_final_error_ratio: float = 2.0  # at the end of a stage
