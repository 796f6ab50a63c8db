"""Conversion of format 1 and format 2 checkpoints to the current format."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from dgd_mpi.data.sampling import RowSampler
from dgd_mpi.data.shards import Shard, ShardedDataset, create_dataset
from dgd_mpi.io.archive import ArrayGroups, CorruptArchiveError, read_archive
from dgd_mpi.io.output_directory import get_checkpoint_paths
from dgd_mpi.network.base import Network
from dgd_mpi.network.gossip.fixed import METHOD_COUNTER_PREFIX
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.training.fingerprint import DATA_CHANGED_MESSAGE, iter_row_blocks
from dgd_mpi.training.monitor import EvaluationRecord
from dgd_mpi.training.validation import Validator
from dgd_mpi.utils.arrays import Array

CHECKPOINT_FORMAT_VERSION = 3
# The keys of the gossip's own arrays. Format 1 stored a method's counters beside them, without a prefix.
FORMAT_1_GOSSIP_KEYS = ("spent", "exchanges", "steps", "batches", "public", "mixed")
# The bits in each word of an agent's checksum. An agent with too few rows for a digest has shorter words.
FORMAT_2_CHECKSUM_BITS, FORMAT_2_SMALL_CHECKSUM_BITS = 40, 24
FORMAT_2_MIN_DIGEST_ROWS = 10
FORMAT_2_BOOSTING_STAGES = "grids search", "grids"
VALIDATION_LOSS_TOLERANCE = 1e-4  # relative; it covers the rounding errors of float32 features


class CheckpointMigrationError(Exception):
    """A run that began in format 2 cannot be continued, and must restart. All ranks raise it, with the cause."""


def read_migrated_encoding(output_directory: Path) -> Encoding | None:
    """Return the encoding of the run in `output_directory` if that began in an earlier format, and otherwise None.

    Earlier versions encoded columns by other rules, so such a run keeps its encoding instead of fitting one.
    """
    for path in filter(Path.exists, get_checkpoint_paths(output_directory, "")):
        try:
            metadata, _ = read_archive(path, "checkpoint", CHECKPOINT_FORMAT_VERSION)
        except CorruptArchiveError:
            continue  # `CheckpointManager` reports it
        is_migrated = metadata["format"] == 2 or metadata.get("has_single_split")
        return Encoding.from_json(metadata["identity"]["description"]) if is_migrated else None
    return None


def verify_first_fold(
    history: Sequence[EvaluationRecord], mean_iterates: Sequence[Array], validator: Validator | None, network: Network
) -> None:
    """Check that a stored iterate has its stored validation loss on this run's first fold. Collective.

    A checkpoint stores neither the folds nor the whitening basis. The loss depends on both: on the validation rows
    directly, and on the training rows through the basis.

    Args:
        history: The checkpoint's records. Its first stage is that of the first fold.
        mean_iterates: The iterates that those records index.
        validator: Has the validation rows of the first fold. None if this run holds out no rows.
        network: The agents.

    Raises:
        CheckpointMigrationError: The loss differs, or there is none to compare.
    """
    stored_sums = [record["sums"] for record in history if record["stage"] == history[0]["stage"]]
    if validator and not stored_sums:
        raise CheckpointMigrationError("has no validation loss yet by which to verify its folds")
    is_match = bool(validator) == bool(mean_iterates)
    if validator and is_match:
        local_sums = validator.evaluate_shared_iterate(mean_iterates[stored_sums[-1]["mean_iterate"]])
        loss_sum = network.aggregator.allreduce_sum(Purpose.ERRORS, local_sums[:, -1])
        is_match = math.isclose(loss_sum, stored_sums[-1]["validation"][-1], rel_tol=VALIDATION_LOSS_TOLERANCE)
    if not is_match:
        raise CheckpointMigrationError("has other folds or features than this version computes")


def can_migrate_format_1(metadata: dict[str, Any]) -> bool:
    """Return whether the format 1 checkpoint with `metadata` can be resumed.

    Only a linear model without preprocessing can: any other depends on that format's hold-out or landmarks.
    """
    return bool(metadata["identity"]["settings"]["plain"] and metadata["design"]["kernel"] == "linear")


def migrate_format_1(metadata: dict[str, Any], groups: ArrayGroups) -> tuple[dict[str, Any], ArrayGroups]:
    """Return the `metadata` and array `groups` of a format 1 checkpoint in the current layout.

    The format number and the fingerprint are unchanged, so the rows must be checked by `compare_stored_digests`.
    """
    # Each record had the metrics of all agents under "details". They are dropped, since records go to every agent.
    history = [{key: value for key, value in record.items() if key != "details"} for record in metadata["history"]]
    agent_metrics: list[list[dict[str, Any]]] = [[{} for _ in history] for _ in metadata["identity"]["counts"]]
    gossip_state = {
        key if key in FORMAT_1_GOSSIP_KEYS else METHOD_COUNTER_PREFIX + key: rows
        for key, rows in groups.get("gossip", {}).items()
    }
    return metadata | {"history": history, "own": agent_metrics}, groups | {"gossip": gossip_state}


def migrate_format_2(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the `metadata` of a format 2 checkpoint, for the current stages.

    Format 2 chose between gossip and sums by other rules, so the choice is inferred and added as "uses_sums". Its
    "totals" stage repeated the "stopping" stage with sums, and now replaces it.
    """
    stage_names = {metadata["stage"], *(record["stage"] for record in metadata["history"])}
    if "totals" in stage_names:
        is_kept = [record["stage"] != "stopping" for record in metadata["history"]]
        history = [
            record | {"stage": record["stage"].replace("totals", "stopping")}
            for record in compress(metadata["history"], is_kept)
        ]
        agent_metrics = [list(compress(records, is_kept)) for records in metadata["own"]]
        stage_name = metadata["stage"].replace("totals", "stopping")
        return metadata | {"stage": stage_name, "history": history, "own": agent_metrics, "uses_sums": True}
    if not metadata["history"]:
        return metadata
    record = metadata["history"][0]
    has_one_iterate = not record["disagreement"] and record["least_training_rmse"] == record["greatest_training_rmse"]
    return metadata | {"uses_sums": has_one_iterate}


