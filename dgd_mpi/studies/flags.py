"""The command-line parser of the `study` command, with each study's defaults. Does not import NumPy."""

import argparse
from collections.abc import Callable
from typing import Any

from dgd_mpi.cli.flags import add_settings_flags
from dgd_mpi.cli.runner import CommandParser
from dgd_mpi.config.model import MAX_FEATURE_COUNT
from dgd_mpi.graphs import MAX_AGENT_COUNT

MAX_REPEATS = 1000
MAX_SAMPLES = 10_000_000
DEFAULT_COMPARED_METHODS = "dgd exact-diffusion appendix-a gradient-tracking extra admm cg centralised one-shot local"


def _make_range_type(number_type: type, minimum: float, maximum: float) -> Callable[[str], Any]:
    """Return an argparse `type` that parses a `number_type` from `minimum` to `maximum`, inclusive."""

    def parse_number(text: str) -> Any:
        value = number_type(text)
        if not minimum <= value <= maximum:
            raise argparse.ArgumentTypeError(f"must be from {minimum:,} to {maximum:,}, not {text}")
        return value

    parse_number.__name__ = number_type.__name__  # argparse shows this name if the text is not a number
    return parse_number


def _parse_exponent_pair(text: str) -> tuple[float, float]:
    try:
        source, capacity = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"takes R,GAMMA, such as 1,0.5, not {text!r}") from None
    return source, capacity


def _format_default(default: Any) -> str:
    """Format `default` as it would be typed on the command line."""
    if isinstance(default, list):
        return " ".join(map(_format_default, default))
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default)


_AGENT_COUNT_TYPE = _make_range_type(int, 2, MAX_AGENT_COUNT)
_AGENT_COUNT_OR_ONE_TYPE = _make_range_type(int, 1, MAX_AGENT_COUNT)
_SAMPLE_COUNT_TYPE = _make_range_type(int, 1, MAX_SAMPLES)
_FEATURE_COUNT_TYPE = _make_range_type(int, 2, MAX_FEATURE_COUNT)


class _StudyParserBuilder:
    """Adds the subparser of one study, starting with the flags that all studies have."""

    def __init__(
        self, subparsers: Any, name: str, description: str, default_repeat_count: int, has_train_flags: bool = False
    ) -> None:
        self.parser = subparsers.add_parser(
            name, help=description, description=description, allow_abbrev=False, conflict_handler="resolve"
        )
        if has_train_flags:
            add_settings_flags(self.parser)
        help_text = f"the output directory for {name}.csv and {name}.png (default: studies/{name})"
        self.add_flag("--out", str, None, "DIR", help_text)
        help_text = "the number of independent datasets or runs for each point"
        self.add_flag("--repeats", _make_range_type(int, 1, MAX_REPEATS), default_repeat_count, "K", help_text)
        self.add_flag("--seed", _make_range_type(int, 0, 10**9), 0, "S", "repeat k has the seed S + k")

    def add_flag(
        self, name: str, value_type: Any, default: Any, metavar: str, help_text: str, accepts_multiple: bool = False
    ) -> None:
        """Add a flag, and append `default` to its help. A list as `default` implies `accepts_multiple`."""
        if default is not None:
            help_text += f" (default: {_format_default(default)})"
        nargs = "+" if accepts_multiple or isinstance(default, list) else None
        self.parser.add_argument(name, type=value_type, default=default, nargs=nargs, metavar=metavar, help=help_text)

    def add_synthetic_flags(
        self, default_agent_count: int, default_samples_per_agent: int | list[int], default_topology: str | list[str]
    ) -> None:
        help_text = "the number of simulated agents; several values make a sweep"
        self.add_flag("--agents", _AGENT_COUNT_TYPE, [default_agent_count], "N", help_text)
        self.add_flag("--samples-per-agent", _SAMPLE_COUNT_TYPE, default_samples_per_agent, "M", "rows per agent")
        self.add_flag("--topology", str, default_topology, "NAME|FILE", "the graph, with Metropolis weights")
        self.add_flag("--source", float, 1.0, "R", "the source (smoothness) exponent r")
        self.add_flag("--capacity", float, 0.5, "G", "the capacity exponent gamma")
        self.add_dimension_flag()

    def add_dimension_flag(self) -> None:
        help_text = "the dimension (default: 4 times the effective dimension of the largest dataset, and at least 64)"
        self.add_flag("--n-features", _FEATURE_COUNT_TYPE, None, "D", help_text)

    def add_tolerance_flag(self) -> None:
        help_text = "the target ratio of the worst agent's excess risk to the single machine's"
        self.add_flag("--within", _make_range_type(float, 1.05, 100), 1.5, "FACTOR", help_text)


def _add_rates_parser(subparsers: Any) -> None:
    description = "excess risk against nm, with and without gossip, and its log-log slopes"
    builder = _StudyParserBuilder(subparsers, "rates", description, default_repeat_count=16)
    builder.add_flag("--agents", _AGENT_COUNT_TYPE, [32, 45, 64, 90], "N", "the numbers of simulated agents")
    help_text = "rows per agent (default: with several N, the minimum that Theorem 1 allows)"
    builder.add_flag("--samples-per-agent", _SAMPLE_COUNT_TYPE, None, "M", help_text, accepts_multiple=True)
    builder.add_flag("--topology", str, "expander", "NAME|FILE", "the graph, with Metropolis weights")
    help_text = "the source and capacity exponents of each problem"
    builder.add_flag("--exponents", _parse_exponent_pair, [(2, 1)], "R,GAMMA", help_text)
    help_text = (
        "the standard deviation of the noise (default: 1; if M is derived from N, the value that balances bias and "
        "variance)"
    )
    builder.add_flag("--noise", _make_range_type(float, 1e-6, 1e6), None, "SD", help_text)
    builder.add_dimension_flag()


