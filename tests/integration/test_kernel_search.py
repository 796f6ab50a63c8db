"""The models that the search selects for tables of different kinds."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import dgd_mpi

from support.datasets import sample_normal
from support.references import compute_rmse

SETTINGS = {"simulate": 3, "n_features": 96}


@pytest.mark.parametrize("noise", [0, pytest.param(1e-5, marks=pytest.mark.slow)])
def test_fit_recovers_linear_target_exactly(noise):
    inputs = np.random.default_rng(0).uniform(0, 100, (500, 2))
    run = dgd_mpi.fit(inputs, 20 + inputs @ [3, 5] + noise * sample_normal(500), simulate=2)
    assert run.predict([[100, 100]]) == pytest.approx(820, abs=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("skip_explanations")
def test_fit_matches_ridge_baseline_on_small_wide_table():
    inputs = sample_normal(1200, 60)
    targets = inputs @ sample_normal(60) + 0.3 * sample_normal(1200)
    run = dgd_mpi.fit(inputs[:200], targets[:200], simulate=4)
    ridge_rmse = compute_rmse(Ridge(1e-3).fit(inputs[:200], targets[:200]).predict(inputs[200:]), targets[200:])
    assert compute_rmse(run.predict(inputs[200:]), targets[200:]) < 1.05 * ridge_rmse
    assert run.report["baselines"] == {
        "mean": pytest.approx(targets[:200].std(), rel=0.03),
        "ridge": pytest.approx(ridge_rmse, rel=0.25),
    }
    assert "the mean has RMSE" in run.summary()


def test_fit_predicts_mean_of_pure_noise():
    targets = 5 + sample_normal(400)
    run = dgd_mpi.fit(sample_normal(400, 8), targets, **SETTINGS)
    assert run.predict(sample_normal(50, 8)) == pytest.approx(targets.mean(), abs=0.01)
    assert "the mean, since" in run.summary()


def test_fit_keeps_weak_linear_effect_under_poisson_loss():
    rng = np.random.default_rng(2)
    inputs, exposures = rng.normal(size=(4000, 3)), rng.uniform(0.05, 1, 4000)
    frequencies = rng.poisson(0.1 * exposures * np.exp(0.35 * inputs[:, 0])) / exposures
    settings = {"sample_weight": exposures, "loss": "poisson", "simulate": 2}
    scores = dgd_mpi.fit(inputs, frequencies, n_features=16, **settings).report["held_out_scores"]
    linear_scores = dgd_mpi.fit(inputs, frequencies, features="linear", **settings).report["held_out_scores"]
    assert linear_scores["deviance"] < 0.995 * scores["baseline"]["deviance"]
    assert scores["deviance"] == pytest.approx(linear_scores["deviance"], rel=1e-3)


def test_fit_predicts_nearly_constant_probability_on_pure_noise():
    rng = np.random.default_rng(0)
    labels = rng.random(600) < 0.3
    run = dgd_mpi.fit(rng.normal(size=(600, 8)), labels, loss="logistic", simulate=2, n_features=16)
    assert run.model.predict_proba(rng.normal(size=(200, 8)))[:, 1].std() < 0.01


def test_fit_transforms_log_normal_columns(tmp_path):
    log_inputs = sample_normal(3000, 3)
    inputs, signal = np.exp(2 * log_inputs), np.sin(2 * log_inputs[:, 0]) + log_inputs[:, 1]
    run = dgd_mpi.fit(inputs[:2000], signal[:2000] + 0.2 * sample_normal(2000), out=tmp_path, **SETTINGS)
    assert np.median(np.abs(run.predict(inputs[2000:]) - signal[2000:])) < 0.06
    np.testing.assert_array_equal(dgd_mpi.load(tmp_path).predict(inputs), run.predict(inputs))


@pytest.mark.parametrize("loss", ["squared", pytest.param("logistic", marks=pytest.mark.slow)])
def test_fit_target_encodes_many_categories_without_leakage(tmp_path, loss):
    rng = np.random.default_rng(0)
    # Five categories are frequent enough for one-hot columns too. With those, the model could detect a row's own
    # contribution to its target encoding.
    codes = np.where(rng.random(9000) < 0.3, rng.integers(0, 5, 9000), rng.integers(5, 155, 9000))
    frame = pd.DataFrame({"brand": [f"B{code}" for code in codes], "x": sample_normal(9000)})
    scores = 2 * sample_normal(155)[codes] + frame["x"].to_numpy()
    if loss == "squared":
        true_means, targets = scores, scores + 0.5 * rng.normal(size=9000)
    else:
        true_means = 1 / (1 + np.exp(-scores))
        targets = (rng.random(9000) < true_means).astype(int)
    run = dgd_mpi.fit(frame[:7000], targets[:7000], loss=loss, out=tmp_path, hold_out="random", **SETTINGS)
    model = dgd_mpi.load(tmp_path)
    predictions = model.predict(frame[7000:]) if loss == "squared" else model.predict_proba(frame[7000:])[:, 1]
    test_rmse = compute_rmse(predictions, targets[7000:])
    assert test_rmse < 1.06 * compute_rmse(true_means[7000:], targets[7000:])
    assert run.report["validation_rmse"] == pytest.approx(test_rmse, rel=0.1)


@pytest.mark.parametrize(
    "column_count", [1, pytest.param(2, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)]
)
def test_fit_learns_parity_of_binary_columns(column_count):
    inputs = np.random.default_rng(column_count).integers(0, 2, (2000, column_count))
    parity = inputs.sum(axis=1) % 2
    run = dgd_mpi.fit(inputs, parity + 0.5 * sample_normal(2000), simulate=3, n_features=300)
    assert compute_rmse(run.predict(inputs), parity) < 0.06


def test_fit_sites_skips_search_when_sites_are_too_small_to_validate():
    inputs = sample_normal(2024, 5)
    targets = inputs[:, 0] + sample_normal(2024)
    run = dgd_mpi.fit_sites(np.split(inputs[:24], 3), np.split(targets[:24], 3))
    assert compute_rmse(run.predict(inputs[24:]), targets[24:]) < targets.std()
    assert "without a search" in " ".join(run.report["notes"])


@pytest.mark.usefixtures("skip_explanations")
@pytest.mark.parametrize(("frequency", "expected_count"), [(0.5, 512), pytest.param(4, 1024, marks=pytest.mark.slow)])
def test_fit_reduces_feature_count_only_if_rank_is_saturated(frequency, expected_count):
    inputs = sample_normal(14_000, 2)
    targets = np.sin(frequency * inputs[:, 0]) * np.cos(frequency * inputs[:, 1]) + 0.1 * sample_normal(14_000)
    run = dgd_mpi.fit(inputs, targets, simulate=2, metric="euclidean", kernel="gaussian")
    assert run.report["features"]["count"] == expected_count


@pytest.mark.usefixtures("skip_explanations")
def test_fit_uses_float64_only_if_float32_limits_accuracy():
    inputs = np.random.default_rng(0).uniform(-1, 1, (8000, 2))
    signal = np.sin(3 * inputs[:, 0]) * inputs[:, 1]
    settings = {"simulate": 2, "n_features": 700, "gamma": 0.5}
    noisy_run = dgd_mpi.fit(inputs, signal + sample_normal(8000), **settings)
    noiseless_run = dgd_mpi.fit(inputs, signal, **settings)
    assert noisy_run.report["features"]["precision"] == "float32"
    assert noiseless_run.report["features"]["precision"] == "float64"
    assert compute_rmse(noiseless_run.predict(inputs), signal) < 1e-3
