"""The phase timer and the projected clock, on fake clocks."""

from dgd_mpi.utils.timers import PhaseStatistics, PhaseTimer, ProjectedClock

from support.clocks import FakeClock, create_traced_timer


def test_timer_attributes_costs_to_innermost_phase():
    timer = create_traced_timer()
    assert timer.phases == {
        "other": PhaseStatistics(1),
        "gradient": PhaseStatistics(2 + 32),
        "exchange": PhaseStatistics(4, 3, 240),
        "weighted sum": PhaseStatistics(8),
        "check-ins": PhaseStatistics(16, 1, 50),
    }
    assert timer.get_elapsed_seconds() == 63


def test_projected_clock_excludes_cpu_time_of_waiting():
    cpu_clock = FakeClock(50.0)
    projected_clock = ProjectedClock(cpu_clock)
    timer = PhaseTimer(projected_clock=projected_clock)
    with timer.measure_phase("gradient"):
        for arrival_time in 7, 0:  # the first message is late, and the second has already arrived
            cpu_clock.time += 2
            projected_clock.stop_clock()
            cpu_clock.time += 1000
            projected_clock.resume_clock(arrival_time, transfer_seconds=0.5)
            cpu_clock.time += 0.25
            timer.record_exchange(0, 0, 1, 8)
    with timer.suspend_projection():
        cpu_clock.time += 1000
    seconds = {name: (phase.projected_seconds, phase.work_seconds) for name, phase in timer.snapshot_phases().items()}
    assert seconds == {"other": (0, 0), "gradient": (4, 4), "exchange": (5.5 + 0.5, 0), "weighted sum": (0.5, 0.5)}
    assert timer.get_projected_seconds() == 10.5