def _add_regime_parser(subparsers: Any) -> None:
    description = "the iterations needed to reach the single machine's risk, against m"
    builder = _StudyParserBuilder(subparsers, "regime", description, default_repeat_count=32)
    builder.add_synthetic_flags(16, [16, 128, 1024, 8192, 65536], ["ring", "torus", "expander", "complete"])
    builder.add_tolerance_flag()


def _add_decomposition_parser(subparsers: Any) -> None:
    description = "Proposition 3's error terms along a run, and the two components of the network error"
    builder = _StudyParserBuilder(subparsers, "decomposition", description, default_repeat_count=48)
    builder.add_synthetic_flags(8, [64, 256, 1024, 4096, 16384], "ring")


def _add_topology_parser(subparsers: Any) -> None:
    description = "1/gap against n, and the rounds to consensus of plain and Chebyshev gossip"
    builder = _StudyParserBuilder(subparsers, "topology", description, default_repeat_count=5)
    help_text = "the graph sizes whose gap is computed"
    builder.add_flag("--agents", _AGENT_COUNT_TYPE, [16, 64, 256, 1024, 4096], "N", help_text)
    builder.add_flag("--topology", str, ["ring", "torus", "expander"], "NAME", "the graphs, with Metropolis weights")
    help_text = "the ring sizes on which gossip is run"
    builder.add_flag("--ring-agents", _make_range_type(int, 4, 1024), [16, 32, 64, 128, 256], "N", help_text)


def _add_protocols_parser(subparsers: Any) -> None:
    description = "equation (3) against Appendix A's protocol and multi-step gossip"
    builder = _StudyParserBuilder(subparsers, "protocols", description, default_repeat_count=64)
    builder.add_synthetic_flags(16, 1024, "ring")
    builder.add_tolerance_flag()


def add_load_flag(parser: argparse.ArgumentParser) -> None:
    """Add the `--load` flag to `parser`."""
    help_text = "a Python file that defines a custom method; repeat the flag for several files"
    parser.add_argument("--load", action="append", default=[], metavar="FILE", help=help_text)


def _add_methods_parser(subparsers: Any) -> None:
    description = "test error against iterations, bytes and seconds; train's flags apply to all compared settings"
    builder = _StudyParserBuilder(subparsers, "methods", description, default_repeat_count=5, has_train_flags=True)
    help_text = "each a method's name, or train flags in quotes, such as 'dgd --compress int4'"
    builder.add_flag("--compare", str, DEFAULT_COMPARED_METHODS.split(), "SETTING", help_text)
    builder.parser.add_argument(
        "--agents",
        "--simulate",
        dest="agents",
        type=_AGENT_COUNT_OR_ONE_TYPE,
        nargs="+",
        default=[16],
        metavar="N",
        help="the number of simulated agents; several values make a sweep (default: 16)",
    )
    add_load_flag(builder.parser)


def _add_speedup_parser(subparsers: Any) -> None:
    description = "measured against predicted speed-up, from real MPI runs"
    builder = _StudyParserBuilder(subparsers, "speedup", description, default_repeat_count=2)
    help_text = "the numbers of ranks (default: 1, 2, 4, ... 64, as far as memory allows)"
    builder.add_flag("--agents", _AGENT_COUNT_OR_ONE_TYPE, None, "N", help_text, accepts_multiple=True)
    help_text = "rows per rank, for weak scaling"
    builder.add_flag("--samples-per-agent", _SAMPLE_COUNT_TYPE, None, "M", help_text, accepts_multiple=True)
    help_text = "total rows, for strong scaling (default: both weak and strong scaling)"
    builder.add_flag("--total-samples", _SAMPLE_COUNT_TYPE, None, "N", help_text, accepts_multiple=True)
    builder.add_flag("--topology", str, ["ring"], "NAME|FILE", "the graphs")
    builder.add_flag("--delay", _make_range_type(float, 0, 10), [0.0], "SECONDS", "latencies added to every message")
    builder.add_flag("--n-features", _FEATURE_COUNT_TYPE, 128, "D", "the dimension")
    builder.add_flag("--iterations", _make_range_type(int, 1, 10**9), 200, "T", "training iterations of each run")
    builder.add_flag("--calibration-seconds", _make_range_type(float, 0.001, 3600), 0.3, "SECONDS", "as for train")
    builder.add_flag("--calibration-memory", _make_range_type(int, 1, 10**7), 1024, "MB", "as for train")
    help_text = "the MPI launcher and its options before -n N, in quotes (default: mpiexec)"
    builder.add_flag("--launcher", str, None, "COMMAND", help_text)
    help_text = "read these finished runs instead of launching new ones"
    builder.add_flag("--from-runs", str, None, "DIR", help_text, accepts_multiple=True)


def build_study_parser() -> CommandParser:
    """Build the parser of the `study` command, with one subcommand for each study."""
    parser = CommandParser(
        prog="dgd-mpi study", description="Test the paper's claims, compare methods and measure speed-up."
    )
    subparsers = parser.add_subparsers(dest="study", metavar="NAME", required=True)
    _add_rates_parser(subparsers)
    _add_regime_parser(subparsers)
    _add_decomposition_parser(subparsers)
    _add_topology_parser(subparsers)
    _add_protocols_parser(subparsers)
    _add_methods_parser(subparsers)
    _add_speedup_parser(subparsers)
    return parser
