"""The base class and registry of optimisation methods."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from dgd_mpi.errors import InputError
from dgd_mpi.methods.flags import Flag
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.risk import Risk
from dgd_mpi.utils.arrays import Array

State = dict[str, Array]  # every array has one row per local agent; "w" holds the iterates

METHODS: dict[str, type["Method"]] = {}  # by name, in order of definition


class Converged(Exception):
    """Ends training early. `Method.step` must raise it on every agent in the same iteration."""


@dataclass(frozen=True)
class Method(ABC):
    """An iterative optimisation method: immutable hyperparameters and an update rule.

    All mutable data belongs in the state, which is what a checkpoint stores. A method accesses only its local `risk`
    and the `network`, never MPI ranks, clocks or files. All agents must make the same network calls in the same order.

    Attributes:
        name: The value of `--method` that selects it.
        gossips: It calls `mix`, so the gossip settings apply.
        needs_fixed_matrix: It requires the same symmetric matrix at every step, applied to up-to-date rows.
        uses_links: It calls `messages`, `push` or `push_pull`, so each step must be a single plain exchange.
        takes_directed: It supports directed graphs.
        needs_quadratic: It requires the squared loss over all rows.
        needs_gram: It requires the Gram matrix and a constant step size.
        totals_only: It communicates only through `total`, and all agents hold the same iterate.
        takes_momentum: `--momentum` applies.
        takes_step: `--step-size` and `--step-decay` apply.
        momentum: The momentum coefficient.
        flag_values: The values that were set for its `Flag` attributes, by name.
    """

    name: ClassVar[str]
    gossips: ClassVar[bool] = True
    needs_fixed_matrix: ClassVar[bool] = False
    uses_links: ClassVar[bool] = False
    takes_directed: ClassVar[bool] = False
    needs_quadratic: ClassVar[bool] = False
    needs_gram: ClassVar[bool] = False
    totals_only: ClassVar[bool] = False
    takes_momentum: ClassVar[bool] = False
    takes_step: ClassVar[bool] = True

    momentum: float = 0.0
    flag_values: dict[str, Any] = field(default_factory=dict, kw_only=True, hash=False)

    def __init_subclass__(cls) -> None:
        for member in vars(cls).values():
            if isinstance(member, Flag):
                member.register_option()
        if "name" in vars(cls):
            if cls.name in METHODS and METHODS[cls.name].is_built_in():
                raise InputError(f"'{cls.name}' is a built-in method; give {cls.__name__} another `name`")
            METHODS[cls.name] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        """Return whether this package defines the method."""
        return cls.__module__.startswith("dgd_mpi.")

    @classmethod
    def has_flag(cls, name: str) -> bool:
        """Return whether the method has a `Flag` attribute called `name`."""
        return isinstance(getattr(cls, name, None), Flag)

    def safe_step(self, smoothness: float, network: Gossip) -> float:
        """Return the automatic step size on `network`. `smoothness` is L, the maximum curvature of any agent's risk."""
        return network.longest_step / smoothness

    def init(self, w: Array, risk: Risk, network: Gossip) -> State:
        """Return the initial state, given the first iterates `w` of shape (local_agent_count, coefficient_count)."""
        return {"w": w}

    @abstractmethod
    def step(self, state: State, risk: Risk, network: Gossip, step_size: float) -> State:
        """Return the state after one iteration.

        Args:
            state: The result of `init` or of the previous `step`.
            risk: The local agents' objective functions.
            network: The operations that communicate with other agents.
            step_size: The step size eta of this iteration.

        Raises:
            Converged: If further iterations would not change the iterates.
        """

    def output(self, state: State, risk: Risk, network: Gossip) -> Array:
        """Return each local agent's coefficients if training stopped at `state`, with the shape of the iterates."""
        return state["w"]
