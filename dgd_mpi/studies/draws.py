"""Random datasets ("draws") of the synthetic problem, and simulated runs of the package's methods on them."""

from argparse import Namespace
from dataclasses import dataclass

import numpy as np

from dgd_mpi.data.synthetic import Synthetic
from dgd_mpi.errors import InputError
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.methods import METHODS, Method
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.network.host_info import get_local_host_info
from dgd_mpi.network.memory import validate_available_memory
from dgd_mpi.network.simulator import create_single_agent_network
from dgd_mpi.objectives.risk import GramRisk, Objective, Risk
from dgd_mpi.theory.tuning import Tuning, theorem1, validate_exponents
from dgd_mpi.training.loop import run_iterations
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.formatting import format_quantity

DGD_METHOD = METHODS["dgd"]()
MIN_DIMENSION = 64
DIMENSION_SAFETY_FACTOR = 4  # the default dimension divided by the effective dimension
MAX_ITERATIONS = 2_000_000


def create_problem(source: float, capacity: float, max_row_count: int, dimension: int | None) -> Synthetic:
    """Create the synthetic problem of a study.

    Args:
        source: The source exponent r.
        capacity: The capacity exponent gamma.
        max_row_count: The largest total number of rows N in the study.
        dimension: The number of features. None selects a multiple of the effective dimension N^(gamma/(2r+gamma));
            with no more features than that, the rate would be the parametric 1/N.
    """
    validate_exponents(source, capacity)
    effective_dimension = max_row_count ** (capacity / (2 * source + capacity))
    default_dimension = max(MIN_DIMENSION, round(DIMENSION_SAFETY_FACTOR * effective_dimension))
    return Synthetic(dimension or default_dimension, source, capacity)


def create_problem_from_flags(flags: Namespace) -> Synthetic:
    """Create the synthetic problem for `flags`, which hold one agent count and one or more sample counts."""
    max_row_count = flags.agents * int(np.max(flags.samples_per_agent))
    return create_problem(flags.source, flags.capacity, max_row_count, flags.n_features)


def compute_theorem_tuning(problem: Synthetic, matrix: GossipMatrix, samples_per_agent: int) -> Tuning:
    """Return Theorem 1's tuning for `problem` on the network of `matrix`, with `samples_per_agent` rows per agent.

    Raises:
        InputError: The tuning has more than `MAX_ITERATIONS` iterations.
    """
    tuning = theorem1(
        matrix.agent_count, samples_per_agent, matrix.gap, problem.source, problem.capacity, problem.kappa_squared
    )
    if tuning.iterations > MAX_ITERATIONS:
        raise InputError(
            f"Theorem 1 requires {tuning.iterations:,} iterations for each run, and a study's limit is "
            f"{MAX_ITERATIONS:,}; use fewer --agents or a better connected --topology"
        )
    return tuning


def run_method(
    risk: Risk, gossip: Gossip, step_size: float, iteration_count: int, method: Method = DGD_METHOD
) -> Array:
    """Minimise `risk` with `method` from w = 0, for `iteration_count` iterations of a constant `step_size`.

    Returns:
        The final iterate of every agent, with shape (agent_count, target_count, feature_count).
    """
    initial_state = method.init(risk.create_zero_iterates(), risk, gossip)
    state, _ = run_iterations(method, initial_state, risk, gossip, step_size, 0, 0, iteration_count)
    return method.output(state, risk, gossip)


def _require_draw_memory(feature_count: int, gram_matrix_count: int, samples_per_agent: int) -> None:
    """Raise `InputError` unless there is memory for all Gram matrices and for the rows of one agent."""
    required_bytes = 8 * feature_count * (gram_matrix_count * feature_count + 3 * samples_per_agent)
    remedy = "Lower --agents, --samples-per-agent or --n-features"
    validate_available_memory([required_bytes], [get_local_host_info()], "the synthetic rows", remedy)


@dataclass(frozen=True, eq=False)
class Draw:
    """The sufficient statistics of one synthetic dataset. The rows are those that `train` samples for the same seed.

    Attributes:
        problem: The distribution of the rows.
        local_risk: The empirical risk of each agent.
        pooled_risk: The empirical risk of a single machine that holds all rows.
    """

    problem: Synthetic
    local_risk: GramRisk
    pooled_risk: GramRisk

    @classmethod
    def of(cls, problem: Synthetic, agents: int, samples: int, seed: int) -> "Draw":
        """Sample a dataset.

        Args:
            problem: The distribution of the rows.
            agents: The number of agents.
            samples: The number of rows of each agent.
            seed: The random seed.
        """
        feature_count = problem.dimension
        _require_draw_memory(feature_count, agents, samples)
        gram_matrices = np.empty((agents, feature_count, feature_count))
        cross_products = np.empty((agents, 1, feature_count))
        target_square_sums = np.empty((agents, 1))
        for agent_index in range(agents):
            inputs, targets = problem.sample_rows(samples, seed, agent_index)
            gram_matrices[agent_index] = inputs.T @ inputs
            cross_products[agent_index] = targets @ inputs
            target_square_sums[agent_index] = targets @ targets
        row_count = agents * samples
        local_statistics = gram_matrices, cross_products, target_square_sums
        pooled_statistics = (statistic.sum(axis=0, keepdims=True) for statistic in local_statistics)
        local_risk = GramRisk(Objective(agents, row_count), [samples] * agents, *local_statistics)
        pooled_risk = GramRisk(Objective(1, row_count), [row_count], *pooled_statistics)
        return cls(problem, local_risk, pooled_risk)

    def compute_worst_agent_risk(
        self, gossip: Gossip, step_size: float, iteration_count: int, method: Method = DGD_METHOD
    ) -> float:
        """Return the largest excess risk of any agent after a run. The arguments are as for `run_method`."""
        iterates = run_method(self.local_risk, gossip, step_size, iteration_count, method)
        return float(self.problem.compute_excess_risk(iterates).max())

    def compute_single_machine_risk(self, tuning: Tuning) -> float:
        """Return the excess risk of gradient descent on all rows, with the single-machine values of `tuning`."""
        gossip = Gossip(create_single_agent_network())
        iterates = run_method(
            self.pooled_risk, gossip, tuning.single_machine_step_size, tuning.single_machine_iterations
        )
        return float(self.problem.compute_excess_risk(iterates)[0])


def sample_draws(flags: Namespace, problem: Synthetic, samples_per_agent: int) -> list[Draw]:
    """Sample one dataset of `problem` for each repeat in `flags`, with `samples_per_agent` rows per agent."""
    _require_draw_memory(problem.dimension, flags.agents * flags.repeats, samples_per_agent)
    seeds = range(flags.seed, flags.seed + flags.repeats)
    return [Draw.of(problem, flags.agents, samples_per_agent, seed) for seed in seeds]


def format_study_setup(flags: Namespace, problem: Synthetic) -> str:
    """Format the agent and repeat counts of `flags` and the parameters of `problem` as one line."""
    exponents = f"r = {problem.source:g}, gamma = {problem.capacity:g}"
    repeats = format_quantity(flags.repeats, "repeat")
    return f"{flags.agents:,} simulated agents, {exponents}, dimension {problem.dimension}, {repeats}"
