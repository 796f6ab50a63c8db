"""The privacy section of a report: what the run released, and to whom."""

from dataclasses import dataclass, field

from dgd_mpi.schema.section import Section
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class Release(Section):
    """One way in which the statistics of a purpose left the agents.

    Attributes:
        content: "sum" or "maximum" over all agents, or "site" for the values of single agents.
        protection: In transit: "masked" (secure aggregation), "sealed" (encrypted for the recipient) or "open".
        recipients: "all" agents, the "root", an agent's "neighbours", or the "site" that the value concerns.
    """

    content: str
    protection: str
    recipients: str = field(metadata=stored_as("to"))


@dataclass(frozen=True, kw_only=True)
class PurposeReleases(Section):
    """The releases of one `Purpose`.

    Attributes:
        purpose: Its name, as in docs/privacy.md.
        description: The statistics that the purpose covers.
        releases: The ways in which the run sent them.
    """

    purpose: str
    description: str
    releases: list[Release]


@dataclass(frozen=True, kw_only=True)
class PrivacyBudget(Section):
    """The (epsilon, delta) guarantee of differential privacy that the run spent.

    Attributes:
        max_colluder_count: The number of agents that may pool what they know without weakening it.
    """

    epsilon: float
    delta: float
    max_colluder_count: int = field(metadata=stored_as("colluders"))


@dataclass(frozen=True, kw_only=True)
class PrivacySummary(Section):
    """The privacy policy of a run, and what it released.

    Attributes:
        level: The value of --privacy.
        unit: The unit of privacy: "group" or "row".
        unit_column: The column that identifies the groups.
        min_subject_count: The minimum number of units that a stored statistic describes.
        budget: None without differential privacy.
        purposes: One entry for each purpose that the run used. Empty for a single agent, which sends nothing.
    """

    level: str
    unit: str
    unit_column: str | None
    min_subject_count: int = field(metadata=stored_as("min_count"))
    budget: PrivacyBudget | None
    purposes: list[PurposeReleases]
