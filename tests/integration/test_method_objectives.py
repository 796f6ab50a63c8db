"""Training with the Huber loss, the logistic loss and minibatch gradients."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import huber
from sklearn.linear_model import LogisticRegression

import dgd_mpi

from support.datasets import make_heterogeneous_sites
from support.method_cases import LINEAR_SETTINGS
from support.method_checks import assert_converges_to
from support.references import compute_rmse, solve_pooled_ridge


@pytest.mark.parametrize("method", ["exact-diffusion", "extra", "gradient-tracking"])
def test_huber_loss_converges_to_scipy_minimum(method):
    inputs, targets = make_heterogeneous_sites()
    targets[1][:4] += 50
    x, y = np.concatenate(inputs), np.concatenate(targets)
    expected = minimize(lambda w: huber(0.7, x @ w - y).mean() + 0.005 * w @ w, np.zeros(4), jac="3-point", tol=1e-10).x
    assert np.abs(expected - solve_pooled_ridge(inputs, targets, 0.01)).max() > 0.05
    assert_converges_to(
        expected, inputs, targets, 5000, method=method, topology="path", ridge=0.01, loss="huber", huber_delta=0.7
    )


def test_huber_loss_with_default_delta_is_robust_to_outliers():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((600, 3))
    true_values = 1000 * (x @ [1, -2, 0.5] + 5)
    y = true_values + 100 * rng.standard_normal(600) + 30_000 * (rng.random(600) < 0.05)
    huber_rmse, squared_rmse = (
        compute_rmse(dgd_mpi.fit(x, y, simulate=3, features="linear", loss=loss).predict(x), true_values)
        for loss in ("huber", "squared")
    )
    assert huber_rmse < 0.2 * squared_rmse


@pytest.mark.parametrize("class_thresholds", [[0], [-1, 1]], ids=["binary", "multiclass"])
def test_logistic_loss_converges_to_scikit_learn_minimum(class_thresholds):
    inputs, scores = make_heterogeneous_sites()
    labels = [np.digitize(site_scores, class_thresholds) for site_scores in scores]
    x, y = np.concatenate(inputs), np.concatenate(labels)
    reference = LogisticRegression(C=1 / (0.05 * len(y)), fit_intercept=False, tol=1e-12, solver="newton-cg").fit(x, y)

    settings = {"method": "exact-diffusion", "topology": "path", "ridge": 0.05, "loss": "logistic", "iterations": 800}
    run = dgd_mpi.fit_sites(inputs, labels, **settings, **LINEAR_SETTINGS)
    np.testing.assert_allclose(run.iterates, np.tile(reference.coef_.ravel(), (5, 1)), atol=1e-6)
    np.testing.assert_allclose(run.model.predict_proba(x), reference.predict_proba(x), atol=1e-6)
    assert np.array_equal(run.predict(x), reference.predict(x))


def take_first_gradient_step(**keywords):
    """Return the iterates after one local step on three sites, the largest of which has 14 rows."""
    settings = LINEAR_SETTINGS | {"method": "local", "step_size": 0.01, "iterations": 1} | keywords
    return dgd_mpi.fit_sites(*make_heterogeneous_sites([6, 9, 14]), **settings).iterates


def test_minibatch_gradient_is_exact_when_batch_covers_shard():
    np.testing.assert_allclose(take_first_gradient_step(batch_size=14), take_first_gradient_step(), atol=1e-14)


def test_minibatch_gradient_is_unbiased(skip_explanations):
    samples = np.array([take_first_gradient_step(batch_size=4, seed=seed) for seed in range(100)])
    assert samples.std(axis=0).min() > 1e-4
    standard_errors = samples.std(axis=0) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(axis=0) - take_first_gradient_step()) < 4 * standard_errors).all()


@pytest.mark.parametrize("seed", range(4))
def test_single_row_batches_are_stable_on_pure_noise(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.choice([-1.0, 1.0], (300, 40)), rng.standard_normal(300)
    assert dgd_mpi.fit(x, y, batch_size=1, iterations=300, **LINEAR_SETTINGS).report["training_rmse"] < 1.25 * y.std()
