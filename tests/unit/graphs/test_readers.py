"""Reading and validating edge lists and weight matrices."""

import math

import networkx as nx
import numpy as np
import pytest

from dgd_mpi.errors import InputError
from dgd_mpi.graphs.gossip import gossip_matrix

from support.graph_files import KITE_EDGES, KITE_METROPOLIS_MATRIX, write_graph_file

KITE_EDGE_LISTS = {
    "spreadsheet": "\ufeffsource,target\r\n0,1\r\n0,2\r\n1,2\r\n2,3",
    "mixed-separators": "# sites\n\nfrom\tto\n3\t2  # the slow link\n3 2\n1, 0\n 2;1\n2 0\n1 0\n",
    "both-directions": "0 1\n1 0\n2 0\n1 2\n2 3\n3 2\n2 1\n0 2\n0 2\n",
    "networkx": "0 1 {}\n0 2 {}\n1 2 {}\n2 3 {}\n",
    "savetxt": np.array(KITE_EDGES),
}
INVALID_EDGE_LISTS = {
    "one-based": ("1 2\n2 3\n3 4\n", "line 3: there is no agent 4.*counts from 1"),
    "directed": ("0 1\n1 2\n2 3\n3 2\n", "directed graph, as it has both '2 3' and '3 2', but '0 1' without '1 0'"),
    "negative": ("0 -1\n", "line 1: there is no agent -1"),
    "string": ("0 x\n", "line 1: 'x' is not an agent"),
    "fraction": ("0 1.5\n", "line 1: '1.5' is not an agent"),
    "names": ("a b\nb c\n", "line 2: 'b' is not an agent"),
    "one-field": ("0 1\n\n2\n", "line 3: expected two agents"),
    "weighted": ("0 1 0.5\n", "line 1: .*weights go in a matrix"),
    "self-loop": ("0 1\n1 1\n", "line 2: agent 1 has a self-loop"),
    "two-components": ("0 1\n2 3\n", "agents 2, 3 are unreachable from agent 0"),
    "isolated-agent": ("0 1\n1 2\n", "agent 3 is unreachable from agent 0"),
    "empty": ("", "agents 1, 2, 3 are unreachable from agent 0"),
    "utf-16": (b"\xff\xfe0\x00", "UTF-8"),
}
INVALID_MATRICES = {
    "wrong-size": (None, 3, KITE_METROPOLIS_MATRIX, "need a 3 x 3 matrix"),
    "not-square": (None, 4, KITE_METROPOLIS_MATRIX[:3], "need a 4 x 4 matrix"),
    "too-many-agents": (None, 5_000, KITE_METROPOLIS_MATRIX, "up to 4,096 agents"),
    "nan": (None, 2, [[0.5, 0.5], [np.nan, 0.5]], r"P\[1, 0\] is nan"),
    "asymmetric": (None, 2, [[0.5, 0.5], [0.25, 0.75]], "symmetric"),
    "row-sum": (None, 2, [[0.5, 0.5], [0.5, 0.4]], "agent 1's sums to 0.9"),
    "non-edge": ("path", 4, KITE_METROPOLIS_MATRIX, r"P\[0, 2\] is 0.25, but path has no edge between those agents"),
    "disconnected": ("ring", 3, np.eye(3), "agents 1, 2 are unreachable from agent 0"),
    "bipartite": (None, 4, nx.to_numpy_array(nx.cycle_graph(4)) / 2, "bipartite"),
    "bipartite-rounded-in-text": (None, 8, nx.to_numpy_array(nx.hypercube_graph(3)) / 3, "bipartite"),
    "eigenvalue-below-range": (None, 2, [[-1, 2], [2, -1]], "smallest eigenvalue is -3"),
    "eigenvalue-above-range": (None, 2, [[2, -1], [-1, 2]], "second eigenvalue is 3"),
}


@pytest.mark.parametrize("case", KITE_EDGE_LISTS)
def test_edge_list_accepts_common_formats(tmp_path, case):
    assert gossip_matrix(write_graph_file(tmp_path, KITE_EDGE_LISTS[case]), 4).graph.edges.tolist() == KITE_EDGES


@pytest.mark.parametrize("case", INVALID_EDGE_LISTS)
def test_edge_list_error_locates_cause(tmp_path, case):
    content, message = INVALID_EDGE_LISTS[case]
    with pytest.raises(InputError, match=f"graph.txt.*{message}"):
        gossip_matrix(write_graph_file(tmp_path, content), 4)


@pytest.mark.parametrize("name", ["weights.npy", "weights.csv"])
@pytest.mark.parametrize("topology", [None, "complete"])
def test_matrix_file_keeps_only_non_zero_edges(tmp_path, name, topology):
    matrix = gossip_matrix(topology, 4, write_graph_file(tmp_path, KITE_METROPOLIS_MATRIX, name))
    assert matrix.graph.edges.tolist() == KITE_EDGES
    assert matrix.dense() == pytest.approx(KITE_METROPOLIS_MATRIX, abs=2e-6)
    assert matrix.dense().sum(axis=1) == pytest.approx(1, abs=1e-15)


def test_matrix_file_degree_excludes_zero_diagonal(tmp_path):
    matrix = gossip_matrix(None, 5, write_graph_file(tmp_path, nx.to_numpy_array(nx.cycle_graph(5)) / 2))
    assert (matrix.degree, matrix.sigma2) == (2, pytest.approx(math.cos(math.pi / 5)))


@pytest.mark.parametrize("name", ["weights.npy", "weights.csv"])
@pytest.mark.parametrize("case", INVALID_MATRICES)
def test_matrix_file_rejects_invalid_matrix(tmp_path, name, case):
    topology, agent_count, matrix, message = INVALID_MATRICES[case]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        gossip_matrix(topology, agent_count, write_graph_file(tmp_path, matrix, name))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        pytest.param("1/2 1/2\n1/2 1/2\n", "weights.txt", "line 1: .*1/2", id="fractions"),
        pytest.param("", "weights.txt", "2 x 2", id="empty-text"),
        pytest.param("", "weights.npy", "numpy.save", id="empty-npy"),
        pytest.param(np.full((2, 2), None), "weights.npy", "numpy.save", id="objects"),
        pytest.param(np.full((2, 2), 0.5j), "weights.npy", "real numbers", id="complex"),
    ],
)
def test_matrix_file_rejects_unreadable_content(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        gossip_matrix(None, 2, write_graph_file(tmp_path, content, name))
