"""The built-in topologies, compared with networkx."""

import networkx as nx
import pytest

from dgd_mpi.graphs.gossip import gossip_matrix

EXPECTED_GRAPHS = {
    ("ring", 2): nx.path_graph(2),
    ("ring", 7): nx.cycle_graph(7),
    ("path", 6): nx.path_graph(6),
    ("star", 6): nx.star_graph(5),
    ("complete", 6): nx.complete_graph(6),
    ("grid", 12): nx.cartesian_product(nx.path_graph(3), nx.path_graph(4)),
    ("grid", 7): nx.path_graph(7),
    ("torus", 4): nx.cycle_graph(4),
    ("torus", 7): nx.cycle_graph(7),
    ("torus", 12): nx.cartesian_product(nx.cycle_graph(3), nx.cycle_graph(4)),
    ("hypercube", 16): nx.hypercube_graph(4),
    ("exponential", 11): nx.circulant_graph(11, [1, 2, 4, 8]),
    ("expander", 7): nx.complete_graph(7),
}


def to_networkx(matrix):
    graph = nx.empty_graph(matrix.agent_count)
    graph.add_edges_from(matrix.graph.edges.tolist())
    return graph


@pytest.mark.parametrize(("topology", "agent_count"), EXPECTED_GRAPHS)
def test_topology_is_isomorphic_to_networkx_graph(topology, agent_count):
    assert nx.is_isomorphic(to_networkx(gossip_matrix(topology, agent_count)), EXPECTED_GRAPHS[topology, agent_count])


@pytest.mark.parametrize("agent_count", [8, 9, 33])
def test_default_topology_is_6_regular_expander(agent_count):
    graph = gossip_matrix(None, agent_count).graph
    assert graph.name == "expander"
    assert set(graph.neighbour_counts) == {6}


@pytest.mark.parametrize("topology", ["expander", "erdos-renyi", "geometric"])
def test_random_topology_depends_only_on_seed(topology):
    edges, same_seed_edges, other_seed_edges = (
        gossip_matrix(topology, 30, seed=seed).graph.edges.tolist() for seed in (3, 3, 4)
    )
    assert edges == same_seed_edges != other_seed_edges
