"""Resuming simulated runs, and the changes of settings, data or files that prevent it."""

import os
import re
import shutil
import threading

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError, InterruptedRunError
from dgd_mpi.io.archive import read_archive
from dgd_mpi.pipeline.train import run_job
from dgd_mpi.training.hooks import Hooks

from support.datasets import make_smooth_data, write_table

pytestmark = pytest.mark.usefixtures("skip_explanations")

SYNTHETIC_OVERRIDES = {"data": None, "target": None, "gamma": None, "n_features": None}


def write_site_tables(directory, row_count, noise=0.1):
    for agent in range(3):
        write_table(directory / f"site{agent}.csv", *make_smooth_data(row_count, agent, noise=noise))


@pytest.fixture
def settings(tmp_path):
    """The settings of a resumable run on three site tables in `tmp_path`."""
    write_site_tables(tmp_path, 120)
    model_settings = {"data": str(tmp_path / "site{rank}.csv"), "target": "y", "n_features": 24, "gamma": 0.5}
    return model_settings | {"simulate": 3, "topology": "path", "out": tmp_path / "run", "resume": True}


def advance_run(settings, iteration_count=1):
    for _ in range(iteration_count):  # the wall time expires after one iteration
        with pytest.raises(InterruptedRunError):
            dgd_mpi.run(**settings, wall_time=1e-9)


def run_uninterrupted(settings, **keywords):
    return dgd_mpi.run(**settings | {"out": None, "resume": False}, **keywords)


@pytest.mark.slow
def test_run_resumes_from_every_evaluation_step_of_every_stage(settings, tmp_path):
    write_site_tables(tmp_path, 120, noise=2)  # the best iteration is then early enough to cause the "slower" stage
    settings |= {"n_features": 12}  # few enough for the sites to gossip
    observed_stages, stop_event = set(), threading.Event()

    def request_stop(record, iterates, create_model):
        observed_stages.add(record["stage"])
        stop_event.set()

    run, interruption_count = None, 0
    while run is None:
        stop_event.clear()
        try:
            run = run_job(Settings.from_keywords(**settings), None, Hooks(stop_event=stop_event, observer=request_stop))
        except InterruptedRunError:
            interruption_count += 1
    assert observed_stages == {"stopping", "slower", "fold 2", "fold 3", "fold 4", "fold 5", "trial", "training"}
    assert interruption_count > 5

    expected_run = run_uninterrupted(settings, observer=lambda *_: None)  # an observer adds evaluation steps
    np.testing.assert_array_equal(run.iterates, expected_run.iterates)
    for key in "stage", "iteration", "training_rmse", "bytes":
        assert [record[key] for record in run.history] == [record[key] for record in expected_run.history]


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        pytest.param({"seed": 1}, "--seed was 0 and is now 1", id="seed"),
        pytest.param({"step_size": 0.1}, "--step-size was not given and is now 0.1", id="step_size"),
        pytest.param({"simulate": 2}, "it has 3 agents, and this run has 2", id="agent_count"),
        pytest.param({"topology": "ring"}, "the graph or its weights have changed", id="graph"),
        pytest.param({"resume": False}, "contains an unfinished run", id="no_resume"),
    ],
)
def test_resume_rejects_changed_setting(settings, changes, expected_message):
    advance_run(settings)
    checkpoint_path = settings["out"] / "checkpoint.npz"
    expected_bytes = checkpoint_path.read_bytes()
    with pytest.raises(InputError, match=expected_message):
        dgd_mpi.run(**settings | changes)
    assert checkpoint_path.read_bytes() == expected_bytes


def test_resume_names_agent_with_changed_row_count(settings, tmp_path):
    advance_run(settings)
    inputs, targets = make_smooth_data(120, 1)
    write_table(tmp_path / "site1.csv", inputs[:-1], targets[:-1])
    with pytest.raises(InputError, match="agent 1 had 120 rows and now has 119"):
        dgd_mpi.run(**settings)


@pytest.mark.parametrize("row_count", [9, 120])
def test_resume_rejects_swapped_targets(settings, tmp_path, row_count):
    """The swap changes no row count, and --plain stores no mean or scale."""
    settings |= {"plain": True, "features": "linear", "n_features": None, "gamma": None}
    inputs, targets = make_smooth_data(row_count, 1)
    write_table(tmp_path / "site1.csv", inputs, targets)
    advance_run(settings)
    targets[[4, 7]] = targets[[7, 4]]
    write_table(tmp_path / "site1.csv", inputs, targets)
    with pytest.raises(InputError, match="the data has changed since the checkpoint"):
        dgd_mpi.run(**settings)


