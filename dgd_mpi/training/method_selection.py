"""Selection of the optimisation method that a run starts with, and of its momentum."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from dgd_mpi.config.algorithm import MethodSettings
from dgd_mpi.features.whitening import MU_TO_PENALTY_RATIO
from dgd_mpi.methods import METHODS, Method
from dgd_mpi.training.config import ScheduleConfig
from dgd_mpi.training.loop import TrainingLoop

EIGENVALUE_TOLERANCE = 1e-9  # a smaller eigenvalue of the gossip matrix is 0 up to rounding


class SelectionReason(Enum):
    """Why a method was selected. The value is the report's `method_reason`; code compares members, never that text."""

    REQUESTED = "as requested"
    PAPER_DEFAULT = "as in the paper"
    PAPER_WITH_CUSTOM_GOSSIP = "the paper's update, with the requested gossip options"
    PAPER_MODIFIED = "the paper's update, with the requested momentum or mini-batches"
    DIRECTED_GRAPH = "it converges to the pooled solution on a directed graph"
    TIME_VARYING_GOSSIP = "it tolerates {gossip}"
    EXACT_AVERAGE = "one exchange gives the exact average on this graph"
    HETEROGENEOUS_SITES = "the sites are heterogeneous"
    HOMOGENEOUS_SITES = "the sites are homogeneous"
    EXACT_ON_ANY_GRAPH = "it converges to the pooled solution on any graph"
    DGD_TRIAL_PASSED = "it reached the pooled validation loss within its iteration budget"
    DGD_TRIAL_FAILED = "equation (3) did not reach the pooled validation loss on this graph"
    SMALL_SITES = "it sends only masked sums, since a site has too few subjects for each feature to gossip"
    RESUMED_SUMS = "as in the checkpoint"


@dataclass(frozen=True)
class TrainingPlan:
    """A method, and as much of its schedule as has been decided.

    Attributes:
        method: The optimisation method, with its momentum.
        reason: Why it was selected.
        iteration_count: None until a flag, Theorem 1 or early stopping fixes it.
        step_size: If set, it is used as it is, even where it is unstable.
        max_step_size: Otherwise the step size is the smaller of this and the method's safe step.
    """

    method: Method
    reason: SelectionReason
    iteration_count: int | None = None
    step_size: float | None = None
    max_step_size: float = math.inf


def _select_momentum(condition_number: float, spectral_gap: float, config: ScheduleConfig) -> float:
    """Return beta with 1 - beta of order 1 / sqrt(condition number * gap) (Kovalev, Salim and Richtarik, 2020)."""
    momentum = 1 - config.momentum_damping / (condition_number * spectral_gap) ** 0.5
    return round(float(np.clip(momentum, *config.momentum_range)), 3)


def _has_gossip_flags(loop: TrainingLoop) -> bool:
    settings = loop.gossip_settings
    if settings.rounds == 1:  # the default, spelled out
        settings = replace(settings, rounds=None)
    return bool(settings.find_set_flag(*settings.get_options()))


def _has_step_flags(loop: TrainingLoop) -> bool:
    """Return whether the user set the step size, its decay or a batch size. A tuned momentum may not suit those."""
    return bool(loop.method_settings.find_set_flag("step_size", "step_decay") or loop.batch_size)


def select_allreduce_plan(
    loop: TrainingLoop, config: ScheduleConfig, is_quadratic: bool, has_small_sites: bool
) -> TrainingPlan | None:
    """Return a method that sends only sums, if gossip would reveal the rows of a site.

    Args:
        loop: Holds the flags.
        config: Gives the momentum.
        is_quadratic: Whether the loss is, so that conjugate gradients apply.
        has_small_sites: Whether some site is too small to gossip.

    Returns:
        None if the sites may gossip, or the flags name a method or ask for gossip.
    """
    settings, checkpoint = loop.method_settings, loop.supervisor.resumed_checkpoint
    uses_sums, reason = has_small_sites, SelectionReason.SMALL_SITES
    if checkpoint and checkpoint.uses_sums not in (None, has_small_sites):
        uses_sums, reason = not has_small_sites, SelectionReason.RESUMED_SUMS
    if not uses_sums or settings.method != "auto" or _has_gossip_flags(loop):
        return None
    has_step_flags, momentum = _has_step_flags(loop), settings.momentum
    if momentum is None:
        if is_quadratic and not has_step_flags:
            return TrainingPlan(METHODS["cg"](), reason, settings.iterations)
        momentum = 0.0 if has_step_flags else _select_momentum(MU_TO_PENALTY_RATIO, 1.0, config)
    return TrainingPlan(METHODS["accelerated"](momentum), reason, settings.iterations, settings.step_size)


def _select_paper_reason(loop: TrainingLoop) -> SelectionReason:
    if loop.batch_size or loop.method_settings.momentum:
        return SelectionReason.PAPER_MODIFIED
    return SelectionReason.PAPER_WITH_CUSTOM_GOSSIP if _has_gossip_flags(loop) else SelectionReason.PAPER_DEFAULT


def _create_plan(
    settings: MethodSettings, method_name: str, reason: SelectionReason, default_momentum: float = 0.0
) -> TrainingPlan:
    momentum = default_momentum if settings.momentum is None else settings.momentum
    method = METHODS[method_name](momentum, flag_values=settings.get_custom_values())
    return TrainingPlan(method, reason, settings.iterations, settings.step_size)


def _select_required_plan(loop: TrainingLoop) -> TrainingPlan | None:
    """Return the plan that --method or --directed dictates, if any."""
    settings = loop.method_settings
    if settings.method != "auto":
        return _create_plan(settings, settings.method, SelectionReason.REQUESTED)
    if loop.gossip_settings.directed:
        return _create_plan(settings, "push-pull", SelectionReason.DIRECTED_GRAPH)
    return None


def select_paper_plan(loop: TrainingLoop) -> TrainingPlan:
    """Return equation (3), unless the flags of `loop` require another method."""
    return _select_required_plan(loop) or _create_plan(loop.method_settings, "dgd", _select_paper_reason(loop))


def select_initial_plan(
    loop: TrainingLoop,
    config: ScheduleConfig,
    are_sites_heterogeneous: Callable[[], bool],
    estimate_condition_number: Callable[[], float],
) -> TrainingPlan:
    """Return the method that suits the flags, the graph and the sites. Collective.

    Args:
        loop: Holds the flags and the network.
        config: Says whether to use momentum, and how much.
        are_sites_heterogeneous: A collective test, called only if the choice depends on it.
        estimate_condition_number: Likewise.
    """
    settings = loop.method_settings
    if plan := _select_required_plan(loop):
        return plan
    if loop.gossip_settings.find_time_varying_flag():
        return _create_plan(settings, "dgd", SelectionReason.TIME_VARYING_GOSSIP)
    is_tuned = config.tune_momentum and not _has_step_flags(loop)
    momentum = _select_momentum(estimate_condition_number(), loop.create_gossip().gap, config) if is_tuned else 0.0
    if loop.network.matrix.sigma2 < EIGENVALUE_TOLERANCE and loop.gossip_settings.compress == "none":
        return _create_plan(settings, "dgd", SelectionReason.EXACT_AVERAGE, momentum)
    if are_sites_heterogeneous():
        return _create_plan(settings, "exact-diffusion", SelectionReason.HETEROGENEOUS_SITES, momentum)
    if not is_tuned:
        return _create_plan(settings, "dgd", SelectionReason.HOMOGENEOUS_SITES, momentum)
    return _create_plan(settings, "exact-diffusion", SelectionReason.EXACT_ON_ANY_GRAPH, momentum)
