"""The speedup study, which launches MPI runs or reads finished ones."""

import csv
import json
import shutil

import pandas as pd
import pytest

import dgd_mpi
from dgd_mpi.study import main

from support.processes import MPI_ENVIRONMENT, run_command, run_train
from support.studies import assert_is_png


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    """The output of a study of two runs, without and with a delay."""
    output_directory = tmp_path_factory.mktemp("speedup")
    flags = "--agents 2 --samples-per-agent 128 --delay 0 0.002 --repeats 1 --n-features 8 --calibration-seconds 0.02"
    run_command("study", "speedup", *flags.split(), "--out", output_directory, env=MPI_ENVIRONMENT)
    return output_directory


@pytest.mark.slow
def test_speedup_study_tabulates_launched_runs(study_directory):
    with (study_directory / "speedup.csv").open() as file:
        undelayed_row, delayed_row = csv.DictReader(file)
    assert float(delayed_row["exchange_seconds"]) >= 0.002
    for row in undelayed_row, delayed_row:
        assert float(row["predicted"]) == pytest.approx(2 * 128 / (128 + float(row["tau"]) + 2))
    _, delayed_report_path = sorted(study_directory.glob("runs-*/*/report.json"))
    assert float(delayed_row["measured"]) == json.loads(delayed_report_path.read_text())["speedup"]["measured"]


def test_speedup_study_from_runs_reads_only_finished_runs(study_directory, tmp_path, capsys):
    first, second = (shutil.copytree(path, tmp_path / path.name) for path in sorted(study_directory.glob("runs-*/*")))
    report = json.loads((second / "report.json").read_text())
    (second / "report.json").write_text(json.dumps(report | {"oversubscribed": True}))
    run_directories = first, second, tmp_path / "failed"
    assert main(["speedup", "--from-runs", *map(str, run_directories), "--out", str(tmp_path / "study")]) == 0
    output = capsys.readouterr()
    assert "oversubscribed" in output.out
    assert "failed is not a finished run" in output.err
    assert list(pd.read_csv(tmp_path / "study/speedup.csv").run) == [str(first), str(second)]
    assert_is_png(tmp_path / "study/speedup.png")


def test_speedup_study_rejects_simulated_run(tmp_path, capsys):
    dgd_mpi.run(simulate=2, samples_per_agent=8, out=tmp_path / "simulated")
    assert main(["speedup", "--from-runs", str(tmp_path / "simulated"), "--out", str(tmp_path)]) == 2
    assert "no measured speed-up" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("launcher", "status", "message"),
    [("no-such-launcher", 2, "was not found"), ("false", 1, "ended with status 1")],
    ids=["missing", "failing"],
)
def test_speedup_study_reports_unusable_launcher(tmp_path, capsys, launcher, status, message):
    assert main(["speedup", "--launcher", launcher, "--out", str(tmp_path)]) == status
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_speedup_study_separates_runs_with_different_gossip(tmp_path, capsys):
    run_directories = [str(tmp_path / "one-round"), str(tmp_path / "three-rounds")]
    for run_directory, flags in zip(run_directories, [(), ("--rounds", 3)], strict=True):
        run_train(run_directory, "--calibration-seconds", 0.01, *flags, ranks=2)
    assert main(["speedup", "--from-runs", *run_directories, "--out", str(tmp_path / "study")]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  expander")]
    assert ["rounds 3" in line for line in lines] == [False, True]
    assert list(pd.read_csv(tmp_path / "study/speedup.csv").degree) == [2, 6]
