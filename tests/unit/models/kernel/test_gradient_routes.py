"""The order in which --gradient auto tries its routes."""

import pytest

from dgd_mpi.config.algorithm import MethodSettings
from dgd_mpi.config.model import ObjectiveSettings
from dgd_mpi.models.kernel.config import GradientCostConfig, PreconditionerConfig
from dgd_mpi.models.kernel.gradient_routes import BLOCK_ROWS, DENSE_ROWS, GRAM, RECOMPUTE, RouteSelector


def list_routes(feature_count, row_count=200_000, column_count=3, is_whitened=True, is_accelerated=False, **flags):
    method_flags = {name: flags.pop(name) for name in ("method", "iterations") if name in flags}
    settings = ObjectiveSettings(**flags), MethodSettings(**method_flags)
    shape = [row_count] * 2, column_count, feature_count
    configs = PreconditionerConfig(), GradientCostConfig()
    return RouteSelector(*settings, *shape, is_whitened, True, is_accelerated, *configs).list_routes()


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        ({"feature_count": 2048, "iterations": 30}, GRAM),
        ({"feature_count": 2048, "row_count": 500}, DENSE_ROWS),
        ({"feature_count": 2048, "loss": "huber"}, DENSE_ROWS),
        ({"feature_count": 4096, "method": "dgd"}, GRAM),
        ({"feature_count": 4096, "method": "cg", "iterations": 20}, RECOMPUTE),
        ({"feature_count": 4096, "method": "cg", "iterations": 20, "column_count": 90}, BLOCK_ROWS),
        ({"feature_count": 32_768}, RECOMPUTE),
        ({"feature_count": 32_768, "gradient": "rows"}, BLOCK_ROWS),
        ({"feature_count": 32_768, "gradient": "gram"}, GRAM),
        ({"feature_count": 32_768, "is_whitened": False}, GRAM),
        ({"feature_count": 32_768, "method": "admm"}, GRAM),
        ({"feature_count": 512, "is_accelerated": True}, RECOMPUTE),
    ],
)
def test_first_route_suits_problem(problem, expected):
    assert list_routes(**problem)[0] == expected


def test_routes_exclude_gram_matrix_for_other_losses():
    assert set(list_routes(4096, loss="poisson")) == {DENSE_ROWS, BLOCK_ROWS, RECOMPUTE}
