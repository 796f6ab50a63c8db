"""Settings for the synthetic problem, the communication graph, the optimisation method and the gossip protocol."""

from dataclasses import dataclass
from typing import Any

from dgd_mpi.config.options import (
    FRACTION_BELOW_ONE,
    NON_NEGATIVE,
    POSITIVE,
    POSITIVE_FRACTION,
    Option,
    SettingsGroup,
    ValueRange,
    define_runtime_setting,
    define_setting,
)
from dgd_mpi.graphs import DEFAULT_TOPOLOGY, TOPOLOGIES, WEIGHT_RULES

# Listed here because importing the method registry would load numpy. A test compares the two.
BUILT_IN_METHODS = (
    "dgd, exact-diffusion, appendix-a, gradient-tracking, extra, admm, push-sum, push-pull, cg, accelerated, local, "
    "one-shot, centralised"
)
MAX_STALENESS = 64

CUSTOM_METHOD_OPTIONS: dict[str, Option] = {}  # registered by each `Flag` of a user-defined method


# fmt: off
@dataclass(frozen=True)
class SyntheticSettings(SettingsGroup):
    """The paper's synthetic regression problem, and the exponents that Theorem 1 uses."""

    title = "synthetic problem and Theorem 1"
    samples_per_agent: int | None = define_setting(int, None, "M",
        "number of rows per agent (default: 1024)",
        valid_range=POSITIVE)
    source: float | None = define_setting(float, None, "R",
        "source condition exponent r, the smoothness of the target (default: 1); "
        "with --data, set it and --capacity to tune by Theorem 1",
        valid_range=ValueRange("0.5 or more", lambda value: value >= 0.5))
    capacity: float | None = define_setting(float, None, "G",
        "capacity condition exponent gamma (default: 0.5)",
        valid_range=POSITIVE_FRACTION)
    noise: float | None = define_setting(float, None, "SD",
        "standard deviation of the noise (default: 1)",
        valid_range=NON_NEGATIVE)


@dataclass(frozen=True)
class NetworkSettings(SettingsGroup):
    """The communication graph and its gossip matrix.

    These are runtime settings because a checkpoint verifies the matrix itself, as it does the rows.
    """

    title = "network"
    topology: str | None = define_runtime_setting(str, None, "NAME|FILE",
        f"communication graph: {', '.join(TOPOLOGIES)}, or an edge list file (default: {DEFAULT_TOPOLOGY})")
    weights: str = define_runtime_setting(str, "metropolis", "RULE|FILE",
        f"gossip weights: {', '.join(WEIGHT_RULES)}, or a matrix file")
    simulate: int | None = define_runtime_setting(int, None, "N",
        "simulate N agents in this process, without MPI",
        valid_range=POSITIVE)


@dataclass(frozen=True, init=False)
class MethodSettings(SettingsGroup):
    """The optimisation method and its schedule. The flags of user-defined methods are additional attributes."""

    title = "method"
    method: str = define_setting(str, "auto", "NAME",
        f"optimisation method: auto, {BUILT_IN_METHODS}")
    step_size: float | None = define_setting(float, None, "ETA",
        "step size (default: one at which the method is stable)",
        valid_range=POSITIVE)
    step_decay: float = define_setting(float, 0.0, "THETA",
        "step size decay exponent: iteration t uses ETA * t^-THETA",
        valid_range=FRACTION_BELOW_ONE)
    momentum: float | None = define_setting(float, None, "BETA",
        "Nesterov momentum for dgd and exact-diffusion",
        valid_range=FRACTION_BELOW_ONE)
    iterations: int | None = define_setting(int, None, "T",
        "run exactly T iterations (default: early stopping on validation rows)",
        valid_range=POSITIVE)

    def __init__(self, **values: Any) -> None:
        vars(self).update(dict.fromkeys(self.get_options()) | values)
        self.__post_init__()

    @classmethod
    def get_options(cls) -> dict[str, Option]:
        return super().get_options() | CUSTOM_METHOD_OPTIONS

    def get_custom_values(self) -> dict[str, Any]:
        """Return the values of the flags of user-defined methods, by name, omitting flags that are not set."""
        return {
            name: value for name, value in vars(self).items() if name in CUSTOM_METHOD_OPTIONS and value is not None
        }


@dataclass(frozen=True)
class GossipSettings(SettingsGroup):
    """The gossip protocol, simulated failures and message compression."""

    title = "gossip"
    gossip: str = define_setting(str, "fixed", None,
        "gossip protocol; exponential defines its own graph, and sequence reads lines 'STEP U V' from --topology",
        choices=("fixed", "chebyshev", "pairwise", "exponential", "sequence"))
    directed: bool = define_setting(bool, False, None,
        "use a directed graph, in which the edge 'U V' means that U sends to V; "
        "--topology must be an edge list, ring or exponential (the default)")
    staleness: int = define_setting(int, 0, "K",
        "overlap communication with computation, and mix each message K iterations after it is sent",
        valid_range=ValueRange(f"from 0 to {MAX_STALENESS}", lambda value: 0 <= value <= MAX_STALENESS))
    rounds: int | None = define_setting(int, None, "K",
        "number of gossip rounds per iteration (default: 1; 1/sqrt(gap) for chebyshev)",
        valid_range=POSITIVE)
    local_steps: int = define_setting(int, 1, "H",
        "gossip only at every H-th iteration",
        valid_range=POSITIVE)
    link_failure: float = define_setting(float, 0.0, "P",
        "probability that an edge fails in a gossip round",
        valid_range=FRACTION_BELOW_ONE)
    sit_out: float = define_setting(float, 0.0, "P",
        "partial participation: probability that an agent skips an iteration",
        valid_range=FRACTION_BELOW_ONE)
    compress: str = define_setting(str, "none", None,
        "message compression, with error feedback",
        choices=("none", "float32", "int8", "int4", "top-k"))
    top_fraction: float = define_setting(float, 0.05, "FRACTION",
        "fraction of the entries that top-k sends",
        valid_range=POSITIVE_FRACTION)

    def find_time_varying_flag(self) -> str:
        """Return a flag that makes the gossip matrix vary between iterations or act on stale iterates, or ""."""
        if self.gossip in ("pairwise", "exponential", "sequence"):
            return f"--gossip {self.gossip}"
        if self.compress == "top-k":
            return "--compress top-k"
        return self.find_set_flag("directed", "staleness", "link_failure", "sit_out", "local_steps")

    def find_custom_mixing_flag(self) -> str:
        """Return a flag that makes a mix differ from one synchronous, uncompressed gossip round, or ""."""
        if self.gossip == "chebyshev":
            return "--gossip chebyshev"
        return "--rounds" if (self.rounds or 1) > 1 else self.find_set_flag("local_steps", "compress", "staleness")
