"""The sparse eigenvalue solver, compared with dense eigenvalues and closed forms."""

import math

import networkx as nx
import numpy as np
import pytest

from dgd_mpi.graphs import TOPOLOGIES
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.graphs.spectrum import MAX_DENSE_AGENT_COUNT

from support.graph_files import write_graph_file


@pytest.mark.parametrize("topology", sorted(set(TOPOLOGIES) - {"hypercube"}))
def test_sparse_eigenvalues_match_dense_eigenvalues(topology):
    matrix = gossip_matrix(topology, MAX_DENSE_AGENT_COUNT + 28)
    eigenvalues = np.linalg.eigvalsh(matrix.dense())
    expected = eigenvalues[-2], eigenvalues[0]
    assert (matrix.second_eigenvalue, matrix.smallest_eigenvalue) == pytest.approx(expected, abs=1e-11)


def test_sparse_gap_is_accurate_on_barbell_graph(tmp_path):
    barbell = nx.barbell_graph(60, 500)
    matrix = gossip_matrix(write_graph_file(tmp_path, "\n".join(nx.generate_edgelist(barbell))), len(barbell))
    assert matrix.gap == pytest.approx(1 - np.linalg.eigvalsh(matrix.dense())[-2], rel=1e-7)


@pytest.mark.parametrize(
    ("topology", "agent_count", "expected_gap"),
    [
        pytest.param("ring", 10_000, 4 / 3 * math.sin(math.pi / 10_000) ** 2, id="ring"),
        pytest.param("path", 10_000, 4 / 3 * math.sin(math.pi / 20_000) ** 2, id="path"),
        pytest.param("torus", 10_000, 4 / 5 * math.sin(math.pi / 100) ** 2, id="torus"),
        pytest.param("star", 10_000, 1 / 10_000, id="star"),
        pytest.param("hypercube", 8_192, 2 / 14, id="hypercube"),
    ],
)
def test_gap_of_large_graph_matches_closed_form(topology, agent_count, expected_gap):
    assert gossip_matrix(topology, agent_count).gap == pytest.approx(expected_gap, rel=1e-6)
