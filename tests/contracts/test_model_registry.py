"""The contract of a model type, for every entry of the registry and for two minimal types that are defined here."""

import json
import sys
from dataclasses import dataclass, replace
from types import ModuleType
from typing import ClassVar

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi import report as report_command
from dgd_mpi.comm.codec import decode_message, encode_message
from dgd_mpi.config.model_type import ModelTypeSettings
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import DivergenceError, InputError, InterruptedRunError
from dgd_mpi.models.base import FitResult, ValidationResult
from dgd_mpi.models.model import Model
from dgd_mpi.models.registry import MODEL_TYPES, ModelType, get_predictor_class
from dgd_mpi.objectives.losses import SquaredLoss
from dgd_mpi.pipeline.factories import select_model_name
from dgd_mpi.pipeline.settings_validation import validate_settings
from dgd_mpi.preprocessing.target_scaling import TargetScale
from dgd_mpi.schema.report import Report
from dgd_mpi.training.checkpoints import ModelState

from support.blends import reduce_blend_budget
from support.datasets import make_step_data, write_table

INPUTS, TARGETS = make_step_data(300)
STEP_COUNT = 6
TIMING_OPTIONS = {"no_baseline": True, "calibration_seconds": 0.01, "straggler": "1:0.00001"}
PLUGIN_MODULE_NAME = "mean_model_plugin"


@dataclass(frozen=True, eq=False)
class MeanPredictor:
    family: ClassVar[str] = "mean"

    means: np.ndarray

    def predict_scores(self, inputs):
        return np.tile(self.means, (len(inputs), 1))

    def to_archive(self):
        return {}, {"mean": {"means": self.means}}

    @classmethod
    def from_archive(cls, metadata, groups):
        return cls(groups["mean"]["means"])


class MeanTrainer:
    """The smallest trainer: its result has only the three required fields."""

    def __init__(self, settings):
        pass

    def fit(self, site_data, splitter, context):
        target_scale = TargetScale.fit_standard(site_data.dataset, context.network)
        return FitResult(MeanPredictor(target_scale.mean), target_scale, SquaredLoss())


class IterativeMeanTrainer(MeanTrainer):
    """Halves its distance to the mean in each step, and has a checkpoint of its own state."""

    executed_steps: ClassVar[list[int]] = []
    stop_after_step = None

    def get_model_state(self):
        return ModelState({"step": self._step}, {"estimate": {"means": self._means}})

    def fit(self, site_data, splitter, context):
        target_scale, supervisor = TargetScale.fit_standard(site_data.dataset, context.network), context.supervisor
        self._step, self._means = 0, np.zeros_like(target_scale.mean)
        if state := supervisor.checkpoint_manager.restored_model_state:
            self._step, self._means = state.metadata["step"], state.arrays["estimate"]["means"]
        supervisor.checkpoint_manager.register(self)
        while self._step < STEP_COUNT:
            supervisor.poll_status("averaging", self._step, STEP_COUNT, has_fixed_length=True)
            self._means = (self._means + target_scale.mean) / 2
            self._step += 1
            self.executed_steps.append(self._step)
            if self._step == self.stop_after_step:
                supervisor.hooks.stop_event.set()
        return FitResult(MeanPredictor(self._means), target_scale, SquaredLoss())


class ValidatedMeanTrainer(MeanTrainer):
    """Also returns a validation result, without baselines."""

    def fit(self, site_data, splitter, context):
        folds = splitter.build_folds(site_data.dataset)[: splitter.evaluation_fold_count]
        predictors = [MeanPredictor(TargetScale.fit_standard(fold.training, context.network).mean) for fold in folds]

        def predict_fold_scores(fold_index, dataset):
            return [predictors[fold_index].predict_scores(shard.inputs) for shard in dataset.shards]

        validation = ValidationResult([fold.validation for fold in folds], predict_fold_scores)
        return replace(super().fit(site_data, splitter, context), validation=validation)


