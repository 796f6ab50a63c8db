"""Masks and encryption hide each agent's values from the agents that relay its messages."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chisquare

from dgd_mpi.errors import MalformedMessageError
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.privacy.secure_aggregation.keys import list_mask_peers
from dgd_mpi.privacy.secure_aggregation.summation import MAX_EXACT_ENTRY_COUNT

from support.datasets import sample_normal
from support.recorded_network import MASKED_GRAPHS, create_recorded_network

PURPOSE = Purpose.COLUMN_MOMENTS  # any purpose that is summed with full precision


def assert_bytes_uniform(message):
    """Assert that each of the 8 bytes of a word is uniform. The false-positive rate is below 1e-8."""
    for byte_values in np.frombuffer(message, np.uint8).reshape(-1, 8).T:
        assert chisquare(np.bincount(byte_values, minlength=256)).pvalue > 1e-9


@pytest.mark.parametrize("entry_count", [MAX_EXACT_ENTRY_COUNT, 5000])
@pytest.mark.parametrize(("topology", "agent_count"), MASKED_GRAPHS)
def test_repeated_sums_use_independent_uniform_masks(topology, agent_count, entry_count):
    network = create_recorded_network(topology, agent_count)
    for _ in range(4):
        network.aggregator.allreduce_sum(PURPOSE, np.ones((agent_count, entry_count)))
    for agent in range(1, agent_count):
        sent_words = [
            message.view(np.int64)
            for sender, message in network.message_hook.list_upward_messages()
            if sender == agent and len(message) > 1000
        ]
        assert_bytes_uniform(np.concatenate(sent_words))
        assert_bytes_uniform(np.diff(sent_words, axis=0))


def test_masked_integers_are_uniform():
    network = create_recorded_network("path", 3)
    network.aggregator.allreduce_integer_sum(PURPOSE, np.ones((3, 20_000), np.int32))
    for _, message in network.message_hook.list_upward_messages():
        assert_bytes_uniform(message)


def test_uniformity_check_detects_unmasked_message(monkeypatch):
    monkeypatch.setattr("dgd_mpi.privacy.secure_aggregation.keys.list_mask_peers", lambda *_: [])
    network = create_recorded_network("path", 3)
    network.aggregator.reduce_sum(Purpose.FEATURE_MOMENTS, sample_normal(3, 5000))
    with pytest.raises(AssertionError):
        assert_bytes_uniform(network.message_hook.list_upward_messages()[-1][1])


@pytest.mark.parametrize(("topology", "agent_count"), MASKED_GRAPHS)
def test_receiver_cannot_unmask_partial_sum_with_its_keys(topology, agent_count):
    """All summands are zero, so a message that is successfully unmasked would contain zeros."""
    network = create_recorded_network(topology, agent_count)
    words = np.zeros((agent_count, 4096), np.int64)
    masks = {}
    for agent, keys in enumerate(network.aggregator.ensure_keys()):
        peers = list_mask_peers(agent, agent_count)
        for peer, (is_added, mask) in zip(peers, keys._generate_masks(words[0]), strict=True):
            masks[agent, peer] = mask * (1 if is_added else -1)
            words[agent] += masks[agent, peer]
    assert not network.reduce_buffer(words, np.add).any()

    for sender, receiver, message in network.message_hook.records:
        if (topology, receiver) == ("path", 0):
            continue  # the root has one subtree, whose sum is the result minus the root's summand
        known_masks = [masks[receiver, peer] for peer in list_mask_peers(receiver, agent_count)]
        for selection in itertools.product([0, 1], repeat=len(known_masks)):
            assert (message + np.dot(selection, known_masks)).all(), sender


@pytest.mark.parametrize("agent_count", [3, 4, 5, 6, 9, 16])
def test_mask_peer_graph_is_4_connected(agent_count):
    graph = nx.Graph((agent, peer) for agent in range(agent_count) for peer in list_mask_peers(agent, agent_count))
    assert nx.node_connectivity(graph) == min(4, agent_count - 1)


def test_mask_peer_count_is_constant_in_large_network():
    assert len(list_mask_peers(500, 1024)) == 4


def test_new_keys_change_messages_but_not_sum():
    summands = sample_normal(4, 500)
    networks = [create_recorded_network("path", 4) for _ in range(2)]
    first_sum, second_sum = (network.aggregator.allreduce_sum(PURPOSE, summands) for network in networks)
    assert first_sum.tobytes() == second_sum.tobytes()
    first_messages, second_messages = (network.message_hook.list_upward_messages() for network in networks)
    for (_, first_message), (_, second_message) in zip(first_messages, second_messages, strict=True):
        assert (first_message.view(np.int64) != second_message.view(np.int64)).all()


def observe_sum_with_large_summand(large_agent):
    """Return the sizes of the messages to the root, and the contents of the messages from it."""
    network = create_recorded_network("star", 5)
    summands = np.ones((5, 200))
    summands[large_agent] = 1e9
    network.aggregator.reduce_sum(Purpose.FEATURE_MOMENTS, summands)
    upward_sizes = [message.nbytes for _, message in network.message_hook.list_upward_messages()]
    return upward_sizes, [message.tolist() for sender, _, message in network.message_hook.records if sender == 0]


def test_scale_does_not_reveal_agent_with_largest_summand():
    observations = [observe_sum_with_large_summand(agent) for agent in (1, 4, 0)]
    assert observations[0] == observations[1] == observations[2]
    # The root broadcasts only an exponent: 2^30 bounds the sum of the magnitudes, and a word has 62 value bits.
    assert observations[0][1] == [[30 - 62]] * 4


@pytest.mark.parametrize("entry_count", [3, 300])
@pytest.mark.parametrize(("topology", "agent_count"), MASKED_GRAPHS)
def test_messages_contain_no_summand_or_partial_sum(topology, agent_count, entry_count):
    network = create_recorded_network(topology, agent_count)
    summands = sample_normal(agent_count, entry_count)
    global_sum = network.aggregator.allreduce_sum(PURPOSE, summands)
    assert network.message_hook.contains_bytes(global_sum[0].tobytes())
    partial_sums = np.cumsum(summands[::-1], axis=0)[:-1]
    for secret in np.vstack([summands, partial_sums])[:, :3].ravel():
        assert not network.message_hook.contains_bytes(secret.tobytes())


@pytest.mark.parametrize(("topology", "agent_count"), [("path", 2), *MASKED_GRAPHS])
def test_gather_scatter_send_ciphertext_along_path_to_root(topology, agent_count):
    network = create_recorded_network(topology, agent_count)
    values = [f"the secret of agent {agent}" for agent in range(agent_count)]
    assert network.aggregator.gather(PURPOSE, values) == values
    assert network.aggregator.scatter(PURPOSE, values) == values
    assert not network.message_hook.contains_bytes(b"secret")
    for sender, receiver, values_by_agent in network.message_hook.records:
        child = max(sender, receiver)
        assert sorted(values_by_agent) == (list(range(child, agent_count)) if topology == "path" else [child])

    network.aggregator.allgather(PURPOSE, values)  # a positive control: allgather sends plaintext
    assert network.message_hook.contains_bytes(b"secret")


def test_relaying_agent_cannot_decrypt_message():
    network = create_recorded_network("path", 3)
    network.aggregator.gather(PURPOSE, "abc")
    root_keys, relay_keys, _ = network.aggregator.ensure_keys()
    _, _, ciphertext_by_agent = network.message_hook.records[0]
    assert root_keys.decrypt_message(ciphertext_by_agent[2], 2) == "c"
    with pytest.raises(MalformedMessageError, match="authentication tag"):
        relay_keys.decrypt_message(ciphertext_by_agent[2], 0)
