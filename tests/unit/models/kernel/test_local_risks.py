"""In the training risk and the validation errors, a row of integer weight k counts as k copies of it."""

import numpy as np
import pytest

from dgd_mpi.data.moments import compute_total_weight
from dgd_mpi.features.kernel_maps import NystroemMap
from dgd_mpi.features.whitening import build_unwhitened_space
from dgd_mpi.models.kernel.local_risks import build_local_risks
from dgd_mpi.objectives.losses import HuberLoss, PoissonLoss, SquaredLoss
from dgd_mpi.objectives.risk import Objective
from dgd_mpi.training.validation import Validator

from support.datasets import make_smooth_data
from support.sharded_datasets import AGENT_COUNT, NETWORK, create_equivalent_datasets


@pytest.mark.parametrize(
    ("gradient_kind", "loss"),
    [("gram", SquaredLoss()), ("rows", SquaredLoss()), ("rows", HuberLoss(np.ones(1))), ("rows", PoissonLoss())],
    ids=["gram-squared", "rows-squared", "rows-huber", "rows-poisson"],
)
def test_risk_treats_weights_as_repeated_rows(gradient_kind, loss):
    space = build_unwhitened_space(NystroemMap("matern", np.ones(3), make_smooth_data(30, 9)[0]), True, "float64")
    iterates = np.random.default_rng(0).standard_normal((AGENT_COUNT, space.feature_count)) / 3

    def compute_statistics(dataset):
        objective = Objective(AGENT_COUNT, compute_total_weight(dataset, NETWORK), 0.1, loss)
        risk = build_local_risks(dataset, space, objective, gradient_kind)
        validator = Validator(dataset, space, loss, NETWORK)
        return {
            "gradient": risk.gradient(iterates),
            "squared_errors": risk.sum_squared_errors(iterates),
            "smoothness": risk.estimate_smoothness(),
            "weight_fractions": risk.weight_fractions,
            "validation_errors": validator.evaluate_local_iterates(iterates) / validator.total_weight,
        }

    actual, expected = map(compute_statistics, create_equivalent_datasets(0))
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-7, atol=1e-10, err_msg=name)
