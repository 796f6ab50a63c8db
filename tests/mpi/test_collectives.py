"""The neighbour exchange and the collective operations, with any number of ranks."""

import math

import numpy as np
import pytest

from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.mpi.world import World
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.privacy.purposes import Purpose

from support.mpi_fit import COMM, RANK, RANK_COUNT

pytestmark = pytest.mark.mpi


@pytest.fixture
def network(topology):
    with World(COMM) as world:
        yield world.create_network(lambda agent_count: gossip_matrix(topology, agent_count), stall_timeout=0)


def sample_mixed_scale_rows():
    rng = np.random.default_rng(0)
    return rng.standard_normal((RANK_COUNT, 200)) * 10.0 ** rng.integers(-3, 4, (RANK_COUNT, 200))


def test_mix_applies_local_row_of_gossip_matrix(network, reference_matrix):
    for column_count in 1, 3, 5000:
        values = np.random.default_rng(column_count).standard_normal((RANK_COUNT, column_count))
        mixed = network.mix(np.asfortranarray(values)[RANK : RANK + 1])
        np.testing.assert_allclose(mixed[0], (reference_matrix @ values)[RANK], rtol=0, atol=1e-14)


def test_allreduce_sum_is_bit_identical_to_simulator_on_every_rank(network):
    values = sample_mixed_scale_rows()
    global_sum = network.aggregator.allreduce_sum(Purpose.ITERATES, [values[RANK]])
    simulated_sum = Simulator(network.matrix).aggregator.allreduce_sum(Purpose.ITERATES, values)
    assert set(COMM.allgather(global_sum.tobytes())) == {simulated_sum.tobytes()}
    np.testing.assert_allclose(global_sum, [math.fsum(column) for column in values.T], rtol=0, atol=1e-11)


def test_allreduce_max_returns_elementwise_maximum(network):
    values = sample_mixed_scale_rows()
    assert np.array_equal(network.aggregator.allreduce_max(Purpose.ITERATES, [values[RANK]]), values.max(axis=0))


def test_allgather_returns_values_in_rank_order(network):
    expected = [f"from {rank}" for rank in range(RANK_COUNT)]
    assert network.aggregator.allgather(Purpose.HOSTS, [f"from {RANK}"]) == expected
