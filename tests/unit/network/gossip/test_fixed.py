"""Multi-round and Chebyshev gossip as polynomials of the gossip matrix."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev

from dgd_mpi.graphs.gossip import gossip_matrix

from support.gossip import create_simulated_gossip, get_exchange_phase


@pytest.mark.parametrize("round_count", [1, 2, 5])
@pytest.mark.parametrize("protocol", ["fixed", "chebyshev"])
def test_mix_applies_polynomial_of_gossip_matrix(protocol, round_count):
    eigenvalues, eigenvectors = np.linalg.eigh(gossip_matrix("grid", 12).dense())
    polynomial = Chebyshev.basis(round_count, domain=[eigenvalues[0], eigenvalues[-2]])
    spectrum = eigenvalues**round_count if protocol == "fixed" else polynomial(eigenvalues) / polynomial(1)

    gossip = create_simulated_gossip("grid", 12, gossip=protocol, rounds=round_count)
    np.testing.assert_allclose(gossip.mix(np.eye(12)), eigenvectors * spectrum @ eigenvectors.T, atol=1e-12)
    assert gossip.lowest <= spectrum.min() + 1e-12
    assert gossip.gap == pytest.approx(1 - np.abs(spectrum[:-1]).max())
    assert np.linalg.eigvalsh(gossip.damped_mix(np.eye(12))).min() > -1e-12


def count_exchanges_to_consensus(protocol, agent_count):
    """Return the number of exchanges after which the slowest eigenvector of a ring has decayed to 1e-4."""
    gossip = create_simulated_gossip("ring", agent_count, gossip=protocol)
    values = np.cos(2 * np.pi * np.arange(agent_count) / agent_count)[:, None]
    while np.abs(values).max() > 1e-4:
        values = gossip.mix(values)
    return get_exchange_phase(gossip).message_count / (2 * agent_count)


@pytest.mark.parametrize(("protocol", "expected_exponent"), [("fixed", 2), ("chebyshev", 1)])
def test_consensus_time_on_ring_grows_as_power_of_agent_count(protocol, expected_exponent):
    agent_counts = [16, 32, 64]
    exchange_counts = [count_exchanges_to_consensus(protocol, agent_count) for agent_count in agent_counts]
    exponent = np.polyfit(np.log(agent_counts), np.log(exchange_counts), 1)[0]
    assert exponent == pytest.approx(expected_exponent, abs=0.15)
