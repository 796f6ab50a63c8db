"""Boosting rounds under the job's supervisor, with progress lines, a history and checkpoints."""

from collections.abc import Sequence

from dgd_mpi.io.archive import ArrayGroups
from dgd_mpi.models.base import TrainingContext
from dgd_mpi.models.boosting.booster import Booster
from dgd_mpi.models.boosting.boosting_round import BoostingRound
from dgd_mpi.models.boosting.clipping import estimate_clip_bounds
from dgd_mpi.models.boosting.trees import ObliviousTreeEnsemble
from dgd_mpi.training.checkpoints import ModelState
from dgd_mpi.utils.serialization import from_stored_dict, to_stored_dict


class BoostingCheckpoint:
    """Runs rounds and records their trees for checkpoints. A resumed run replays the recorded rounds in order."""

    def __init__(self, context: TrainingContext) -> None:
        """Register with the checkpoint manager of `context`."""
        self._context = context
        checkpoint_manager = context.supervisor.checkpoint_manager
        self._restored_rounds = (checkpoint_manager.restored_model_state or ModelState()).arrays
        self._completed_rounds: ArrayGroups = {}
        self._round_count = 0
        checkpoint_manager.register(self)

    def get_model_state(self) -> ModelState:
        """Return the trees of all completed rounds, which only the root records."""
        return ModelState(arrays=self._completed_rounds)

    def run_round(self, boosters: Sequence[Booster], stage: str, round_limit: int, is_final_limit: bool) -> None:
        """Add one round of trees to each booster, from the restored checkpoint if it has them. Collective.

        Args:
            boosters: Boosters with equal round counts.
            stage: The stage name for progress lines and checkpoints.
            round_limit: The round count that progress lines show as the limit.
            is_final_limit: False if the stage may continue beyond `round_limit`.
        """
        context, round_id = self._context, self._round_count + 1
        keys = [f"{booster.checkpoint_key}-round{len(booster.round_ensembles)}" for booster in boosters]
        self._update_clip_bounds(boosters)
        if all(key in self._restored_rounds for key in keys):
            ensembles = [from_stored_dict(ObliviousTreeEnsemble, self._restored_rounds[key]) for key in keys]
        else:
            context.supervisor.poll_status(stage, len(boosters[0].round_ensembles), round_limit, is_final_limit)
            ensembles = BoostingRound(boosters, round_id, context.network, context.seed).fit_trees()
        for key, booster, ensemble in zip(keys, boosters, ensembles, strict=True):
            booster.add_round(ensemble)
            if context.network.is_root:
                self._completed_rounds[key] = to_stored_dict(ensemble)
        self._round_count = round_id

    def _update_clip_bounds(self, boosters: Sequence[Booster]) -> None:
        """Estimate the bounds if that is due. A replayed round does so too, since no checkpoint stores them."""
        network, period = self._context.network, boosters[0].config.privacy.clip_update_period
        if network.aggregator.policy.is_enabled and len(boosters[0].round_ensembles) % period == 0:
            shards = [booster.fold.training_shards for booster in boosters]
            bounds = estimate_clip_bounds(shards, map(Booster.compute_derivatives, boosters), network)
            for booster, booster_bounds in zip(boosters, bounds, strict=True):
                booster.clip_bounds = booster_bounds

    def record_history(self, stage: str, round_count: int, is_finished: bool, **metrics: float) -> None:
        """Append `metrics` after `round_count` rounds of `stage` to the history, unless a checkpoint restored them.

        If `is_finished`, also log the last progress line of the stage.
        """
        supervisor = self._context.supervisor
        if all(record["iteration"] < round_count for record in supervisor.get_stage_records(stage)):
            agent_metrics: list[dict[str, float]] = [{} for _ in self._context.network.agents]
            supervisor.history.append({"stage": stage, "iteration": round_count, **metrics, "own": agent_metrics})
            if is_finished:
                supervisor.log_progress(stage, round_count, round_count, True)
