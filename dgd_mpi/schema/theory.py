"""The tuning and the hypotheses of the paper's Theorem 1."""

from dataclasses import dataclass, field

from dgd_mpi.schema.section import Section
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class TheoremCondition(Section):
    """One hypothesis: its `statement` with the run's values filled in, and whether it `holds`."""

    statement: str
    holds: bool


@dataclass(frozen=True, kw_only=True)
class TheoremTuning(Section):
    """The step size and iteration count that Theorem 1 prescribes for a run.

    Attributes:
        source_exponent: The paper's r.
        capacity_exponent: The paper's gamma.
        kappa_squared: The bound on the squared norm of a row's features.
        spectral_gap: The gap of the gossip protocol in use.
        iteration_count: The prescribed number of iterations.
        step_size: The prescribed step size.
        single_machine_iteration_count: The same for one machine that holds all rows.
        single_machine_step_size: The same for one machine that holds all rows.
        iteration_factor: The ratio of the two iteration counts, before rounding.
        branch: The case of the theorem: "concentrated" or "otherwise".
        conditions: The theorem's hypotheses.
    """

    source_exponent: float = field(metadata=stored_as("source"))
    capacity_exponent: float = field(metadata=stored_as("capacity"))
    kappa_squared: float
    spectral_gap: float = field(metadata=stored_as("gap"))
    iteration_count: int = field(metadata=stored_as("iterations"))
    step_size: float
    single_machine_iteration_count: int = field(metadata=stored_as("single_machine_iterations"))
    single_machine_step_size: float
    iteration_factor: float = field(metadata=stored_as("factor"))
    branch: str
    conditions: list[TheoremCondition]
