"""The compiled feature operator and the block operator of the CPU back end."""

import pytest

from dgd_mpi.backend.cpu import CpuBackend

from support.operator_checks import (
    REFERENCE_PROFILES,
    assert_block_operations_match_numpy,
    assert_feature_operator_matches_numpy,
    assert_float32_iterations_are_stable,
)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    "profile", [pytest.param(name, marks=() if name == "matern" else pytest.mark.slow) for name in REFERENCE_PROFILES]
)
def test_feature_operator_matches_numpy(profile, precision):
    assert_feature_operator_matches_numpy(CpuBackend(), profile, precision)


@pytest.mark.parametrize("stores_tiles", [False, True])
@pytest.mark.parametrize("shape", [(0, 4, 40), (1, 4, 29), (9, 1, 0), (600, 70, 512)])
def test_feature_operator_handles_edge_shapes(shape, stores_tiles):
    assert_feature_operator_matches_numpy(CpuBackend(), "matern", "float32", shape, 1, stores_tiles)


def test_block_operations_match_numpy():
    assert_block_operations_match_numpy(CpuBackend())


def test_float32_iterations_are_stable():
    assert_float32_iterations_are_stable(CpuBackend())
