"""Xiao and Boyd's fastest-mixing symmetric weights, computed by a log-barrier interior-point method.

With B the graph's signed incidence matrix, P - 11'/n is D(w) = I - 11'/n - B diag(w) B'. The semidefinite program is

    minimise s over (w, s), subject to sI - D(w) and sI + D(w) being positive definite.

SciPy has no semidefinite solver, and its smooth optimisers stall because the optimum has repeated eigenvalues.
"""

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.graphs import MAX_FASTEST_MIXING_AGENT_COUNT, MAX_FASTEST_MIXING_EDGE_COUNT
from dgd_mpi.graphs.matrix import Graph
from dgd_mpi.utils.arrays import Array

SIGMA2_TOLERANCE = 1e-7
BARRIER_STAGE_COUNT = 16
MAX_NEWTON_STEPS = 200  # for each value of the barrier parameter
NEWTON_DECREMENT_TOLERANCE = 0.1


def solve_fastest_mixing(graph: Graph, initial_weights: Array) -> Array:
    """Return the edge weights that minimise sigma2, with shape (edge_count,). Some may be negative or zero.

    Args:
        graph: A connected graph.
        initial_weights: Any edge weights with sigma2 < 1, with shape (edge_count,).

    Raises:
        InputError: The graph exceeds the size limits, or Newton's method does not converge.
    """
    agent_count, edge_count = graph.agent_count, len(graph.edges)
    if agent_count > MAX_FASTEST_MIXING_AGENT_COUNT or edge_count > MAX_FASTEST_MIXING_EDGE_COUNT:
        raise InputError(
            f"--weights fastest supports graphs of up to {MAX_FASTEST_MIXING_AGENT_COUNT} agents and "
            f"{MAX_FASTEST_MIXING_EDGE_COUNT:,} edges, but {graph.name} has {agent_count:,} agents and "
            f"{edge_count:,} edges; use best-constant"
        )
    point = np.append(initial_weights, 2.0)
    # The minimiser of the barrier problem has s within 2n / barrier_parameter of the optimum.
    for barrier_parameter in np.geomspace(agent_count, 2 * agent_count / SIGMA2_TOLERANCE, BARRIER_STAGE_COUNT):
        for _ in range(MAX_NEWTON_STEPS):
            step, decrement = _compute_newton_step(graph, point, barrier_parameter)
            point += step / (1 + decrement)  # the damped Newton step stays in the feasible set
            if decrement < NEWTON_DECREMENT_TOLERANCE:
                break
        else:
            raise InputError(f"the solver for --weights fastest did not converge on {graph.name}; use best-constant")
    weights = point[:-1]
    return np.where(np.abs(weights) < SIGMA2_TOLERANCE, 0.0, weights)


def _compute_newton_step(graph: Graph, point: Array, barrier_parameter: float) -> tuple[Array, float]:
    """Return the Newton step and the Newton decrement at `point` = (w, s).

    The objective is barrier_parameter * s - log det(sI - D) - log det(sI + D).
    """
    eigenvalues, eigenvectors = np.linalg.eigh(graph.to_dense_matrix(point[:-1]) - 1 / graph.agent_count)
    lower_agents, upper_agents = graph.edges.T
    incidence = eigenvectors[lower_agents] - eigenvectors[upper_agents]  # B' in the eigenbasis
    gradient = np.zeros(len(point))
    hessian = np.zeros((len(point), len(point)))
    gradient[-1] = barrier_parameter
    for sign in (1, -1):
        inverse_eigenvalues = 1 / (point[-1] - sign * eigenvalues)  # of sI - sign * D
        coupling = (incidence * inverse_eigenvalues) @ incidence.T
        gradient[:-1] -= sign * coupling.diagonal()
        gradient[-1] -= inverse_eigenvalues.sum()
        hessian[:-1, :-1] += coupling**2
        hessian[:-1, -1] += sign * (incidence**2 @ inverse_eigenvalues**2)
        hessian[-1, -1] += inverse_eigenvalues @ inverse_eigenvalues
    hessian[-1, :-1] = hessian[:-1, -1]
    # If the optimum is not unique the Hessian becomes singular, so add jitter that exceeds the rounding error.
    hessian[np.diag_indices_from(hessian)] *= 1 + 1e-13
    step = -np.linalg.solve(hessian, gradient)
    return step, float(np.sqrt(abs(gradient @ step)))
