"""The files of every released format must load, predict and resume in all later versions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.errors import InputError, InterruptedRunError, UnfamiliarInputWarning
from dgd_mpi.io.archive import read_archive
from dgd_mpi.io.output_directory import read_report
from dgd_mpi.reporting.summary.run_summary import format_summary

from support.stored_formats import (
    BLEND_SETTINGS,
    CATEGORY_SETTINGS,
    CHECKPOINT_ITERATION,
    CHECKPOINT_ROUND_COUNT,
    DROPOUT_SETTINGS,
    FORMAT_1,
    FORMAT_1_PLAIN,
    FORMAT_2,
    FORMAT_2_BLEND,
    FORMAT_2_CATEGORIES,
    FORMAT_3,
    FORMAT_3_SCENARIOS,
    FORMAT_3_SITES,
    ITERATION_COUNT,
    KERNEL_SETTINGS,
    PLAIN_SETTINGS,
)

CHECKPOINT_PATH = Path("unfinished/checkpoint.npz")


@pytest.fixture
def copy_sample(tmp_path, monkeypatch):
    """A function that copies a sample into the working directory, which is temporary."""
    monkeypatch.chdir(tmp_path)
    return lambda sample_directory: shutil.copytree(sample_directory, tmp_path, dirs_exist_ok=True)


def resume_run(settings, **overrides):
    return dgd_mpi.run(out="unfinished", resume=True, **settings | overrides)


def collect_report_keys(report):
    return set(report) | {(section, key) for section in ("graph", "timing", "speedup") for key in report[section]}


def select_round_groups(groups, round_index):
    return {name: arrays for name, arrays in groups.items() if name.endswith(f"-round{round_index}")}


@pytest.mark.parametrize(
    "sample_directory", [FORMAT_1, FORMAT_2, FORMAT_2_BLEND, FORMAT_2_CATEGORIES, FORMAT_3], ids=lambda path: path.name
)
def test_stored_model_reproduces_predictions(sample_directory):
    expected = np.loadtxt(sample_directory / "predictions.txt")
    assert np.ptp(expected) > 1
    model = dgd_mpi.load(sample_directory / "finished")
    np.testing.assert_allclose(model.predict(sample_directory / "table.csv"), expected, atol=1e-9)


def test_stored_site_model_reproduces_outputs_at_known_sites():
    model, table_path = dgd_mpi.load(FORMAT_3_SITES / "finished"), FORMAT_3_SITES / "table.csv"
    np.testing.assert_allclose(model.predict(table_path), np.loadtxt(FORMAT_3_SITES / "predictions.txt"), atol=1e-9)
    expected = np.loadtxt(FORMAT_3_SITES / "intervals.txt")
    np.testing.assert_allclose(model.predict_interval(table_path, 0.7), expected, rtol=0, atol=1e-6)


def test_stored_site_model_reproduces_intervals_at_new_site():
    expected = np.loadtxt(FORMAT_3_SITES / "new-site-intervals.txt")
    assert (np.ptp(expected, axis=0) > 2 * np.ptp(np.loadtxt(FORMAT_3_SITES / "intervals.txt"), axis=0)).all()
    with pytest.warns(UnfamiliarInputWarning):
        intervals = dgd_mpi.load(FORMAT_3_SITES / "finished").predict_interval(FORMAT_3_SITES / "table.csv", 0.7, "E")
    np.testing.assert_allclose(intervals, expected, rtol=0, atol=1e-6)


def test_stored_blend_has_all_components():
    predictor = dgd_mpi.load(FORMAT_2_BLEND / "finished").predictor
    assert predictor.kernel
    assert predictor.ensembles
    assert predictor.bin_mapper.categorical_columns


def test_stored_blend_reproduces_intervals():
    expected = np.loadtxt(FORMAT_2_BLEND / "intervals.txt")
    assert (expected[0] < expected[1]).all()
    intervals = dgd_mpi.load(FORMAT_2_BLEND / "finished").predict_interval(FORMAT_2_BLEND / "table.csv", 0.7)
    np.testing.assert_allclose(intervals, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("sample_directory", "expected_text"),
    [
        pytest.param(FORMAT_1, "exact-diffusion, with momentum 0.5", id="format-1"),
        pytest.param(FORMAT_2, "exact-diffusion, with momentum 0.5", id="format-2"),
        pytest.param(FORMAT_2_BLEND, "Model components", id="format-2-blend"),
        pytest.param(FORMAT_2_CATEGORIES, "'patient'", id="format-2-categories"),
        pytest.param(FORMAT_3_SITES, "local-only RMSE", id="format-3-sites"),
    ],
)
def test_summary_formats_stored_report(sample_directory, expected_text):
    assert expected_text in format_summary(read_report(sample_directory / "finished"))


@pytest.mark.parametrize("sample_directory", [FORMAT_1, FORMAT_2, FORMAT_3], ids=lambda path: path.name)
def test_report_keeps_all_stored_keys(monkeypatch, sample_directory):
    stored_keys = collect_report_keys(read_report(sample_directory / "finished"))
    monkeypatch.chdir(sample_directory)
    assert stored_keys <= collect_report_keys(dgd_mpi.run(**KERNEL_SETTINGS).report)


@pytest.mark.parametrize("sample_directory", [FORMAT_2, FORMAT_3], ids=lambda path: path.name)
def test_kernel_checkpoint_resumes_to_stored_model(copy_sample, sample_directory):
    copy_sample(sample_directory)
    run = resume_run(KERNEL_SETTINGS)
    assert run.report["timing"]["loop_iterations"] == ITERATION_COUNT - CHECKPOINT_ITERATION
    np.testing.assert_allclose(run.predict("table.csv"), np.loadtxt("predictions.txt"), rtol=0, atol=1e-6)


def test_format_2_boosting_checkpoint_keeps_kernel_and_restarts_trees(copy_sample, capsys):
    copy_sample(FORMAT_2_BLEND)
    metadata, _ = read_archive(CHECKPOINT_PATH, "checkpoint", 3)
    assert (metadata["stage"], metadata["iteration"]) == ("grids search", CHECKPOINT_ROUND_COUNT)
    with pytest.raises(InterruptedRunError, match="after 1 iteration of the grids search"):
        resume_run(BLEND_SETTINGS, wall_time=1e-9, quiet=False)
    assert "bin edges are not reproducible; restarting the boosting" in capsys.readouterr().out
    _, resumed_groups = read_archive(CHECKPOINT_PATH, "checkpoint", 3)
    assert len(select_round_groups(resumed_groups, 0)) == 18  # 3 folds, 3 depths, and standalone or residual trees
    assert not select_round_groups(resumed_groups, 1)

    report, stored_report = resume_run(BLEND_SETTINGS).report, read_report(Path("finished"))
    stored_kernel_rmse = stored_report["parts"][0]["validation_rmse"]
    assert stored_report.keys() <= report.keys()
    assert report["timing"]["loop_iterations"] == 0  # the kernel model came from the checkpoint
    assert report["parts"][0]["validation_rmse"] == pytest.approx(stored_kernel_rmse, rel=1e-3)
    # The trees are those of the resuming version, so the model is as accurate but may differ.
    assert report["validation_rmse"] < 1.15 * stored_report["validation_rmse"] < stored_kernel_rmse


def replace_table_text(old_text, new_text, count):
    text = Path("table.csv").read_text()
    assert old_text in text
    Path("table.csv").write_text(text.replace(old_text, new_text, count))


def test_format_2_checkpoint_resumes_with_stored_encoding(copy_sample):
    """The second resume reads a format 3 checkpoint, which must keep the encoding and the split."""
    copy_sample(FORMAT_2_CATEGORIES)
    with pytest.raises(InterruptedRunError, match=f"after {CHECKPOINT_ITERATION + 1} iterations"):
        resume_run(CATEGORY_SETTINGS, wall_time=1e-9)
    assert read_archive(CHECKPOINT_PATH, "checkpoint", 3)[0]["format"] == 3
    report = resume_run(CATEGORY_SETTINGS).report
    model = dgd_mpi.load("unfinished")
    assert model.encoding == dgd_mpi.load("finished").encoding
    assert (model.encoding.subject_column, model.encoding.site_names) == ("patient", ["A", "B", "C"])
    np.testing.assert_allclose(model.predict("table.csv"), np.loadtxt("predictions.txt"), rtol=0, atol=1e-6)
    assert report["validation_rmse"] == pytest.approx(read_report(Path("finished"))["validation_rmse"])


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        pytest.param(",red,", ",blue,", id="category"),
        pytest.param(",red,", ",pink,", id="new_category"),
        pytest.param(",red,", ",red,1", id="number"),
        pytest.param("colour", "shade", id="input_name"),
        pytest.param("patient", "person", id="subject_name"),
    ],
)
def test_format_2_checkpoint_rejects_changed_table(copy_sample, old_text, new_text):
    copy_sample(FORMAT_2_CATEGORIES)
    replace_table_text(old_text, new_text, count=1)
    with pytest.raises(InputError, match="the data has changed"):
        resume_run(CATEGORY_SETTINGS)


def test_format_2_checkpoint_with_other_folds_restarts_training(copy_sample, capsys):
    """The digests do not cover the subjects, so merging two of them changes only the folds."""
    copy_sample(FORMAT_2_CATEGORIES)
    replace_table_text(",P3,", ",P0,", count=3)
    with pytest.raises(InterruptedRunError, match="after 1 iteration of"):
        resume_run(CATEGORY_SETTINGS, wall_time=1e-9, quiet=False)
    assert "has other folds or features than this version computes; restarting" in capsys.readouterr().out
    (path,) = Path("unfinished").glob("*.npz")
    assert read_archive(path, "checkpoint", 3)[0]["has_single_split"] is False


def test_format_2_checkpoint_with_category_dropout_restarts_training(copy_sample, capsys):
    copy_sample(FORMAT_2_CATEGORIES)
    with pytest.raises(InterruptedRunError, match="after 1 iteration of"):
        dgd_mpi.run(out="dropout", resume=True, wall_time=1e-9, quiet=False, **DROPOUT_SETTINGS)
    assert "category dropout, which no longer exists; restarting the training" in capsys.readouterr().out


def test_format_1_kernel_checkpoint_restarts_training_with_message(copy_sample, capsys):
    copy_sample(FORMAT_1)
    run = resume_run(KERNEL_SETTINGS, quiet=False)
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "checkpoint.npz" in line or "Resuming" in line]
    assert "is in format 1" in line
    assert line.endswith("restarting the training")
    assert run.report["timing"]["loop_iterations"] == ITERATION_COUNT
    expected_run = dgd_mpi.run(**KERNEL_SETTINGS)
    np.testing.assert_array_equal(run.iterates, expected_run.iterates)
    np.testing.assert_array_equal(run.predict("table.csv"), expected_run.predict("table.csv"))


def test_first_new_checkpoint_removes_format_1_landmarks(copy_sample):
    copy_sample(FORMAT_1)
    shutil.copy(CHECKPOINT_PATH, "unfinished/checkpoint-previous.npz")
    with pytest.raises(InterruptedRunError):
        resume_run(KERNEL_SETTINGS, wall_time=1e-9)
    assert [read_archive(path, "checkpoint", 3)[0]["format"] for path in Path("unfinished").glob("*.npz")] == [3]


@pytest.mark.parametrize(
    ("overrides", "row_count", "expected_message"),
    [
        pytest.param({"seed": 1}, 48, "--seed was 0", id="seed"),
        pytest.param({"topology": "ring"}, 48, "the graph", id="graph"),
        pytest.param({}, 45, "had 16 rows and now has 15", id="row_count"),
    ],
)
def test_format_1_checkpoint_of_other_job_is_rejected(copy_sample, overrides, row_count, expected_message):
    copy_sample(FORMAT_1)
    lines = Path("table.csv").read_text().splitlines(keepends=True)
    Path("table.csv").write_text("".join(lines[: 1 + row_count]))
    with pytest.raises(InputError, match=expected_message):
        resume_run(KERNEL_SETTINGS, **overrides)


def test_format_1_plain_checkpoint_resumes_to_stored_model(copy_sample):
    copy_sample(FORMAT_1_PLAIN)
    run = resume_run(PLAIN_SETTINGS)
    assert run.report["timing"]["loop_iterations"] == ITERATION_COUNT - CHECKPOINT_ITERATION
    np.testing.assert_allclose(run.predict("table.csv"), np.loadtxt("predictions.txt"), rtol=0, atol=1e-10)
    assert run.report["bytes"] == json.loads(Path("finished/report.json").read_text())["bytes"]


@pytest.mark.parametrize("line_index", range(1, 8))
def test_format_1_plain_checkpoint_rejects_changed_row_at_any_agent(copy_sample, line_index):
    """Two of the three agents are below the minimum subject count."""
    copy_sample(FORMAT_1_PLAIN)
    lines = Path("table.csv").read_text().splitlines()
    lines[line_index] += ".5"
    Path("table.csv").write_text("\n".join(lines) + "\n")
    with pytest.raises(InputError, match=r"the data has changed at agent \d since"):
        resume_run(PLAIN_SETTINGS)


@pytest.mark.filterwarnings("ignore::dgd_mpi.errors.UnfamiliarInputWarning")
def test_stored_mixture_reproduces_every_scenario():
    model, table_path = dgd_mpi.load(FORMAT_3_SCENARIOS / "finished"), FORMAT_3_SCENARIOS / "table.csv"
    assert len(model.predictor.experts) > 2
    np.testing.assert_allclose(model.predict(table_path), np.loadtxt(FORMAT_3_SCENARIOS / "predictions.txt"), atol=1e-9)
    expected_bounds = np.loadtxt(FORMAT_3_SCENARIOS / "intervals.txt")
    np.testing.assert_allclose(model.predict_interval(table_path, 0.5), expected_bounds, atol=1e-6)
