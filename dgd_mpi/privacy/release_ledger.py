"""The write-ahead log of a differentially private run's releases, which is all that resuming it needs.

The file has one line of JSON for the run's identity, and then one line for each release: its name, a tab and its noisy
sums. The name is on disk before the sums can be formed, so a release that a crash interrupted is known to be spent.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from dgd_mpi.errors import InputError
from dgd_mpi.utils.files import write_text


class LedgerEntry(NamedTuple):
    """A release's `name`, and its noisy integer `sums`, which are None if the run ended before they were written."""

    name: str
    sums: list[int] | None


def _parse_entry(line: str) -> LedgerEntry:
    name, _, sums_text = line.partition("\t")
    return LedgerEntry(name, list(map(int, json.loads(sums_text))) if sums_text.endswith("]") else None)


class ReleaseLedger:
    """The ledger in the file `path`. Only the root uses one."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def load_entries(self, identity: dict[str, Any]) -> list[LedgerEntry]:
        """Return the recorded releases, after creating the file if there is none.

        Args:
            identity: The JSON values, by setting name, that determine the sequence of releases.

        Raises:
            InputError: The file is corrupt, or belongs to another `identity`.
        """
        if not self._path.exists():
            write_text(self._path, json.dumps(identity))
        try:
            first_line, *lines = self._path.read_text(encoding="utf-8").split("\n")
            saved_identity, entries = dict(json.loads(first_line)), list(map(_parse_entry, lines))
        except (ValueError, TypeError):
            raise InputError(f"{self._path} is corrupt, so the budget that the run has spent is unknown") from None
        for name, value in json.loads(json.dumps(identity)).items():
            if saved_identity.get(name) != value:
                raise InputError(f"cannot resume from {self._path}: the setting {name!r} has changed")
        return entries

    def _append_text(self, text: str) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())

    def begin_release(self, name: str) -> None:
        """Record that the release `name` is about to be drawn."""
        self._append_text(f"\n{name}\t")

    def complete_release(self, sums: list[int]) -> None:
        """Record the noisy `sums` of the release that was begun last."""
        self._append_text(json.dumps(sums))
