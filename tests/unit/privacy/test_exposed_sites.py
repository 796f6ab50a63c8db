"""The sites whose contribution a sum cannot hide."""

import numpy as np
import pytest

from dgd_mpi.privacy.policy import PrivacyPolicy


@pytest.mark.parametrize(
    ("subject_counts", "expected_indices"),
    [
        pytest.param([300, 5], [1], id="one-peer"),
        pytest.param([5, 300, 300], [], id="two-large-peers"),
        pytest.param([300, 4, 4], [1, 2], id="two-small"),
        pytest.param([3] * 8, [], id="many-small"),
        pytest.param([12, 10], [], id="at-minimum"),
        pytest.param([9, 0, 9], [0, 2], id="tie-with-empty-site"),
    ],
)
def test_find_exposed_sites_returns_sites_that_subtraction_reveals(subject_counts, expected_indices):
    assert np.flatnonzero(PrivacyPolicy().find_exposed_sites(subject_counts)).tolist() == expected_indices
