"""Each switch of `KernelConfig` disables its mechanism, in a run where that mechanism is otherwise used."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.features.whitening import Whitener
from dgd_mpi.models.kernel.config import KernelConfig, RidgeBaselineConfig
from dgd_mpi.models.kernel.feature_moments import ScaledBasis
from dgd_mpi.models.kernel.search.config import FULL_BUDGET
from dgd_mpi.models.kernel.trainer import KernelTrainer
from dgd_mpi.models.kernel.validation import build_validation_result

ROW_COUNT = 600
CATEGORY_COUNT = 120  # too many for one-hot encoding
SMALL_CONFIG = KernelConfig(
    search=replace(
        FULL_BUDGET,
        cv_feature_count=32,
        spec_search_feature_count=32,
        metric=replace(FULL_BUDGET.metric, learn_diagonal=False, learn_full=False),
    )
)
INPUTS = np.random.default_rng(0).standard_normal((ROW_COUNT, 2))
TARGETS = np.sin(2 * INPUTS[:, 0]) + INPUTS[:, 1] + 0.3 * np.random.default_rng(1).standard_normal(ROW_COUNT)


def override_section(section_name, config=SMALL_CONFIG, **changes):
    return replace(config, **{section_name: replace(getattr(config, section_name), **changes)})


def patch_config(config):
    return patch("dgd_mpi.models.kernel.factory.KernelTrainer", partial(KernelTrainer, config=config))


def fit_kernel_model(config, data=(INPUTS, TARGETS), **options):
    """Train on `data`, which is a pair of inputs and targets or the path of a file."""
    options = {"model": "kernel", "simulate": 4, "n_features": 32, "quiet": True} | options
    with patch_config(config):
        return dgd_mpi.run(data=data, **options) if isinstance(data, str) else dgd_mpi.fit(*data, **options)


def capture_validation_arguments(config, data=(INPUTS, TARGETS), **options):
    """Return the solver result, the splits and the training data of a short run."""
    with patch("dgd_mpi.models.kernel.trainer.build_validation_result", wraps=build_validation_result) as spy:
        fit_kernel_model(config, data, iterations=20, **options)
    return spy.call_args.args[:3]


def get_stage_names(run):
    return {record["stage"] for record in run.history}


@pytest.fixture(scope="module")
def default_run():
    return fit_kernel_model(SMALL_CONFIG)


@pytest.fixture(scope="module")
def categorical_table(tmp_path_factory):
    """The path of a CSV file whose target is almost entirely the effect of a high-cardinality column."""
    rng = np.random.default_rng(2)
    codes = rng.permutation(np.repeat(np.arange(CATEGORY_COUNT), 20))
    targets = rng.standard_normal(CATEGORY_COUNT)[codes] + 0.1 * rng.standard_normal(len(codes))
    lines = [f"{rng.standard_normal():.3f},c{code},{target:.3f}" for code, target in zip(codes, targets, strict=True)]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text("\n".join(["x,product,y", *lines]))
    return str(path)


def test_disabled_extrapolation_stores_no_extrapolator(default_run):
    run = fit_kernel_model(override_section("extrapolation", enabled=False))

    assert default_run.model.predictor.extrapolator is not None
    assert run.model.predictor.extrapolator is None


def test_disabled_dgd_trial_skips_trial_stage(default_run):
    run = fit_kernel_model(override_section("schedule", try_dgd=False))

    assert "trial" in get_stage_names(default_run)
    assert "trial" not in get_stage_names(run)


def test_disabled_momentum_tuning_gives_zero_momentum(default_run):
    run = fit_kernel_model(override_section("schedule", tune_momentum=False))

    assert default_run.report["momentum"] > 0
    assert run.report["momentum"] == 0


def test_disabled_retry_skips_slower_stage():
    # Every iteration overfits pure noise, so the best one precedes the settling time.
    noise = INPUTS, np.random.default_rng(3).standard_normal(ROW_COUNT)

    default_run = fit_kernel_model(SMALL_CONFIG, noise)
    run = fit_kernel_model(override_section("schedule", retry_with_smaller_step=False), noise)

    assert "slower" in get_stage_names(default_run)
    assert "slower" not in get_stage_names(run)


@pytest.mark.parametrize("enabled", [True, False])
def test_local_baseline_is_trained_only_if_enabled(enabled):
    solver_result, _, _ = capture_validation_arguments(override_section("local_baseline", enabled=enabled))

    assert bool(solver_result.local_baseline_iterates) == enabled


def test_disabled_ridge_baseline_leaves_mean_baseline():
    arguments = capture_validation_arguments(SMALL_CONFIG)

    default_errors = build_validation_result(*arguments, RidgeBaselineConfig()).baseline_errors
    errors = build_validation_result(*arguments, RidgeBaselineConfig(enabled=False)).baseline_errors

    assert list(default_errors) == ["mean", "ridge"]
    assert errors == {"mean": default_errors["mean"]}


@pytest.mark.parametrize("loss", ["huber", "poisson"])
@pytest.mark.parametrize("enabled", [True, False])
def test_targets_are_transformed_only_if_enabled(loss, enabled):
    config = override_section("target_transform", enabled=enabled)
    targets = np.array([[1.0], [100.0]])

    _, _, training_data = capture_validation_arguments(config, (INPUTS, np.exp(TARGETS)), loss=loss)

    assert np.array_equal(training_data.transform_targets(targets), targets) != enabled


def test_disabled_target_encoding_ignores_categories(categorical_table):
    default_run = fit_kernel_model(SMALL_CONFIG, categorical_table, target="y")
    run = fit_kernel_model(override_section("target_encoding", enabled=False), categorical_table, target="y")

    assert np.std(default_run.predict(categorical_table)) > 0.5
    assert np.std(run.predict(categorical_table)) < 0.2
    assert not run.model.predictor.target_encoder.lookup_tables[0].any()


@pytest.mark.parametrize("use_sample", [True, False])
def test_whitening_uses_all_rows_unless_sampled(use_sample):
    config = override_section("preconditioner", min_sample_row_count=200, use_sample=use_sample)

    with patch.object(ScaledBasis, "reduce_moments", autospec=True, side_effect=ScaledBasis.reduce_moments) as spy:
        fit_kernel_model(config, validation=0, iterations=20)

    _, whitening_dataset, _ = spy.call_args.args
    assert whitening_dataset.row_count == (200 if use_sample else ROW_COUNT)


def test_disabled_tail_correction_keeps_sample_variance():
    config = override_section("preconditioner", min_sample_row_count=50)
    heavy_tailed_inputs = np.random.default_rng(4).standard_t(2, (ROW_COUNT, 8))

    def compute_variances(config):
        with patch("dgd_mpi.models.kernel.preconditioning.Whitener", wraps=Whitener) as spy:
            fit_kernel_model(config, (heavy_tailed_inputs, TARGETS), features="linear", n_features=None, validation=0)
        _, _, covariance, *_ = spy.call_args.args
        return covariance.diagonal()

    corrected_variances = compute_variances(config)
    sample_variances = compute_variances(override_section("preconditioner", config, correct_linear_tails=False))

    assert (corrected_variances >= sample_variances).all()
    assert (corrected_variances > 2 * sample_variances).any()
