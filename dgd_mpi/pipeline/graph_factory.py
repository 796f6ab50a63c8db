"""Construction of the communication graph and its gossip matrix from the settings."""

from dgd_mpi.config.settings import Settings
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.pipeline.settings_validation import validate_gossip_matrix_settings


def _build_gossip_matrix(settings: Settings, agent_count: int) -> GossipMatrix:
    # The imports are local, so that only the rank that builds the graph loads them.
    protocol, is_directed, topology = settings.gossip.gossip, settings.gossip.directed, settings.network.topology
    if is_directed or protocol == "sequence":
        from dgd_mpi.graphs.time_varying import build_graph_sequence

        return build_graph_sequence(topology or "exponential", agent_count, is_directed, protocol == "sequence")
    from dgd_mpi.graphs.gossip import gossip_matrix

    topology = "exponential" if protocol == "exponential" else topology
    return gossip_matrix(topology, agent_count, settings.network.weights, settings.run.seed)


def create_gossip_matrix(settings: Settings, agent_count: int) -> GossipMatrix:
    """Return the gossip matrix of `settings` for `agent_count` agents. Raise InputError if a setting rules it out."""
    matrix = _build_gossip_matrix(settings, agent_count)
    validate_gossip_matrix_settings(settings, matrix)
    return matrix
