"""A block basis whose blocks are factorised by different ranks."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.models.kernel.config import KernelConfig, PreconditionerConfig

from support.datasets import make_smooth_data
from support.kernel_fits import record_kernel_fits
from support.mpi_fit import COMM, RANK, RANK_COUNT

pytestmark = [pytest.mark.mpi, pytest.mark.slow]


def test_block_basis_matches_simulator(monkeypatch):
    blocks = PreconditionerConfig(max_dense_feature_count=10, pivot_count=8, block_size=6)
    record_kernel_fits(monkeypatch, KernelConfig(preconditioner=blocks))
    inputs, targets = zip(*(make_smooth_data(800, seed) for seed in range(RANK_COUNT)), strict=True)
    settings = {"gradient": "recompute", "n_features": 50, "kernel": "matern", "gamma": 0.5, "precision": "float64"}
    settings |= {"topology": "path", "method": "dgd", "iterations": 5, "calibration_seconds": 0.01}
    run = dgd_mpi.fit(inputs[RANK], targets[RANK], COMM, **settings)
    expected = dgd_mpi.fit_sites(inputs, targets, **settings)
    np.testing.assert_allclose(run.predict(inputs[0]), expected.predict(inputs[0]), rtol=0, atol=1e-9)
    assert RANK or run.report["speedup"]["source"] == "training loop"
