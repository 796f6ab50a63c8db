"""Selection of the tree depth and the round count on validation rows, with early stopping and pruning.

All trials advance together, so that they share the messages of each round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dgd_mpi.models.boosting import SEARCH_STAGE
from dgd_mpi.models.boosting.booster import Booster
from dgd_mpi.models.boosting.checkpoint import BoostingCheckpoint
from dgd_mpi.models.boosting.config import DepthSearchConfig
from dgd_mpi.models.boosting.privacy_allowance import LossEstimate, PrivacyAllowance
from dgd_mpi.models.boosting.tree_shapes import TreeShape
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.target_scaling import TargetScale
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.utils.arrays import Array


@dataclass(eq=False)
class Trial:
    """One tree shape and one starting score, evaluated on all folds.

    Attributes:
        boosters: One for each fold.
        full_to_fold_row_ratio: All rows over a fold's training rows. The final round count grows by this factor.
        max_final_round_count: The limit on the final round count.
        loss_by_round: The validation loss after each evaluated round count.
        training_loss_by_round: The training loss after the same round counts.
        rmse_by_round: The validation RMSE after the same round counts, in the targets' units.
        selected_round_count: The round count that the search selected.
        final_temperature: The noise temperature that it selected for the refit on all rows.
    """

    boosters: list[Booster]
    full_to_fold_row_ratio: float
    max_final_round_count: int
    loss_by_round: dict[int, LossEstimate] = field(default_factory=dict)
    training_loss_by_round: dict[int, LossEstimate] = field(default_factory=dict)
    rmse_by_round: dict[int, float] = field(default_factory=dict)
    selected_round_count: int = 0
    final_temperature: float = 0.0

    @property
    def uses_init_score(self) -> bool:
        return self.boosters[0].uses_init_score

    @property
    def tree_shape(self) -> TreeShape:
        return self.boosters[0].tree_shape

    @property
    def best_round_count(self) -> int:
        """The evaluated round count with the lowest validation loss."""
        return min(self.loss_by_round, key=lambda round_count: self.loss_by_round[round_count].mean)

    @property
    def best_loss(self) -> float:
        return self.loss_by_round[self.best_round_count].mean

    @property
    def final_round_count(self) -> int:
        """The round count of the refit on all rows."""
        return self._rescale_round_count(self.selected_round_count)

    def compute_recent_gain(self) -> float:
        """Return the loss reduction in the second half of the rounds. Doubling them is not expected to gain more."""
        half_round_count = max(self.loss_by_round) / 2
        early_losses = (loss.mean for count, loss in self.loss_by_round.items() if count <= half_round_count)
        return min(early_losses) - self.best_loss

    def estimate_model_bytes(self, round_count: int) -> int:
        """Return the size of the final model's leaf values if the search selects `round_count` rounds."""
        booster = self.boosters[0]
        tree_count = self._rescale_round_count(round_count) * self.tree_shape.trees_per_round
        return tree_count * booster.leaf_count * booster.output_count

    def _rescale_round_count(self, round_count: int) -> int:
        return min(round(self.full_to_fold_row_ratio * round_count), self.max_final_round_count)


def _select_best_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Return the best standalone trial and then the best residual trial, of those that exist."""
    groups = ([trial for trial in trials if trial.uses_init_score == is_residual] for is_residual in (False, True))
    return [min(group, key=lambda trial: trial.best_loss) for group in groups if group]


def _select_smallest_model(
    best_trial: Trial, trials: Sequence[Trial], allowance: PrivacyAllowance, is_time_split: bool
) -> Trial:
    """Return the trial, with its selection set, that has the smallest model whose loss is close to `best_trial`'s."""
    max_loss = allowance.compute_max_loss(best_trial.loss_by_round[best_trial.best_round_count])
    candidates = [
        (trial, round_count)
        for trial in trials
        if trial.uses_init_score == best_trial.uses_init_score
        for round_count, loss in trial.loss_by_round.items()
        if loss.mean <= max_loss
    ]
    trial, round_count = min(candidates, key=lambda candidate: Trial.estimate_model_bytes(*candidate))
    trial.selected_round_count = round_count
    trial.final_temperature = allowance.compute_final_temperature(
        best_trial.best_loss, trial.loss_by_round[round_count], trial.training_loss_by_round[round_count], is_time_split
    )
    return trial


def _should_continue(
    trial: Trial, trials: Sequence[Trial], round_count: int, is_time_split: bool, config: DepthSearchConfig
) -> bool:
    """Return whether `trial` still improves, and could become the best of `trials`.

    One validation period is weak evidence, so on a time split it competes only with trials of the same starting score.
    """
    if round_count < config.min_round_count:
        return True
    competitors = [other for other in trials if other.uses_init_score == trial.uses_init_score or not is_time_split]
    min_relative_gain = config.min_time_split_relative_gain if is_time_split else config.min_relative_gain
    gain = trial.compute_recent_gain()
    is_improving = gain > min_relative_gain * trial.best_loss
    return is_improving and trial.best_loss - gain < min(other.best_loss for other in competitors)


