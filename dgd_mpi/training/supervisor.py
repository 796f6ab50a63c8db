"""The parts of training that depend on the clock: progress lines, checkpoints and stop requests.

None of them changes the iterates, so the result of a run does not depend on its speed.
"""

import numpy as np

from dgd_mpi.config.runtime import RunSettings
from dgd_mpi.errors import DivergenceError, InterruptedRunError
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.training.checkpoints import AgentState, Checkpoint, CheckpointManager
from dgd_mpi.training.disclosure import ValidationDisclosure
from dgd_mpi.training.hooks import Hooks
from dgd_mpi.training.monitor import EvaluationRecord
from dgd_mpi.utils.formatting import format_progress_line, format_quantity


class Supervisor:
    """Keeps the history of a run, and polls all agents between iterations.

    Args:
        settings: The output directory, the checkpoint interval and the wall time.
        network: The agents.
        checkpoint_manager: Writes checkpoints, and holds the one being resumed.
        hooks: The caller's log function and stop request.
        disclosure: Decides whether validation errors may be shown.
        poll_interval_seconds: The target time between polls, and the minimum between progress lines.

    Attributes:
        history: The records of all stages, including those before the checkpoint being resumed.
        agent_state: What a checkpoint saves for each agent. The training loop updates it; other trainers may ignore it.
    """

    def __init__(
        self,
        settings: RunSettings,
        network: Network,
        checkpoint_manager: CheckpointManager,
        hooks: Hooks,
        disclosure: ValidationDisclosure,
        poll_interval_seconds: float = 1.0,
    ) -> None:
        self.settings = settings
        self.network = network
        self.checkpoint_manager = checkpoint_manager
        self.hooks = hooks
        self.disclosure = disclosure
        self.resumed_checkpoint = checkpoint_manager.resumed_checkpoint
        self.history: list[EvaluationRecord] = list(self.resumed_checkpoint.history) if self.resumed_checkpoint else []
        self.agent_state = self.resumed_checkpoint.agent_state if self.resumed_checkpoint else AgentState()
        self._poll_interval_seconds = poll_interval_seconds
        self._stage_name = ""
        self._stage_start_iteration = 0  # at which this process started or resumed the stage
        self._stage_start_time = 0.0
        self._next_poll_iteration = 0
        self._last_checkpoint_time = network.timer.get_elapsed_seconds()
        self._last_log_time = -np.inf

    def get_stage_records(self, stage_name: str) -> list[EvaluationRecord]:
        """Return the records that the stage `stage_name` has so far."""
        return [record for record in self.history if record["stage"] == stage_name]

    def get_public_history(self) -> list[EvaluationRecord]:
        """Return the records of all stages, without internal sums, the metrics of single agents and withheld errors.

        A record that has no error left is omitted.
        """
        return [
            {key: value for key, value in record.items() if key not in ("sums", "own")}
            for record in map(self.disclosure.redact_record, self.history)
            if any(key.endswith(("rmse", "excess_risk")) for key in record)
        ]

    def is_stage_finished(self, stage_name: str) -> bool:
        """Return whether the stage `stage_name` ended before the checkpoint being resumed."""
        checkpoint = self.resumed_checkpoint
        return bool(checkpoint and stage_name != checkpoint.stage_name and self.get_stage_records(stage_name))

    def get_resume_point(self, stage_name: str) -> Checkpoint | None:
        """Return the checkpoint being resumed if it was written during the stage `stage_name`."""
        checkpoint = self.resumed_checkpoint
        return checkpoint if checkpoint and checkpoint.stage_name == stage_name else None

    def save_final_checkpoint(self) -> None:
        """Write a checkpoint of the finished training, so that a run can resume in its next fit. Collective."""
        if self.settings.out and self.history:
            self._save_checkpoint(self.history[-1]["stage"], self.history[-1]["iteration"])

    def _save_checkpoint(self, stage_name: str, iteration: int) -> None:
        """Write a checkpoint at `iteration` of the stage `stage_name`, and time it. Collective."""
        with self.network.timer.measure_phase("checkpoints"):
            self.checkpoint_manager.save_checkpoint(
                stage_name, iteration, self.history, self.agent_state, self.get_public_history()
            )

    def log_progress(self, stage_name: str, iteration: int, max_iterations: int, has_fixed_length: bool) -> None:
        """Log a progress line, at most once per poll interval and at the end. The arguments are `poll_status`'s."""
        now, records = self.network.timer.get_elapsed_seconds(), self.get_stage_records(stage_name)
        if records and (iteration == max_iterations or now - self._last_log_time >= self._poll_interval_seconds):
            self._last_log_time = now
            iteration_count = iteration - self._stage_start_iteration
            iteration_seconds = (now - self._stage_start_time) / iteration_count if iteration_count > 0 else None
            record = self.disclosure.redact_record(records[-1])
            self.hooks.log(format_progress_line(record, iteration, max_iterations, has_fixed_length, iteration_seconds))

    def poll_status(self, stage_name: str, iteration: int, max_iterations: int, has_fixed_length: bool) -> int:
        """Log progress, write a checkpoint if one is due, and handle stop requests. Collective, between iterations.

        Args:
            stage_name: The current stage.
            iteration: The iterations that it has taken.
            max_iterations: Its iteration count or limit.
            has_fixed_length: False if it may stop before `max_iterations`.

        Returns:
            The iteration by which to call again. An earlier call does nothing.

        Raises:
            DivergenceError: An agent's iterate is not finite.
            InterruptedRunError: A stop was requested, or the wall time ran out.
        """
        network, settings, now = self.network, self.settings, self.network.timer.get_elapsed_seconds()
        if stage_name != self._stage_name:
            self._stage_name = stage_name
            self._stage_start_iteration = self._next_poll_iteration = iteration
            self._stage_start_time = now
        if iteration < self._next_poll_iteration:
            return self._next_poll_iteration
        iteration_count = iteration - self._stage_start_iteration
        checkpoint_interval = settings.checkpoint_every
        local_status = [
            (now - self._stage_start_time) / max(iteration_count, 1),
            self.hooks.stop_event.is_set(),
            now >= (settings.wall_time or np.inf),
            checkpoint_interval and now - self._last_checkpoint_time >= checkpoint_interval,
            not np.isfinite(self.agent_state.method_state.get("w", 0.0)).all(),
        ]
        status = network.aggregator.allreduce_max(Purpose.PROGRESS, [local_status] * len(network.agents))
        iteration_seconds, is_stop_requested, is_out_of_time, is_checkpoint_due, has_overflowed = status
        if has_overflowed:
            raise DivergenceError(
                f"the iterates overflowed by iteration {iteration:,}; give a smaller --step-size, or omit it"
            )
        self.log_progress(stage_name, iteration, max_iterations, has_fixed_length)
        # A run that is resumed with too little wall time still makes progress.
        should_stop = is_stop_requested or (is_out_of_time and iteration_count > 0)
        if (should_stop or is_checkpoint_due) and settings.out:
            self._save_checkpoint(stage_name, iteration)
            self._last_checkpoint_time = network.timer.get_elapsed_seconds()
        if should_stop:
            cause = "on SIGUSR1" if is_stop_requested else "at the end of its wall time"
            advice = f"; continue with --resume --out {settings.out}" if settings.out else ""
            raise InterruptedRunError(
                f"stopped {cause} after {format_quantity(iteration, 'iteration')} of the {stage_name} stage{advice}"
            )
        interval_seconds = min(self._poll_interval_seconds, checkpoint_interval or np.inf)
        # The time per iteration is extrapolated to at most 8 times the iterations over which it was measured.
        interval_iterations = np.clip(interval_seconds / max(iteration_seconds, 1e-9), 1, 8 * iteration_count + 1)
        self._next_poll_iteration = iteration + int(interval_iterations)
        return self._next_poll_iteration
