"""Subjects with an extreme target, a heavy weight or a rare category are trained on, and no sum isolates them."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.models.kernel.config import KernelConfig, ResidualClippingConfig
from dgd_mpi.privacy.aggregator import Aggregator
from dgd_mpi.privacy.purposes import Purpose

from support.datasets import make_smooth_data
from support.kernel_fits import record_kernel_fits

pytestmark = pytest.mark.usefixtures("skip_explanations")


def test_kernel_model_has_no_peak_at_extreme_target_and_keeps_total(monkeypatch):
    inputs, targets = make_smooth_data(600)
    targets[7] += 40
    options = {"simulate": 3, "n_features": 150, "gamma": 2, "method": "cg", "iterations": 60, "validation": 0}
    secure = dgd_mpi.fit(inputs, targets, **options)
    record_kernel_fits(monkeypatch, KernelConfig(residual_clipping=ResidualClippingConfig(enabled=False)))
    unprotected = dgd_mpi.fit(inputs, targets, **options)
    assert unprotected.predict(inputs)[7] - (targets[7] - 40) > 3 * (secure.predict(inputs)[7] - (targets[7] - 40))
    assert secure.predict(inputs).mean() == pytest.approx(targets.mean(), abs=0.005)


@pytest.mark.slow
def test_heavy_rows_are_fitted_by_default_model():
    rng = np.random.default_rng(0)
    is_heavy = np.arange(306) % 51 == 0
    inputs = np.where(is_heavy, 1.1 + 0.1 * rng.random(306), rng.random(306))[:, None]
    targets = 10 * inputs[:, 0] + 20 * is_heavy + rng.normal(size=306)
    run = dgd_mpi.fit(inputs, targets, sample_weight=np.where(is_heavy, 1000, 5), simulate=3)
    assert np.abs(run.predict(inputs) - targets)[is_heavy].max() < 4


def test_no_second_moment_isolates_subject_with_rare_category(monkeypatch):
    moment_sums, reduce_sum = [], Aggregator.reduce_sum

    def record_sum(aggregator, purpose, local_values):
        result = reduce_sum(aggregator, purpose, local_values)
        if purpose is Purpose.FEATURE_MOMENTS:
            moment_sums.append(result)
        return result

    monkeypatch.setattr(Aggregator, "reduce_sum", record_sum)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "colour": ["mauve", *rng.choice(["red", "blue"], 299)]})
    options = {"simulate": 3, "features": "linear", "validation": 0, "whitening": 0.1, "iterations": 1}
    dgd_mpi.fit(frame, rng.normal(size=300), **options)

    (packed_sum,) = moment_sums  # a triangle of the products of x, the two categories and the constant
    row_count, category_counts = packed_sum.max(), np.sort(packed_sum[packed_sum > 100])[:4]
    assert row_count == pytest.approx(300)  # nobody is left out
    assert category_counts.sum() == pytest.approx(2 * 300)  # and nobody is outside both categories


def test_row_of_rare_class_is_in_no_column_mean():
    """Otherwise the standardised columns of the training rows would sum to minus that row."""
    inputs, targets = make_smooth_data(200)
    labels = np.where(targets > np.median(targets), "high", "low")
    labels[7] = "rare"
    run = dgd_mpi.fit(inputs, labels, simulate=3, features="linear", iterations=1)
    means = [spec.numeric_features[0].mean for spec in run.model.encoding.inputs]
    np.testing.assert_allclose(means, np.delete(inputs, 7, axis=0).mean(axis=0), rtol=0, atol=1e-12)
