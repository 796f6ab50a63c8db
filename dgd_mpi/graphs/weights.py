"""Weight rules for symmetric gossip matrices.

Each rule takes a connected `Graph` and returns P[u, v] for every row of `graph.edges`, with shape (edge_count,).
The diagonal of P follows from the requirement that each row sums to 1.
"""

from collections.abc import Callable

import numpy as np

from dgd_mpi.graphs.fastest_mixing import solve_fastest_mixing
from dgd_mpi.graphs.matrix import Graph
from dgd_mpi.graphs.spectrum import compute_extreme_eigenvalues
from dgd_mpi.utils.arrays import Array


def compute_metropolis_weights(graph: Graph) -> Array:
    """Return 1 / (1 + max(deg(u), deg(v))) for each edge (u, v) of `graph`."""
    return 1 / (1 + graph.neighbour_counts[graph.edges].max(axis=1))


def compute_max_degree_weights(graph: Graph) -> Array:
    """Return 1 / (1 + the maximum degree of `graph`) for every edge."""
    return np.full(len(graph.edges), 1 / (1 + graph.neighbour_counts.max()))


def compute_lazy_weights(graph: Graph) -> Array:
    """Return the edge weights of (I + M) / 2, which has no negative eigenvalue. M is the Metropolis matrix."""
    return compute_metropolis_weights(graph) / 2


def compute_best_constant_weights(graph: Graph) -> Array:
    """Return the uniform edge weights that minimise sigma2 on `graph`, for which lambda_2 = -lambda_n."""
    weights = compute_max_degree_weights(graph)
    second_eigenvalue, smallest_eigenvalue = compute_extreme_eigenvalues(graph, weights)
    return weights * 2 / ((1 - second_eigenvalue) + (1 - smallest_eigenvalue))


def compute_fastest_mixing_weights(graph: Graph) -> Array:
    """Return the symmetric edge weights that minimise sigma2 on `graph`."""
    weights = compute_metropolis_weights(graph)
    # On a complete graph the Metropolis weights already give sigma2 = 0.
    is_complete = len(graph.edges) == graph.agent_count * (graph.agent_count - 1) // 2
    return weights if is_complete else solve_fastest_mixing(graph, initial_weights=weights)


WEIGHT_FUNCTIONS: dict[str, Callable[[Graph], Array]] = {
    "metropolis": compute_metropolis_weights,
    "max-degree": compute_max_degree_weights,
    "lazy": compute_lazy_weights,
    "best-constant": compute_best_constant_weights,
    "fastest": compute_fastest_mixing_weights,
}
