"""Counting the exchanges that consensus takes."""

import numpy as np

from dgd_mpi.network.gossip.fixed import ChebyshevGossip
from dgd_mpi.studies.topology import CONSENSUS_TOLERANCE, count_consensus_rounds

from support.graphs import create_ring_network
from support.studies import create_simulated_gossip

SECOND_EIGENVECTOR = np.cos(2 * np.pi * np.arange(20) / 20)[:, None]  # of a ring of 20 agents


def test_count_consensus_rounds_matches_second_eigenvalue():
    eigenvalue = (1 + 2 * np.cos(2 * np.pi / 20)) / 3
    expected = np.ceil(np.log(CONSENSUS_TOLERANCE) / np.log(eigenvalue))
    assert count_consensus_rounds(create_simulated_gossip("ring", 20), SECOND_EIGENVECTOR) == expected


def test_count_consensus_rounds_counts_each_chebyshev_exchange():
    network = create_ring_network(20)
    round_count = count_consensus_rounds(ChebyshevGossip(network), SECOND_EIGENVECTOR)
    assert round_count == network.timer.phases["exchange"].message_count / 40
