"""The package's exceptions, each with its exit status, and its warning category."""

import re
from typing import Any

# Unicode noncharacters, which are reserved for internal use by programs.
_CONFIDENTIAL_START, _CONFIDENTIAL_END = "\ufdd0", "\ufdd1"


def mark_confidential(text: str) -> str:
    """Mark `text`, a part of an InputError message that quotes a site's data, for redaction on other ranks."""
    return _CONFIDENTIAL_START + text.replace(_CONFIDENTIAL_END, "") + _CONFIDENTIAL_END


class DgdError(Exception):
    """The base class of expected errors. A command prints the message without a traceback and exits.

    Attributes:
        exit_status: The exit status of the command.
    """

    exit_status = 1


class InputError(DgdError, ValueError):
    """Invalid data or settings. The message gives the cause, its location and a remedy.

    Attributes:
        redacted_message: The message without the parts marked by `mark_confidential`. Other ranks receive only this.
    """

    exit_status = 2

    def __init__(self, message: str) -> None:
        super().__init__(re.sub(f"[{_CONFIDENTIAL_START}{_CONFIDENTIAL_END}]", "", message))
        self.redacted_message = re.sub(
            f"{_CONFIDENTIAL_START}.*?{_CONFIDENTIAL_END}", "(withheld)", message, flags=re.DOTALL
        )


class RelayedError(InputError):
    """An InputError from another rank. That rank has the unredacted message, and a command prints it there."""


class MalformedMessageError(DgdError):
    """A message from another rank cannot be decoded."""

    @classmethod
    def from_cause(cls, sender: int, cause: str) -> "MalformedMessageError":
        """Return the error for a message from the rank `sender`. `cause` may quote the message, so it is truncated."""
        return cls(
            f"rank {sender} sent a malformed message: {cause[:200]}. Check that all hosts have the same dgd_mpi version"
        )


class PrivacyBudgetError(DgdError):
    """A statistic was not sent, because the budget of --epsilon does not cover it."""


class DivergenceError(DgdError, ArithmeticError):
    """The iterates diverged.

    Attributes:
        history: The records of the evaluation steps before the divergence.
        report: The partial report of the run, including its settings.
    """

    exit_status = 3

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.history: list[dict[str, Any]] = []
        self.report: dict[str, Any] = {}


class InterruptedRunError(DgdError):
    """The run wrote a checkpoint and stopped, because of a signal or because --wall-time expired."""

    exit_status = 75  # EX_TEMPFAIL in sysexits.h: try again later


class UnfamiliarInputWarning(UserWarning):
    """Some prediction inputs differ from the training distribution."""
