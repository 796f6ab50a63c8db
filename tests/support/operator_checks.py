"""Checks of a back end's feature and block operators against direct numpy expressions."""

import itertools

import numpy as np
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator, cg

from dgd_mpi.backend import use_backend
from dgd_mpi.backend.operators import FactoredFeatures
from dgd_mpi.features.block_space import BlockSpace
from dgd_mpi.features.kernel_maps import NystroemMap
from dgd_mpi.models.kernel.block_preconditioning import BlockSpaceBuilder, CovarianceSample
from dgd_mpi.models.kernel.config import PreconditionerConfig
from dgd_mpi.objectives.operator_risk import OperatorRisk
from dgd_mpi.objectives.risk import Objective

from support.datasets import make_smooth_data
from support.sharded_datasets import NETWORK, create_sharded_dataset

REFERENCE_PROFILES = {
    "gaussian": np.exp,
    "laplace": lambda s: np.exp(-np.sqrt(-s)),
    "matern": lambda s: (1 + np.sqrt(-s)) * np.exp(-np.sqrt(-s)),
    "polynomial": lambda s: s**3,
    "cosine": np.cos,
}
TOLERANCES = {"float32": 1e-5, "float64": 1e-13}


def assert_feature_operator_matches_numpy(
    backend, profile, precision, shape=(1201, 4, 531), output_count=2, stores_tiles=False
):
    """`shape` is (row_count, inner_size, kernel_feature_count). The default spans several tiles and a partial one."""
    (row_count, inner_size, kernel_count), rng = shape, np.random.default_rng(0)
    left_factor = rng.uniform(0.01, 1, (row_count, inner_size)) * np.geomspace(0.1, 200, row_count)[:, None]
    right_factor = -rng.uniform(0.01, 2, (inner_size, kernel_count)) / inner_size
    dense_features, weights = rng.normal(size=(row_count, 3)), rng.uniform(0, 2, row_count)
    matrix = np.hstack([0.7 * REFERENCE_PROFILES[profile](left_factor @ right_factor), dense_features])
    coefficients, targets = (
        rng.normal(size=(kernel_count + 3, output_count)),
        rng.normal(size=(row_count, output_count)),
    )

    features = FactoredFeatures(profile, left_factor, right_factor, dense_features, 0.7)
    operator = backend.bind_feature_operator(features, precision, stores_tiles)
    gradients = operator.sum_gradients(coefficients, lambda rows, scores: scores - targets[rows])
    for actual, expected in [
        (operator.multiply(coefficients), matrix @ coefficients),
        (gradients, matrix.T @ (matrix @ coefficients - targets)),
        (np.tril(operator.compute_gram_matrix(weights)), np.tril(matrix.T * weights @ matrix)),
    ]:
        assert actual.dtype == np.float64
        assert_allclose(actual, expected, rtol=0, atol=TOLERANCES[precision] * np.abs(expected).max(initial=0))


def assert_block_operations_match_numpy(backend):
    rng = np.random.default_rng(0)
    for dtype, vector_count in itertools.product(TOLERANCES, (2, 9)):
        matrices = rng.normal(size=(3, 4, 6)).astype(dtype)
        inputs, outputs = rng.normal(size=(3, 6, vector_count)), rng.normal(size=(3, 4, vector_count))
        operator = backend.bind_block_operator(matrices)
        assert_allclose(operator.multiply(inputs), np.einsum("bij,bjk->bik", matrices, inputs), rtol=1e-11)
        assert_allclose(operator.multiply_transposed(outputs), np.einsum("bij,bik->bjk", matrices, outputs), rtol=1e-11)
    covariance = np.cov(rng.normal(size=(5, 20)))
    expected = np.linalg.inv(np.linalg.cholesky(covariance))[-2:]
    assert_allclose(backend.invert_cholesky_factor(covariance, 2), expected, atol=1e-12)


def assert_float32_iterations_are_stable(backend):
    """Run conjugate gradients long past convergence on nearly collinear features. Rounded gradients would diverge."""
    inputs, targets = make_smooth_data(900)
    raw_space = BlockSpace(NystroemMap("gaussian", np.full(3, 0.1), inputs[:140]), np.zeros(140), precision="float32")
    sample = CovarianceSample(create_sharded_dataset(inputs, targets), 1e-4, np.empty(0))
    config = PreconditionerConfig(max_dense_feature_count=40, pivot_count=30, block_size=25)
    with use_backend(backend):
        space = BlockSpaceBuilder(raw_space, sample, NETWORK, config).build_space()
        risk = OperatorRisk(Objective(1, 900), space, [inputs], [targets[:, None]])
    hessian = LinearOperator((141, 141), lambda direction: risk.curvature(direction[None])[0], dtype=float)
    solution, _ = cg(hessian, -risk.gradient(risk.create_zero_iterates())[0], rtol=0, maxiter=40)
    assert risk.sum_squared_errors(solution[None]) / 900 < 0.22**2  # float64 gives 0.195^2
