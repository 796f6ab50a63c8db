"""The text output of the plan command."""

import math
from typing import Any

from dgd_mpi.theory import tuning
from dgd_mpi.utils.formatting import format_graph_name, format_table

PLAN_HEADING = """\
All values are modelled, using the paper's formulas without their constants.
Theorem 1's iteration count is sufficient if its conditions hold; a real run may need far fewer iterations."""

PlanMetrics = dict[str, Any]  # the object that `plan --json` prints


def format_plan(plan: PlanMetrics) -> str:
    """Format `plan` as labelled lines, followed by a table that ranks the topologies."""
    format_count = tuning.format_count
    blank_row = ("", "")
    rows = [
        ("Agents", f"n = {plan['agents']:,}, each with m = {plan['samples_per_agent']:,} of the rows"),
        ("Problem", f"r = {plan['source']:g}, gamma = {plan['capacity']:g}"),
        ("Delay", f"tau = {format_count(plan['tau'])} ({plan['tau_origin']})"),
        ("Graph", f"{_format_entry_graph_name(plan)}, {plan['weights']} weights"),
        ("", f"sigma2 = {plan['sigma2']:.8g}, gap = {plan['gap']:.4g}, Deg(P) = {plan['degree']:,}"),
        *_format_staleness_rows(plan),
        blank_row,
        ("Iterations", f"{plan['iterations']:,} by Theorem 1 (one machine: {plan['single_machine_iterations']:,})"),
        ("Step size", f"{plan['step_size']:.4g} / kappa^2"),
        *(("Holds" if condition["holds"] else "Fails", condition["statement"]) for condition in plan["conditions"]),
        *_format_big_data_rows(plan),
        blank_row,
        (
            "Speed-up",
            f"{format_count(plan['speedup'])} for the whole job, "
            f"{format_count(plan['iteration_speedup'])} per iteration",
        ),
        (
            "Multi-step",
            f"{format_count(plan['multi_step_speedup'])} by gossiping to consensus at every step, "
            f"{format_count(plan['chebyshev_speedup'])} with Chebyshev",
        ),
        ("Best size", _format_best_agent_count(plan)),
    ]
    lines = [f"{label:<12}{text}" if text else "" for label, text in rows]
    return "\n".join([PLAN_HEADING, "", *lines, "", *_format_topology_ranking(plan)])


def _format_entry_graph_name(entry: PlanMetrics) -> str:
    return format_graph_name(entry["topology"], entry["graph"])


def _format_staleness_rows(plan: PlanMetrics) -> list[tuple[str, str]]:
    if not plan["staleness"]:
        return []
    cost_text = "an iteration costs max(m + Deg(P), (tau + Deg(P))/K)"
    max_step_size = tuning.compute_max_step_size(plan["staleness"])
    return [
        ("Staleness", f"K = {plan['staleness']}: {cost_text}, and its gap is {plan['gossip_gap']:.4g}"),
        ("", f"a stable step size is at most {max_step_size:.3g} / kappa^2, which can require more iterations"),
    ]


def _format_big_data_rows(plan: PlanMetrics) -> list[tuple[str, str]]:
    log_thresholds = tuning.log_big_data_terms(plan["agents"], plan["gossip_gap"], plan["source"], plan["capacity"])
    same_iterations_text, theorem_text, combined_text = (
        f"from m = {tuning.format_count_from_log(log_threshold)}" if log_threshold < math.inf else "at no m"
        for log_threshold in (*log_thresholds, max(log_thresholds))
    )
    return [
        ("Big data", f"the paper guarantees a linear speed-up {combined_text}, since it requires both of these:"),
        ("", f"the graph costs no extra iterations {same_iterations_text}"),
        ("", f"Theorem 1 applies {theorem_text}"),
    ]


def _format_best_agent_count(plan: PlanMetrics) -> str:
    if plan["best_agents"] is None:
        return "not searched, since a file fixes the number of agents"
    row_count_text = f"for the same total row count ({plan['agents'] * plan['samples_per_agent']:,})"
    best_text = f"n = {plan['best_agents']:,} (speed-up {tuning.format_count(plan['best_agents_speedup'])})"
    if plan["best_agents"] == plan["agents_searched_up_to"]:
        return f"{row_count_text}, {best_text}, the largest tried"
    return f"{row_count_text}, the speed-up is highest at {best_text}"


def _format_topology_ranking(plan: PlanMetrics) -> list[str]:
    """Return a table with one row per topology and weight rule. An asterisk marks the requested one."""
    rows = [("Topologies, modelled", "gap", "Deg(P)", "iterations", "speed-up")]
    for entry in plan["ranking"]:
        name = _format_entry_graph_name(entry)
        if entry["weights"] != plan["weights"]:
            name += f", {entry['weights']}"
        is_requested = (entry["topology"], entry["weights"]) == (plan["topology"], plan["weights"])
        cells = f"{entry['gap']:.3g}", f"{entry['degree']:,}", f"{entry['iterations']:,}"
        rows.append((("* " if is_requested else "  ") + name, *cells, tuning.format_count(entry["speedup"])))
    lines = format_table(rows, indent="")
    if plan["not_ranked"]:
        lines.append(f"  Not available at this size: {', '.join(plan['not_ranked'])}")
    return lines
