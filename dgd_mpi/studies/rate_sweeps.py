"""The sequences of network sizes, and the problem, on which the `rates` study fits a slope."""

import math
from argparse import Namespace
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.data.synthetic import Synthetic
from dgd_mpi.errors import InputError
from dgd_mpi.graphs import MAX_AGENT_COUNT
from dgd_mpi.studies.draws import create_problem
from dgd_mpi.studies.flags import MAX_SAMPLES
from dgd_mpi.studies.results import validate_slope_sizes
from dgd_mpi.theory.tuning import compute_samples_exponent, validate_exponents

DEFAULT_SAMPLE_COUNTS = [64, 256, 1024, 4096, 16384]

SweepSizes = list[tuple[int, int]]


@dataclass(frozen=True)
class RateSweep:
    """The points of one curve of excess risk against N = nm.

    Attributes:
        name: The constraint that holds along the sweep, such as "m = 1,024".
        problem: The distribution of the rows.
        sizes: The (agent count n, rows per agent m) pairs, in ascending order of nm.
    """

    name: str
    problem: Synthetic
    sizes: SweepSizes


def _build_explicit_sizes(agent_counts: list[int], sample_counts: list[int]) -> dict[str, SweepSizes]:
    """Return one sweep over m if there is a single agent count, and otherwise one sweep over n for each m."""
    if len(agent_counts) == 1:
        (n,) = agent_counts
        return {f"n = {n:,}": [(n, m) for m in validate_slope_sizes(sample_counts, "--samples-per-agent")]}
    return {f"m = {m:,}": [(n, m) for n in agent_counts] for m in sorted(set(sample_counts))}


def _build_theorem_sizes(agent_counts: list[int], source: float, capacity: float) -> dict[str, SweepSizes]:
    """Return a sweep with the smallest m that Theorem 1 allows, and one with the same nm but m fixed at the first."""
    exponent = compute_samples_exponent(source, capacity)
    if exponent * math.log(agent_counts[-1]) > math.log(MAX_SAMPLES):
        requirement = f"m >= n^{exponent:.3g}, over {MAX_SAMPLES:,}" if exponent < math.inf else "2r + gamma > 2"
        raise InputError(
            f"at r = {source:g} and gamma = {capacity:g}, Theorem 1 needs {requirement}; give fewer --agents or other "
            "--exponents, or give --samples-per-agent to run outside the theorem's conditions"
        )
    theorem_sizes = [(n, math.ceil(n**exponent)) for n in agent_counts]
    fixed_sample_count = theorem_sizes[0][1]
    fixed_sample_sizes = [(round(n * m / fixed_sample_count), fixed_sample_count) for n, m in theorem_sizes]
    if fixed_sample_sizes[-1][0] > MAX_AGENT_COUNT:
        raise InputError(
            f"--agents {agent_counts[0]} and {agent_counts[-1]} are too far apart: with m fixed at "
            f"{fixed_sample_count:,}, the last point needs over {MAX_AGENT_COUNT:,} agents"
        )
    return {f"m = n^{exponent:.3g}": theorem_sizes, f"m = {fixed_sample_count:,}": fixed_sample_sizes}


def _compute_balancing_noise(problem: Synthetic, row_count: int) -> float:
    """Return the noise level at which a single machine's variance equals its squared bias at Theorem 1's t.

    The theorem omits constants. With much less noise it stops so early that the bias dominates, and neither the number
    of rows nor gossip affects the risk.
    """
    step_sum = row_count ** (1 / (2 * problem.source + problem.capacity)) / problem.kappa_squared
    filter_factors = 1 - np.exp(-step_sum * problem.spectrum)  # the spectral filter of gradient flow
    squared_bias = problem.compute_excess_risk(filter_factors * problem.true_weights)
    return math.sqrt(squared_bias * row_count / np.square(filter_factors).sum())


def build_rate_sweeps(flags: Namespace, source: float, capacity: float) -> list[RateSweep]:
    """Return the sweeps that `flags` describe, for the problem with the exponents `source` and `capacity`."""
    validate_exponents(source, capacity)
    agent_counts = sorted(set(flags.agents))
    uses_theorem_sizes = len(agent_counts) > 1 and not flags.samples_per_agent
    if uses_theorem_sizes:
        sizes_by_name = _build_theorem_sizes(agent_counts, source, capacity)
    else:
        sizes_by_name = _build_explicit_sizes(agent_counts, flags.samples_per_agent or DEFAULT_SAMPLE_COUNTS)
    max_row_count = max(n * m for sizes in sizes_by_name.values() for n, m in sizes)
    problem = create_problem(source, capacity, max_row_count, flags.n_features)
    noise = flags.noise or (_compute_balancing_noise(problem, max_row_count) if uses_theorem_sizes else problem.noise)
    return [RateSweep(name, replace(problem, noise=noise), sizes) for name, sizes in sizes_by_name.items()]
