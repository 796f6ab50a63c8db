"""A linear ridge regression with a fixed penalty, which the checks for extreme targets and inputs use."""

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.features.feature_maps import LinearMap
from dgd_mpi.models.kernel.feature_moments import ScaledBasis
from dgd_mpi.models.kernel.search.ridge_solver import RidgeSolver
from dgd_mpi.network.base import Network
from dgd_mpi.utils.arrays import Array


def fit_linear_ridge(dataset: ShardedDataset, linear_map: LinearMap, l2_penalty: float, network: Network) -> Array:
    """Return the coefficients of `linear_map`, followed by the intercept, fitted to `dataset`. Collective."""
    basis = ScaledBasis.from_feature_map(linear_map)
    moments = basis.reduce_moments(dataset, network)

    def solve_on_root() -> Array:
        assert moments is not None
        solver = RidgeSolver.from_moments(basis.space, moments, dataset.row_count)
        return solver.solve_weights(l2_penalty)[0]

    return network.run_on_root(solve_on_root)
