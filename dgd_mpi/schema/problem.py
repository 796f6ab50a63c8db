"""The fixed inputs of a run: the communication graph and the synthetic problem."""

from dataclasses import dataclass, field

from dgd_mpi.schema.section import Section
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class GraphSummary(Section):
    """The communication graph and its gossip matrix P.

    Attributes:
        topology: The name of the graph.
        weight_rule: The rule that gave the edge weights.
        sigma2: The second largest singular value of P.
        spectral_gap: 1 - `sigma2`.
        degree: Deg(P), the largest number of non-zero entries in a row of P.
        degree_per_step: The degree of one iteration under the gossip protocol in use.
        edges: Undirected pairs of agent indices, or None if there are too many to store.
    """

    topology: str
    weight_rule: str = field(metadata=stored_as("weights"))
    sigma2: float
    spectral_gap: float = field(metadata=stored_as("gap"))
    degree: int
    degree_per_step: float
    edges: list[list[int]] | None


@dataclass(frozen=True, kw_only=True)
class SyntheticProblem(Section):
    """The parameters of the paper's synthetic problem.

    Attributes:
        dimension: The number of inputs.
        source_exponent: The paper's r.
        capacity_exponent: The paper's gamma.
        noise_std: The standard deviation of the noise in the targets.
    """

    dimension: int
    source_exponent: float = field(metadata=stored_as("source"))
    capacity_exponent: float = field(metadata=stored_as("capacity"))
    noise_std: float = field(metadata=stored_as("noise"))
