"""Counter-based random numbers."""

import numpy as np
import pytest

from dgd_mpi.utils.rng import sample_uniform_at

SAMPLE_COUNT = 20_000


@pytest.fixture(scope="module")
def samples():
    """One row of samples for each of three iterations."""
    return np.array([sample_uniform_at(3, "a purpose", iteration, np.arange(SAMPLE_COUNT)) for iteration in range(3)])


def test_sample_uniform_at_is_uniform(samples):
    assert np.abs(np.sort(samples) - np.linspace(0, 1, SAMPLE_COUNT)).max() < 0.015


def test_sample_uniform_at_is_uncorrelated(samples):
    assert np.abs(np.corrcoef([*samples, np.roll(samples[0], 1)]) - np.eye(4)).max() < 0.03


def test_sample_uniform_at_supports_random_access(samples):
    assert np.array_equal(sample_uniform_at(3, "a purpose", 1, np.array([77, 5])), samples[1, [77, 5]])
