"""What the agents send while they fit an encoding does not disclose rare categories or values."""

import numpy as np

from dgd_mpi.preprocessing import heavy_hitters
from dgd_mpi.preprocessing.aggregation import hash_strings
from dgd_mpi.privacy.purposes import Purpose

from support.encoding import fit_encoding, partition_columns
from support.graphs import create_ring_network

SALARIES = [52_000.0, 61_000.0]


def create_recording_network(agent_count):
    """Return a network and the list of every agent's summands. Apart from sums, it can send only errors."""
    network = create_ring_network(agent_count)
    aggregator = network.aggregator
    allreduce_sum_many, allreduce = aggregator.allreduce_sum_many, aggregator.allreduce
    summands = []

    def record_summands(purpose, local_values, **options):
        local_values = list(local_values)
        summands.extend(np.ravel(statistic) for statistics in local_values for statistic in statistics)
        return allreduce_sum_many(purpose, local_values, **options)

    def allreduce_errors_only(purpose, *arguments):
        assert purpose is Purpose.PROGRESS
        return allreduce(purpose, *arguments)

    aggregator.allreduce_sum_many = record_summands
    aggregator.allreduce = allreduce_errors_only
    aggregator.allgather = None
    return network, summands


def record_fit(rare_category, rare_values):
    """Return all summands that were sent, and the result of `fit_encoding`."""
    columns = {
        "x": ["Ayr"] * 100 + ["Bath"] * 100 + [rare_category] * 9,
        "salary": np.r_[np.zeros(207), rare_values],
        "bonus": np.r_[np.full(207, np.nan), rare_values],
    }
    network, summands = create_recording_network(3)
    result = fit_encoding(partition_columns(columns, 3), network=network)
    return np.concatenate(summands), result


def compute_hash_prefix(text):
    return int(hash_strings([text])[0] >> (64 - 2 * heavy_hitters.BITS_PER_LEVEL))


def test_summands_depend_only_on_hash_prefix_of_rare_category():
    candidates = (f"name {number}" for number in range(1, 10_000))
    colliding_name = next(name for name in candidates if compute_hash_prefix(name) == compute_hash_prefix("name 0"))
    summands, result = record_fit("name 0", SALARIES)
    other_summands, other_result = record_fit(colliding_name, SALARIES)
    np.testing.assert_array_equal(summands, other_summands)
    assert result == other_result


def test_summands_omit_text_of_hashed_categories():
    def is_text_sent(**options):
        network, summands = create_recording_network(1)
        fit_encoding(
            [{"x": np.repeat([f"person{index}@example.org" for index in range(5)], 10)}], network=network, **options
        )
        return b"@example.org" in (np.concatenate(summands) / 10).clip(0, 255).astype(np.uint8).tobytes()

    assert not is_text_sent()
    assert is_text_sent(categorical=("x",))


def test_rare_values_change_only_subject_counts():
    summands, result = record_fit("name 0", SALARIES)
    other_summands, other_result = record_fit("name 0", [8e5, 3e7])
    assert result == other_result
    assert np.abs(summands - other_summands).max() <= len(SALARIES)
