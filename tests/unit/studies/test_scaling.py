"""The strong and weak scaling series of the `speedup` study, on reports with synthetic timings."""

import json

import pytest

from dgd_mpi.studies.scaling import build_scaling_series
from dgd_mpi.studies.speedup_runs import aggregate_repeats, load_run_rows
from dgd_mpi.study import main

from support.processes import FIXTURES_DIRECTORY

TEMPLATE_REPORT_PATH = FIXTURES_DIRECTORY / "format-2" / "finished" / "report.json"  # has no speed-up


def write_run(parent_directory, agent_count, rows_per_agent, projected_seconds, method="cg", core_wait_seconds=None):
    """Write the report of an MPI run whose loop takes 1 ms for each row of a rank, and return its directory.

    The job takes 1,000 s of wall time. The run is oversubscribed unless `core_wait_seconds` is set.
    """
    report = json.loads(TEMPLATE_REPORT_PATH.read_text())
    report |= {
        "agents": agent_count,
        "samples": [rows_per_agent] * agent_count,
        "sites": [report["sites"][0] | {"rows": rows_per_agent}] * agent_count,
        "simulated": False,
        "oversubscribed": core_wait_seconds is None,
        "method": method,
    }
    report["settings"] |= {"method": method, "simulate": None}
    report["timing"] |= {
        "job_seconds": 1000.0,
        "projected_seconds": projected_seconds,
        "projected_loop_seconds": rows_per_agent / 1000,
        "core_wait_seconds": core_wait_seconds,
    }
    run_directory = parent_directory / f"{agent_count}-{rows_per_agent}-{method}"
    run_directory.mkdir()
    (run_directory / "report.json").write_text(json.dumps(report))
    return str(run_directory)


@pytest.fixture
def run_directories(tmp_path):
    runs = [(1, 1000, 12.0), (3, 333, 6.0), (4, 1000, 16.0), (4, 1000, 99.0, "local")]
    return [write_run(tmp_path, *run) for run in runs]


def test_aggregate_repeats_does_not_pool_methods(run_directories):
    assert [point["runs"] for point in aggregate_repeats(load_run_rows(run_directories))] == [1] * 4


def test_series_fix_total_rows_or_rows_per_rank(run_directories):
    series_by_type = build_scaling_series(aggregate_repeats(load_run_rows(run_directories)))
    (strong_series,), (weak_series,) = series_by_type.values()
    assert strong_series.compute_speedup("projected_loop_seconds") == pytest.approx([1, 3])
    assert strong_series.compute_speedup("projected_seconds") == pytest.approx([1, 2 * 0.999])
    assert weak_series.compute_speedup("projected_seconds") == pytest.approx([1, 3])


def test_study_prints_weak_scaling_table(run_directories, tmp_path, capsys):
    assert main(["speedup", "--from-runs", *run_directories, "--out", str(tmp_path / "study")]) == 0
    assert "Weak scaling (m = 1,000)" in capsys.readouterr().out


def test_study_marks_every_speedup_with_contended_baseline(tmp_path, capsys):
    run_directories = [write_run(tmp_path, 1, 1000, 12.0, core_wait_seconds=500.0)]
    run_directories += [write_run(tmp_path, agent_count, 1000, 12.0) for agent_count in (4, 8)]
    assert main(["speedup", "--from-runs", *run_directories, "--out", str(tmp_path / "study")]) == 0
    assert capsys.readouterr().out.count("projected, CPU contention") == 2


@pytest.mark.parametrize(("core_wait_seconds", "is_contended"), [(1.0, False), (500.0, True)], ids=["idle", "busy"])
def test_load_run_rows_warns_only_of_cpu_contention(tmp_path, capsys, core_wait_seconds, is_contended):
    load_run_rows([write_run(tmp_path, 1, 1000, 12.0, core_wait_seconds=core_wait_seconds)])
    assert ("other processes competed for the cores in 1 run" in capsys.readouterr().err) == is_contended
