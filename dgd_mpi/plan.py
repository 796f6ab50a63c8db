"""The plan command, which forecasts a run's iteration count and speed-up from the paper's formulas."""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dgd_mpi.cli.flags import add_flag
from dgd_mpi.cli.plan_formatting import PlanMetrics, format_plan
from dgd_mpi.cli.runner import CommandParser, log, run_command
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError
from dgd_mpi.io.output_directory import REPORT_FILE, read_report
from dgd_mpi.theory import tuning

SHARED_TRAIN_OPTIONS = "topology", "weights", "source", "capacity", "staleness", "seed"  # validated as in train


def _build_parser() -> CommandParser:
    parser = CommandParser(
        prog="dgd-mpi plan",
        description="Forecast a run's iteration count and speed-up from the paper's formulas. All values are modelled.",
    )
    parser.add_argument("--agents", type=int, required=True, metavar="N", help="number of agents, n")
    parser.add_argument("--samples-per-agent", type=int, required=True, metavar="M", help="number of rows per agent, m")
    add_flag(parser, "topology")
    add_flag(parser, "weights")
    add_flag(parser, "source", default=1.0, help="source condition exponent r (default: %(default)s)")
    add_flag(parser, "capacity", default=0.5)
    tau_group = parser.add_mutually_exclusive_group()
    tau_group.add_argument(
        "--tau", type=float, help="delay of one exchange, in units of the gradient time of one row (default: 0)"
    )
    tau_group.add_argument(
        "--from-run", type=Path, metavar="DIR", help="read tau from the output directory of a finished MPI run"
    )
    add_flag(parser, "staleness")
    add_flag(parser, "seed", help="seed of a random topology, as in train")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    return parser


def _resolve_tau(arguments: argparse.Namespace) -> tuple[float, str]:
    """Return tau and a description of its origin."""
    if arguments.from_run is not None:
        return _read_run_tau(arguments.from_run)
    if arguments.tau is None:
        return 0.0, "assumed; give --tau or --from-run"
    return _validate_tau(arguments.tau, "--tau"), "given"


def _read_run_tau(run_directory: Path) -> tuple[float, str]:
    report = read_report(run_directory)
    report_path = run_directory / REPORT_FILE
    tau = report.get("timing", {}).get("tau")
    if tau is None:
        raise InputError(
            f"{report_path} has no tau, which is not measured in a simulated run, with --no-calibration, or by a "
            "method that does not gossip; give a calibrated MPI run of --method dgd, or --tau"
        )
    if report.get("agents") == 1:
        raise InputError(
            f"{report_path} is from a run on one rank, which has no link to measure; give a larger run, or --tau"
        )
    oversubscription_note = ", with more ranks than cores" if report.get("oversubscribed") else ""
    return _validate_tau(tau, f"{report_path}: timing.tau"), f"measured in {run_directory}{oversubscription_note}"


def _validate_tau(tau: Any, origin: str) -> float:
    if not (isinstance(tau, int | float) and 0 <= tau < math.inf):
        raise InputError(f"{origin} must be a finite number, 0 or more, not {tau!r}")
    return float(tau)


def _exp_or_none(log_count: float) -> float | None:
    """Return exp(`log_count`), or None if it overflows, since JSON cannot represent infinity."""
    count = tuning.exp_or_infinity(log_count)
    return count if math.isfinite(count) else None


def _build_plan(arguments: argparse.Namespace) -> PlanMetrics:
    from dgd_mpi.graphs.speedup_forecast import JobSpec, forecast_speedup, rank_topologies, search_best_agent_count

    tau, tau_origin = _resolve_tau(arguments)
    agent_count, samples_per_agent = arguments.agents, arguments.samples_per_agent
    source, capacity = arguments.source, arguments.capacity
    settings = Settings.from_keywords(**{name: getattr(arguments, name) for name in SHARED_TRAIN_OPTIONS})
    job = JobSpec(
        agent_count,
        samples_per_agent,
        arguments.topology,
        settings.network.weights,
        source,
        capacity,
        tau,
        settings.run.seed,
        settings.gossip.staleness,
    )
    forecast = forecast_speedup(job)
    log_thresholds = tuning.log_big_data_terms(agent_count, forecast.gossip_gap, source, capacity)
    conditions = tuning.conditions(agent_count, samples_per_agent, forecast.gossip_gap, source, capacity)
    optimum = search_best_agent_count(forecast)
    ranking, unavailable_topologies = rank_topologies(forecast)
    return {
        "modelled": True,
        **asdict(job),
        "topology": forecast.topology,
        "graph": forecast.graph_name,
        "tau_origin": tau_origin,
        "sigma2": 1 - forecast.gap,
        "gap": forecast.gap,
        "gossip_gap": forecast.gossip_gap,
        "degree": forecast.degree,
        **asdict(forecast.tuning),
        "conditions": [asdict(condition) for condition in conditions],
        "same_iterations_threshold": _exp_or_none(log_thresholds[0]),
        "theorem_threshold": _exp_or_none(log_thresholds[1]),
        "big_data_threshold": _exp_or_none(max(log_thresholds)),
        "big_data": tuning.is_greater_or_close(math.log(samples_per_agent), max(log_thresholds)),
        "iteration_speedup": forecast.iteration_speedup,
        "speedup": forecast.speedup,
        "multi_step_speedup": forecast.compute_multi_step_speedup(uses_chebyshev=False),
        "chebyshev_speedup": forecast.compute_multi_step_speedup(uses_chebyshev=True),
        "best_agents": optimum.forecast.job.agents if optimum else None,
        "best_agents_speedup": optimum.forecast.speedup if optimum else None,
        "agents_searched_up_to": optimum.max_searched_agent_count if optimum else None,
        "ranking": [
            {
                "topology": entry.topology,
                "graph": entry.graph_name,
                "weights": entry.job.weights,
                "gap": entry.gap,
                "degree": entry.degree,
                "iterations": entry.tuning.iterations,
                "speedup": entry.speedup,
            }
            for entry in ranking
        ],
        "not_ranked": unavailable_topologies,
    }


def _run_plan(argv: Sequence[str] | None) -> None:
    arguments = _build_parser().parse_args(argv)
    plan = _build_plan(arguments)
    log(json.dumps(plan, indent=2) if arguments.json else format_plan(plan))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the plan command with the arguments `argv` (default: `sys.argv[1:]`), and return the exit status."""
    return run_command(lambda: _run_plan(argv))


if __name__ == "__main__":
    sys.exit(main())
