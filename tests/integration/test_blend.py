"""The default model for tables, on piecewise constant targets that trees fit better than a kernel."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.loading.prediction_input import encode_array
from dgd_mpi.models.blend.predictor import BlendPredictor
from dgd_mpi.models.boosting.secret_streams import KEY_VARIABLE
from dgd_mpi.models.kernel.config import REDUCED_KERNEL_CONFIG
from dgd_mpi.models.kernel.predictor import KernelPredictor
from dgd_mpi.training.checkpoints import CheckpointManager

from support.blends import SMALL_SEARCH, reduce_blend_budget
from support.datasets import write_table
from support.processes import run_train
from support.references import compute_rmse

WORST_ITERATE_TEXT = "worst agent's iterate"
FAST_KERNEL_CONFIG = replace(REDUCED_KERNEL_CONFIG, search=SMALL_SEARCH)


def evaluate_step_function(inputs):
    return 2.0 * ((inputs[:, 0] > 0.3) ^ (inputs[:, 1] > -0.5)) + (np.floor(3 * inputs[:, 2]) % 2)


def sample_step_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-2, 2, (row_count, 4))
    return inputs, evaluate_step_function(inputs) + 0.2 * rng.standard_normal(row_count)


TEST_INPUTS, TEST_TARGETS = sample_step_data(4000, seed=1)


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("blend") / "table.csv", *sample_step_data(3000))


@pytest.fixture(scope="module")
def reference_run(table_path):
    return dgd_mpi.run(data=table_path, target="y", simulate=3)


@pytest.fixture
def reduced_budget(monkeypatch):
    reduce_blend_budget(monkeypatch, max_round_count=50, kernel_config=FAST_KERNEL_CONFIG)


def test_blend_outperforms_kernel_on_step_function(reference_run):
    test_rmse = compute_rmse(reference_run.model.predict(TEST_INPUTS), TEST_TARGETS)
    assert test_rmse < 0.4 < reference_run.report["parts"][0]["validation_rmse"]
    assert 0.8 < reference_run.report["validation_rmse"] / test_rmse < 1.4


def test_blend_reports_every_component(reference_run):
    components = reference_run.report["parts"]
    assert components[0]["name"] == "kernel"
    assert sum(component["share"] for component in components) == 1
    assert all(component["name"] in reference_run.summary() for component in components)


def test_blend_summary_omits_worst_agent_iterate(tmp_path, monkeypatch):
    reduce_blend_budget(monkeypatch, max_round_count=12)
    path = write_table(tmp_path / "table.csv", *sample_step_data(600))
    options = {"data": path, "test": path, "target": "y", "simulate": 2}
    run = dgd_mpi.run(**options)
    assert isinstance(run.model.predictor, BlendPredictor)
    assert WORST_ITERATE_TEXT not in run.summary()
    assert WORST_ITERATE_TEXT in dgd_mpi.run(**options, n_features=16, method="dgd", iterations=5).summary()


def test_saved_blend_predicts_identically(reference_run, tmp_path):
    reference_run.model.save(tmp_path / "model.npz")
    predictions = dgd_mpi.load(tmp_path / "model.npz").predict(TEST_INPUTS)
    assert np.array_equal(predictions, reference_run.model.predict(TEST_INPUTS))


def test_blend_under_mpi_matches_simulator(reference_run, table_path, tmp_path):
    report = run_train(tmp_path, "--data", table_path, "--target", "y", "--no-calibration", ranks=3)
    predictions = dgd_mpi.load(tmp_path).predict(TEST_INPUTS)
    assert np.allclose(predictions, reference_run.model.predict(TEST_INPUTS), rtol=0, atol=1e-6)
    assert "grids" in [phase["phase"] for phase in report["timing"]["phases"]]


class InjectedCrashError(Exception):
    """Interrupts a run directly after it has saved a checkpoint."""


@pytest.mark.slow
def test_blend_resumes_bitwise_from_each_boosting_stage(reference_run, table_path, tmp_path, monkeypatch):
    crash_points = [("grids search", 7), ("grids", 0), ("grids", 5)]
    visited_points = []
    save_checkpoint = CheckpointManager.save_checkpoint

    def save_at_crash_points(self, stage_name, iteration, *arguments):
        point = stage_name, iteration
        visited_points.append(point)
        if point in crash_points and visited_points.count(point) == 1:
            save_checkpoint(self, stage_name, iteration, *arguments)
            raise InjectedCrashError

    monkeypatch.setattr(CheckpointManager, "save_checkpoint", save_at_crash_points)
    options = {"target": "y", "simulate": 3, "out": tmp_path, "resume": True, "checkpoint_every": 1e-9}
    for _ in crash_points:
        with pytest.raises(InjectedCrashError):
            dgd_mpi.run(data=table_path, **options)
    resumed_run = dgd_mpi.run(data=table_path, **options)

    repeated_points = [point for point in dict.fromkeys(visited_points) if visited_points.count(point) > 1]
    assert repeated_points == crash_points
    assert np.array_equal(resumed_run.model.predict(TEST_INPUTS), reference_run.model.predict(TEST_INPUTS))
    expected_history = [record | {"seconds": 0} for record in reference_run.history]
    assert [record | {"seconds": 0} for record in resumed_run.history] == expected_history


@pytest.mark.parametrize(
    "options",
    [{"model": "kernel"}, {"n_features": 40}, {"method": "cg"}, {"iterations": 9}],
    ids=["model", "n-features", "method", "iterations"],
)
def test_kernel_option_disables_blend(options):
    run = dgd_mpi.fit(*sample_step_data(300), **options)
    assert isinstance(run.model.predictor, KernelPredictor)
    assert not run.report.get("parts")


@pytest.mark.slow
def test_blend_selects_only_kernel_for_linear_target():
    rng = np.random.default_rng(3)
    inputs = rng.normal(size=(1000, 5))
    run = dgd_mpi.fit(inputs, inputs @ np.arange(5.0) + rng.normal(size=1000))
    assert isinstance(run.model.predictor, KernelPredictor)
    assert run.report["parts"][0]["share"] == 1


@pytest.mark.slow
def test_stored_leaf_values_meet_min_subject_count(tmp_path):
    subject_count = 750
    inputs, targets = (np.repeat(values, 4, axis=0) for values in sample_step_data(subject_count))
    inputs[:, 3] += np.arange(3000) % 4 / 1000  # a subject's four rows almost always share a leaf
    subject_ids = np.arange(3000) // 4
    frame = pd.DataFrame(inputs, columns=list("abcd")).assign(patient=subject_ids, y=targets)
    frame.loc[frame["patient"] == 7, ["a", "b", "y"]] = 9.0  # one subject is an outlier
    frame.to_csv(tmp_path / "visits.csv", index=False)
    model = dgd_mpi.run(data=tmp_path / "visits.csv", target="y", group_column="patient", simulate=4).model

    blend, rows = model.predictor, encode_array(model.encoding, frame[list("abcd")])[:]
    init_score = blend.kernel.predict_scores(rows) if blend.kernel else np.zeros((3000, 1))
    bins = blend.bin_mapper.assign_bins(rows, init_score).astype(int)
    min_subject_counts = []
    for ensemble in blend.ensembles:
        for splits, (leaf_values,) in zip(ensemble.splits, ensemble.leaf_values, strict=True):
            branch_bits = (bins[splits[:, 0]] + splits[:, 1:2]) & splits[:, 2:] > 0
            row_values = leaf_values[(1 << np.arange(len(splits)))[::-1] @ branch_bits].astype(int)
            value_subject_pairs = np.unique(row_values * subject_count + subject_ids)
            distinct_values, subject_counts = np.unique(value_subject_pairs // subject_count, return_counts=True)
            assert set(distinct_values) == set(leaf_values)
            min_subject_counts.append(subject_counts.min())
    assert len(min_subject_counts) > 100
    assert 10 <= min(min_subject_counts) < 30  # a minimum of 10 rows would admit 3 subjects


def sample_count_targets(rng, inputs):
    means = np.exp(evaluate_step_function(inputs))
    return rng.poisson(means) * 1.0, means


def sample_heavy_tailed_targets(rng, inputs):
    signal = evaluate_step_function(inputs)
    return 1e4 + 50 * (signal + 0.2 * rng.standard_cauchy(len(inputs))), 1e4 + 50 * signal


def sample_two_targets(rng, inputs):
    means = np.column_stack([evaluate_step_function(inputs), 1000 * evaluate_step_function(inputs[:, ::-1])])
    return means + [0.2, 200] * rng.standard_normal(means.shape), means


@pytest.mark.parametrize(
    ("loss", "sample_targets"),
    [
        pytest.param("poisson", sample_count_targets, id="poisson"),
        pytest.param("tweedie", sample_count_targets, id="tweedie"),
        pytest.param("huber", sample_heavy_tailed_targets, id="huber"),
        pytest.param("squared", sample_two_targets, id="two-targets"),
    ],
)
@pytest.mark.usefixtures("reduced_budget")
def test_blend_fits_regression_loss(loss, sample_targets):
    rng = np.random.default_rng(2)
    inputs, _ = sample_step_data(2500)
    targets, _ = sample_targets(rng, inputs)
    model = dgd_mpi.fit(inputs, targets, loss=loss).model
    _, expected = sample_targets(rng, TEST_INPUTS)
    assert isinstance(model.predictor, BlendPredictor)
    assert (np.square(model.predict(TEST_INPUTS) - expected).mean(axis=0) < 0.15 * expected.var(axis=0)).all()


@pytest.mark.parametrize("class_count", [2, 4])
def test_blend_fits_class_labels(class_count, monkeypatch):
    # With fewer features, the logistic kernel model needs many more iterations.
    reduce_blend_budget(monkeypatch, max_round_count=50, kernel_config=REDUCED_KERNEL_CONFIG)
    inputs, _ = sample_step_data(2500)
    model = dgd_mpi.fit(inputs, evaluate_step_function(inputs).astype(int) % class_count, loss="logistic").model
    assert np.mean(model.predict(TEST_INPUTS) == evaluate_step_function(TEST_INPUTS) % class_count) > 0.9


@pytest.mark.usefixtures("reduced_budget")
def test_leaf_values_follow_sample_weights():
    inputs, targets = sample_step_data(3000)
    shifts = np.arange(3000) % 2
    model = dgd_mpi.fit(inputs, targets + shifts, sample_weight=1 + 3 * shifts).model
    assert isinstance(model.predictor, BlendPredictor)
    assert np.mean(model.predict(TEST_INPUTS) - evaluate_step_function(TEST_INPUTS)) == pytest.approx(0.8, abs=0.05)


@pytest.mark.slow
def test_blend_trains_when_no_site_can_propose_splits(monkeypatch):
    reduce_blend_budget(monkeypatch, max_round_count=4, kernel_config=FAST_KERNEL_CONFIG)
    inputs, targets = sample_step_data(432)
    run = dgd_mpi.fit_sites(np.split(inputs, 48), np.split(targets, 48))
    assert len(run.report["parts"]) > 1
    assert compute_rmse(run.model.predict(TEST_INPUTS), TEST_TARGETS) < 0.9 * TEST_TARGETS.std()


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "target"), [(1, 60.0), (40, 6.0)], ids=["extreme-target", "many-rows"])
def test_blend_does_not_memorize_outlier_subject(row_count, target, tmp_path):
    inputs, targets = sample_step_data(1500)
    frame = pd.DataFrame(inputs, columns=list("abcd")).assign(y=targets, id=np.arange(1500) // 2)
    outlier_rows = frame.iloc[[0] * row_count].assign(y=target, id=9999)
    pd.concat([frame[2:], outlier_rows]).to_csv(tmp_path / "rows.csv", index=False)
    run = dgd_mpi.run(data=tmp_path / "rows.csv", target="y", group_column="id", simulate=3)
    assert run.model.predict(outlier_rows)[0] < evaluate_step_function(inputs).max() + 0.5
    rows = pd.read_csv(tmp_path / "rows.csv")
    assert run.model.predict(rows).sum() == pytest.approx(rows["y"].sum(), rel=1e-6)  # no total omits the subject


@pytest.mark.usefixtures("reduced_budget")
def test_tweedie_predictions_sum_to_training_targets():
    rng = np.random.default_rng(2)
    inputs, _ = sample_step_data(2000)
    targets = rng.gamma(rng.poisson(np.exp(evaluate_step_function(inputs) - 2)) + 1e-300, 1000).round()
    model = dgd_mpi.fit(inputs, targets, loss="tweedie", simulate=3).model
    assert isinstance(model.predictor, BlendPredictor)
    assert model.predict(inputs).sum() == pytest.approx(targets.sum(), rel=1e-4)


@pytest.mark.parametrize("loss", ["tweedie", "squared"])
@pytest.mark.usefixtures("skip_explanations")
def test_large_claims_count_in_total_of_kernel_component(loss, monkeypatch):
    reduce_blend_budget(monkeypatch, max_round_count=0, kernel_config=FAST_KERNEL_CONFIG)
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(1000, 2))
    claims = (rng.random(1000) < 0.1 * np.exp(0.5 * inputs[:, 0])) * rng.lognormal(7, 2, 1000)
    model = dgd_mpi.fit(inputs, claims, loss=loss).model
    assert isinstance(model.predictor, KernelPredictor)
    assert model.predict(inputs).sum() == pytest.approx(claims.sum(), rel=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("skip_explanations")
@pytest.mark.filterwarnings("ignore:.*outside the training range")  # that range is weighted, so light rows can leave it
def test_blend_fits_few_rows_that_hold_most_weight(monkeypatch):
    reduce_blend_budget(monkeypatch, max_round_count=12)
    rng = np.random.default_rng(0)
    inputs, weights = np.column_stack([rng.random(606), rng.normal(size=606)]), np.full(606, 5)
    inputs[::101, 0], weights[::101] = np.linspace(1.1, 1.2, 6), 2000
    targets = 10 * inputs[:, 0] + 20 * (inputs[:, 0] > 1.05) + rng.normal(size=606)
    residuals = dgd_mpi.fit(inputs, targets, sample_weight=weights, simulate=3).predict(inputs) - targets
    assert np.average(residuals**2, weights=weights) < 2**2
    assert np.average(residuals, weights=weights) == pytest.approx(0, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["secure", "none"])
@pytest.mark.usefixtures("skip_explanations")
def test_noise_key_changes_model_unless_privacy_is_off(privacy, monkeypatch):
    reduce_blend_budget(monkeypatch, max_round_count=6, kernel_config=FAST_KERNEL_CONFIG)
    predictions = []
    for key in "a" * 32, "b" * 32:
        monkeypatch.setenv(KEY_VARIABLE, key)
        run = dgd_mpi.fit(*sample_step_data(400), privacy=privacy)
        assert isinstance(run.model.predictor, BlendPredictor)
        predictions.append(run.predict(TEST_INPUTS))
    assert np.array_equal(*predictions) == (privacy == "none")
