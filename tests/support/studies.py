"""Helpers for the tests of the studies."""

from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.network.simulator import Simulator


def create_simulated_gossip(topology, agent_count):
    return Gossip(Simulator(gossip_matrix(topology, agent_count)))


def assert_is_png(path):
    assert path.read_bytes().startswith(b"\x89PNG")
