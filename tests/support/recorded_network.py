"""A simulator that uses the real masks and encryption, and records its messages."""

import copy
import pickle

from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.simulator import Simulator

MASKED_GRAPHS = [("path", 3), ("path", 7), ("star", 7)]  # (topology, agent_count); two agents use no masks


class MessageRecorder:
    """A `message_hook` that stores (sender, receiver, message) for every message on an edge of the spanning tree."""

    def __init__(self):
        self.records = []

    def __call__(self, sender, receiver, message):
        self.records.append((sender, receiver, copy.deepcopy(message)))

    def list_upward_messages(self):
        """Return (sender, message) for each message to a parent, which has the lower index on a path or a star."""
        return [(sender, message) for sender, receiver, message in self.records if sender > receiver]

    def contains_bytes(self, plaintext):
        return any(plaintext in pickle.dumps(message) for _, _, message in self.records)


def create_unmasked_network(topology, agent_count):
    """Return a simulator without a `message_hook`, which skips masking and encryption."""
    return Simulator(gossip_matrix(topology, agent_count))


def create_recorded_network(topology, agent_count):
    """Return a simulator whose `message_hook` is a `MessageRecorder` of all messages after the key exchange."""
    network = create_unmasked_network(topology, agent_count)
    network.message_hook = MessageRecorder()
    network.aggregator.ensure_keys()
    network.message_hook.records.clear()
    return network
