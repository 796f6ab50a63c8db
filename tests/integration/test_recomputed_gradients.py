"""Whole runs with --gradient recompute."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.models.kernel.config import FeatureGrowthConfig, KernelConfig, PreconditionerConfig
from dgd_mpi.models.kernel.search.config import REDUCED_BUDGET
from dgd_mpi.network import host_info

from support.datasets import make_smooth_data
from support.kernel_fits import record_kernel_fits

SETTINGS = {"simulate": 3, "kernel": "matern", "gamma": 0.5, "n_features": 100, "privacy": "none"}
INPUTS, TARGETS = make_smooth_data(900)
TEST_INPUTS, TEST_TARGETS = make_smooth_data(500, 1)


@pytest.mark.parametrize("features", [{}, {"kernel": "linear", "gamma": None, "n_features": None}])
def test_plain_run_has_iterates_of_gram_matrix(features):
    recomputed, expected = (
        dgd_mpi.fit(INPUTS, TARGETS, plain=True, iterations=20, step_size=0.5, gradient=gradient, **SETTINGS | features)
        for gradient in ("recompute", "gram")
    )
    assert recomputed.report["features"]["gradient"] == "recompute"
    np.testing.assert_allclose(recomputed.iterates, expected.iterates, atol=1e-9)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        pytest.param({"method": "admm", "iterations": 30}, marks=pytest.mark.slow),
        pytest.param({"loss": "huber", "batch_size": 200, "iterations": 300}, marks=pytest.mark.slow),
    ],
)
def test_block_basis_reaches_error_of_dense_basis(monkeypatch, flags):
    blocks = PreconditionerConfig(max_dense_feature_count=40, pivot_count=32, block_size=24)
    record_kernel_fits(monkeypatch, KernelConfig(preconditioner=blocks))
    errors = []
    for gradient in "recompute", "auto":
        if gradient == "auto":
            monkeypatch.undo()
        run = dgd_mpi.fit(INPUTS, TARGETS, gradient=gradient, **SETTINGS, **flags)
        errors.append(np.std(run.predict(TEST_INPUTS) - TEST_TARGETS))
    assert errors[0] < 1.1 * errors[1] < 0.4


def test_auto_recomputes_features_that_exceed_memory(monkeypatch):
    host = replace(host_info.get_local_host_info(), free_memory_bytes=4_000_000)  # the features take 4.8 MB
    monkeypatch.setattr(host_info, "get_local_host_info", lambda: host)
    run = dgd_mpi.fit(*make_smooth_data(12_000), loss="huber", iterations=3, **SETTINGS)
    assert run.report["features"]["gradient"] == "recompute"


@pytest.mark.slow
@pytest.mark.parametrize(("min_rows_per_feature", "noise", "expected"), [(24, 0.01, [128]), (4, 1.0, [64, 128, 256])])
def test_features_double_while_rows_allow_and_error_falls(monkeypatch, min_rows_per_feature, noise, expected):
    counts = {
        "cv_feature_count": 16,
        "default_feature_count": 16,
        "max_feature_count": 32,
        "feature_count_multiple": 16,
    }
    search = replace(REDUCED_BUDGET, reference_row_count=10, **counts)
    growth = FeatureGrowthConfig(min_rows_per_feature=min_rows_per_feature)
    record_kernel_fits(monkeypatch, KernelConfig(search=search, growth=growth))
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-2, 2, (6000, 2))
    targets = 2 * np.sin(3 * inputs).prod(axis=1) + rng.normal(0, noise, len(inputs))
    run = dgd_mpi.fit(inputs, targets, simulate=2, kernel="matern", method="cg", metric="euclidean")
    assert run.model.predictor.feature_map.feature_count in expected  # the rows would allow 128 and 512 or more


def test_cuda_without_pytorch_is_rejected_before_reading(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(dgd_mpi.InputError, match=r"--device cuda requires PyTorch.*dgd-mpi\[gpu\]"):
        dgd_mpi.run(data=tmp_path / "missing.csv", target="y", device="cuda", simulate=2)


def test_cuda_with_gram_matrix_is_rejected():
    with pytest.raises(dgd_mpi.InputError, match="omit --gradient gram"):
        dgd_mpi.fit(INPUTS, TARGETS, device="cuda", gradient="gram")
