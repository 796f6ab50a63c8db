"""Metric learning on a target that varies along a single direction."""

import numpy as np

from dgd_mpi.models.kernel.search.config import FULL_BUDGET
from dgd_mpi.models.kernel.search.kernel_search import KernelSearch
from dgd_mpi.models.kernel.search.metric_learning import learn_metric

from support.datasets import sample_normal
from support.sharded_datasets import NETWORK, create_fold, create_map_factory

RELEVANT_DIRECTION = np.array([1, -1, 0, 0]) / 2**0.5


def learn_single_index_metric(allow_full_metric):
    inputs = sample_normal(2000, 4)
    fold = create_fold(inputs, np.sin(3 * inputs @ RELEVANT_DIRECTION) + 0.05 * sample_normal(2000))
    map_factory = create_map_factory(fold.training)
    search = KernelSearch(map_factory, 128, [fold], NETWORK)
    initial_spec = search.create_kernel_spec("matern", 1.0, np.full(4, 0.5), np.zeros(4))
    return learn_metric(initial_spec, fold, FULL_BUDGET, allow_full_metric, map_factory)


def test_diagonal_metric_weights_relevant_columns():
    column_weights = learn_single_index_metric(allow_full_metric=False)
    assert column_weights[:2].min() > 5 * column_weights[2:].max()


def test_full_metric_aligns_with_relevant_direction():
    singular_vectors, _, _ = np.linalg.svd(learn_single_index_metric(allow_full_metric=True))
    assert abs(singular_vectors[:, 0] @ RELEVANT_DIRECTION) > 0.99
