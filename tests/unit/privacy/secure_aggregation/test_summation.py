"""The accuracy and traffic of securely aggregated sums. tests/mpi repeats the main cases under MPI."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.privacy.secure_aggregation.exact_encoding import SLOT_BYTES
from dgd_mpi.privacy.secure_aggregation.summation import MAX_EXACT_ENTRY_COUNT, MAX_REFINED_ENTRY_COUNT

from support.datasets import sample_normal
from support.recorded_network import MASKED_GRAPHS, create_recorded_network, create_unmasked_network

PURPOSE = Purpose.COLUMN_MOMENTS  # any purpose that is summed with full precision
UNIT_ROUNDOFF = 2.0**-53


def compute_masked_sum(summands, purpose=PURPOSE, topology="path"):
    """Return the sum of the rows of `summands`, and assert that `reduce_sum` and an unmasked sum have the same bits."""
    aggregator = create_recorded_network(topology, len(summands)).aggregator
    unmasked_aggregator = create_unmasked_network(topology, len(summands)).aggregator
    masked_sum = aggregator.allreduce_sum(purpose, summands)
    assert masked_sum.tobytes() == aggregator.reduce_sum(purpose, summands).tobytes()
    assert masked_sum.tobytes() == unmasked_aggregator.allreduce_sum(purpose, summands).tobytes()
    return masked_sum


def compute_exact_sum(summands):
    return np.array([math.fsum(column) for column in summands.T])


def assert_sum_within_rounding_error(summands, **keywords):
    """Assert that every entry meets the error bound of sequential floating-point summation."""
    error = np.abs(compute_masked_sum(summands, **keywords) - compute_exact_sum(summands))
    assert (error <= len(summands) * UNIT_ROUNDOFF * np.abs(summands).sum(axis=0)).all()


@pytest.mark.parametrize("scale", [1e-310, 1e-150, 1e-12, 1, 1e12, 1e19, 1e150, 1e300])
@pytest.mark.parametrize("entry_count", [1, MAX_EXACT_ENTRY_COUNT, MAX_EXACT_ENTRY_COUNT + 1, 3000])
@pytest.mark.parametrize(("topology", "agent_count"), [("path", 2), *MASKED_GRAPHS])
def test_sum_is_accurate_at_any_scale(topology, agent_count, entry_count, scale):
    assert_sum_within_rounding_error(scale * sample_normal(agent_count, entry_count), topology=topology)


@pytest.mark.parametrize("entry_count", [MAX_EXACT_ENTRY_COUNT, 5000])
def test_sum_keeps_relative_precision_across_mixed_scales(entry_count):
    summands = sample_normal(5, entry_count) * np.logspace(-290, 290, entry_count)
    assert_sum_within_rounding_error(summands)
    assert_sum_within_rounding_error(summands * np.logspace(-12, 12, 5)[:, None])


def test_iterate_sum_keeps_precision_of_small_target():
    summands = (1 + sample_normal(4, 2000) ** 2) * np.repeat([1e12, 1e-12], 1000)
    np.testing.assert_allclose(compute_masked_sum(summands, Purpose.ITERATES), compute_exact_sum(summands), rtol=1e-15)


def round_rational_sum(values):
    rational_sum = sum(map(Fraction, values))
    try:
        return float(rational_sum)
    except OverflowError:
        return math.inf if rational_sum > 0 else -math.inf


@settings(deadline=None, max_examples=60)
@given(arrays(float, (4, 3), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_short_sum_is_correctly_rounded(summands):
    assert compute_masked_sum(summands).tolist() == [round_rational_sum(column) for column in summands.T]


@pytest.mark.parametrize("entry_count", [8, 1000, MAX_REFINED_ENTRY_COUNT + 1])
def test_non_finite_values_affect_only_their_entries(entry_count):
    summands = sample_normal(4, entry_count)
    summands[1, :4] = np.nan, np.inf, -np.inf, np.inf
    summands[3, 3] = -np.inf
    masked_sum = compute_masked_sum(summands)
    np.testing.assert_array_equal(masked_sum[:4], [np.nan, np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(masked_sum[4:], compute_exact_sum(summands[:, 4:]), rtol=0, atol=1e-15)


@pytest.mark.parametrize("entry_count", [8, 1000, MAX_REFINED_ENTRY_COUNT + 1])
def test_overflow_affects_only_its_entries(entry_count):
    max_float = np.finfo(float).max
    summands = np.zeros((4, entry_count))
    summands[:, :3] = max_float * np.array([[1, -1, 1], [1, -1, 1], [1, -1, -1], [1, -1, -0.5]])
    np.testing.assert_array_equal(compute_masked_sum(summands)[:4], [np.inf, -np.inf, max_float / 2, 0])


@pytest.mark.parametrize("entry_count", [5, 2000, MAX_REFINED_ENTRY_COUNT + 1])
def test_counts_are_exact_when_summed_with_large_array(entry_count):
    counts = np.random.default_rng(0).integers(0, 2**50, (7, entry_count)) >> np.arange(entry_count) % 51
    summands = [(3, local_counts, np.full((10, 10), 1e300), np.empty((0, 2))) for local_counts in counts]
    aggregator = create_recorded_network("star", 7).aggregator
    scalar_sum, count_sum, large_sum, empty_sum = aggregator.allreduce_sum_many(Purpose.COUNTS, summands)
    assert (scalar_sum, np.ndim(scalar_sum), empty_sum.shape) == (21, 0, (0, 2))
    np.testing.assert_array_equal(count_sum, counts.sum(axis=0))
    np.testing.assert_array_equal(large_sum, np.full((10, 10), 7 * 1e300))


def test_sum_does_not_modify_summands():
    summands = sample_normal(3, 100)
    compute_masked_sum(summands)
    np.testing.assert_array_equal(summands, sample_normal(3, 100))


@pytest.mark.parametrize(
    ("purpose", "entry_count"), [(Purpose.ITERATES, 1025), (Purpose.FEATURE_MOMENTS, 9000), (PURPOSE, 74_000)]
)
def test_long_sum_takes_two_round_trips_at_8_bytes_per_entry(purpose, entry_count):
    summands = sample_normal(5, entry_count)
    summands[:, ::7] = 0
    network = create_recorded_network("path", 5)
    expected = compute_exact_sum(summands)
    error = np.abs(network.aggregator.allreduce_sum(purpose, summands) - expected)
    assert error.max() <= 2 * UNIT_ROUNDOFF * np.abs(expected).max()
    message_sizes = [
        message.nbytes for sender, receiver, message in network.message_hook.records if {sender, receiver} == {1, 2}
    ]
    assert message_sizes == [SLOT_BYTES, 8, 8 * (entry_count + 1), 8 * (entry_count + 1)]


@pytest.mark.parametrize(
    "summands",
    [sample_normal(4, 9), sample_normal(4, 1025), sample_normal(4, 99) * np.logspace(0, 30, 99)],
    ids=["short", "long", "refined"],
)
def test_unmasked_simulator_counts_traffic_of_masked_sum(summands):
    recorded_network, unmasked_network = create_recorded_network("path", 4), create_unmasked_network("path", 4)
    recorded_network.allreduce_sum(summands)
    unmasked_network.allreduce_sum(summands)
    phase, records = unmasked_network.timer.current_phase, recorded_network.message_hook.records
    assert phase.message_count == len(records)
    assert phase.byte_count == sum(message.nbytes for _, _, message in records)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("agent_count", [1, 2, 5])
def test_integer_sum_is_exact_in_one_round_trip(dtype, agent_count):
    max_value = np.iinfo(dtype).max // agent_count
    summands = np.random.default_rng(0).integers(-max_value, max_value, (agent_count, 3, 7000), dtype)
    original_summands = summands.copy()
    recorded_network = create_recorded_network("path", agent_count)
    for network in recorded_network, create_unmasked_network("path", agent_count):
        integer_sum = network.aggregator.allreduce_integer_sum(PURPOSE, summands)
        assert integer_sum.dtype == dtype
        assert integer_sum.tolist() == original_summands.astype(object).sum(axis=0).tolist()
    message_sizes = [message.nbytes for _, _, message in recorded_network.message_hook.records]
    assert message_sizes == [summands[0].nbytes] * 2 * (agent_count - 1)
    np.testing.assert_array_equal(summands, original_summands)


@pytest.mark.parametrize("scale", [1e-40, 1, 1e37])
def test_float32_feature_moments_take_4_bytes_per_entry(scale):
    summands = (sample_normal(5, 9000) * scale).astype(np.float32)
    float64_summands = summands.astype(float)
    error = np.abs(compute_masked_sum(summands, Purpose.FEATURE_MOMENTS) - compute_exact_sum(float64_summands))
    assert error.max() <= 5 * 2.0**-30 * np.abs(float64_summands).max(axis=1).sum()

    network = create_recorded_network("path", 5)
    network.aggregator.reduce_sum(Purpose.FEATURE_MOMENTS, summands)
    assert network.message_hook.list_upward_messages()[-1][1].nbytes == 4 * 9001


@pytest.mark.parametrize("scale", [1e-40, 1, 1e37])
def test_float32_sum_keeps_full_precision_for_other_purposes(scale):
    summands = (sample_normal(5, 9000) * scale).astype(np.float32)
    assert compute_masked_sum(summands).tobytes() == compute_masked_sum(summands.astype(float)).tobytes()
