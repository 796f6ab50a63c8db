"""Checkpoints: one file with the state of all agents at one iteration.

The root writes and reads the file. When a run is resumed, each agent receives its own state and no other's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dgd_mpi.config.runtime import RunSettings
from dgd_mpi.errors import InputError
from dgd_mpi.io.archive import ArrayGroups, CorruptArchiveError, read_archive, write_archive
from dgd_mpi.io.output_directory import get_checkpoint_paths
from dgd_mpi.loading.site_data import SiteData
from dgd_mpi.methods import State
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.training.checkpoint_encryption import decrypt_metadata, derive_checkpoint_key, encrypt_metadata
from dgd_mpi.training.checkpoint_migration import (
    CHECKPOINT_FORMAT_VERSION,
    FORMAT_2_BOOSTING_STAGES,
    can_migrate_format_1,
    compare_stored_digests,
    discard_format_2_trees,
    migrate_format_1,
    migrate_format_2,
)
from dgd_mpi.training.fingerprint import (
    DATA_CHANGED_MESSAGE,
    describe_setup_mismatch,
    has_encoding_changed,
    hash_arrays,
    hash_shard,
)
from dgd_mpi.training.monitor import EvaluationRecord, strip_local_metrics
from dgd_mpi.utils.arrays import Array

AGENT_STATE_GROUPS = "state", "gossip"  # the groups of arrays that have a row for each agent
ENCRYPTED_GROUP = "encrypted"


@dataclass(frozen=True, eq=False)
class ModelState:
    """Training state that all agents share, such as a feature map or the trees so far. The root's copy is saved.

    Attributes:
        metadata: JSON values.
        arrays: Named groups of arrays.
    """

    metadata: dict[str, Any] = field(default_factory=dict)
    arrays: ArrayGroups = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class AgentState:
    """Training state that differs between agents. Each array has one row for each local agent.

    Attributes:
        method_state: The state of the optimisation method, with the iterates under "w".
        gossip_state: The counters and buffers of the gossip.
    """

    method_state: State = field(default_factory=dict)
    gossip_state: State = field(default_factory=dict)


class Checkpointable(Protocol):
    """A part of a trainer whose state goes into every checkpoint.

    Pass it to `CheckpointManager.register`, and read its state back from `CheckpointManager.restored_model_state`.
    """

    def get_model_state(self) -> ModelState:
        """Return the current state.

        Its keys must differ from those of other components, and no array group may be named "state", "gossip" or
        "encrypted".
        """


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A loaded checkpoint, with the history and the state of the local agents.

    Attributes:
        uses_sums: If the run began in format 2, which chose the method by other rules, whether that sends only sums.
        has_single_split: Whether the run began before format 3, and so validates only one scenario.
    """

    model_state: ModelState
    agent_state: AgentState
    stage_name: str
    iteration: int
    history: list[EvaluationRecord]
    uses_sums: bool | None = None
    has_single_split: bool = False


@dataclass(frozen=True, eq=False)
class _CheckpointFile:
    """The contents of a checkpoint file, as the root has read them."""

    path: Path
    metadata: dict[str, Any]
    model_state: ModelState
    agent_states: ArrayGroups

    def extract_agent_state(self, agent: int) -> tuple[ArrayGroups, list[dict[str, Any]]]:
        """Return the state of `agent`, and its own metrics at each evaluation step."""
        return _select_agent_row(self.agent_states, agent), self.metadata["own"][agent]

    def strip_agent_data(self) -> "_CheckpointFile":
        """Return a copy without the state or metrics of any single agent."""
        metadata = {key: self.metadata[key] for key in ("format", "stage", "iteration", "history")}
        metadata["uses_sums"] = self.metadata.get("uses_sums")
        metadata["has_single_split"] = self.metadata.get("has_single_split", True)
        return _CheckpointFile(self.path, metadata, self.model_state, {})


def _select_agent_row(groups: ArrayGroups, row_index: int) -> ArrayGroups:
    return {group: {name: array[row_index] for name, array in arrays.items()} for group, arrays in groups.items()}


def _stack_agent_rows(rows: Sequence[ArrayGroups]) -> ArrayGroups:
    return {group: {name: np.array([row[group][name] for row in rows]) for name in rows[0][group]} for group in rows[0]}


def _make_resume_error(path: Path, mismatch: str) -> InputError:
    return InputError(f"cannot resume from {path}: {mismatch}. Undo that change, or start a new run with another --out")


