"""The extreme eigenvalues lambda_2 and lambda_n of a gossip matrix, which determine its mixing rate."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.graphs.matrix import Graph
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

MAX_DENSE_AGENT_COUNT = 512
RESIDUAL_TOLERANCE = 1e-10  # bounds an eigenvalue's error, which is usually closer to the square of the residual
MAX_LANCZOS_STEPS_PER_AGENT = 10  # exact arithmetic would need at most 1
MIN_CONVERGENCE_CHECK_INTERVAL = 16  # in Lanczos steps


def compute_extreme_eigenvalues(graph: Graph, edge_weights: Array) -> tuple[float, float]:
    """Return (lambda_2, lambda_n): the largest and smallest eigenvalues of P on the vectors that sum to zero.

    Args:
        graph: The sparsity pattern of P.
        edge_weights: P[u, v] for each edge, with shape (edge_count,).

    Raises:
        InputError: The Lanczos iteration does not converge.
    """
    if graph.agent_count == 1:
        return 0.0, 0.0
    if graph.agent_count <= MAX_DENSE_AGENT_COUNT:
        largest, smallest = _compute_dense_extremes(graph.to_dense_matrix(edge_weights))
    else:
        largest, smallest = _compute_sparse_extremes(graph.to_sparse_matrix(edge_weights), graph.name)
    # Remove rounding error, so that exact averaging has sigma2 = 0.
    return (0.0, 0.0) if max(abs(largest), abs(smallest)) < 1e-12 else (largest, smallest)


def _compute_dense_extremes(matrix: Array) -> tuple[float, float]:
    eigenvalues = np.linalg.eigvalsh(matrix)
    nontrivial_eigenvalues = np.delete(eigenvalues, np.abs(eigenvalues - 1).argmin())  # the constant vector's is 1
    return float(nontrivial_eigenvalues[-1]), float(nontrivial_eigenvalues[0])


def _compute_sparse_extremes(matrix: Any, graph_name: str) -> tuple[float, float]:
    """Return (lambda_2, lambda_n) by the Lanczos method, without restarts or reorthogonalisation.

    SciPy's `eigsh` restarts, so it stalls on a long ring, whose extreme eigenvalues are 1e-7 apart. Its shift-invert
    mode avoids that, but suffers fill-in on an expander. The three-term recurrence handles both in O(n) memory. Loss
    of orthogonality only duplicates converged eigenvalues, and does not change the extreme ones.
    """
    from scipy.linalg import eigh_tridiagonal

    diagonal: list[float] = []
    off_diagonal: list[float] = []
    converged_eigenvalues: dict[str, float] = {}
    next_check_step = MIN_CONVERGENCE_CHECK_INTERVAL
    for step_count, (alpha, beta) in enumerate(_iterate_lanczos(matrix), 1):
        diagonal.append(alpha)
        if step_count == next_check_step or beta <= RESIDUAL_TOLERANCE:
            next_check_step = step_count + MIN_CONVERGENCE_CHECK_INTERVAL + step_count // 16
            for extreme, index in (("largest", step_count - 1), ("smallest", 0)):
                if extreme not in converged_eigenvalues:
                    ritz_values, eigenvectors = eigh_tridiagonal(
                        diagonal, off_diagonal, select="i", select_range=(index, index)
                    )
                    if beta * abs(eigenvectors[-1, 0]) <= RESIDUAL_TOLERANCE:
                        converged_eigenvalues[extreme] = float(ritz_values[0])
            if len(converged_eigenvalues) == 2:
                return converged_eigenvalues["largest"], converged_eigenvalues["smallest"]
        off_diagonal.append(beta)
    raise InputError(
        f"{graph_name}: the gossip matrix mixes too slowly to compute its spectral gap; add edges to the graph"
    )


def _iterate_lanczos(matrix: Any) -> Iterator[tuple[float, float]]:
    """Yield the diagonal and off-diagonal entries of the tridiagonal form of P on the vectors that sum to zero."""
    agent_count = matrix.shape[0]
    vector = create_rng(0, "lanczos").standard_normal(agent_count)
    vector -= vector.mean()
    vector /= np.linalg.norm(vector)
    previous_vector = np.zeros(agent_count)
    beta = 0.0
    for _ in range(MAX_LANCZOS_STEPS_PER_AGENT * agent_count):
        residual = matrix @ vector
        residual -= beta * previous_vector
        alpha = float(residual @ vector)
        residual -= alpha * vector
        residual -= residual.mean()
        beta = float(np.linalg.norm(residual))
        yield alpha, beta
        previous_vector, vector = vector, residual / beta
