"""The bytes that secure aggregation, error propagation and checkpoints pass to MPI, on a path and on a star."""

import math
from functools import partial

import numpy as np
import pytest
from scipy.special import chdtrc

from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError, RelayedError, mark_confidential
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.mpi import transport
from dgd_mpi.network.mpi.world import World
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.training.checkpoints import AgentState, CheckpointManager
from dgd_mpi.training.fingerprint import hash_shard

from support.loading import load_sites_from_arrays
from support.mpi_fit import COMM, RANK, RANK_COUNT

pytestmark = pytest.mark.mpi(min_size=3)

PURPOSE = Purpose.COLUMN_MOMENTS  # any purpose that is summed with full precision


class RecordingCommunicator:
    """A proxy for `comm` that appends (receiver, bytes) to `sent_payloads` for each payload that it sends."""

    def __init__(self, comm):
        self._comm = comm
        self.sent_payloads = []

    def __getattr__(self, name):
        return getattr(self._comm, name)

    def Isend(self, message, receiver, tag):
        if tag == transport.PAYLOAD_TAG:
            self.sent_payloads.append((receiver, bytes(message)))
        else:
            assert len(message) == 24  # a header: the payload length and two times
        return self._comm.Isend(message, receiver, tag)


@pytest.fixture(params=["path", "star"])
def network(request):
    with World(COMM) as world:
        network = world.create_network(lambda agent_count: gossip_matrix(request.param, agent_count), stall_timeout=0)
        network.comm = RecordingCommunicator(network.comm)
        yield network
        assert {receiver for receiver, _ in network.comm.sent_payloads} <= set(network.neighbours)


def sample_rank_rows(entry_count):
    """Return one row for each rank. All ranks get the same array."""
    return np.random.default_rng(entry_count).standard_normal((RANK_COUNT, entry_count))


def has_sent_bytes(network, plaintext):
    return any(plaintext in payload for _, payload in network.comm.sent_payloads)


@pytest.mark.parametrize("entry_count", [7, 1025, 70_000])
def test_sum_is_bit_identical_to_simulator(network, entry_count):
    all_summands = sample_rank_rows(entry_count) * np.logspace(-150, 150, entry_count)
    all_summands[-1, :2] = np.nan, -np.inf
    finite_summands = all_summands[:, 2:]
    simulator = Simulator(network.matrix)
    for summands in all_summands, finite_summands:
        global_sum = network.aggregator.allreduce_sum(PURPOSE, [summands[RANK]])
        root_sum = network.aggregator.reduce_sum(PURPOSE, [summands[RANK]])
        assert global_sum.tobytes() == simulator.aggregator.allreduce_sum(PURPOSE, summands).tobytes()
        assert root_sum is None if RANK else root_sum.tobytes() == global_sum.tobytes()

    magnitudes = np.abs(finite_summands).sum(axis=0)
    error = np.abs(global_sum - [math.fsum(column) for column in finite_summands.T])
    assert (error <= 1e-15 * (magnitudes if entry_count < 70_000 else magnitudes.max())).all()
    assert not has_sent_bytes(network, finite_summands[RANK, -1].tobytes())


@pytest.mark.parametrize("entry_count", [40, 5000])
def test_messages_to_parent_are_uniform(network, entry_count):
    network.aggregator.allreduce_sum(PURPOSE, [np.ones(entry_count)])
    if RANK:
        upward_bytes = b"".join(payload for receiver, payload in network.comm.sent_payloads if receiver < RANK)
        counts = np.bincount(np.frombuffer(upward_bytes, np.uint8), minlength=256)
        # The p-value of Pearson's test. Importing scipy.stats would take a second on every rank.
        assert chdtrc(255, np.square(counts - counts.mean()).sum() / counts.mean()) > 1e-9


@pytest.mark.parametrize("decade_count", [0, 40])
@pytest.mark.parametrize("entry_count", [9, 1025])
def test_sum_traffic_matches_simulator(network, entry_count, decade_count):
    summands = sample_rank_rows(entry_count) * np.logspace(0, decade_count, entry_count)
    with network.timer.measure_phase("exchange"):
        network.allreduce_sum(summands[[RANK]])
    simulator = Simulator(network.matrix)
    simulator.allreduce_sum(summands)
    phase, simulated_phase = network.timer.phases["exchange"], simulator.timer.current_phase
    assert phase.byte_count == sum(len(payload) for _, payload in network.comm.sent_payloads)
    assert COMM.allreduce(phase.message_count) == simulated_phase.message_count
    assert COMM.allreduce(phase.byte_count) == simulated_phase.byte_count