def discard_format_2_trees(metadata: dict[str, Any], groups: ArrayGroups) -> tuple[dict[str, Any], ArrayGroups]:
    """Return the `metadata` and array `groups` of a format 2 checkpoint in a boosting stage, as before its first round.

    Its trees split on bin indices. The bin edges came from randomised counts, and are neither stored nor reproducible.
    """
    is_kept = [record["stage"] not in FORMAT_2_BOOSTING_STAGES for record in metadata["history"]]
    kernel_metadata = {
        "stage": FORMAT_2_BOOSTING_STAGES[0],
        "iteration": 0,
        "history": list(compress(metadata["history"], is_kept)),
        "own": [list(compress(records, is_kept)) for records in metadata["own"]],
    }
    return metadata | kernel_metadata, {name: arrays for name, arrays in groups.items() if "-round" not in name}


@dataclass(frozen=True, eq=False)
class Format2RowSampler(RowSampler):
    """Draws the samples from which format 2 estimated the whitening basis of its iterates.

    A column in which only a few subjects have a value is blank throughout. The rows of the few subjects who lack a
    value or a category in some column are omitted.

    Attributes:
        one_hot_groups: For each categorical input, the indices of its one-hot columns.
    """

    one_hot_groups: Sequence[Array]

    def _find_rare_masks(self, sample: ShardedDataset, local_masks: list[Array]) -> Array:
        """Return whether each column of `local_masks` selects some subjects, but under half the minimum count."""
        local_counts = (
            shard.subjects.count_by_mask(masks) for shard, masks in zip(sample.shards, local_masks, strict=True)
        )
        counts = self.network.aggregator.allreduce_sum(Purpose.COUNTS, local_counts)
        return (counts > 0) & ~sample.policy.meets_min_count(2 * counts)

    def __call__(self, dataset: ShardedDataset, row_count: int) -> ShardedDataset:
        sample, blank_row = super().__call__(dataset, row_count), self.blank_row
        if not sample.policy.meets_min_count(sum(sample.subject_counts), multiple=4):
            return sample
        is_rare = self._find_rare_masks(sample, [inputs != blank_row for inputs in sample.get_dense_inputs()])
        sample = sample.map_inputs(lambda inputs: np.where(is_rare, blank_row, inputs)).to_dense()
        missing_masks = [
            np.column_stack([inputs == blank_row, *(~inputs[:, group].any(axis=1) for group in self.one_hot_groups)])
            for inputs in sample.get_dense_inputs()
        ]
        is_rarely_missing = self._find_rare_masks(sample, missing_masks)
        shards = [
            shard.copy_rows(np.flatnonzero(~masks[:, is_rarely_missing].any(axis=1)))
            for shard, masks in zip(sample.shards, missing_masks, strict=True)
        ]
        remaining_sample = create_dataset(shards, sample.has_private_shards, self.network)
        return remaining_sample if remaining_sample.row_count else sample


def _compute_checksum_summand(shard: Shard) -> Array:
    """Return the contribution of `shard`, shape (4,), to the "pooled_rows" of format 2."""
    digest = hashlib.sha256(b"pooled")
    for rows in iter_row_blocks(shard):
        digest.update(np.hstack([shard.inputs[rows], shard.targets[rows]]).tobytes())
    if shard.weights is not None:
        digest.update(shard.weights.tobytes())
    word_bits = FORMAT_2_CHECKSUM_BITS if len(shard) >= FORMAT_2_MIN_DIGEST_ROWS else FORMAT_2_SMALL_CHECKSUM_BITS
    return np.frombuffer(digest.digest(), "<u8") >> (64 - word_bits)


def compare_stored_digests(
    fingerprint: dict[str, Any] | None, shards: Sequence[Shard], local_digests: Sequence[str], network: Network
) -> str:
    """Describe how the rows differ from those of a format 1 or 2 checkpoint, or return "" if they do not. Collective.

    Those formats store a digest for each agent. Each agent compares its own, so that the root learns only whether it
    matches. In format 2, an agent with few rows has none, and a pooled checksum covers it.

    Args:
        fingerprint: The checkpoint's fingerprint on the root, and None elsewhere.
        shards: The rows of each local agent.
        local_digests: Their current digests.
        network: The agents.
    """
    aggregator = network.aggregator
    saved_digests = aggregator.scatter(Purpose.CHECKPOINT, fingerprint["rows"] if fingerprint else None)
    local_matches = (saved in (None, digest) for saved, digest in zip(saved_digests, local_digests, strict=True))
    matches = aggregator.allgather(Purpose.CHECKPOINT, local_matches)
    if changed_agents := [str(agent) for agent, is_match in enumerate(matches) if not is_match]:
        location = f" at agent {', '.join(changed_agents)}" if len(changed_agents) < len(matches) else ""
        return f"the data has changed{location} since the checkpoint"
    if not network.broadcast(bool(fingerprint and fingerprint.get("pooled_rows"))):
        return ""
    checksum = aggregator.reduce_sum(Purpose.CHECKPOINT, map(_compute_checksum_summand, shards))
    is_match = fingerprint is not None and np.array_equal(np.asarray(checksum), fingerprint["pooled_rows"])
    return "" if network.broadcast(is_match) else DATA_CHANGED_MESSAGE
