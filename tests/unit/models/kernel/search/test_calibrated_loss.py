"""Scoring a least-squares model by a loss that is not quadratic."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance

import dgd_mpi
from dgd_mpi.data.shards import Shard, create_dataset
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.models.kernel.search.calibrated_loss import compute_calibrated_losses
from dgd_mpi.objectives.losses import LogisticLoss, PoissonLoss

from support.graphs import create_ring_network

SCORES = np.random.default_rng(0).normal(size=(400, 1))


def compute_mean_loss(loss, scores, targets):
    network, local_scores = create_ring_network(2), np.split(scores, 2)
    shards = [
        Shard(inputs, shard_targets[:, None].astype(float), Subjects.from_row_count(len(inputs)))
        for inputs, shard_targets in zip(local_scores, np.split(targets, 2), strict=True)
    ]
    (total,) = compute_calibrated_losses(loss, [create_dataset(shards, False, network)], [local_scores], network, 8)
    return total / len(targets)


@pytest.mark.parametrize("score_scale", [1, 0], ids=["informative", "constant"])
def test_calibrated_log_loss_matches_logistic_regression(score_scale):
    labels, scores = np.random.default_rng(1).logistic(size=400) < 3 * SCORES[:, 0] - 2, score_scale * SCORES
    expected = log_loss(labels, LogisticRegression(C=1e9, tol=1e-9).fit(scores, labels).predict_proba(scores))
    assert compute_mean_loss(LogisticLoss(), scores, labels) == pytest.approx(expected, rel=1e-6)


def test_calibrated_deviance_matches_poisson_regression():
    counts = np.random.default_rng(1).poisson(np.exp(1.2 * SCORES[:, 0] - 1))
    expected = mean_poisson_deviance(counts, PoissonRegressor(alpha=0, tol=1e-9).fit(SCORES, counts).predict(SCORES))
    assert 2 * compute_mean_loss(PoissonLoss(), SCORES, counts) == pytest.approx(expected, rel=1e-6)


def test_search_selects_linear_model_for_linear_log_odds():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(800, 2))
    labels = rng.logistic(size=800) < 3 * inputs[:, 0] - 2 * inputs[:, 1] - 2
    run = dgd_mpi.fit(inputs, labels, loss="logistic", model="kernel", n_features=32, simulate=1)
    assert run.model.predictor.feature_map.kind == "linear"


def test_mean_probability_matches_class_frequency_on_noise():
    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(600, 4)), rng.random(600) < 0.1
    run = dgd_mpi.fit(inputs, labels, loss="logistic", features="linear", simulate=3)
    assert run.model.predict_proba(inputs)[:, 1].mean() == pytest.approx(labels.mean(), abs=1e-3)
