"""The losses, against finite differences and scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import mean_tweedie_deviance

from dgd_mpi.objectives.losses import HuberLoss, LogisticLoss, PoissonLoss, SquaredLoss, TweedieLoss

ROW_COUNT = 40
RNG = np.random.default_rng(0)
COUNT_TARGETS = RNG.poisson(1.5, (ROW_COUNT, 2)).astype(float)
ONE_HOT_TARGETS = np.eye(3)[RNG.integers(3, size=ROW_COUNT)]
LOSS_CASES = {
    "squared": (SquaredLoss(), COUNT_TARGETS),
    "huber": (HuberLoss(np.array([50.0, 60.0])), COUNT_TARGETS),
    "binary": (LogisticLoss(), ONE_HOT_TARGETS[:, :1]),
    "multiclass": (LogisticLoss(), ONE_HOT_TARGETS),
    "poisson": (PoissonLoss(), COUNT_TARGETS),
    "tweedie": (TweedieLoss(1.3), COUNT_TARGETS),
}
parametrize_losses = pytest.mark.parametrize(("loss", "targets"), LOSS_CASES.values(), ids=LOSS_CASES)


def compute_central_difference(function, scores, targets):
    """Differentiate `function(scores, targets)` with respect to the first output's scores."""
    step = 1e-5 * np.eye(scores.shape[1])[0]
    return (function(scores + step, targets) - function(scores - step, targets)) / 2e-5


@parametrize_losses
def test_derivatives_match_finite_differences(loss, targets):
    scores = np.random.default_rng(1).standard_normal(targets.shape)
    expected_gradient = compute_central_difference(loss.compute_row_losses, scores, targets)
    expected_hessian = compute_central_difference(loss.compute_gradient, scores, targets)[:, 0]
    np.testing.assert_allclose(loss.compute_gradient(scores, targets)[:, 0], expected_gradient, atol=1e-7)
    np.testing.assert_allclose(loss.compute_hessian_diagonal(scores, targets)[:, 0], expected_hessian, atol=1e-7)


@parametrize_losses
def test_inverse_link_inverts_link(loss, targets):
    means = targets.mean(axis=0)
    np.testing.assert_allclose(loss.apply_inverse_link(loss.apply_link(means)[None])[0], means)


@parametrize_losses
def test_total_loss_treats_weights_as_repeated_rows(loss, targets):
    rng = np.random.default_rng(1)
    scores, weights = rng.standard_normal(targets.shape), rng.integers(4, size=ROW_COUNT)
    expected = loss.compute_total_loss(scores.repeat(weights, axis=0), targets.repeat(weights, axis=0))
    assert loss.compute_total_loss(scores, targets, weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "power"),
    [(PoissonLoss(), 1), (TweedieLoss(1.5), 1.5), (TweedieLoss(1.9), 1.9)],
    ids=["poisson", "tweedie-1.5", "tweedie-1.9"],
)
def test_log_link_loss_is_half_deviance(loss, power):
    scores, targets = np.linspace(-2, 2, ROW_COUNT)[:, None], COUNT_TARGETS[:, :1]
    expected = mean_tweedie_deviance(targets[:, 0], np.exp(scores[:, 0]), power=power)
    assert 2 * loss.compute_total_loss(scores, targets) / ROW_COUNT == pytest.approx(expected)
