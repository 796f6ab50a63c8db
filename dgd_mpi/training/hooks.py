"""The callbacks with which a caller observes a run and stops it. This module does not import numpy."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgd_mpi.training.monitor import EvaluationRecord
    from dgd_mpi.utils.arrays import Array

# Called at each evaluation step with its record, the local agents' iterates, and a function from an iterate to a Model.
Observer = Callable[["EvaluationRecord", "Array", Callable[["Array"], Any]], None]


def discard_message(message: str) -> None:
    """Log nothing."""


@dataclass(frozen=True)
class Hooks:
    """A caller's callbacks.

    Attributes:
        log: Receives progress lines and the summary.
        stop_event: If it is set on any rank, the run writes a checkpoint and ends.
        observer: Called at each evaluation step.
    """

    log: Callable[[str], None] = discard_message
    stop_event: threading.Event = field(default_factory=threading.Event)
    observer: Observer | None = None