class DivergingTrainer(MeanTrainer):
    def fit(self, site_data, splitter, context):
        raise DivergenceError("the estimate overflowed")


@pytest.fixture
def register_mean_model(monkeypatch):
    """Return a function that makes the two edits which a new model type needs: the registry and the --model choices."""

    def register_trainer(trainer_class):
        plugin = ModuleType(PLUGIN_MODULE_NAME)
        plugin.Trainer, plugin.Predictor = trainer_class, MeanPredictor
        monkeypatch.setitem(sys.modules, PLUGIN_MODULE_NAME, plugin)
        model_type = ModelType(f"{PLUGIN_MODULE_NAME}:Trainer", f"{PLUGIN_MODULE_NAME}:Predictor")
        monkeypatch.setitem(MODEL_TYPES, "mean", model_type)
        option = ModelTypeSettings.get_options()["model"]
        monkeypatch.setitem(vars(option), "choices", (*option.choices, "mean"))

    return register_trainer


def fit_short_model(**options):
    """Return the model that `options` select. If it is a blend, its depth search has few rounds."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        reduce_blend_budget(monkeypatch, max_round_count=12)
        return dgd_mpi.fit(INPUTS, TARGETS, simulate=2, **options).model


@pytest.fixture(scope="module")
def default_model():
    return fit_short_model()


def fit_mean_model(**options):
    return dgd_mpi.fit(INPUTS, TARGETS, model="mean", simulate=3, **options)


def render_page(output_path, *run_directories):
    assert report_command.main([*map(str, run_directories), "--out", str(output_path)]) == 0
    return output_path.read_text()


@pytest.mark.parametrize("model_name", MODEL_TYPES)
def test_predictor_family_equals_registry_key(model_name):
    assert get_predictor_class(model_name).family == model_name


@pytest.mark.parametrize("model_name", MODEL_TYPES)
def test_trained_model_round_trips_through_file_and_message(default_model, tmp_path, model_name):
    is_default = model_name == select_model_name(Settings.from_keywords())
    model = default_model if is_default else fit_short_model(model=model_name)
    assert type(model.predictor) is get_predictor_class(model_name)

    model.save(tmp_path / "model.npz")
    loaded_model = dgd_mpi.load(tmp_path / "model.npz")
    assert type(loaded_model.predictor) is type(model.predictor)
    np.testing.assert_array_equal(loaded_model.predict(INPUTS), model.predict(INPUTS))

    received_model = Model.from_archive(*decode_message(encode_message(model.to_archive()), 0))
    np.testing.assert_array_equal(received_model.predict(INPUTS), model.predict(INPUTS))


def test_minimal_model_trains_through_fit(register_mean_model):
    register_mean_model(MeanTrainer)
    run = fit_mean_model()
    np.testing.assert_allclose(run.predict(INPUTS), TARGETS.mean())
    assert repr(run) == "<Run of mean: agents=3; see .summary()>"
    assert run.report["notes"] == []


def test_minimal_model_prints_summary(register_mean_model, capsys):
    register_mean_model(MeanTrainer)
    run = fit_mean_model(quiet=False)
    assert run.summary() in capsys.readouterr().out
    assert ["Model", "mean"] in [line.split() for line in run.summary().splitlines()]
    assert "None" not in run.summary()


def test_minimal_model_loads_from_output_directory(register_mean_model, tmp_path):
    register_mean_model(MeanTrainer)
    run = fit_mean_model()
    run.save(tmp_path / "run")
    np.testing.assert_array_equal(dgd_mpi.load(tmp_path / "run").predict(INPUTS), run.predict(INPUTS))

    stored_report = json.loads((tmp_path / "run" / "report.json").read_text())
    assert "method" not in stored_report
    assert Report.from_dict(stored_report).to_dict() == stored_report


@pytest.mark.parametrize("trainer_class", [MeanTrainer, ValidatedMeanTrainer])
def test_minimal_model_renders_html_page(register_mean_model, tmp_path, trainer_class):
    register_mean_model(trainer_class)
    fit_mean_model(out=tmp_path / "mean")
    dgd_mpi.run(simulate=2, samples_per_agent=16, out=tmp_path / "kernel")
    assert "<dd>mean</dd>" in render_page(tmp_path / "single.html", tmp_path / "mean")
    assert "2 runs compared" in render_page(tmp_path / "both.html", tmp_path / "mean", tmp_path / "kernel")


def test_minimal_model_gets_test_scores(register_mean_model, tmp_path):
    register_mean_model(MeanTrainer)
    table_path = write_table(tmp_path / "table.csv", INPUTS, TARGETS)
    report = dgd_mpi.run(data=table_path, test=table_path, target="y", model="mean", simulate=3).report
    assert report["test_rmse"] == report["worst_agent_test_rmse"] == pytest.approx(TARGETS.std())


def test_validation_result_enables_intervals(register_mean_model):
    register_mean_model(ValidatedMeanTrainer)
    run = fit_mean_model()
    assert run.report["validation_rmse"] == pytest.approx(TARGETS.std(), rel=0.15)
    assert run.report["baselines"] is None
    lower, upper = run.predict_interval(INPUTS, 0.6)
    assert np.mean((lower <= TARGETS) & (upper >= TARGETS)) == pytest.approx(0.6, abs=0.15)


def test_minimal_model_restarts_on_resume_without_checkpoint(register_mean_model, tmp_path):
    register_mean_model(MeanTrainer)
    (tmp_path / "run").mkdir()
    run = fit_mean_model(out=tmp_path / "run", resume=True)
    np.testing.assert_allclose(run.predict(INPUTS), TARGETS.mean())


def test_checkpointable_model_resumes_from_saved_step(register_mean_model, monkeypatch, tmp_path):
    register_mean_model(IterativeMeanTrainer)
    expected = fit_mean_model().predict(INPUTS)
    executed_steps = []
    monkeypatch.setattr(IterativeMeanTrainer, "executed_steps", executed_steps)

    monkeypatch.setattr(IterativeMeanTrainer, "stop_after_step", 1)
    with pytest.raises(InterruptedRunError, match="averaging"):
        fit_mean_model(out=tmp_path / "run")
    assert executed_steps == [1]

    monkeypatch.setattr(IterativeMeanTrainer, "stop_after_step", None)
    run = fit_mean_model(out=tmp_path / "run", resume=True)
    assert executed_steps == list(range(1, STEP_COUNT + 1))
    np.testing.assert_array_equal(run.predict(INPUTS), expected)
    np.testing.assert_array_equal(dgd_mpi.load(tmp_path / "run").predict(INPUTS), expected)


def test_divergence_outside_training_loop_writes_report(register_mean_model, tmp_path):
    register_mean_model(DivergingTrainer)
    with pytest.raises(DivergenceError):
        fit_mean_model(out=tmp_path / "run")
    assert json.loads((tmp_path / "run" / "report.json").read_text())["diverged"] == "the estimate overflowed"


def test_whole_job_rejects_other_model_types(register_mean_model):
    register_mean_model(MeanTrainer)
    with pytest.raises(InputError, match="cannot be combined with --model mean"):
        validate_settings(Settings.from_keywords(model="mean", whole_job=True), is_synthetic=True)


@pytest.mark.parametrize("option_name", TIMING_OPTIONS)
def test_timing_flag_does_not_change_model_type(option_name):
    assert select_model_name(Settings.from_keywords(**{option_name: TIMING_OPTIONS[option_name]})) == "blend"


def test_timing_flags_do_not_change_predictions(default_model):
    model = fit_short_model(**TIMING_OPTIONS)
    assert model.predictor.family == default_model.predictor.family == "blend"
    np.testing.assert_array_equal(model.predict(INPUTS), default_model.predict(INPUTS))
