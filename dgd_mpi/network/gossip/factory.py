"""Construction of the gossip protocol that the settings select."""

from dgd_mpi.config.algorithm import GossipSettings
from dgd_mpi.graphs.matrix import GraphSequence
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.compressed import Codec, CompressedGossip, Float32Codec, QuantisationCodec, TopKCodec
from dgd_mpi.network.gossip.fixed import ChebyshevGossip, Gossip, MultiRoundGossip
from dgd_mpi.network.gossip.graph_sequence import DirectedGossip, GraphSequenceGossip
from dgd_mpi.network.gossip.stale import StaleGossip
from dgd_mpi.network.gossip.time_varying import (
    LocalStepsGossip,
    OnePeerExponentialGossip,
    PairwiseGossip,
    UnreliableGossip,
)


def _create_codec(settings: GossipSettings) -> Codec:
    if settings.compress == "top-k":
        return TopKCodec(settings.top_fraction)
    if settings.compress == "float32":
        return Float32Codec()
    return QuantisationCodec(int(settings.compress.removeprefix("int")))


def _create_reliable_gossip(network: Network, settings: GossipSettings, seed: int) -> Gossip:
    if isinstance(network.matrix, GraphSequence):
        return GraphSequenceGossip(network, seed, network.matrix)
    if settings.gossip == "pairwise":
        return PairwiseGossip(network, seed)
    if settings.gossip == "exponential":
        return OnePeerExponentialGossip(network, seed)
    if settings.staleness:
        return StaleGossip(network, settings.staleness, seed)
    if settings.compress == "none":
        return Gossip(network, seed)
    return CompressedGossip(network, _create_codec(settings), seed)


def _create_single_round_gossip(network: Network, settings: GossipSettings, seed: int) -> Gossip:
    gossip, matrix = _create_reliable_gossip(network, settings, seed), network.matrix
    if settings.link_failure or settings.sit_out:
        gossip = UnreliableGossip(gossip, settings.link_failure, settings.sit_out)
    if isinstance(matrix, GraphSequence) and matrix.is_directed:
        return DirectedGossip(gossip, matrix.min_push_sum_mass)
    return gossip


def create_gossip(network: Network, settings: GossipSettings, seed: int) -> Gossip:
    """Return the protocol that `settings` select on `network`, with empty state. `seed` must be equal on all agents."""
    gossip: Gossip
    if settings.gossip == "chebyshev":
        gossip = ChebyshevGossip(network, settings.rounds, seed)
    else:
        gossip = _create_single_round_gossip(network, settings, seed)
        if settings.rounds and settings.rounds > 1:
            gossip = MultiRoundGossip(gossip, settings.rounds)
    return LocalStepsGossip(gossip, settings.local_steps) if settings.local_steps > 1 else gossip
