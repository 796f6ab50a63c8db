"""The plan command."""

import json
import math

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.graphs import TOPOLOGIES
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.plan import main

from support.processes import run_command, run_python

SMALL_JOB_FLAGS = ("--agents", 4, "--samples-per-agent", 4)


@pytest.fixture
def run_plan(capsys, monkeypatch):
    """Return a function that runs the command in this process, and returns its error, its parsed JSON or its text."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # otherwise the command would set it for every later test

    def run_in_process(*flags, status=0):
        assert main([str(flag) for flag in flags]) == status
        output = capsys.readouterr()
        if status:
            return output.err
        return json.loads(output.out) if "--json" in flags else output.out

    return run_in_process


def test_plan_json_matches_closed_forms_on_ring():
    flags = "--agents", 64, "--samples-per-agent", 1000, "--topology", "ring", "--tau", 47, "--json"
    plan = json.loads(run_command("plan", *flags).stdout)
    assert plan["sigma2"] == pytest.approx(1 / 3 + 2 / 3 * math.cos(math.pi / 32))
    assert (plan["degree"], plan["iterations"], plan["single_machine_iterations"]) == (3, 68_931, 84)
    assert plan["iteration_speedup"] == pytest.approx(64_000 / 1_050)
    assert plan["speedup"] == pytest.approx(84 / 68_931 * 64_000 / 1_050)
    assert [condition["holds"] for condition in plan["conditions"]] == [True, True, False, True]
    ranked_topologies = [entry["topology"] for entry in plan["ranking"]]
    assert sorted(ranked_topologies) == sorted(TOPOLOGIES)
    assert (ranked_topologies[0], *ranked_topologies[-2:]) == ("complete", "ring", "path")


def test_plan_help_does_not_import_numpy():
    result = run_python("-X", "importtime", "-m", "dgd_mpi.plan", "--help")
    assert "--from-run" in result.stdout
    assert "numpy" not in result.stderr


def test_plan_text_states_assumptions(run_plan):
    text = run_plan("--agents", 6, "--samples-per-agent", 5, "--topology", "ring", "--capacity", 0.001)
    for phrase in ("modelled", "same total row count (30)", "* ring", "at this size: hypercube", "from m = 10^1557"):
        assert phrase in text


def test_plan_big_data_requires_both_thresholds(run_plan):
    flags = "--agents", 16, "--topology", "torus", "--samples-per-agent"
    plan = run_plan(*flags, 10**6, "--json")
    assert plan["same_iterations_threshold"] == pytest.approx(16**4 / 0.4**2.5)
    assert plan["theorem_threshold"] == plan["big_data_threshold"] == pytest.approx(16**9)
    assert (plan["factor"], plan["big_data"]) == (1, False)
    assert run_plan(*flags, 16**9, "--json")["big_data"]
    assert "647,634" in run_plan(*flags, 10**6)


def test_plan_staleness_trades_spectral_gap_for_latency(run_plan):
    flags = "--agents", 4, "--samples-per-agent", 1000, "--topology", "ring", "--tau", 3997, "--json"
    plans = [run_plan(*flags, "--staleness", staleness) for staleness in (0, 2, 8)]
    assert [4000 / plan["iteration_speedup"] for plan in plans] == pytest.approx([5000, 2000, 1003])
    assert [plan["gossip_gap"] for plan in plans] == pytest.approx([2 / 3, 1 / 4, 1 / 16])


@pytest.mark.parametrize("staleness", [1, 8])
def test_plan_iteration_count_bounds_stale_run(run_plan, staleness):
    plan = run_plan("--agents", 2, "--samples-per-agent", 20_000, "--staleness", staleness, "--json")
    report = dgd_mpi.run(simulate=2, samples_per_agent=20_000, n_features=8, staleness=staleness).report
    kappa_squared = report["theory"]["kappa_squared"]
    assert report["iterations"] <= plan["iterations"] <= 1.05 * kappa_squared * report["iterations"]
    step_size_sum = report["iterations"] * report["step_size"] * kappa_squared
    assert plan["iterations"] * plan["step_size"] == pytest.approx(step_size_sum)


def test_plan_labels_small_expander_as_complete(run_plan):
    assert "expander (here complete), metropolis" in run_plan(*SMALL_JOB_FLAGS)


def test_plan_json_has_null_for_overflowing_threshold(run_plan):
    assert run_plan(*SMALL_JOB_FLAGS, "--capacity", 0.001, "--json")["big_data_threshold"] is None


def test_plan_ranks_matrix_file_with_built_in_topologies(run_plan, tmp_path):
    path = str(tmp_path / "weights.npy")
    np.save(path, gossip_matrix("ring", 4, "lazy").dense())
    plan = run_plan(*SMALL_JOB_FLAGS, "--weights", path, "--json")
    assert (plan["gap"], plan["best_agents"]) == (pytest.approx(1 / 3), None)
    assert sorted(entry["topology"] for entry in plan["ranking"]) == sorted([path, *TOPOLOGIES])
    assert "a file fixes the number of agents" in run_plan(*SMALL_JOB_FLAGS, "--weights", path)


def test_plan_from_run_reads_tau(run_plan, tmp_path):
    (tmp_path / "report.json").write_text('{"format": 1, "timing": {"tau": 8.0}, "oversubscribed": true}')
    plan = run_plan(*SMALL_JOB_FLAGS, "--from-run", tmp_path, "--json")
    assert (plan["tau"], plan["iteration_speedup"]) == (8, 16 / (4 + 8 + 4))
    assert "more ranks than cores" in plan["tau_origin"]


@pytest.mark.parametrize(
    ("report_text", "message"),
    [
        pytest.param(None, "finished run", id="no-report"),
        pytest.param('{"format": 1, "timing": {"tau": null}}', "simulated run, with --no-calibration", id="null-tau"),
        pytest.param('{"format": 1, "timing": {"tau": "slow"}}', "finite number", id="string-tau"),
        pytest.param('{"timing": ', "not a dgd_mpi report", id="truncated"),
        pytest.param("[]", "not a dgd_mpi report", id="array"),
    ],
)
def test_plan_from_run_rejects_report_without_tau(run_plan, tmp_path, report_text, message):
    if report_text:
        (tmp_path / "report.json").write_text(report_text)
    assert message in run_plan(*SMALL_JOB_FLAGS, "--from-run", tmp_path, status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        pytest.param(("--tau", -1), "--tau", id="negative-tau"),
        pytest.param(("--tau", "nan"), "--tau", id="nan-tau"),
        pytest.param(("--tau", 1, "--from-run", "run"), "not allowed with", id="tau-with-from-run"),
        pytest.param(("--source", 0.3), "--source", id="source"),
        pytest.param(("--capacity", 2), "--capacity", id="capacity"),
        pytest.param(("--samples-per-agent", 0), "samples per agent", id="no-rows"),
        pytest.param(("--agents", 10**9, "--topology", "complete"), "number of agents", id="too-many-agents"),
        pytest.param(("--seed", -1, "--topology", "complete"), "seed", id="negative-seed"),
    ],
)
def test_plan_reports_invalid_flag_in_one_line(run_plan, flags, message):
    (line,) = run_plan(*SMALL_JOB_FLAGS, *flags, status=2).splitlines()
    assert message in line
