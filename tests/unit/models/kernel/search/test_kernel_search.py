"""Selection of the kernel's bandwidth."""

import numpy as np
import pytest

from dgd_mpi.models.kernel.search.kernel_search import KernelSearch

from support.datasets import sample_normal
from support.sharded_datasets import NETWORK, VALIDATION_ROW_COUNT, create_fold, create_map_factory


def test_select_best_kernel_reduces_bandwidth_for_higher_frequency():
    inputs = np.random.default_rng(0).uniform(-1.7, 1.7, (1600, 1))
    scale_by_frequency = {}
    for frequency in 1, 12:
        fold = create_fold(inputs, np.sin(frequency * inputs[:, 0]) + 0.3 * sample_normal(1600))
        search = KernelSearch(create_map_factory(fold.training), 64, [fold], NETWORK)
        initial_spec = search.create_kernel_spec("gaussian", 1.0, np.ones(1), np.zeros(1))
        best_kernel = search.select_best_kernel(initial_spec, ["gaussian"])
        assert best_kernel.error / VALIDATION_ROW_COUNT == pytest.approx(0.09, rel=0.2)
        scale_by_frequency[frequency] = best_kernel.kernel_spec.scale
    assert scale_by_frequency[12] >= 2 * scale_by_frequency[1]
