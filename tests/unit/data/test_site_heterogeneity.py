"""The test of whether the sites' rows come from different distributions."""

import numpy as np

from dgd_mpi.data.moments import has_heterogeneous_sites

from support.datasets import make_smooth_data, sample_normal
from support.sharded_datasets import NETWORK, create_sharded_dataset

IS_LAST_SITE = np.repeat([0, 0, 1], 300)


def is_heterogeneous(inputs, targets):
    return has_heterogeneous_sites(create_sharded_dataset(inputs, targets), NETWORK, 0)


def test_heterogeneity_is_not_detected_in_identically_distributed_sites():
    assert not any(is_heterogeneous(*make_smooth_data(900, seed)) for seed in range(20))


def test_heterogeneity_is_detected_in_input_means():
    assert is_heterogeneous(sample_normal(900, 3) + 0.5 * IS_LAST_SITE[:, None], sample_normal(900))


def test_heterogeneity_is_detected_in_slopes():
    inputs = sample_normal(900, 3)
    assert is_heterogeneous(inputs, inputs[:, 0] * (1 - 2 * IS_LAST_SITE))
