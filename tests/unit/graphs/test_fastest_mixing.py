"""The fastest-mixing weights, compared with known optima and a derivative-free search."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize

from dgd_mpi.graphs.gossip import gossip_matrix


@pytest.mark.parametrize(
    ("topology", "agent_count", "optimal_sigma2"),
    [("path", 20, math.cos(math.pi / 20)), ("star", 9, 8 / 10), ("hypercube", 32, 4 / 6), ("complete", 200, 0)],
    ids=["path", "star", "hypercube", "complete"],
)
def test_fastest_weights_reach_known_optimum(topology, agent_count, optimal_sigma2):
    assert gossip_matrix(topology, agent_count, "fastest").sigma2 == pytest.approx(optimal_sigma2, abs=2e-7)


def test_fastest_weights_are_not_improved_by_nelder_mead():
    matrix = gossip_matrix("grid", 6, "fastest")
    search_result = minimize(
        lambda weights: np.linalg.norm(matrix.graph.to_dense_matrix(weights) - 1 / 6, 2),
        matrix.edge_weights,
        method="Nelder-Mead",
        options={"xatol": 1e-9, "fatol": 1e-9},
    )
    assert matrix.sigma2 < search_result.fun + 2e-7
    assert matrix.sigma2 < gossip_matrix("grid", 6, "best-constant").sigma2 - 0.01
