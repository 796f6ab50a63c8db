"""Prediction intervals reach their nominal coverage on new rows, on new subjects and at every site."""

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi import InputError

pytestmark = pytest.mark.usefixtures("skip_explanations")

SMALL_KERNEL = {"simulate": 3, "n_features": 32, "gamma": 0.1}


def make_heteroscedastic_data(row_count, seed):
    """Return inputs, targets and noise scales. The noise grows with the mean, and with a column that the mean omits."""
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-2, 2, (row_count, 4))
    noise_scales = np.exp(inputs[:, 0] / 2 + inputs[:, 1] / 2)
    return inputs, 3 * inputs[:, 0] + noise_scales * rng.standard_normal(row_count), noise_scales


TEST_INPUTS, TEST_TARGETS, TEST_NOISE_SCALES = make_heteroscedastic_data(20_000, 1)


def compute_coverage_mask(run, inputs, targets, level=0.9, **keywords):
    lower, upper = run.predict_interval(inputs, level, **keywords)
    return np.asarray((lower <= targets) & (targets <= upper))


def compute_min_tercile_coverage(is_covered, predictions):
    return min(tercile.mean() for tercile in np.array_split(is_covered[np.argsort(predictions)], 3))


@pytest.fixture(scope="module")
def run():
    inputs, targets, _ = make_heteroscedastic_data(12_000, 0)
    return dgd_mpi.fit(inputs, targets, **SMALL_KERNEL)


@pytest.mark.parametrize(("level", "tolerance"), [(0.5, 0.03), (0.8, 0.025), (0.9, 0.02), (0.99, 0.007)])
def test_coverage_matches_level(run, level, tolerance):
    assert compute_coverage_mask(run, TEST_INPUTS, TEST_TARGETS, level).mean() == pytest.approx(level, abs=tolerance)


def test_width_adapts_to_noise_scale(run):
    predictions, (lower, upper) = run.predict(TEST_INPUTS), run.predict_interval(TEST_INPUTS)
    assert np.corrcoef(np.log(upper - lower), np.log(TEST_NOISE_SCALES))[0, 1] > 0.95
    constant_width = 2 * np.quantile(np.abs(predictions - TEST_TARGETS), 0.9)
    assert np.mean(upper - lower) < 0.9 * constant_width


def test_coverage_holds_in_each_prediction_tercile(run):
    is_covered = compute_coverage_mask(run, TEST_INPUTS, TEST_TARGETS)
    assert compute_min_tercile_coverage(is_covered, run.predict(TEST_INPUTS)) > 0.85


def test_loaded_model_predicts_same_intervals(run, tmp_path):
    run.model.save(tmp_path / "model.npz")
    loaded_model = dgd_mpi.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded_model.predict_interval(TEST_INPUTS), run.predict_interval(TEST_INPUTS))


def test_level_beyond_calibration_is_extrapolated_with_warning(run):
    with pytest.warns(UserWarning, match="extrapolated"):
        assert compute_coverage_mask(run, TEST_INPUTS, TEST_TARGETS, 0.9999).mean() > 0.999


def test_coverage_holds_at_sites_with_different_noise():
    rng, noise_scales = np.random.default_rng(0), {"calm": 0.3, "usual": 1, "wild": 3}
    inputs = {site: rng.normal(size=(6000, 2)) for site in noise_scales}
    targets = {site: inputs[site][:, 0] + scale * rng.normal(size=6000) for site, scale in noise_scales.items()}
    training_inputs = {site: values[:3000] for site, values in inputs.items()}
    training_targets = {site: values[:3000] for site, values in targets.items()}
    run = dgd_mpi.fit_sites(training_inputs, training_targets, features="linear")
    for site in noise_scales:
        assert 0.85 < compute_coverage_mask(run, inputs[site][3000:], targets[site][3000:], site=site).mean() < 0.95


