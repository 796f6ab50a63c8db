"""The error decomposition of Proposition 3 and Appendix B.2, for every agent along a run of equation (3).

Four sequences are iterated with the same step sizes:

    w    the agents' iterates
    mu   gradient descent on the population risk
    xi   gradient descent on a single machine that holds all rows
    u    the network's iterates with each agent's empirical covariance replaced by the population covariance

Unrolling u gives the paper's sum over paths with Pi(T_rho), so the population covariance component of w - xi is u
minus its mean over the agents.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.network.simulator import create_single_agent_network
from dgd_mpi.objectives.risk import Objective, Risk
from dgd_mpi.studies.draws import DGD_METHOD, Draw
from dgd_mpi.training.loop import find_next_evaluation_step, run_iterations
from dgd_mpi.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ErrorTerms:
    """The error terms at one iteration, as squared L2 norms under the input distribution.

    f is the true regression function. Arrays have one entry for each agent, with shape (agent_count, 1).

    Attributes:
        iteration: The number of completed iterations.
        excess_risk: |w - f|^2.
        squared_bias: |mu - f|^2.
        sample_variance: |xi - mu|^2.
        network_error: |w - xi|^2, which is at most 2 * (`population_covariance` + `residual`).
        population_covariance: The component of the network error of order 1/m.
        residual: The component of the network error of order 1/m^2.
    """

    iteration: int
    excess_risk: Array
    squared_bias: float
    sample_variance: float
    network_error: Array
    population_covariance: Array
    residual: Array

    @property
    def bound(self) -> Array:
        """Proposition 3's bound on each agent's excess risk."""
        return 2 * self.squared_bias + 4 * self.sample_variance + 4 * self.network_error


class _PopulationCovarianceRisk(Risk):
    """Quadratic risks whose Hessian is diag(`spectrum`) and whose gradients at `centre` are `centre_gradients`."""

    def __init__(self, spectrum: Array, centre: Array, centre_gradients: Array) -> None:
        agent_count = len(centre_gradients)
        super().__init__(Objective(agent_count, agent_count), [1] * agent_count, 1, len(spectrum))
        self.spectrum = spectrum
        self.centre = centre
        self.centre_gradients = centre_gradients

    def curvature(self, directions: Array) -> Array:
        return self.spectrum * directions

    def gradient(self, w: Array) -> Array:
        return self.curvature(w - self.centre) + self.centre_gradients

    def sum_squared_errors(self, w: Array) -> Array:
        raise NotImplementedError("a population risk has no rows")


def error_terms(
    draw: Draw, gossip: Gossip, step_size: float, iterations: int, decay: float = 0.0, growth: float = 1.3
) -> Iterator[ErrorTerms]:
    """Run equation (3), and yield the error terms at geometrically spaced iterations and at the last.

    Args:
        draw: The dataset.
        gossip: The mixing operator of a simulated network with the agents of `draw`.
        step_size: The step size of the first iteration.
        iterations: The number of iterations.
        decay: Iteration t has the step size `step_size` * t^-decay.
        growth: The ratio between consecutive evaluation steps.
    """
    problem, local_risk, pooled_risk = draw.problem, draw.local_risk, draw.pooled_risk
    single_agent_gossip = Gossip(create_single_agent_network())
    w = local_risk.create_zero_iterates()
    u = local_risk.create_zero_iterates()
    xi = pooled_risk.create_zero_iterates()
    mu = pooled_risk.create_zero_iterates()
    population_risk = _PopulationCovarianceRisk(
        problem.spectrum, problem.true_weights, pooled_risk.create_zero_iterates()
    )
    linearised_risk = _PopulationCovarianceRisk(problem.spectrum, mu, local_risk.create_zero_iterates())

    def take_step(iterates: Array, risk: Risk, mixer: Gossip, iteration: int) -> Array:
        state, _ = run_iterations(DGD_METHOD, {"w": iterates}, risk, mixer, step_size, decay, iteration - 1, iteration)
        return state["w"]

    def compute_squared_norm(difference: Array) -> Array:
        return difference**2 @ problem.spectrum

    next_evaluation_step = 1
    for iteration in range(1, iterations + 1):
        linearised_risk.centre = mu
        linearised_risk.centre_gradients = local_risk.gradient(mu.repeat(len(w), axis=0))
        w = take_step(w, local_risk, gossip, iteration)
        u = take_step(u, linearised_risk, gossip, iteration)
        xi = take_step(xi, pooled_risk, single_agent_gossip, iteration)
        mu = take_step(mu, population_risk, single_agent_gossip, iteration)
        if iteration == next_evaluation_step:
            covariance_component = u - u.mean(axis=0)
            yield ErrorTerms(
                iteration=iteration,
                excess_risk=problem.compute_excess_risk(w),
                squared_bias=float(problem.compute_excess_risk(mu)[0]),
                sample_variance=float(compute_squared_norm(xi - mu)[0]),
                network_error=compute_squared_norm(w - xi),
                population_covariance=compute_squared_norm(covariance_component),
                residual=compute_squared_norm(w - xi - covariance_component),
            )
            next_evaluation_step = find_next_evaluation_step(iteration, growth, iterations)