def test_gather_scatter_send_no_plaintext(network):
    values = [f"the secret of agent {agent}" for agent in range(RANK_COUNT)]
    assert network.aggregator.gather(PURPOSE, [values[RANK]]) == (None if RANK else values)
    assert network.aggregator.scatter(PURPOSE, None if RANK else values) == [values[RANK]]
    assert not has_sent_bytes(network, b"secret")


def test_scatter_routes_value_only_to_its_subtree(network):
    network.aggregator.scatter(PURPOSE, None if RANK else [bytes(10_000 * (agent == 1)) for agent in range(RANK_COUNT)])
    receivers = [receiver for receiver, payload in network.comm.sent_payloads if len(payload) > 10_000]
    assert receivers == ([] if RANK else [1])


def test_long_messages_are_sent_in_chunks(network, monkeypatch):
    monkeypatch.setattr(transport, "MAX_CHUNK_BYTES", 800)
    aggregator = network.aggregator
    for entry_count in 0, 99, 100, 101, 200, 1234:  # includes sizes just below, at and just above a chunk boundary
        values = sample_rank_rows(entry_count)
        assert np.array_equal(aggregator.allreduce_max(PURPOSE, [values[RANK]]), values.max(axis=0))
        expected_sum = Simulator(network.matrix).aggregator.allreduce_sum(PURPOSE, values)
        assert np.array_equal(aggregator.allreduce_sum(PURPOSE, [values[RANK]]), expected_sum)
        assert np.array_equal(aggregator.allgather(PURPOSE, [values[RANK]]), values)
        assert np.array_equal(aggregator.scatter(PURPOSE, None if RANK else list(values)), values[[RANK]])
    assert max(len(payload) for _, payload in network.comm.sent_payloads) == 800


@pytest.mark.parametrize(
    ("operation", "failing_ranks"),
    [
        pytest.param("run_on_root", [0], id="root-only"),
        pytest.param("run_with_error_propagation", [0], id="root"),
        pytest.param("run_with_error_propagation", [RANK_COUNT - 1], id="last-rank"),
        pytest.param("run_with_error_propagation", [1, 2], id="two-ranks"),
    ],
)
def test_relayed_error_redacts_cell_value(network, operation, failing_ranks):
    has_failed = RANK in failing_ranks

    def read_data():
        if has_failed:
            raise InputError(f"site {RANK} has {mark_confidential('Ada Quill')} for an age")

    with pytest.raises(InputError) as raised:
        getattr(network, operation)(read_data)
    local_message = f"site {RANK} has Ada Quill for an age"
    relayed_message = f"site {failing_ranks[0]} has (withheld) for an age"
    assert str(raised.value) == (local_message if has_failed else relayed_message)
    assert isinstance(raised.value, RelayedError) == (not has_failed)
    assert not has_sent_bytes(network, b"Quill")


def test_checkpoint_restores_agent_state_without_sending_plaintext(network, tmp_path):
    settings = Settings.from_keywords(out=tmp_path, resume=True, plain=True)
    rows = np.random.default_rng(RANK).standard_normal((4 if RANK == 2 else 30, 3))  # rank 2 is below the minimum count
    sites = load_sites_from_arrays([rows[:, :2]], [rows[:, 2]], settings.table, network)
    create_manager = partial(CheckpointManager, settings.run, settings.get_result_settings(), sites, network, print)
    iterates, gossip_buffers = sample_rank_rows(6), sample_rank_rows(2)
    method_state, gossip_state = {"w": iterates[[RANK]]}, {"sent": gossip_buffers[[RANK]]}
    record = {"iteration": 3, "own": [{"errors": f"of each site: {RANK}"}]}
    create_manager().save_checkpoint("training", 3, [record], AgentState(method_state, gossip_state))

    manager = create_manager()
    checkpoint = manager.resumed_checkpoint
    np.testing.assert_equal(checkpoint.agent_state.method_state, method_state)
    np.testing.assert_equal(checkpoint.agent_state.gossip_state, gossip_state)
    assert checkpoint.history == [record]
    digests = COMM.allgather(hash_shard(sites.dataset.shards[0]))

    secrets = [
        b"of each site",
        *(digest.encode() for digest in digests),
        *(value.tobytes() for value in [*iterates.flat, *gossip_buffers.flat]),
    ]
    for secret in secrets:
        assert not has_sent_bytes(network, secret)
