"""Small graphs on which a mix-up of neighbours or weights changes the result."""

import numpy as np

from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.simulator import Simulator

IRREGULAR_EDGES = [(0, 3), (1, 3), (1, 2), (1, 4), (2, 4)]  # a triangle with a tail, numbered out of order
HOPS_FROM_ROOT = [0, 2, 3, 1, 3]  # on that graph
UNBALANCED_EDGES = [(0, 3), (3, 1), (1, 2), (2, 4), (4, 0), (0, 1), (0, 2), (4, 2), (2, 1)]  # (sender, receiver)
SEQUENCE_EDGES = [(0, 0, 3), (0, 1, 2), (0, 2, 4), (1, 3, 1), (3, 4, 0), (3, 1, 4)]  # (step, u, v); none in step 2


def write_edge_file(directory, edges=IRREGULAR_EDGES):
    np.savetxt(directory / "edges.txt", edges, "%d")
    return directory / "edges.txt"


def create_ring_network(agent_count=3):
    return Simulator(gossip_matrix("ring", agent_count))
