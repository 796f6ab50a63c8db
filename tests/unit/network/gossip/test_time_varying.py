"""The edges, traffic and random draws of time-varying gossip."""

import numpy as np
import pytest

from dgd_mpi.config.algorithm import GossipSettings
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.gossip import time_varying
from dgd_mpi.network.gossip.factory import create_gossip
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.utils.rng import sample_uniform_at

from support.gossip import create_simulated_gossip, get_exchange_phase
from support.method_cases import format_case_id


@pytest.mark.parametrize(
    ("keywords", "messages_per_mix", "degree"),
    [
        pytest.param({"link_failure": 0.25}, 18, 2.5, id="link-failure"),
        pytest.param({"gossip": "pairwise"}, 8, 2, id="pairwise"),  # a ring's edge is matched with probability 1/3
        pytest.param({"gossip": "exponential"}, 12, 2, id="exponential"),
        pytest.param({"local_steps": 4}, 6, 1.5, id="local-steps"),
    ],
)
def test_mix_sends_messages_only_on_active_edges(keywords, messages_per_mix, degree):
    gossip = create_simulated_gossip("ring", 12, **keywords)
    graph_mask = gossip.network.matrix.dense() != 0
    message_count = 0
    for _ in range(200):
        applied_matrix = gossip.mix(np.eye(12))
        assert applied_matrix.min() >= 0
        assert not applied_matrix[~graph_mask].any()
        message_count += np.count_nonzero(applied_matrix) - 12
    exchange_phase = get_exchange_phase(gossip)
    assert (exchange_phase.message_count, exchange_phase.byte_count) == (message_count, message_count * 12 * 8)
    assert message_count / 200 == pytest.approx(messages_per_mix, rel=0.05)
    assert gossip.degree == degree


def test_exponential_gossip_averages_exactly_in_log_n_steps():
    gossip = create_simulated_gossip("exponential", 16, gossip="exponential")
    values = np.eye(16)
    for _ in range(4):
        values = gossip.mix(values)
    assert np.array_equal(values, np.full((16, 16), 1 / 16))


@pytest.mark.parametrize("keywords", [{"gossip": "pairwise"}, {"link_failure": 0.5}], ids=format_case_id)
def test_single_agent_samples_only_nearby_edges(monkeypatch, keywords):
    global_gossip = create_simulated_gossip("ring", 1000, **keywords)
    expected_masks = [global_gossip.select_active_edges().receive_mask[14:16].tolist() for _ in range(10)]

    local_network = Simulator(gossip_matrix("ring", 1000))
    local_network.agents = range(7, 8)
    local_gossip = create_gossip(local_network, GossipSettings(**keywords), 0)
    sample_counts = []

    def record_sample_count(seed, stream_name, iteration, indices):
        sample_counts.append(len(indices))
        return sample_uniform_at(seed, stream_name, iteration, indices)

    monkeypatch.setattr(time_varying, "sample_uniform_at", record_sample_count)
    assert [local_gossip.select_active_edges().receive_mask.tolist() for _ in range(10)] == expected_masks
    assert max(sample_counts) <= 6
