"""The excess risk bound of Theorem 2. Its unknown constants are set to 1, so only its scaling is meaningful."""

import math
from dataclasses import dataclass

from dgd_mpi.errors import InputError
from dgd_mpi.theory.tuning import mixing_time, optimal_rate


@dataclass(frozen=True)
class BoundTerms:
    """The three terms of Theorem 2's bound.

    Attributes:
        single_machine: Term (4), the bias and sample variance of gradient descent on all N rows.
        population_covariance: Term (5), the network error of order 1/m.
        residual: Term (6), the network error of order 1/m^2.
        applies: Whether the theorem's hypothesis t/2 >= t* holds, where t* is the mixing time.
    """

    single_machine: float
    population_covariance: float
    residual: float
    applies: bool


def theorem2(
    agents: int,
    samples_per_agent: float,
    gap: float,
    source: float,
    capacity: float,
    step_size: float,
    iterations: int,
    decay: float = 0.0,
    alpha: float = 0.0,
    gamma_prime: float | None = None,
    logarithms: bool = True,
) -> BoundTerms:
    """Evaluate the terms of Theorem 2 after t iterations, where iteration s has the step size eta * s^-theta.

    The bound holds for any valid (`alpha`, `gamma_prime`). Theorem 1's first branch uses (0, gamma), and its second
    uses (1/2, 1).

    Args:
        agents: n.
        samples_per_agent: m.
        gap: The spectral gap, 1 - sigma2.
        source: The source exponent r.
        capacity: The capacity exponent gamma.
        step_size: eta.
        iterations: t.
        decay: theta, in [0, 3/4).
        alpha: A free parameter in [0, 1/2].
        gamma_prime: A free parameter in [gamma, 1]. None selects gamma.
        logarithms: Whether to include the factors of log n, log t and log t*.

    Raises:
        InputError: `gap` or an exponent is out of range.
    """
    total_samples = agents * samples_per_agent
    mixing_iterations = mixing_time(iterations, gap, source)
    rate = optimal_rate(total_samples, source, capacity)
    gamma_prime = capacity if gamma_prime is None else gamma_prime
    if not (0 <= decay < 0.75 and 0 <= alpha <= 0.5 and capacity <= gamma_prime <= 1):
        raise InputError(
            "Theorem 2 needs decay in [0, 3/4), alpha in [0, 1/2] and gamma_prime in [capacity, 1], "
            f"not {decay:g}, {alpha:g} and {gamma_prime:g}"
        )
    step_sum = step_size * iterations ** (1 - decay)  # eta t^(1-theta), up to a constant factor
    unmixed_step_sum = step_size * mixing_iterations  # eta t*: the steps that gossip has not yet averaged
    optimal_step_sum = total_samples ** (1 / (2 * source + capacity))

    single_machine = step_sum ** (-2 * source) + rate * max(
        1, (step_sum / optimal_step_sum) ** 2, (step_sum / iterations) ** 2
    )
    population_covariance = max(
        step_size**2 * iterations ** (-2 * source),
        unmixed_step_sum ** (1 + 2 * alpha) / samples_per_agent,
        unmixed_step_sum ** (gamma_prime + 2 * alpha),
    )
    residual = max(1, step_sum**2, step_sum**4 / iterations**2) * max(step_sum / samples_per_agent, step_sum**capacity)
    if logarithms:
        single_machine *= math.log(iterations) ** 2
        population_covariance *= math.log(agents) ** 2 * math.log(max(mixing_iterations, 1)) ** 2
        residual *= math.log(agents) ** 4 * math.log(iterations) ** 2
    return BoundTerms(
        single_machine=single_machine,
        population_covariance=population_covariance / samples_per_agent,
        residual=residual / samples_per_agent**2,
        applies=iterations / 2 >= mixing_iterations > 0,
    )
