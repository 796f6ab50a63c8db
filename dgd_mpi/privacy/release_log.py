"""The record of which kinds of statistics have left the agents, and who received them."""

from collections.abc import Iterable, Sequence
from typing import Literal

from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.privacy import PurposeReleases, Release

Content = Literal["sum", "maximum", "site"]
Protection = Literal["masked", "sealed", "open"]
Recipients = Literal["all", "root", "neighbours", "site"]


class ReleaseLog:
    """The distinct releases of a run. The fields of an entry are those of `Release`."""

    def __init__(self) -> None:
        self._entries: set[tuple[str, ...]] = set()

    def record(self, purpose: Purpose, content: Content, protection: Protection, recipients: Recipients) -> None:
        """Record that `recipients` received the `content` of a statistic of `purpose`, under `protection`."""
        self._entries.add((purpose.name, content, protection, recipients))

    def to_json(self) -> list[list[str]]:
        """Return the entries as JSON values, for a checkpoint."""
        return sorted(map(list, self._entries))

    def merge_json(self, entries: Iterable[Sequence[str]]) -> None:
        """Add `entries`, the result of `to_json` in the run that is being resumed."""
        self._entries.update(map(tuple, entries))

    def group_by_purpose(self) -> list[PurposeReleases]:
        """Return the report's entry for each purpose that has a release, in the order of `Purpose`."""
        releases_by_name: dict[str, list[Release]] = {}
        for name, content, protection, recipients in sorted(self._entries):
            release = Release(content=content, protection=protection, recipients=recipients)
            releases_by_name.setdefault(name, []).append(release)
        return [
            PurposeReleases(purpose=purpose.name, description=purpose.value, releases=releases_by_name[purpose.name])
            for purpose in Purpose
            if purpose.name in releases_by_name
        ]
