"""Theorem 1: its iteration count and step size, its hypotheses, and its convergence rate.

`dgd_mpi.theory` lists the paper's symbol for each parameter.
"""

import math
from dataclasses import dataclass, replace

from dgd_mpi.errors import InputError

RELATIVE_TOLERANCE = 1e-14  # a smaller relative difference is treated as rounding error
MAX_EXP_ARGUMENT = 700.0  # math.exp overflows slightly above this
MAX_SOURCE_EXPONENT = 1_000


@dataclass(frozen=True)
class Tuning:
    """The hyperparameters that Theorem 1 prescribes, for the network and for a single machine that holds all N rows.

    Attributes:
        iterations: t for the network.
        step_size: eta for the network.
        single_machine_iterations: t for the single machine.
        single_machine_step_size: eta for the single machine.
        factor: The ratio of the network's iterations to the single machine's, before rounding.
        branch: "concentrated" if m >= n^(2r/gamma), else "otherwise".
    """

    iterations: int
    step_size: float
    single_machine_iterations: int
    single_machine_step_size: float
    factor: float
    branch: str


@dataclass(frozen=True)
class Condition:
    """One hypothesis of Theorem 1: its `statement`, with the actual values substituted, and whether it `holds`."""

    statement: str
    holds: bool


def theorem1(
    agents: int, samples_per_agent: float, gap: float, source: float, capacity: float, kappa_squared: float = 1.0
) -> Tuning:
    """Return the iteration count t and the step size eta that Theorem 1 prescribes.

    t is the smallest integer greater than base * factor, and eta = base / (kappa^2 t), where

        base   = N^(1/(2r+gamma))
        factor = max(1, (N^(2r/(2r+gamma)) / (m gap^gamma))^(1/gamma))    if m >= n^(2r/gamma)
               = N^(r/(2r+gamma)) / (sqrt(m) gap)                         otherwise

    >>> theorem1(1, 32, gap=1, source=1, capacity=0.5).iterations  # base is exactly 4
    5

    Args:
        agents: n.
        samples_per_agent: m.
        gap: The spectral gap, 1 - sigma2.
        source: The source exponent r.
        capacity: The capacity exponent gamma.
        kappa_squared: An upper bound on the squared norm of a feature vector.

    Raises:
        InputError: An argument is out of range.
    """
    _validate_network(agents, gap)
    _validate_samples_per_agent(samples_per_agent)
    validate_exponents(source, capacity)
    if not 0 < kappa_squared < math.inf:
        raise InputError(f"kappa^2, the bound on a squared feature norm, must be positive, not {kappa_squared:g}")
    exponent = 2 * source + capacity
    base = (agents * samples_per_agent) ** (1 / exponent)
    # Both branches are rearranged so that no intermediate power overflows.
    log_required_samples = 2 * source * math.log(agents) / capacity
    log_samples = math.log(samples_per_agent)
    if is_greater_or_close(log_samples, log_required_samples):
        branch = "concentrated"
        factor = max(1.0, math.exp((log_required_samples - log_samples) / exponent) / gap)
    else:
        branch = "otherwise"
        factor = agents ** (source / exponent) / (samples_per_agent ** (capacity / 2 / exponent) * gap)
    iterations = _compute_next_integer(base * factor)
    single_machine_iterations = _compute_next_integer(base)
    return Tuning(
        iterations=iterations,
        step_size=base / (kappa_squared * iterations),
        single_machine_iterations=single_machine_iterations,
        single_machine_step_size=base / (kappa_squared * single_machine_iterations),
        factor=factor,
        branch=branch,
    )


def compute_max_step_size(staleness: int) -> float:
    """Return the largest eta * L used for equation (3) to stay stable when messages are `staleness` iterations old."""
    return 3 / (staleness + 3)


def cap_step_size(tuning: Tuning, max_step_size: float) -> Tuning:
    """Return `tuning` with a step size of at most `max_step_size`, adding iterations to preserve eta * t."""
    step_sum = tuning.step_size * tuning.iterations
    if tuning.step_size <= max_step_size:
        return tuning
    iterations = math.ceil(step_sum / max_step_size)
    return replace(tuning, iterations=iterations, step_size=step_sum / iterations)


def conditions(agents: int, samples_per_agent: float, gap: float, source: float, capacity: float) -> list[Condition]:
    """Evaluate the four hypotheses under which Theorem 1's tuning is proved to reach the optimal rate."""
    _validate_network(agents, gap)
    _validate_samples_per_agent(samples_per_agent)
    _validate_capacity(capacity)
    exponent = 2 * source + capacity
    samples_exponent = compute_samples_exponent(source, capacity)
    is_smooth_enough = samples_exponent < math.inf
    samples_inequality = "m >= n^((2r+2+gamma)/(2r+gamma-2))"
    if is_smooth_enough:
        log_required_samples = samples_exponent * math.log(agents)
        samples_condition = Condition(
            f"{samples_inequality}: m is {format_count(samples_per_agent)} "
            f"and needs {format_count_from_log(log_required_samples)}",
            is_greater_or_close(math.log(samples_per_agent), log_required_samples),
        )
    else:
        samples_condition = Condition(f"{samples_inequality}: no m is enough unless 2r + gamma > 2", False)
    required_agent_count = 2 * (1 + source) * math.log(agents / gap)
    return [
        Condition(f"r >= 1/2: r is {source:g}", source >= 0.5),
        Condition(f"2r + gamma > 2: it is {exponent:g}", is_smooth_enough),
        samples_condition,
        Condition(
            f"n >= 2(1+r) log(n/gap): n is {agents:,} and needs {required_agent_count:.4g}",
            agents >= required_agent_count,
        ),
    ]


