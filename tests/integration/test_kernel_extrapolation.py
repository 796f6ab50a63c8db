"""Predictions of the kernel model outside the training range, and at later dates."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi

from support.datasets import sample_normal
from support.references import compute_rmse
from support.smooth_problem import SMALL_SETTINGS

pytestmark = pytest.mark.usefixtures("skip_explanations")
ignore_drift_warning = pytest.mark.filterwarnings("ignore::dgd_mpi.errors.UnfamiliarInputWarning")


def make_daily_frame(day_count):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(day_count), "D")
    return pd.DataFrame({"date": dates, "x": sample_normal(day_count)})


@ignore_drift_warning
def test_predict_extrapolates_linearly_outside_training_range():
    inputs = np.random.default_rng(0).uniform(-1, 1, (1500, 2))
    targets = 2 * inputs[:, 0] + np.cos(3 * inputs[:, 1]) + 0.01 * sample_normal(1500)
    run = dgd_mpi.fit(inputs, targets, simulate=3, n_features=96)
    out_of_range_inputs = np.array([[6, 0], [-15, 0], [0, 6], [0, -15.0]])
    np.testing.assert_allclose(run.predict(out_of_range_inputs), 2 * out_of_range_inputs[:, 0], atol=1.0)


@ignore_drift_warning
def test_predict_follows_linear_trend_in_heavy_tail():
    rng = np.random.default_rng(3)
    inputs = np.exp(2 * rng.normal(size=(4000, 1)))
    model = dgd_mpi.fit(inputs, 3 * inputs[:, 0] + rng.normal(size=4000), **SMALL_SETTINGS).model
    tail_values = inputs.max() * np.array([0.5, 1, 2])
    np.testing.assert_allclose(model.predict(tail_values[:, None]), 3 * tail_values, rtol=0.01)


def sample_spiking_sensors(row_count, column_count=6):
    """Return noisy readings of a target in (0, 5), of which a few have a large error, and the target."""
    rng = np.random.default_rng(0)
    targets = rng.uniform(0, 5, row_count)
    inputs = targets[:, None] + 0.5 * rng.normal(size=(row_count, column_count))
    return inputs + (rng.random(inputs.shape) < 0.002) * rng.normal(0, 30, inputs.shape), targets


@ignore_drift_warning
def test_predict_stays_in_target_range_if_validation_contradicts_extrapolation(tmp_path):
    run = dgd_mpi.fit(*sample_spiking_sensors(1500), simulate=3, n_features=48, out=tmp_path / "run")
    spiking_inputs = 2.5 + np.vstack([50 * np.eye(6), -50 * np.eye(6)])
    predictions = run.predict(spiking_inputs)
    assert -0.7 < predictions.min() < predictions.max() < 5.7
    np.testing.assert_array_equal(dgd_mpi.load(tmp_path / "run").predict(spiking_inputs), predictions)


@ignore_drift_warning
def test_predict_extrapolates_only_at_supported_end_of_target_range():
    inputs = sample_normal(1500, 1)
    targets = np.maximum(inputs[:, 0], 0) - 5 + 0.02 * np.random.default_rng(1).normal(size=1500)
    low, high = dgd_mpi.fit(inputs, targets, simulate=3, n_features=48).predict([[-20.0], [20.0]])
    assert low == pytest.approx(-5, abs=0.2)
    assert high > 1.5 * (targets.max() + 5) - 5


def test_predict_extrapolates_trend_of_periodic_series():
    times = np.arange(2000.0)
    targets = 0.05 * times + 3 * np.sin(times / 30) + np.random.default_rng(0).normal(0, 0.3, 2000)
    model = dgd_mpi.fit(times[:1500, None], targets[:1500], **SMALL_SETTINGS).model
    assert model.predict([[2000]])[0] == pytest.approx(100, abs=8)


@pytest.mark.parametrize("daily_slope", [pytest.param(0, marks=pytest.mark.slow), 0.01])
@pytest.mark.slow
def test_predict_extrapolates_date_only_with_trend(daily_slope):
    frame = make_daily_frame(1200)
    signal = np.sin(2 * frame["x"].to_numpy()) + daily_slope * np.arange(1200)
    test_errors = []
    for seed in 1, 2, 3:
        targets = signal + 0.3 * np.random.default_rng(seed).normal(size=1200)
        run = dgd_mpi.fit(frame[:900], targets[:900], simulate=3, n_features=96)
        test_errors.append(compute_rmse(run.predict(frame[900:]), signal[900:]))
    assert np.mean(test_errors) < 0.15


def test_predict_keeps_level_shift_at_later_dates():
    frame = make_daily_frame(1400)
    signal = frame["x"].to_numpy() + 6 * (np.arange(1400) >= 800)
    targets = signal + np.random.default_rng(1).normal(size=1400)
    run = dgd_mpi.fit(frame[:1200], targets[:1200], simulate=3, n_features=128)
    assert compute_rmse(run.predict(frame[1200:]), signal[1200:]) < 0.7
