"""The summary's lines on the network, the optimisation method and Theorem 1."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dgd_mpi.config.settings import GOSSIP_OPTIONS, format_non_default_flags
from dgd_mpi.graphs.matrix import GossipMatrix, GraphSequence
from dgd_mpi.reporting.summary.layout import format_entry
from dgd_mpi.schema.theory import TheoremTuning
from dgd_mpi.schema.training import TrainingSummary
from dgd_mpi.utils.formatting import format_number, format_quantity, sanitize_text


def format_agent_count(agent_count: int, is_simulated: bool) -> str:
    """Return `agent_count` as a number of MPI ranks, or of simulated agents if `is_simulated`."""
    return format_quantity(agent_count, "simulated agent" if is_simulated else "MPI rank")


def format_run_header(row_counts: Sequence[int], matrix: GossipMatrix, is_simulated: bool, is_synthetic: bool) -> str:
    """Return the line that is logged before training.

    Args:
        row_counts: The number of rows of each agent.
        matrix: The gossip matrix.
        is_simulated: Whether the agents run in one process.
        is_synthetic: Whether the rows are drawn from the synthetic problem.
    """
    rows = f"{sum(row_counts):,} {'synthetic ' * is_synthetic}rows"
    is_directed = isinstance(matrix, GraphSequence) and matrix.is_directed
    graph = (
        f"{'directed ' * is_directed}{sanitize_text(matrix.graph.name)} graph, "
        f"sigma2 {round(matrix.sigma2, 6):g}, Deg(P) {matrix.degree}"
    )
    if is_synthetic and matrix.agent_count > 3 and matrix.sigma2 < 1e-9:  # a ring of 3 agents is also complete
        graph += " (one exchange gives the exact average; try --topology ring for real gossip)"
    return f"{format_agent_count(len(row_counts), is_simulated)} with {rows}; {graph}"


def format_method(training: TrainingSummary, settings: Mapping[str, Any]) -> str:
    """Return the method of `training` with its reason, iteration count and step size, and the gossip `settings`."""
    flags = format_non_default_flags(settings, (*GOSSIP_OPTIONS, "batch_size"))
    flags = flags.replace("--directed True", "--directed")
    is_equation_3 = training.method == "dgd" and not flags and not training.momentum
    text = "dgd, the paper's equation (3)" if is_equation_3 else training.method
    if training.momentum:
        text += f", with momentum {training.momentum:g}"
    text += f" ({training.method_reason}): {format_quantity(training.iteration_count, 'step')}"
    if training.step_size:
        text += f" of size {format_number(training.step_size, 3)}"
    if flags:
        text += f", under {flags}"
    return text


def format_prescribed_iterations(theory: TheoremTuning) -> str:
    """Return the iteration counts in `theory` as the predicate of a sentence about Theorem 1."""
    return (
        f"prescribes {theory.iteration_count:,} iterations, "
        f"where a single machine needs {theory.single_machine_iteration_count:,}"
    )


def format_theory_lines(theory: TheoremTuning) -> Iterator[str]:
    """Yield the iteration counts in `theory`, and then a line for each of its conditions."""
    exponents = f"r = {theory.source_exponent:g} and gamma = {theory.capacity_exponent:g}"
    yield format_entry("Theorem 1", f"at {exponents} it {format_prescribed_iterations(theory)}")
    for condition in theory.conditions:
        yield format_entry("", f"{'holds' if condition.holds else 'fails'}: {condition.statement}")
