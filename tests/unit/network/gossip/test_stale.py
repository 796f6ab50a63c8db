"""The step size bound and the message order of gossip with bounded staleness."""

import itertools

import numpy as np
import pytest

from dgd_mpi.network.gossip.stale import StaleGossip

from support.graphs import create_ring_network


@pytest.mark.parametrize("staleness", [1, 2, 3, 8, 64])
def test_max_step_size_satisfies_circle_criterion(staleness):
    z = np.exp(1j * np.linspace(1e-4, np.pi, 4000))
    eigenvalues = np.linspace(0, 1, 51)[:, None]
    frequency_response = (1 - z**-staleness) / ((z - 1) * (1 - eigenvalues * z**-staleness))
    assert -frequency_response.real.min() * StaleGossip(create_ring_network(4), staleness).longest_step < 0.751


def test_mix_defers_wait_by_staleness_iterations(monkeypatch):
    network = create_ring_network(4)
    events, message_indices = [], itertools.count()

    def start_mix(values):
        message_index = next(message_indices)
        events.append(("start", message_index))

        def complete_mix():
            events.append(("wait", message_index))
            return values

        return complete_mix

    monkeypatch.setattr(network, "start_mix", start_mix)
    gossip = StaleGossip(network, 2)
    for _ in range(3):
        gossip.mix(np.ones((4, 1)))
    gossip.wait_for_pending_messages()
    assert events == [("start", 0), ("start", 1), ("wait", 0), ("start", 2), ("wait", 1), ("wait", 2)]