def test_checkpoint_stores_no_site_hash_and_no_readable_site_error(settings):
    records = []
    with pytest.raises(InterruptedRunError):
        dgd_mpi.run(**settings, wall_time=1e-9, observer=lambda record, *_: records.append(record))
    content = (settings["out"] / "checkpoint.npz").read_bytes()
    fingerprint = read_archive(settings["out"] / "checkpoint.npz", "checkpoint", 3)[0]["identity"]
    assert re.findall(rb"[0-9a-f]{32,}", content) == [fingerprint["graph"].encode()]
    assert repr(records[0]["validation_rmse"]).encode() in content
    assert repr(records[0]["own"][1]["training_rmse"]).encode() not in content


@pytest.mark.parametrize("is_explicit_first", [False, True], ids=["implicit_first", "explicit_first"])
@pytest.mark.parametrize(
    ("overrides", "explicit_defaults"),
    [
        pytest.param({"n_features": None}, {"n_features": 1024, "features": "landmarks", "rounds": 1}, id="landmarks"),
        pytest.param(
            {"n_features": None, "gamma": None, "features": "linear"},
            {"features": None, "kernel": "linear"},
            id="linear",
        ),
        pytest.param(
            SYNTHETIC_OVERRIDES,
            {"samples_per_agent": 1024, "source": 1, "capacity": 0.5, "noise": 1},
            id="synthetic_data",
        ),
        pytest.param(
            SYNTHETIC_OVERRIDES, {"n_features": 64, "features": "linear", "kernel": "linear"}, id="synthetic_features"
        ),
    ],
)
def test_resume_treats_explicit_default_as_unchanged(
    settings, tmp_path, overrides, explicit_defaults, is_explicit_first
):
    write_site_tables(tmp_path, 400)
    implicit_settings = settings | overrides | {"iterations": 3}
    explicit_settings = implicit_settings | explicit_defaults
    advance_run(explicit_settings if is_explicit_first else implicit_settings)
    resumed_settings = implicit_settings if is_explicit_first else explicit_settings
    run = dgd_mpi.run(**resumed_settings)
    assert run.report["timing"]["loop_iterations"] == 2
    np.testing.assert_array_equal(run.iterates, run_uninterrupted(resumed_settings).iterates)


@pytest.mark.parametrize(
    ("overrides", "changes", "expected_message"),
    [
        ({"gossip": "chebyshev"}, {"rounds": 1}, "--rounds was not given and is now 1"),
        ({}, {"source": 1, "capacity": 0.5}, "--source was not given and is now 1"),
        (SYNTHETIC_OVERRIDES, {"n_features": 1024}, "--n-features was not given and is now 1024"),
        (SYNTHETIC_OVERRIDES, {"features": "landmarks"}, "--features was not given and is now landmarks"),
        (SYNTHETIC_OVERRIDES, {"kernel": "gaussian"}, "--kernel was not given and is now gaussian"),
    ],
    ids=["rounds", "source", "n_features", "features", "kernel"],
)
def test_resume_rejects_default_of_other_job_type(settings, overrides, changes, expected_message):
    advance_run(settings | overrides)
    with pytest.raises(InputError, match=expected_message):
        dgd_mpi.run(**settings | overrides | changes)


def test_resume_accepts_moved_files(settings, tmp_path_factory, tmp_path):
    advance_run(settings)
    new_directory = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "copy")
    run = dgd_mpi.run(**settings | {"data": str(new_directory / "site{rank}.csv"), "out": new_directory / "run"})
    np.testing.assert_array_equal(run.iterates, run_uninterrupted(settings).iterates)


def test_resume_falls_back_to_previous_checkpoint_without_replacing_it(settings, capsys):
    advance_run(settings, 2)
    for byte_count in 1000, 0:
        os.truncate(settings["out"] / "checkpoint.npz", byte_count)
        advance_run(settings | {"quiet": False})
        assert "checkpoint-previous.npz\nResuming the stopping stage after iteration 1\n" in capsys.readouterr().out
    np.testing.assert_array_equal(dgd_mpi.run(**settings).iterates, run_uninterrupted(settings).iterates)


def test_resume_rejects_two_corrupt_checkpoints(settings):
    advance_run(settings, 2)
    for path in settings["out"].iterdir():
        os.truncate(path, 100)
    with pytest.raises(InputError, match="Remove the checkpoints to start a new run"):
        dgd_mpi.run(**settings)


def test_resume_overwrites_model_only_after_interrupted_save(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("no space")

    keywords = {"simulate": 2, "samples_per_agent": 8, "out": tmp_path, "resume": True}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr("dgd_mpi.reporting.run.write_text", raise_disk_full)
        dgd_mpi.run(**keywords)
    assert (tmp_path / "model.npz").exists()
    dgd_mpi.run(**keywords)
    (tmp_path / "report.json").unlink()
    with pytest.raises(InputError, match=r"model\.npz that the run would overwrite"):
        dgd_mpi.run(**keywords)
