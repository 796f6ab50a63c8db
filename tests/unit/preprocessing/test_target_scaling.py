"""Target scales of weighted rows."""

import numpy as np
import pytest

from dgd_mpi.preprocessing.target_scaling import TargetScale

from support.sharded_datasets import NETWORK, create_equivalent_datasets


@pytest.mark.parametrize("fit_scale", [TargetScale.fit_standard, TargetScale.fit_robust, TargetScale.fit_log_link])
def test_target_scale_treats_weights_as_repeated_rows(fit_scale):
    actual, expected = (fit_scale(dataset, NETWORK) for dataset in create_equivalent_datasets(0))
    np.testing.assert_allclose([actual.mean, actual.spread], [expected.mean, expected.spread])
