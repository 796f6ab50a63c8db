"""Gossip protocols on a simulated network."""

from dgd_mpi.config.algorithm import GossipSettings
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.gossip.factory import create_gossip
from dgd_mpi.network.simulator import Simulator


def create_simulated_gossip(topology, agent_count, **keywords):
    """Return the protocol that `keywords` select. Exponential gossip ignores `topology`, and uses its own graph."""
    topology = "exponential" if keywords.get("gossip") == "exponential" else topology
    return create_gossip(Simulator(gossip_matrix(topology, agent_count)), GossipSettings(**keywords), 0)


def get_exchange_phase(gossip):
    """Return the timer phase that counts the messages and bytes of `gossip`."""
    return gossip.network.timer.phases["exchange"]