class CheckpointManager:
    """Writes the checkpoints of a run. With --resume the constructor loads the latest valid one, and is collective.

    Args:
        settings: The output directory, and whether to resume.
        result_settings: The settings that affect the result, which a resumed run must repeat.
        site_data: The rows, which must not change either.
        network: The agents.
        log: Receives messages about resuming.
        is_synthetic: Whether the rows are synthetic, which changes the defaults of some settings.
        fit_name: Distinguishes the files of each fit after a run's first.

    Attributes:
        resumed_checkpoint: None in a fresh run.

    Raises:
        InputError: The checkpoint belongs to other settings or rows, or every checkpoint file is corrupt.
    """

    def __init__(
        self,
        settings: RunSettings,
        result_settings: dict[str, Any],
        site_data: SiteData,
        network: Network,
        log: Callable[[str], None],
        is_synthetic: bool = False,
        fit_name: str = "",
    ) -> None:
        self.network = network
        self.log = log
        self._result_settings = result_settings
        self._site_data = site_data
        self._is_synthetic = is_synthetic
        self._fingerprint: dict[str, Any] | None = None
        self._local_digests: list[str] = []  # one for each local agent
        self._key: bytes | None = None  # only the root has it
        self._latest_path, self._previous_path = get_checkpoint_paths(Path(settings.out or "."), fit_name)
        self._is_latest_valid = True
        # Files of earlier formats could reveal rows, so the next checkpoint replaces both. A restart ignores them.
        self._has_obsolete_files = not settings.resume
        self._components: list[Checkpointable] = []
        self.resumed_checkpoint = self._load_checkpoint() if settings.resume else None

    @property
    def restored_model_state(self) -> ModelState | None:
        """The merged state of all components in the checkpoint being resumed, or None in a fresh run."""
        return self.resumed_checkpoint.model_state if self.resumed_checkpoint else None

    def register(self, component: Checkpointable) -> None:
        """Include the state of `component` in every later checkpoint."""
        self._components.append(component)

    def compute_fingerprint(self) -> dict[str, Any]:
        """Return the settings, graph, row counts and encoding that a checkpoint belongs to.

        The first call is collective, and derives the key from the rows. That reads every row, so it is deferred until
        it is needed.
        """
        if self._fingerprint is None:
            dataset = self._site_data.dataset
            self._local_digests = list(map(hash_shard, dataset.shards))
            self._key = derive_checkpoint_key(self._local_digests, self.network)
            self._fingerprint = {
                "settings": self._result_settings,
                "graph": hash_arrays(self.network.matrix.get_fingerprint_arrays()),
                "counts": dataset.row_counts,
                "description": self._site_data.encoding.to_json(),
            }
        return self._fingerprint

    def save_checkpoint(
        self,
        stage_name: str,
        iteration: int,
        history: list[EvaluationRecord],
        agent_state: AgentState,
        public_history: Sequence[EvaluationRecord] = (),
    ) -> None:
        """Write a checkpoint, and keep the previous one as a fallback. Collective.

        Args:
            stage_name: The current stage.
            iteration: The iterations that it has taken.
            history: The records of all stages.
            agent_state: The state of the local agents.
            public_history: The part of `history` that may be read without the key.
        """
        metadata = {
            "identity": self.compute_fingerprint(),
            "stage": stage_name,
            "iteration": iteration,
            "uses_sums": self.resumed_checkpoint.uses_sums if self.resumed_checkpoint else None,
            "has_single_split": bool(self.resumed_checkpoint and self.resumed_checkpoint.has_single_split),
            "history": public_history,
        }
        groups = dict(zip(AGENT_STATE_GROUPS, (agent_state.method_state, agent_state.gossip_state), strict=True))
        local_entries = (
            (_select_agent_row(groups, agent_index), [record["own"][agent_index] for record in history])
            for agent_index in range(len(self.network.agents))
        )
        if entries := self.network.aggregator.gather(Purpose.CHECKPOINT, local_entries):
            state_rows, agent_metrics = zip(*entries, strict=True)
            model_state = self._collect_model_state()
            releases = self.network.aggregator.release_log.to_json()
            # These hold errors that the outputs may withhold.
            private_metadata = {
                "history": list(map(strip_local_metrics, history)),
                "own": agent_metrics,
                "design": model_state.metadata,
            }
            assert self._key
            encrypted_group = {ENCRYPTED_GROUP: {"meta": encrypt_metadata(private_metadata, self._key)}}
            self._write_file(
                metadata | {"releases": releases}, model_state.arrays | _stack_agent_rows(state_rows) | encrypted_group
            )
        self.network.broadcast(None)  # no rank continues, or exits, before the root has written the file

    def _collect_model_state(self) -> ModelState:
        merged = ModelState()
        for component in self._components:
            state = component.get_model_state()
            if reserved_names := [name for name in (*AGENT_STATE_GROUPS, ENCRYPTED_GROUP) if name in state.arrays]:
                raise ValueError(f"the array groups {reserved_names} of {type(component).__name__} have reserved names")
            merged.metadata.update(state.metadata)
            merged.arrays.update(state.arrays)
        return merged

    def _write_file(self, metadata: dict[str, Any], groups: ArrayGroups) -> None:
        if self._has_obsolete_files:
            self._previous_path.unlink(missing_ok=True)
        elif self._latest_path.exists() and self._is_latest_valid:
            self._latest_path.replace(self._previous_path)
        write_archive(self._latest_path, "checkpoint", CHECKPOINT_FORMAT_VERSION, metadata, groups)
        self._is_latest_valid, self._has_obsolete_files = True, False

    def _load_checkpoint(self) -> Checkpoint | None:
        network, fingerprint = self.network, self.compute_fingerprint()
        root_file = network.run_with_error_propagation(
            lambda: self._read_latest_valid_file(fingerprint) if network.is_root else None
        )
        shared_file = network.broadcast(root_file and root_file.strip_agent_data())
        if shared_file is None:
            return None
        metadata = shared_file.metadata
        network.aggregator.release_log.merge_json(root_file.metadata.get("releases", ()) if root_file else ())
        if metadata["format"] < CHECKPOINT_FORMAT_VERSION:
            saved_fingerprint = root_file.metadata["identity"] if root_file else None
            shards = self._site_data.dataset.shards
            if mismatch := compare_stored_digests(saved_fingerprint, shards, self._local_digests, network):
                raise _make_resume_error(shared_file.path, mismatch)
        entries = [root_file.extract_agent_state(agent) for agent in range(network.size)] if root_file else None
        state_rows, agent_metrics = zip(*network.aggregator.scatter(Purpose.CHECKPOINT, entries), strict=True)
        groups = _stack_agent_rows(state_rows)
        history = [
            record | {"own": local_metrics}
            for record, *local_metrics in zip(metadata["history"], *agent_metrics, strict=True)
        ]
        stage_name, iteration = metadata["stage"], metadata["iteration"]
        self.log(f"Resuming the {stage_name} stage after iteration {iteration:,}")
        agent_state = AgentState(groups["state"], groups["gossip"])
        return Checkpoint(
            shared_file.model_state,
            agent_state,
            stage_name,
            iteration,
            history,
            metadata["uses_sums"],
            metadata["has_single_split"],
        )

    def _decrypt_metadata(self, ciphertext: Array, path: Path) -> dict[str, Any]:
        assert self._key
        if (metadata := decrypt_metadata(ciphertext, self._key)) is None:
            raise _make_resume_error(path, DATA_CHANGED_MESSAGE)
        return metadata

    def _read_latest_valid_file(self, fingerprint: dict[str, Any]) -> _CheckpointFile | None:
        """Read the latest checkpoint that is not corrupt, on the root. Return None if the run must start afresh."""
        read_errors = []
        for path in filter(Path.exists, (self._latest_path, self._previous_path)):
            try:
                metadata, groups = read_archive(path, "checkpoint", CHECKPOINT_FORMAT_VERSION)
            except CorruptArchiveError as error:
                read_errors.append(str(error))
                self._is_latest_valid = False
                continue
            mismatch = describe_setup_mismatch(metadata["identity"], fingerprint, self._is_synthetic)
            if not mismatch and metadata["format"] > 1 and has_encoding_changed(metadata["identity"], fingerprint):
                mismatch = DATA_CHANGED_MESSAGE
            if mismatch:
                raise _make_resume_error(path, mismatch)
            self._has_obsolete_files = metadata["format"] < CHECKPOINT_FORMAT_VERSION
            if not self._has_obsolete_files:
                metadata |= self._decrypt_metadata(groups.pop(ENCRYPTED_GROUP)["meta"], path)
            for read_error in read_errors:
                self.log(f"{read_error}; falling back to {path}")
            if metadata["format"] == 1:
                if not can_migrate_format_1(metadata):
                    self.log(
                        f"{path} is in format 1, whose hold-out and landmarks no longer apply and could reveal rows; "
                        "restarting the training"
                    )
                    return None
                metadata, groups = migrate_format_1(metadata, groups)
            elif metadata["format"] == 2:
                metadata = migrate_format_2(metadata)
                if metadata["stage"] in FORMAT_2_BOOSTING_STAGES:
                    self.log(f"{path} is in format 2, whose bin edges are not reproducible; restarting the boosting")
                    metadata, groups = discard_format_2_trees(metadata, groups)
            agent_states = {group: groups.pop(group, {}) for group in AGENT_STATE_GROUPS}
            return _CheckpointFile(path, metadata, ModelState(metadata["design"], dict(groups)), agent_states)
        if read_errors:
            raise InputError(f"cannot resume: {'; '.join(read_errors)}. Remove the checkpoints to start a new run")
        return None