def _prune_to_size_limit(
    active_trials: list[Trial], trials: Sequence[Trial], next_round_count: int, max_model_bytes: int
) -> list[Trial]:
    """Drop the worst of `active_trials` while running to `next_round_count` could exceed `max_model_bytes`."""

    def estimate_max_bytes(best_trial: Trial) -> int:
        """Return the largest size that the component with the starting score of `best_trial` could have."""
        sizes = [
            trial.estimate_model_bytes(next_round_count)
            for trial in active_trials
            if trial.uses_init_score == best_trial.uses_init_score
        ]
        return max([best_trial.estimate_model_bytes(best_trial.best_round_count), *sizes])

    while active_trials and sum(map(estimate_max_bytes, _select_best_trials(trials))) > max_model_bytes:
        active_trials = sorted(active_trials, key=lambda trial: trial.best_loss)[:-1]
    return active_trials


def _estimate_loss(error_sums: Array) -> LossEstimate:
    """Return the mean loss, a ratio estimate, from the network's sum of `Booster.sum_validation_errors`."""
    total_weight, total_loss, weight_squares, products, loss_squares = error_sums[:5]
    mean = total_loss / total_weight
    if not np.isfinite([mean, loss_squares]).all():
        return LossEstimate(np.inf, 0.0)
    squared_deviations = max(loss_squares - 2 * mean * products + mean**2 * weight_squares, 0)
    return LossEstimate(float(mean), float(np.sqrt(squared_deviations) / total_weight))


def _evaluate_trials(trials: Sequence[Trial], round_count: int, target_scale: TargetScale, network: Network) -> None:
    """Record each trial's losses and validation RMSE, pooled over the folds, under `round_count`. Collective."""
    local_sums = [
        [
            sum(sum_errors(booster, agent_index) for booster in trial.boosters)
            for trial in trials
            for sum_errors in (Booster.sum_validation_errors, Booster.sum_training_errors)
        ]
        for agent_index in range(len(network.agents))
    ]
    sums = network.aggregator.allreduce_sum_many(Purpose.ERRORS, local_sums)
    for trial, validation_sums, training_sums in zip(trials, sums[::2], sums[1::2], strict=True):
        trial.loss_by_round[round_count] = _estimate_loss(validation_sums)
        # Every fold repeats most training rows, which does not make their mean loss more precise.
        mean, standard_error = _estimate_loss(training_sums)
        trial.training_loss_by_round[round_count] = LossEstimate(mean, standard_error * len(trial.boosters) ** 0.5)
        trial.rmse_by_round[round_count] = float(target_scale.compute_rmse(validation_sums[5:], validation_sums[0]))


def run_depth_search(
    trials: Sequence[Trial],
    is_time_split: bool,
    allowance: PrivacyAllowance,
    checkpoint: BoostingCheckpoint,
    target_scale: TargetScale,
    network: Network,
    config: DepthSearchConfig,
) -> list[Trial]:
    """Train `trials` until each has stopped or been pruned. Collective.

    Args:
        trials: Trials whose boosters have no trees yet.
        is_time_split: Whether the validation rows are later than the training rows.
        allowance: The loss that a smaller model and the final model's noise may cost.
        checkpoint: Runs the rounds and records the history.
        target_scale: Converts errors to the targets' units.
        network: The agents.
        config: The evaluation schedule and the stopping rules.

    Returns:
        The selected standalone trial and then the selected residual trial, each only if it has a selected round.
    """
    active_trials = list(trials)
    schedule = config.evaluation_rounds
    for round_count, next_round_count in zip(schedule, [*schedule[1:], None], strict=True):
        _evaluate_trials(active_trials, round_count, target_scale, network)
        best_rmse = min(trial.rmse_by_round[max(trial.rmse_by_round)] for trial in trials)  # stopped trials included
        if next_round_count is None:
            active_trials = []
        else:
            active_trials = [
                trial for trial in active_trials if _should_continue(trial, trials, round_count, is_time_split, config)
            ]
            active_trials = _prune_to_size_limit(active_trials, trials, next_round_count, config.max_model_bytes)
        if round_count:
            checkpoint.record_history(SEARCH_STAGE, round_count, not active_trials, validation_rmse=best_rmse)
        if not active_trials or next_round_count is None:
            break
        boosters = [booster for trial in active_trials for booster in trial.boosters]
        for _ in range(round_count, next_round_count):
            checkpoint.run_round(boosters, SEARCH_STAGE, next_round_count, is_final_limit=False)
    selected_trials = [
        _select_smallest_model(trial, trials, allowance, is_time_split) for trial in _select_best_trials(trials)
    ]
    return [trial for trial in selected_trials if trial.selected_round_count]
