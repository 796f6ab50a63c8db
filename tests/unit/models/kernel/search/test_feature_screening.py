"""Forward selection among 200 columns."""

import numpy as np

from dgd_mpi.models.kernel.search.feature_screening import screen_features

from support.datasets import sample_normal
from support.sharded_datasets import NETWORK, create_sharded_dataset


def test_screen_features_selects_interacting_columns():
    inputs = sample_normal(4000, 200)
    targets = inputs[:, 17] * inputs[:, 120] + np.sin(inputs[:, 17] + inputs[:, 3]) + 0.3 * sample_normal(4000)
    selected_indices = screen_features(create_sharded_dataset(inputs, targets), NETWORK, 0)
    assert {3, 17, 120} <= set(selected_indices)
    assert len(selected_indices) <= 4


def test_screen_features_selects_nothing_for_pure_noise():
    dataset = create_sharded_dataset(sample_normal(4000, 200), sample_normal(4000))
    assert len(screen_features(dataset, NETWORK, 0)) == 0
