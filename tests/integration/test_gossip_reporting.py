"""How the gossip protocol affects a run's reported traffic, its tuning by Theorem 1, and its summary."""

import math

import pytest

import dgd_mpi
from dgd_mpi.theory.tuning import theorem1

from support.datasets import make_heterogeneous_sites
from support.method_cases import LINEAR_SETTINGS, format_case_id


@pytest.mark.parametrize(
    ("keywords", "messages_per_step", "message_bytes", "degree"),
    [
        pytest.param({}, 10, 8 * 128, 3, id="default"),
        pytest.param({"rounds": 3}, 30, 8 * 128, 9, id="rounds"),
        pytest.param({"method": "gradient-tracking"}, 10, 16 * 128, 3, id="gradient-tracking"),
        pytest.param({"compress": "float32"}, 10, 4 * 128, 3, id="float32"),
        pytest.param({"compress": "int8"}, 10, 128 + 2 * 4, 3, id="int8"),
        pytest.param({"compress": "int4"}, 10, 64 + 2 * 4, 3, id="int4"),
        pytest.param({"compress": "top-k"}, 10, 8 * math.ceil(0.05 * 128), 3, id="top-k"),
    ],
)
def test_report_counts_traffic_of_each_step(keywords, messages_per_step, message_bytes, degree):
    inputs, targets = make_heterogeneous_sites(column_count=128)
    report = dgd_mpi.fit_sites(inputs, targets, topology="ring", iterations=6, **keywords, **LINEAR_SETTINGS).report
    assert report["messages"] == 6 * messages_per_step
    assert report["bytes"] == 6 * messages_per_step * message_bytes
    assert report["graph"]["degree_per_step"] == degree


def run_synthetic_ring(**keywords):
    return dgd_mpi.run(simulate=8, topology="ring", n_features=16, **keywords).report


@pytest.fixture(scope="module")
def baseline_report():
    return run_synthetic_ring()


@pytest.mark.parametrize(
    ("keywords", "needs_fewer_iterations"),
    [
        pytest.param({"gossip": "chebyshev"}, True, id="chebyshev"),
        pytest.param({"local_steps": 20}, False, id="local-steps"),
        pytest.param({"staleness": 3}, False, id="staleness"),
        pytest.param({"directed": True}, False, id="directed"),
    ],
)
def test_theorem_1_tuning_uses_gap_of_gossip_protocol(baseline_report, keywords, needs_fewer_iterations):
    report = run_synthetic_ring(**keywords)
    assert report["theory"]["iterations"] == theorem1(8, 1024, report["theory"]["gap"], 1, 0.5).iterations
    assert (report["iterations"] < baseline_report["iterations"]) == needs_fewer_iterations
    assert report["iterations"] * report["step_size"] == pytest.approx(
        baseline_report["iterations"] * baseline_report["step_size"]
    )
    assert report["excess_risk"] < 1.5 * baseline_report["excess_risk"]
    assert report["method_reason"] != baseline_report["method_reason"]


def test_staleness_preserves_excess_risk_with_two_agents():
    synchronous, stale = (dgd_mpi.run(simulate=2, staleness=staleness).report for staleness in (0, 1))
    assert stale["iterations"] == synchronous["iterations"]
    assert stale["excess_risk"] == pytest.approx(synchronous["excess_risk"], rel=0.02)


@pytest.mark.parametrize(
    "keywords",
    [pytest.param({}, id="default"), {"batch_size": 8}, {"momentum": 0.5}, {"rounds": 2}],
    ids=format_case_id,
)
def test_summary_cites_paper_only_for_unmodified_equation_3(keywords):
    summary = dgd_mpi.run(simulate=4, topology="ring", n_features=4, **keywords).summary()
    is_unmodified = not keywords
    assert ("the paper's equation (3)" in summary) == is_unmodified
    assert ("as in the paper" in summary) == is_unmodified
