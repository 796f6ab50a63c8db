"""The optimisers of the metric."""

import numpy as np

from dgd_mpi.models.kernel.search.optimizers import LBFGS

from support.datasets import sample_normal


def test_lbfgs_minimizes_ill_conditioned_quadratic():
    matrix, minimizer = sample_normal(6, 6) * np.logspace(0, 1, 6), sample_normal(6)
    optimizer = LBFGS((6,))
    for _ in range(80):
        residuals = matrix @ (optimizer.point - minimizer)
        optimizer.take_step(residuals @ residuals, 2 * matrix.T @ residuals)
    np.testing.assert_allclose(optimizer.point, minimizer, atol=1e-4)
