"""The training loop of every method. Between evaluation steps and supervisor polls, it only iterates."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from dgd_mpi.config.algorithm import GossipSettings, MethodSettings
from dgd_mpi.errors import DivergenceError
from dgd_mpi.methods import Converged, Method, State
from dgd_mpi.methods.validation import validate_one_mix_per_step, validate_state, wrap_gossip_for_method
from dgd_mpi.network.gossip.factory import create_gossip
from dgd_mpi.network.gossip.fixed import Gossip
from dgd_mpi.objectives.minibatch import MiniBatchRisk
from dgd_mpi.objectives.risk import Risk, RowPassRisk
from dgd_mpi.objectives.stragglers import inject_straggler_delay
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.training.checkpoints import AgentState
from dgd_mpi.training.monitor import EvaluationRecord, Monitor
from dgd_mpi.training.supervisor import Supervisor
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.timers import TimedInterval


@dataclass(frozen=True, eq=False)
class Stage:
    """One run of a method from w = 0.

    Attributes:
        name: Identifies the stage in the history and in checkpoints, so it is unique within a run.
        method: The optimisation method.
        step_size: The initial step size, before any --step-decay.
        max_iterations: The iteration count, unless the method converges or `should_stop` ends the stage first.
        risk: The risks of the local agents.
        monitor: Evaluates the iterates.
        evaluation_growth: The ratio of consecutive evaluated iterations.
        max_intermediate_error_ratio: The training error, relative to that of w = 0, above which it has diverged.
        max_final_error_ratio: The same at the end of the stage.
        should_stop: Is called with the stage's records after each evaluation step.
    """

    name: str
    method: Method
    step_size: float
    max_iterations: int
    risk: Risk
    monitor: Monitor
    evaluation_growth: float
    max_intermediate_error_ratio: float
    max_final_error_ratio: float
    should_stop: Callable[[Sequence[EvaluationRecord]], bool] | None = None


def _step_participating_agents(method: Method, state: State, risk: Risk, gossip: Gossip, step_size: float) -> State:
    """Take one step, in which an inactive agent makes the same calls with its edges disabled and keeps its state."""
    assert gossip.participation
    is_inactive = ~gossip.participation.sample_active_mask(np.array(gossip.agents))
    inactive_state = {name: rows[is_inactive] for name, rows in state.items()}
    state = {name: rows.copy() for name, rows in method.step(state, risk, gossip, step_size).items()}
    for name, rows in inactive_state.items():
        state[name][is_inactive] = rows
    return state


def run_iterations(
    method: Method,
    state: State,
    risk: Risk,
    gossip: Gossip,
    step_size: float,
    step_decay: float,
    start_iteration: int,
    end_iteration: int,
) -> tuple[State, int]:
    """Advance a method by consecutive iterations. Collective.

    Args:
        method: The optimisation method.
        state: Its state after `start_iteration` iterations. Each array has one row for each local agent.
        risk: The risks of the local agents.
        gossip: Their communication.
        step_size: Iteration t, counted from 1, uses `step_size * t ** -step_decay`.
        step_decay: 0 for a constant step size.
        start_iteration: The number of iterations already taken.
        end_iteration: The number to reach.

    Returns:
        The new state and the number of iterations taken in all, which is lower only if the method converged.
    """
    participation, iterate_shape = gossip.participation, state["w"].shape
    initial_mix_count = gossip.tracked_mix_count
    step = partial(_step_participating_agents, method) if participation else method.step
    iteration, abandoned_step_count = start_iteration, 0
    try:
        while iteration < end_iteration:
            if participation:
                participation.iteration = iteration
            state = step(state, risk, gossip, step_size * (iteration + 1) ** -step_decay if step_decay else step_size)
            iteration += 1
    except Converged:
        abandoned_step_count = 1  # the step that raised may have mixed
    gossip.wait_for_pending_messages()
    validate_state(method, "step", state, iterate_shape)
    step_count = iteration - start_iteration + abandoned_step_count
    validate_one_mix_per_step(method, gossip.tracked_mix_count - initial_mix_count, step_count)
    return state, iteration


def find_next_evaluation_step(iteration: int, evaluation_growth: float, max_iterations: int) -> int:
    """Return the first evaluated iteration after `iteration`, and at most `max_iterations`.

    Errors change with the logarithm of the iteration, so evaluation steps are spaced by the factor `evaluation_growth`.
    """
    next_iteration = 1
    while next_iteration <= iteration:
        next_iteration = math.ceil(next_iteration * evaluation_growth)
    return min(next_iteration, max_iterations)


class TrainingLoop:
    """Runs stages, and records their cost.

    Args:
        supervisor: Keeps the history, and handles progress lines, checkpoints and stop requests.
        method_settings: The flags of the method.
        gossip_settings: The flags of the gossip.
        seed: The seed of random gossip and of mini-batches.
        batch_size: The value of --batch-size.
        straggler: The agent that --straggler slows down, and its delay in seconds.

    Attributes:
        iteration_count: The iterations of all stages that this process ran, which excludes those before a checkpoint.
        elapsed_seconds: Their duration, including evaluation steps.
        collective_count: Their global collectives.
        iterates: The output of the last stage, shape (local_agent_count, output_count * feature_count).
        timed_intervals: The last stage's runs of uninterrupted iterations.
        rows_per_iteration: The local rows that each of its iterations reads. None with Gram matrices.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        method_settings: MethodSettings,
        gossip_settings: GossipSettings,
        seed: int,
        batch_size: int | None = None,
        straggler: tuple[int, float] | None = None,
    ) -> None:
        self.supervisor = supervisor
        self.method_settings = method_settings
        self.gossip_settings = gossip_settings
        self.seed = seed
        self.batch_size = batch_size
        self.straggler = straggler
        self.network = supervisor.network
        self.timer = supervisor.network.timer
        self.iteration_count = 0
        self.elapsed_seconds = 0.0
        self.collective_count = 0
        self.iterates = np.empty(0)
        self.timed_intervals: list[TimedInterval] = []
        self.rows_per_iteration: int | None = None
        self._stage_iteration = 0  # iterations that the current stage has taken

    def create_gossip(self) -> Gossip:
        """Return a new gossip object, in its initial state."""
        return create_gossip(self.network, self.gossip_settings, self.seed)

    def run_stage(self, stage: Stage) -> list[EvaluationRecord]:
        """Run `stage`, unless it finished before the checkpoint being resumed, and return its records. Collective.

        Raises:
            DivergenceError: The iterates overflowed, or their training error exceeded the stage's limit.
            InterruptedRunError: A stop was requested, or the wall time ran out.
        """
        if self.supervisor.is_stage_finished(stage.name):
            self.iterates = self.supervisor.agent_state.method_state["w"]
        else:
            start_time, initial_collective_count = self.timer.read_time(), self.timer.count_collectives()
            with (
                np.errstate(all="ignore"),
                self.timer.measure_phase("gradient"),
                self._annotate_divergence_error(stage),
            ):
                self._execute_stage(stage)
            self.elapsed_seconds += self.timer.read_time() - start_time
            self.collective_count += self.timer.count_collectives() - initial_collective_count
            self.supervisor.agent_state = AgentState({"w": self.iterates})  # for the checkpoints of later trainers
        return self.supervisor.get_stage_records(stage.name)

    def add_cost(self, other: "TrainingLoop") -> None:
        """Add the iterations, the time and the collectives of `other`, which ran in the same job."""
        self.iteration_count += other.iteration_count
        self.elapsed_seconds += other.elapsed_seconds
        self.collective_count += other.collective_count

    def _wrap_risk(self, risk: Risk, gossip: Gossip) -> Risk:
        if self.batch_size and isinstance(risk, RowPassRisk):
            risk = MiniBatchRisk(risk, self.batch_size, gossip, self.seed)
        return inject_straggler_delay(risk, self.straggler, self.network.agents)

    @contextmanager
    def _annotate_divergence_error(self, stage: Stage) -> Iterator[None]:
        try:
            yield
        except DivergenceError as error:
            error.history = self.supervisor.get_public_history()
            error.report = {"method": stage.method.name, "momentum": stage.method.momentum, "stage": stage.name}
            error.report |= {"step_size": stage.step_size, "iterations": self._stage_iteration}
            raise

    @contextmanager
    def _accumulate_cost(self, cost: Array) -> Iterator[None]:
        """Add the block's seconds, messages and bytes to `cost`, which has shape (local_agent_count, 3).

        The traffic of the whole process goes to its first agent.
        """
        exchange = self.timer.phases["exchange"]
        start_time, initial_messages, initial_bytes = (
            self.timer.read_time(),
            exchange.message_count,
            exchange.byte_count,
        )
        yield
        cost[:, 0] += self.timer.read_time() - start_time
        cost[0, 1:] += exchange.message_count - initial_messages, exchange.byte_count - initial_bytes

    def _update_output_iterates(self, method: Method, state: State, risk: Risk, gossip: Gossip) -> Array:
        """Set `iterates` to the method's output, and return the cost that the stage would have if it ended now.

        Without evaluation steps a run would compute its output once, so that traffic is charged to their phase.
        """
        exchange, evaluation = self.timer.phases["exchange"], self.timer.phases["check-ins"]
        cost = gossip.state["spent"].copy()
        initial_messages, initial_bytes = exchange.message_count, exchange.byte_count
        with self._accumulate_cost(cost):
            self.iterates = method.output(state, risk, gossip)
        evaluation.message_count += exchange.message_count - initial_messages
        evaluation.byte_count += exchange.byte_count - initial_bytes
        exchange.message_count, exchange.byte_count = initial_messages, initial_bytes
        return cost

    def _initialize_state(self, stage: Stage, risk: Risk, gossip: Gossip) -> tuple[State, int]:
        """Return the method's initial state and 0, or its state and iteration in the checkpoint being resumed."""
        # The stage's cost is part of the gossip's state, so that checkpoints include it.
        gossip.state["spent"] = np.zeros((len(self.network.agents), 3))
        with self._accumulate_cost(gossip.state["spent"]):
            state = stage.method.init(stage.risk.create_initial_iterates(), risk, gossip)
            gossip.wait_for_pending_messages()
        validate_state(stage.method, "init", state, risk.create_zero_iterates().shape)
        if (checkpoint := self.supervisor.get_resume_point(stage.name)) and checkpoint.iteration:
            gossip.state.update(checkpoint.agent_state.gossip_state)
            return checkpoint.agent_state.method_state, checkpoint.iteration
        return state, 0

    def _execute_stage(self, stage: Stage) -> None:
        supervisor, method, timer = self.supervisor, stage.method, self.timer
        gossip = wrap_gossip_for_method(method, self.create_gossip())
        risk = self._wrap_risk(stage.risk, gossip)
        self.timed_intervals = []
        self.rows_per_iteration = int(stage.risk.row_counts.sum()) if isinstance(stage.risk, RowPassRisk) else None
        with timer.measure_phase("check-ins"):
            initial_error = self.network.aggregator.allreduce_sum(
                Purpose.ERRORS, stage.risk.sum_squared_errors(risk.create_zero_iterates()).sum(axis=1)
            )
        state, iteration = self._initialize_state(stage, risk, gossip)
        if method.gossips:
            self.network.aggregator.record_release(Purpose.ITERATES, "site", "open", "neighbours")
        cost, step_decay = gossip.state["spent"], self.method_settings.step_decay
        has_fixed_length = stage.should_stop is None
        while True:
            with timer.measure_phase("check-ins"):
                supervisor.agent_state = AgentState(state, gossip.state)
                next_poll = supervisor.poll_status(stage.name, iteration, stage.max_iterations, has_fixed_length)
            next_evaluation = find_next_evaluation_step(iteration, stage.evaluation_growth, stage.max_iterations)
            start_iteration, end_iteration = iteration, min(next_evaluation, next_poll)
            with self._accumulate_cost(cost):
                start_snapshot = timer.take_snapshot()
                state, iteration = run_iterations(
                    method, state, risk, gossip, stage.step_size, step_decay, start_iteration, end_iteration
                )
                interval = TimedInterval(iteration - start_iteration, start_snapshot, timer.take_snapshot())
                self.timed_intervals.append(interval)
            self.iteration_count += iteration - start_iteration
            self._stage_iteration = iteration
            has_converged = iteration < end_iteration
            if iteration < next_evaluation and not has_converged:
                continue
            current_cost = self._update_output_iterates(method, state, risk, gossip)
            with timer.measure_phase("check-ins"):
                has_ended = has_converged or iteration >= stage.max_iterations
                record = self._evaluate_iterates(stage, iteration, current_cost, has_ended)
                supervisor.history.append(record)
                self._check_divergence(record, initial_error, stage, has_ended)
                if stage.monitor.callback:
                    stage.monitor.callback(supervisor.disclosure.redact_record(record), self.iterates)
                if has_ended or (stage.should_stop and stage.should_stop(supervisor.get_stage_records(stage.name))):
                    supervisor.log_progress(stage.name, iteration, iteration, True)
                    return

    def _evaluate_iterates(self, stage: Stage, iteration: int, cost: Array, is_last: bool) -> EvaluationRecord:
        message_count, byte_count = map(int, cost[:, 1:].sum(axis=0))
        metrics = stage.monitor.evaluate_iterates(
            self.iterates, stage.risk, message_count, byte_count, stage.method.totals_only, is_last
        )
        return {"stage": stage.name, "iteration": iteration, "seconds": float(cost[0, 0])} | metrics

    def _check_divergence(self, record: EvaluationRecord, initial_error: float, stage: Stage, has_ended: bool) -> None:
        has_manual_step = self.method_settings.step_size is not None
        # An average of local models can be poor although each of them converged. That is a valid baseline result.
        is_strict = has_ended and (has_manual_step or stage.method.gossips)
        max_error_ratio = stage.max_final_error_ratio if is_strict else stage.max_intermediate_error_ratio
        if not record["sums"]["squared_error"] <= initial_error * max_error_ratio:  # also true of NaN
            rmse_text = f"{record['training_rmse']:.3g}, " if "training_rmse" in record else ""
            raise DivergenceError(
                f"{stage.method.name} diverged: by iteration {record['iteration']:,} its training RMSE was "
                f"{rmse_text}worse than that of the initial model. The step size was "
                f"{stage.step_size:.3g}; give a smaller --step-size"
                + (", or omit it to use a safe one" if has_manual_step else "")
            )
