"""The PyTorch back end against numpy and the CPU back end: on PyTorch's CPU device, and on a GPU if there is one."""

import numpy as np
import pytest
import torch

import dgd_mpi
from dgd_mpi.backend import pytorch, use_backend
from dgd_mpi.backend.devices import create_cuda_backend
from dgd_mpi.models.kernel.config import KernelConfig, PreconditionerConfig

from support.datasets import make_smooth_data
from support.kernel_fits import record_kernel_fits
from support.operator_checks import (
    REFERENCE_PROFILES,
    assert_block_operations_match_numpy,
    assert_feature_operator_matches_numpy,
    assert_float32_iterations_are_stable,
)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def backend(request, monkeypatch):
    monkeypatch.setattr(pytorch, "TILE_VALUE_COUNT", 1 << 18)
    return pytorch.TorchBackend(request.param)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("profile", REFERENCE_PROFILES)
def test_feature_operator_matches_numpy(backend, profile, precision):
    assert_feature_operator_matches_numpy(backend, profile, precision)


@pytest.mark.parametrize("output_count", [1, pytorch.MAX_FUSED_OUTPUT_COUNT + 1])
@pytest.mark.parametrize("shape", [(0, 4, 40), (1, 14, 29), (9, 1, 0), (600, 70, 512), (9000, 4, 70)])
def test_feature_operator_handles_edge_shapes(backend, shape, output_count):
    assert_feature_operator_matches_numpy(backend, "matern", "float32", shape, output_count)


def test_block_operations_match_numpy(backend):
    assert_block_operations_match_numpy(backend)
    with pytest.raises(np.linalg.LinAlgError, match="order 2"):
        backend.invert_cholesky_factor(np.diag([1.0, -1.0]), 1)


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ({"precision": "float64", "loss": "huber", "iterations": 20}, 1e-7),
        ({"precision": "float32", "iterations": 30}, 1e-3),
    ],
)
def test_fit_matches_cpu_backend(backend, monkeypatch, flags, tolerance):
    blocks = PreconditionerConfig(max_dense_feature_count=40, pivot_count=32, block_size=24)
    record_kernel_fits(monkeypatch, KernelConfig(preconditioner=blocks))
    inputs, targets = make_smooth_data(2600)
    settings = flags | {"simulate": 2, "kernel": "matern", "gamma": 0.5, "n_features": 100}
    expected = dgd_mpi.fit(inputs, targets, gradient="recompute", **settings)
    monkeypatch.setattr("dgd_mpi.pipeline.devices.create_cuda_backend", lambda *_: backend)
    monkeypatch.setattr(
        "dgd_mpi.backend.cpu_operators.CpuFeatureOperator", lambda *_: pytest.fail("a pass ran on the host")
    )
    run = dgd_mpi.fit(inputs, targets, device="cuda", **settings)
    assert run.report["features"]["gradient"] == "recompute"
    np.testing.assert_allclose(run.predict(inputs), expected.predict(inputs), rtol=0, atol=tolerance)


def test_searched_model_trains_on_device(backend):
    inputs, targets = make_smooth_data(400)
    with use_backend(backend):
        run = dgd_mpi.fit(inputs, targets, model="kernel", n_features=64, simulate=2)
    assert run.report["features"]["gradient"] == "recompute"
    assert np.std(run.predict(inputs) - targets) < 0.15


def test_ranks_cycle_over_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(pytorch, "TorchBackend", lambda device: device)
    assert [create_cuda_backend(rank, "node") for rank in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]


def test_fit_without_gpu_is_rejected(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(dgd_mpi.InputError, match=r"--device cuda requires a GPU, and PyTorch .* finds none"):
        dgd_mpi.fit(*make_smooth_data(50), device="cuda")


def test_float32_iterations_are_stable(backend):
    assert_float32_iterations_are_stable(backend)
