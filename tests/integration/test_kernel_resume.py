"""Resuming a kernel run in each of its stages."""

import pytest

from support.datasets import make_smooth_data
from support.method_checks import assert_resume_is_bit_identical


def select_crash_points(evaluation_points):
    """Return the first, an intermediate and the last evaluation step of each stage, without duplicates."""
    stages = [[point for point in evaluation_points if point[0] == name] for name in ("stopping", "trial", "training")]
    return list(dict.fromkeys(stage[index] for stage in stages for index in (0, len(stage) * 3 // 4, -1)))


@pytest.mark.parametrize(
    "gradient", ["gram", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("rows", "recompute"))]
)
def test_kernel_run_resumes_in_every_stage(tmp_path, gradient):
    inputs, targets = zip(*(make_smooth_data(60, seed) for seed in range(4)), strict=True)
    settings = {"topology": "ring", "n_features": 12, "gradient": gradient, "privacy": "none"}
    assert_resume_is_bit_identical(inputs, targets, settings, tmp_path, select_crash_points)
