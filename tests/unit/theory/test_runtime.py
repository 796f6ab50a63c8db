"""The run-time model, compared with values derived separately."""

import pytest

from dgd_mpi.theory import runtime
from dgd_mpi.theory.tuning import theorem1


def test_iteration_speedup_matches_formula():
    assert runtime.iteration_speedup(8, 100, 57, 3) == 5


def test_speedup_includes_extra_iterations():
    assert runtime.speedup(2, 512, 126, 2, theorem1(2, 512, 1 / 16, 1, 0.5)) == pytest.approx(17 / 65 * 1.6)


def test_multi_step_speedup_includes_consensus_rounds():
    assert runtime.multi_step_speedup(8, 100, 4, 3, gap=0.01) == pytest.approx(1)
    assert runtime.multi_step_speedup(8, 100, 7, 3, gap=0.01, chebyshev=True) == pytest.approx(4)
