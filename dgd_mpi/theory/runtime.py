"""The run-time model of the paper's Section 3.1.

The unit of time is one single-sample gradient evaluation. In addition to the parameters that `dgd_mpi.theory` lists:

    tau         the delay of one exchange, in that unit
    degree      Deg(P), the maximum number of non-zero entries in a row of P, including the diagonal
    staleness   K, the age of a message in iterations; 0 for synchronous gossip
"""

import math

from dgd_mpi.theory.tuning import Tuning


def compute_iteration_time(
    samples_per_agent: float, tau: float, degree: float, round_count: float = 1, staleness: int = 0
) -> float:
    """Return m + round_count * (tau + Deg(P)), the time of one local gradient and `round_count` gossip rounds.

    With a `staleness` of K, communication overlaps K gradients, and the time is max(m + Deg(P), (tau + Deg(P)) / K).
    """
    if staleness:
        return max(samples_per_agent + degree, (tau + degree) / staleness)
    return samples_per_agent + round_count * (tau + degree)


def iteration_speedup(agents: int, samples_per_agent: float, tau: float, degree: float, staleness: int = 0) -> float:
    """Return nm / (m + tau + Deg(P)), the speed-up of one iteration over a single machine that holds all rows."""
    return agents * samples_per_agent / compute_iteration_time(samples_per_agent, tau, degree, staleness=staleness)


def speedup(
    agents: int, samples_per_agent: float, tau: float, degree: float, tuning: Tuning, staleness: int = 0
) -> float:
    """Return (t_single / t_distributed) * nm / (m + tau + Deg(P)), the speed-up of the whole job.

    `tuning` supplies the two iteration counts, which reach the same statistical rate.
    """
    iteration_ratio = tuning.single_machine_iterations / tuning.iterations
    return iteration_ratio * iteration_speedup(agents, samples_per_agent, tau, degree, staleness)


def estimate_consensus_rounds(gap: float, chebyshev: bool = False) -> float:
    """Return the order of the gossip rounds to consensus: 1/gap, or 1/sqrt(gap) with `chebyshev` acceleration."""
    return 1 / (math.sqrt(gap) if chebyshev else gap)


def multi_step_speedup(
    agents: int, samples_per_agent: float, tau: float, degree: float, gap: float, chebyshev: bool = False
) -> float:
    """Return nm / (m + rounds * (tau + Deg(P))), the speed-up of a method that gossips to consensus in each iteration.

    Such a method needs no more iterations than a single machine. `estimate_consensus_rounds` gives the rounds.
    """
    round_count = estimate_consensus_rounds(gap, chebyshev)
    return agents * samples_per_agent / compute_iteration_time(samples_per_agent, tau, degree, round_count)