def compute_samples_exponent(source: float, capacity: float) -> float:
    """Return p = (2r+2+gamma)/(2r+gamma-2) of the hypothesis m >= n^p, or infinity if 2r + gamma <= 2."""
    exponent = 2 * source + capacity
    return math.inf if is_greater_or_close(2, exponent) else (exponent + 2) / (exponent - 2)


def log_big_data_terms(agents: int, gap: float, source: float, capacity: float) -> tuple[float, float]:
    """Return the natural logarithms of the two terms of Section 3.1's threshold on m. The terms can overflow a float.

    Returns:
        The logarithm of n^(2r/gamma) / gap^(2r+gamma), from which the network needs no extra iterations, and the
        logarithm of n^p, from which the theorem applies (see `compute_samples_exponent`).
    """
    _validate_network(agents, gap)
    validate_exponents(source, capacity)
    samples_exponent = compute_samples_exponent(source, capacity)
    log_same_iterations_threshold = 2 * source * math.log(agents) / capacity - (2 * source + capacity) * math.log(gap)
    return log_same_iterations_threshold, samples_exponent * math.log(
        agents
    ) if samples_exponent < math.inf else math.inf


def log_big_data_threshold(agents: int, gap: float, source: float, capacity: float) -> float:
    """Return the natural logarithm of `big_data_threshold`, without overflow."""
    return max(log_big_data_terms(agents, gap, source, capacity))


def big_data_threshold(agents: int, gap: float, source: float, capacity: float) -> float:
    """Return the smallest m for which the paper guarantees a linear speed-up: the larger of Section 3.1's two terms.

    The result is infinite if no m suffices, or on overflow.
    """
    return exp_or_infinity(log_big_data_threshold(agents, gap, source, capacity))


def exp_or_infinity(log_count: float) -> float:
    """Return exp(`log_count`), or infinity instead of raising `OverflowError`."""
    return math.exp(log_count) if log_count < MAX_EXP_ARGUMENT else math.inf


def mixing_time(iterations: int, gap: float, source: float) -> int:
    """Return the mixing time t* = ceil((r+1) log(t) / gap). Theorem 2 applies once t/2 >= t*."""
    _validate_gap(gap)
    return math.ceil((source + 1) * math.log(iterations) / gap)


def rate_exponent(source: float, capacity: float) -> float:
    """Return -2r/(2r+gamma), the log-log slope of the optimal excess risk against N."""
    validate_exponents(source, capacity)
    return -2 * source / (2 * source + capacity)


def optimal_rate(total_samples: float, source: float, capacity: float) -> float:
    """Return N^(-2r/(2r+gamma)), the minimax rate of the excess risk for N = `total_samples` rows."""
    return float(total_samples ** rate_exponent(source, capacity))


def validate_exponents(source: float, capacity: float) -> None:
    """Raise `InputError` if `source` or `capacity` is outside the range that the paper covers."""
    if not 0.5 <= source <= MAX_SOURCE_EXPONENT:
        raise InputError(
            f"the source exponent r (--source) must be from 0.5 to {MAX_SOURCE_EXPONENT:,}, not {source:g}"
        )
    _validate_capacity(capacity)


def format_count(count: float) -> str:
    """Format `count` with 4 significant digits below 1,000, as an integer below 1e12, and with 3 digits above."""
    if count >= 1e12:
        return f"{count:.3g}"
    return f"{count:,.0f}" if count >= 1000 else f"{count:.4g}"


def format_count_from_log(log_count: float) -> str:
    """Format exp(`log_count`), which may be too large for a float."""
    return format_count(math.exp(log_count)) if log_count < MAX_EXP_ARGUMENT else f"10^{log_count / math.log(10):.6g}"


def _validate_capacity(capacity: float) -> None:
    if not 0 < capacity <= 1:
        raise InputError(f"the capacity exponent gamma (--capacity) must be above 0 and at most 1, not {capacity:g}")


def _validate_network(agents: int, gap: float) -> None:
    if agents < 1:
        raise InputError(f"there must be at least 1 agent, not {agents}")
    _validate_gap(gap)


def _validate_gap(gap: float) -> None:
    if not 0 < gap <= 1:
        raise InputError(f"the spectral gap must be above 0 and at most 1, not {gap:g}")


def _validate_samples_per_agent(samples_per_agent: float) -> None:
    if not 1 <= samples_per_agent <= 1e100:
        raise InputError(f"the samples per agent must be from 1 to 1e100, not {samples_per_agent}")


def is_greater_or_close(left: float, right: float) -> bool:
    """Return whether `left` >= `right`, within `RELATIVE_TOLERANCE`."""
    return left >= right or math.isclose(left, right, rel_tol=RELATIVE_TOLERANCE)


def _compute_next_integer(value: float) -> int:
    """Return the smallest integer strictly greater than `value`, allowing for rounding error.

    For example, 1000^(1/3) evaluates to 9.999999999999998 and must still give 11.
    """
    nearest = round(value)
    return (nearest if math.isclose(value, nearest, rel_tol=RELATIVE_TOLERANCE) else math.floor(value)) + 1
