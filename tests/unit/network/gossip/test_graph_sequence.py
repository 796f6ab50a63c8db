"""Gossip on directed graphs and on graph sequences, against dense matrices."""

import numpy as np
import pytest

from dgd_mpi.config.algorithm import GossipSettings
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.graphs.time_varying import build_graph_sequence
from dgd_mpi.network.gossip.factory import create_gossip
from dgd_mpi.network.simulator import Simulator

from support.gossip import get_exchange_phase
from support.graphs import SEQUENCE_EDGES, UNBALANCED_EDGES, write_edge_file
from support.references import build_metropolis_matrix


def create_gossip_from_edges(directory, edges, **keywords):
    settings = GossipSettings(**keywords)
    path = write_edge_file(directory, edges)
    matrix = build_graph_sequence(str(path), 5, settings.directed, settings.gossip == "sequence")
    return create_gossip(Simulator(matrix), settings, 0)


def test_push_pull_applies_uniform_weights_on_directed_edges(tmp_path):
    adjacency = np.eye(5)
    for sender, receiver in UNBALANCED_EDGES:
        adjacency[receiver, sender] = 1
    gossip = create_gossip_from_edges(tmp_path, UNBALANCED_EDGES, directed=True)
    pushed, pulled = gossip.push_pull(np.eye(5), np.eye(5))
    np.testing.assert_allclose(pushed, adjacency / adjacency.sum(axis=0))
    np.testing.assert_allclose(pulled, adjacency / adjacency.sum(axis=1, keepdims=True))
    assert get_exchange_phase(gossip).message_count == len(UNBALANCED_EDGES)
    assert gossip.gap == pytest.approx(1 - np.sort(np.abs(np.linalg.eigvals(pushed)))[-2])


def test_messages_arrive_only_from_in_neighbours(tmp_path):
    gossip = create_gossip_from_edges(tmp_path, UNBALANCED_EDGES, directed=True)
    senders = [sorted(rows_by_sender) for rows_by_sender in gossip.messages(np.eye(5))]
    assert senders == [[4], [0, 2, 3], [0, 1, 4], [0], [2]]


def test_sequence_cycles_through_metropolis_matrices(tmp_path):
    gossip = create_gossip_from_edges(tmp_path, SEQUENCE_EDGES, gossip="sequence")
    for call_index in range(9):
        expected = build_metropolis_matrix([edge for step, *edge in SEQUENCE_EDGES if step == call_index % 4], 5)
        np.testing.assert_allclose(gossip.mix(np.eye(5)), expected, atol=1e-15)
        assert gossip.lowest <= np.linalg.eigvalsh(expected)[0] + 1e-12


def test_constant_sequence_has_gap_of_its_graph(tmp_path):
    edges = [(step, agent, (agent + 1) % 5) for step in range(40) for agent in range(5)]
    gossip = create_gossip_from_edges(tmp_path, edges, gossip="sequence")
    assert gossip.gap == pytest.approx(gossip_matrix("ring", 5).gap, rel=0.01)


def test_sequence_gap_accounts_for_empty_steps(tmp_path):
    edges = [(9, u, v) for u in range(5) for v in range(u)]  # the complete graph, in one step of ten
    assert create_gossip_from_edges(tmp_path, edges, gossip="sequence").gap == pytest.approx(1 / 10)
