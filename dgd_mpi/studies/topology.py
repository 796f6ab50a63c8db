"""The `topology` study: 1/gap against n, and the rounds to consensus of plain and Chebyshev gossip on a ring."""

from argparse import Namespace
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.network.gossip.fixed import ChebyshevGossip, Gossip
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.reporting.html import plot_style
from dgd_mpi.studies.results import (
    ResultRow,
    StudyResult,
    compute_mean_and_error,
    fit_log_log_slope,
    format_with_error,
    group_rows,
    plot_error_bars,
    validate_slope_sizes,
)
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.formatting import format_number, format_table, sanitize_text
from dgd_mpi.utils.rng import create_rng

CONSENSUS_TOLERANCE = 1e-6  # relative to the initial disagreement
INVERSE_GAP_QUANTITY = "1/gap"
ROUNDS_QUANTITY = "rounds"
# The theoretical log-log slope of 1/gap against n.
THEORY_SLOPES = {"ring": 2, "path": 2, "grid": 1, "torus": 1, "star": 1, "expander": 0, "complete": 0}
# Each mixing operator, with the theoretical log-log slope of its rounds against n on a ring.
GOSSIP_VARIANTS: dict[str, tuple[Callable[[Simulator], Gossip], int]] = {
    "plain": (Gossip, 2),
    "Chebyshev": (ChebyshevGossip, 1),
}


def count_consensus_rounds(gossip: Gossip, values: Array) -> Array:
    """Count the exchanges until the distance from the mean has shrunk by the factor `CONSENSUS_TOLERANCE`.

    Args:
        gossip: The mixing operator of a simulated network.
        values: The initial values, with shape (agent_count, repeat_count).

    Returns:
        The count for each repeat, with shape (repeat_count,).
    """
    deviations = values - values.mean(axis=0)
    target_norms = CONSENSUS_TOLERANCE * np.linalg.norm(deviations, axis=0)
    round_counts = np.zeros(deviations.shape[1])
    rounds_per_mix = gossip.degree / gossip.network.matrix.degree
    while (is_unconverged := np.linalg.norm(deviations, axis=0) > target_norms).any():
        deviations = gossip.mix(deviations)
        round_counts += rounds_per_mix * is_unconverged
    return round_counts


def _build_quantity_rows(
    quantity: str, series_name: str, agent_counts: list[int], values: Array, theory_slope: int | None
) -> list[ResultRow]:
    """Return one row for each agent count. `values` has the shape (len(agent_counts), repeat_count)."""
    slopes = fit_log_log_slope(agent_counts, values.T) | {"theory_slope": theory_slope}
    return [
        {"quantity": quantity, "of": series_name, "agents": agent_count}
        | compute_mean_and_error("value", repeat_values)
        | slopes
        for agent_count, repeat_values in zip(agent_counts, values, strict=True)
    ]


def _plot_topology_costs(rows: list[ResultRow]) -> Figure:
    figure, (gap_axes, rounds_axes) = plot_style.create_subplots(2)
    for series_index, ((quantity, name), series_rows) in enumerate(group_rows(rows, "quantity", "of").items()):
        label = f"{plot_style.escape_label(name)}: slope {series_rows[0]['slope']:.2f}"
        if (theory_slope := series_rows[0]["theory_slope"]) is not None:
            label += f", theory {theory_slope}"
        axes = gap_axes if quantity == INVERSE_GAP_QUANTITY else rounds_axes
        plot_error_bars(axes, series_rows, "agents", "value", label=label, **plot_style.get_series_style(series_index))
    gap_axes.set(ylabel="1 / spectral gap", title="The gap, with Metropolis weights")
    rounds_axes.set(ylabel=f"rounds to shrink disagreement by {CONSENSUS_TOLERANCE:g}", title="Gossip on a ring")
    for axes in gap_axes, rounds_axes:
        axes.set_xlabel("agents n")
        plot_style.set_log_scale(axes)
        axes.legend(loc="upper left")
    return figure


def _format_slope_table(rows: list[ResultRow]) -> list[str]:
    table = [("against n", "theory", "fitted slope", "largest n", "value at that n")]
    for (quantity, name), series_rows in group_rows(rows, "quantity", "of").items():
        last_row = series_rows[-1]
        label = f"1/gap, {sanitize_text(name)}" if quantity == INVERSE_GAP_QUANTITY else f"rounds on a ring, {name}"
        theory_slope = "" if last_row["theory_slope"] is None else str(last_row["theory_slope"])
        fitted_slope = format_with_error(last_row, "slope", ".3f")
        table.append((label, theory_slope, fitted_slope, f"{last_row['agents']:,}", format_number(last_row["value"])))
    return format_table(table)


def run_study(flags: Namespace) -> StudyResult:
    """Fit the slope against n of 1/gap for each topology, and of the rounds to consensus on a ring."""
    agent_counts = validate_slope_sizes(flags.agents, "--agents")
    ring_sizes = validate_slope_sizes(flags.ring_agents, "--ring-agents")
    seeds = range(flags.seed, flags.seed + flags.repeats)
    rows = []
    for name in dict.fromkeys(flags.topology):
        gaps = np.array([[gossip_matrix(name, count, seed=seed).gap for seed in seeds] for count in agent_counts])
        rows += _build_quantity_rows(INVERSE_GAP_QUANTITY, name, agent_counts, 1 / gaps, THEORY_SLOPES.get(name))
    initial_values_by_size = {
        size: np.column_stack([create_rng(seed, "start").standard_normal(size) for seed in seeds])
        for size in ring_sizes
    }
    for name, (create_gossip, theory_slope) in GOSSIP_VARIANTS.items():
        round_counts = [
            count_consensus_rounds(create_gossip(Simulator(gossip_matrix("ring", size))), initial_values)
            for size, initial_values in initial_values_by_size.items()
        ]
        rows += _build_quantity_rows(ROUNDS_QUANTITY, name, ring_sizes, np.array(round_counts), theory_slope)
    return StudyResult(rows, _plot_topology_costs(rows), _format_slope_table(rows))
