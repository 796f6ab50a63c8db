"""The phase table, straggler detection and the trace, from synthetic timings."""

import json

import pytest

from dgd_mpi.profiling.phase_profile import (
    build_chrome_trace,
    build_phase_table,
    detect_straggler,
    estimate_waiting_seconds,
)
from dgd_mpi.schema.timing import Straggler
from dgd_mpi.utils.timers import PhaseStatistics

from support.clocks import create_traced_timer


def make_rank_phases(*gradient_seconds):
    """Return the phases of ranks that wait for the slowest gradient, and then exchange for 1 s."""
    rank_phases = []
    for seconds in gradient_seconds:
        exchange_seconds = 1 + max(gradient_seconds) - seconds
        exchange = PhaseStatistics(exchange_seconds, 10, 800, projected_seconds=exchange_seconds)
        rank_phases.append({"gradient": PhaseStatistics(seconds), "exchange": exchange})
    return rank_phases


def test_trace_has_microsecond_events_on_named_rank_tracks():
    trace = build_chrome_trace([create_traced_timer().trace_spans, [("reading", 100.5, 101.0)]], ["a", "b"])
    events = json.loads(json.dumps(trace))["traceEvents"]
    track_names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    complete_events = [event for event in events if event["ph"] == "X"]
    assert [(track_names[event["pid"]], event["name"], event["ts"], event["dur"]) for event in complete_events] == [
        ("rank 0 on a", "gradient", 0.5e6, 62e6),
        ("rank 0 on a", "exchange", 2.5e6, 4e6),
        ("rank 0 on a", "weighted sum", 6.5e6, 8e6),
        ("rank 0 on a", "check-ins", 14.5e6, 16e6),
        ("rank 1 on b", "reading", 0, 0.5e6),
    ]


def test_phase_table_reports_slowest_rank():
    gradient, exchange = build_phase_table(make_rank_phases(2, 7, 3))
    assert (gradient.seconds, gradient.slowest_rank, gradient.imbalance) == (7, 1, 7 / 4)
    assert (exchange.seconds, exchange.slowest_rank) == (6, 0)


def test_phase_table_sums_traffic_over_ranks():
    _, exchange = build_phase_table(make_rank_phases(2, 7, 3))
    assert (exchange.message_count, exchange.byte_count) == (30, 2400)


def test_detect_straggler_returns_slow_rank():
    assert detect_straggler(make_rank_phases(2, 2, 8, 2)) == Straggler(rank=2, slowdown=4)


@pytest.mark.parametrize("gradient_seconds", [(2, 2.4, 2), (9,), (0.001, 0.01)], ids=["similar", "one-rank", "short"])
def test_detect_straggler_ignores_insignificant_imbalance(gradient_seconds):
    assert detect_straggler(make_rank_phases(*gradient_seconds)) is None


def test_waiting_time_excludes_calibrated_exchange_time():
    assert estimate_waiting_seconds(make_rank_phases(2, 2, 8, 2), iteration_count=100, exchange_seconds=0.01) == 6
    assert estimate_waiting_seconds(make_rank_phases(2, 2), iteration_count=100, exchange_seconds=0.02) == 0
