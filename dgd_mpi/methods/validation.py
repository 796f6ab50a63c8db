"""Run-time checks of the `Method` contract. A violation would give a wrong result, or fail only at a checkpoint."""

from functools import partial
from typing import Any, cast

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.methods.base import Method
from dgd_mpi.network.gossip.fixed import Gossip


def validate_state(method: Method, hook_name: str, state: object, iterate_shape: tuple[int, ...]) -> None:
    """Check that `state` is a dict of per-agent arrays that holds the iterates.

    Args:
        method: The method that returned `state`.
        hook_name: The function that returned it: "init" or "step".
        state: The value to check.
        iterate_shape: The expected shape of `state["w"]`: (local_agent_count, coefficient_count).

    Raises:
        InputError: If the check fails.
    """
    prefix = f"--method {method.name}: `{hook_name}`"
    if not isinstance(state, dict) or "w" not in state:
        raise InputError(f'{prefix} must return a dict, with the iterates under "w"')
    for key, value in state.items():
        if not isinstance(value, np.ndarray) or value.dtype == object or value.shape[:1] != iterate_shape[:1]:
            raise InputError(
                f"{prefix} returned a state whose '{key}' is not a numeric array with one row for each agent, "
                "so a checkpoint could not store it. For a counter, use network.count"
            )
    if state["w"].shape != iterate_shape:
        raise InputError(f"{prefix} returned a 'w' of shape {state['w'].shape}; expected {iterate_shape}")


def validate_one_mix_per_step(method: Method, mix_count: int, step_count: int) -> None:
    """Raise InputError if `mix_count`, the increase in `Gossip.tracked_mix_count`, exceeds `step_count`."""
    if mix_count > step_count:
        raise InputError(
            f"--method {method.name} mixes more than once in a step, but --staleness, --compress and --local-steps "
            "track a single message, and on a time-varying graph each call would use different edges; concatenate its "
            "arrays with np.hstack, and mix them once"
        )


class _ValidatingGossip:
    """A proxy for `Gossip` that rejects arrays which the simulator would broadcast, or accept although MPI cannot."""

    EXCHANGE_METHOD_NAMES = "mix", "damped_mix", "push", "push_pull", "messages"

    def __init__(self, gossip: Gossip, method: Method) -> None:
        self._gossip, self._method = gossip, method

    def __getattr__(self, name: str) -> Any:
        if name in self.EXCHANGE_METHOD_NAMES:
            return partial(self._validate_and_call, name)
        return getattr(self._gossip, name)

    def _validate_and_call(self, operation_name: str, *args: object, **kwargs: object) -> Any:
        for value in (*args, *kwargs.values()):
            if not isinstance(value, np.ndarray) or value.ndim != 2 or len(value) != len(self._gossip.agents):
                actual = f"shape {value.shape}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
                raise InputError(
                    f"--method {self._method.name}: `network.{operation_name}` needs a 2-D array with one row for each "
                    f"agent, not {actual}; send one number per agent as a column, with [:, None]"
                )
        return getattr(self._gossip, operation_name)(*args, **kwargs)


def wrap_gossip_for_method(method: Method, gossip: Gossip) -> Gossip:
    """Return `gossip` itself for a built-in `method`, and otherwise a proxy that validates the arrays it sends."""
    return gossip if method.is_built_in() else cast(Gossip, _ValidatingGossip(gossip, method))