def make_repeated_visits(subject_count, visit_count, seed):
    """Return rows whose inputs identify their subject, so that a model can memorise each subject's effect."""
    rng, subject_ids = np.random.default_rng(seed), np.repeat(np.arange(subject_count), visit_count)
    frame = pd.DataFrame(rng.normal(size=(subject_count, 3))[subject_ids], columns=list("abc"))
    subject_effects = rng.normal(size=subject_count)[subject_ids]
    targets = frame["a"].to_numpy() + subject_effects + rng.normal(size=len(frame)) / 10
    return frame.assign(patient=subject_ids), targets


def test_coverage_holds_for_unseen_subjects():
    run = dgd_mpi.fit(*make_repeated_visits(4000, 3, seed=0), **SMALL_KERNEL)
    assert 0.87 < compute_coverage_mask(run, *make_repeated_visits(5000, 1, seed=1)).mean() < 0.93


def make_school_data(school_count, seed):
    rng, school_ids = np.random.default_rng(seed), np.repeat(np.arange(school_count), 40)
    frame = pd.DataFrame(rng.normal(size=(len(school_ids), 2)), columns=list("ab")).assign(school=school_ids)
    school_effects = rng.normal(size=school_count)[school_ids] / 4
    return frame, frame["a"].to_numpy() + school_effects + rng.uniform(-2, 2, len(frame))


def test_coverage_matches_level_with_few_large_groups():
    runs = [
        dgd_mpi.fit(*make_school_data(120, seed), simulate=3, group_column="school", features="linear")
        for seed in range(3)
    ]
    with pytest.warns(UserWarning, match="extrapolated"):
        assert 0.88 < np.mean([compute_coverage_mask(run, *make_school_data(500, 9)) for run in runs]) < 0.93


def test_coverage_holds_in_each_tercile_of_zero_inflated_target():
    """About 90% of the costs are 0, so the interval [0, 0] would already reach the overall level."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40_000, 2))
    costs = rng.poisson(np.exp(-2.5 + inputs @ [0.6, 0.3])) * rng.lognormal(7, 0.2, 40_000)
    run = dgd_mpi.fit(inputs[:20_000], costs[:20_000], simulate=3, features="linear", loss="tweedie")
    is_covered = compute_coverage_mask(run, inputs[20_000:], costs[20_000:])
    assert compute_min_tercile_coverage(is_covered, run.predict(inputs[20_000:])) > 0.86
    assert is_covered.mean() < 0.93


def test_weighted_coverage_matches_level():
    rng = np.random.default_rng(0)
    inputs, is_noisy = rng.normal(size=(16_000, 2)), rng.random(16_000) < 0.5
    targets = inputs[:, 0] + np.where(is_noisy, 3, 1) * rng.normal(size=16_000)
    weights = np.where(is_noisy, 9, 1)
    run = dgd_mpi.fit(inputs[:8000], targets[:8000], sample_weight=weights[:8000], simulate=3, features="linear")
    is_covered = compute_coverage_mask(run, inputs[8000:], targets[8000:])
    assert np.average(is_covered, weights=weights[8000:]) == pytest.approx(0.9, abs=0.025)


def test_coverage_holds_for_each_target_regardless_of_scale():
    inputs, first_target, _ = make_heteroscedastic_data(12_000, 2)
    second_target = inputs[:, 2] + np.random.default_rng(0).normal(size=12_000)
    targets = np.column_stack([1e9 + 1e6 * first_target, 1e-6 * second_target])
    run = dgd_mpi.fit(inputs[:6000], targets[:6000], simulate=3, features="linear")
    assert compute_coverage_mask(run, inputs[6000:], targets[6000:]).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.03)


@pytest.mark.parametrize(
    ("row_count", "keywords", "message"),
    [
        pytest.param(60, {}, "it had no calibration rows", id="few-rows"),
        pytest.param(300, {"validation": 0}, "--validation 0", id="no-validation"),
        pytest.param(300, {"loss": "logistic"}, "classes", id="classifier"),
    ],
)
def test_predict_interval_explains_missing_intervals(row_count, keywords, message):
    run = dgd_mpi.fit(TEST_INPUTS[:row_count], 1.0 * (TEST_TARGETS[:row_count] > 0), features="linear", **keywords)
    with pytest.raises(InputError, match=message):
        run.predict_interval(TEST_INPUTS[:5])
