"""A search for the smallest iteration count at which the worst agent's risk is close to the single machine's.

Theorem 1 fixes eta * t, which determines the bias and the sample variance. That leaves t free: more and smaller steps
give gossip more time to mix. Each candidate t is therefore a separate run, with the step size that preserves eta * t.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dgd_mpi.methods import Method
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.studies.draws import DGD_METHOD, Draw
from dgd_mpi.studies.results import ResultRow, bootstrap_statistic, sample_bootstrap_indices
from dgd_mpi.theory.tuning import Tuning
from dgd_mpi.utils.arrays import Array

ITERATION_GROWTH_FACTOR = 2**0.5  # between consecutive candidates
MAX_THEOREM_ITERATION_RATIO = 16  # the search stops at this multiple of Theorem 1's iterations


@dataclass(frozen=True, eq=False)
class IterationSweep:
    """The excess risks of runs with increasing iteration counts.

    Attributes:
        iteration_counts: The candidates, in ascending order.
        excess_risks: Shape (repeat_count, 1 + candidate_count). Column 0 is the single machine's excess risk, and the
            other columns are the worst agent's for each candidate.
        target_risk_ratio: The target for the worst agent's mean risk divided by the single machine's.
    """

    iteration_counts: list[int]
    excess_risks: Array
    target_risk_ratio: float

    def _interpolate_crossing(self, mean_risks: Array) -> float:
        """Return the iteration count at which `mean_risks` first meets the target, by log-log interpolation."""
        log_ratios = np.log(mean_risks[1:] / (self.target_risk_ratio * mean_risks[0]))
        if log_ratios.min() > 0:
            return np.nan
        index = int(np.argmax(log_ratios <= 0))
        if index == 0:
            return self.iteration_counts[0]
        fraction = log_ratios[index - 1] / (log_ratios[index - 1] - log_ratios[index])
        lower_count, upper_count = self.iteration_counts[index - 1 : index + 1]
        return float(lower_count * (upper_count / lower_count) ** fraction)

    def estimate_min_iterations(self) -> ResultRow:
        """Return the estimate "iterations": the count at which the mean risk meets the target, or NaN if none does."""
        return bootstrap_statistic("iterations", self._interpolate_crossing, self.excess_risks)


def sweep_iteration_counts(
    draws: Sequence[Draw],
    gossip: Gossip,
    tuning: Tuning,
    target_risk_ratio: float,
    method: Method = DGD_METHOD,
    min_iterations: int = 0,
) -> IterationSweep:
    """Increase the iteration count from the single machine's until every bootstrap resample has met the target.

    Candidates whose step size exceeds the method's safe step on the population risk are skipped.

    Args:
        draws: One dataset for each repeat.
        gossip: The mixing operator.
        tuning: Theorem 1's tuning, whose product eta * t every run preserves.
        target_risk_ratio: As in `IterationSweep`.
        method: The optimisation method.
        min_iterations: The search continues to at least this count, even if the target is met earlier.
    """
    step_sum = tuning.step_size * tuning.iterations
    max_iterations = MAX_THEOREM_ITERATION_RATIO * tuning.iterations
    max_step_size = method.safe_step(draws[0].problem.spectrum[0], gossip)
    risks = [[draw.compute_single_machine_risk(tuning) for draw in draws]]
    iteration_counts = []
    resample_indices = sample_bootstrap_indices(len(draws))
    target_risks = target_risk_ratio * np.array(risks[0])[resample_indices].mean(axis=1)
    has_met_target = np.zeros(len(target_risks), bool)
    for exponent in itertools.count():
        iteration_count = round(tuning.single_machine_iterations * ITERATION_GROWTH_FACTOR**exponent)
        step_size = step_sum / iteration_count
        if step_size > max_step_size:
            continue
        iteration_counts.append(iteration_count)
        risks.append([draw.compute_worst_agent_risk(gossip, step_size, iteration_count, method) for draw in draws])
        has_met_target |= np.array(risks[-1])[resample_indices].mean(axis=1) <= target_risks
        if (has_met_target.all() and iteration_count >= min_iterations) or iteration_count >= max_iterations:
            break
    return IterationSweep(iteration_counts, np.transpose(risks), target_risk_ratio)
