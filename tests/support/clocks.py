"""A clock that tests advance by hand, and a timer with a known history."""

import pytest

from dgd_mpi.utils.timers import PhaseTimer


class FakeClock:
    def __init__(self, time):
        self.time = time

    def __call__(self):
        return self.time


def create_traced_timer():
    """Return a timer that started at 100 s and has recorded 63 s.

    In order: 1 s outside any phase, 2 s of gradient, an exchange of 4 s, a weighted sum of 8 s, an evaluation step of
    16 s that raises an exception, and 32 s of gradient.
    """
    clock = FakeClock(100.0)
    timer = PhaseTimer(clock)
    timer.trace_spans = []
    clock.time += 1
    with timer.measure_phase("gradient"):
        clock.time += 2 + 4 + 8
        timer.record_exchange(103, 107, message_count=3, byte_count=240)
        with pytest.raises(KeyError), timer.measure_phase("check-ins"):
            clock.time += 16
            timer.record_send(50)
            raise KeyError
        clock.time += 32
    return timer
