"""Hashes of a run's data, and descriptions of how a run differs from the one that wrote a checkpoint.

A fingerprint is the result of `CheckpointManager.compute_fingerprint`.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dgd_mpi.config.model import DEFAULT_FEATURE_COUNT, FeatureSettings
from dgd_mpi.config.options import format_flag
from dgd_mpi.config.settings import Settings
from dgd_mpi.data.shards import Shard
from dgd_mpi.data.synthetic import DEFAULT_SAMPLES_PER_AGENT, Synthetic
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.utils.arrays import Array, iter_block_slices

HASH_BLOCK_VALUE_COUNT = 1 << 20  # input values that are made dense at once
DATA_CHANGED_MESSAGE = "the data has changed since the checkpoint"


def hash_arrays(arrays: Iterable[Array]) -> str:
    """Return the hexadecimal SHA-256 digest of the concatenated bytes of `arrays`."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def iter_row_blocks(shard: Shard) -> Iterator[slice]:
    """Yield the blocks of rows in which `shard` is hashed."""
    return iter_block_slices(len(shard), max(1, HASH_BLOCK_VALUE_COUNT // shard.inputs.shape[1]))


def hash_shard(shard: Shard) -> str:
    """Return a digest of the targets, weights and inputs of `shard`."""
    target_arrays = [shard.targets] if shard.weights is None else [shard.targets, shard.weights]
    return hash_arrays(target_arrays) + hash_arrays(shard.inputs[rows] for rows in iter_row_blocks(shard))


def _resolve_defaults(settings: Mapping[str, Any], is_synthetic: bool) -> dict[str, Any]:
    """Return `settings` with each unset value replaced by its default, if that depends only on other settings."""
    feature_settings = FeatureSettings(features=settings["features"], kernel=settings["kernel"])
    feature_kind = feature_settings.resolve_feature_kind(is_synthetic)
    defaults: dict[str, Any] = {"rounds": None if settings["gossip"] == "chebyshev" else 1}
    if feature_kind == "linear":
        defaults |= {"kernel": "linear", "n_features": Synthetic.dimension if is_synthetic else None}
    elif not is_synthetic:  # on the synthetic problem, --n-features also sets the dimension
        defaults["n_features"] = DEFAULT_FEATURE_COUNT
    if is_synthetic:
        defaults |= {name: getattr(Synthetic, name) for name in ("source", "capacity", "noise")}
        defaults["samples_per_agent"] = DEFAULT_SAMPLES_PER_AGENT
    resolved = {name: defaults.get(name) if value is None else value for name, value in settings.items()}
    return resolved | {"features": feature_kind}


def _describe_setting_mismatch(saved: Mapping[str, Any], current: Mapping[str, Any], is_synthetic: bool) -> str:
    # A setting that is newer than the checkpoint had its default value.
    saved = Settings.from_keywords().get_result_settings() | dict(saved)
    resolved_saved, resolved_current = _resolve_defaults(saved, is_synthetic), _resolve_defaults(current, is_synthetic)
    changed_names = [name for name in current if resolved_saved[name] != resolved_current[name]]
    if not changed_names:
        return ""
    # One flag can change the defaults of others, so prefer one that the user changed.
    name = next((name for name in changed_names if saved[name] != current[name]), changed_names[0])
    saved_value, current_value = (
        "not given" if value is None or value == [] else value for value in (saved[name], current[name])
    )
    return f"{format_flag(name)} was {saved_value} and is now {current_value}"


def describe_setup_mismatch(saved: dict[str, Any], current: dict[str, Any], is_synthetic: bool) -> str:
    """Describe the first difference in the agent count, settings, graph or row counts, or return "" if there is none.

    Args:
        saved: The checkpoint's fingerprint.
        current: This run's fingerprint.
        is_synthetic: Whether the rows are synthetic, which changes the defaults of some settings.
    """
    if len(saved["counts"]) != len(current["counts"]):
        return f"it has {len(saved['counts'])} agents, and this run has {len(current['counts'])}"
    if mismatch := _describe_setting_mismatch(saved["settings"], current["settings"], is_synthetic):
        return mismatch
    if saved["graph"] != current["graph"]:
        return "the graph or its weights have changed (--topology, --weights)"
    for agent, (saved_count, current_count) in enumerate(zip(saved["counts"], current["counts"], strict=True)):
        if saved_count != current_count:
            return f"the data has changed: agent {agent} had {saved_count:,} rows and now has {current_count:,}"
    return ""


def _drop_parsing_keys(description: dict[str, Any]) -> dict[str, Any]:
    """Return the stored encoding `description` without the keys that only parsing and warnings read."""
    ignored_keys = "has_time_zone", "is_duration", "has_past_dates", "is_possible_identifier", "usual"
    inputs = [
        {key: value for key, value in spec.items() if key not in ignored_keys} for spec in description.get("inputs", ())
    ]
    return {key: value for key, value in description.items() if key != "uses_raw_parquet_types"} | {"inputs": inputs}


def has_encoding_changed(saved: dict[str, Any], current: dict[str, Any]) -> bool:
    """Return whether the checkpoint's fingerprint `saved` has another column encoding than this run's, `current`."""
    saved_description = Encoding.from_json(saved["description"]).to_json()  # in the current format
    return _drop_parsing_keys(saved_description) != _drop_parsing_keys(current["description"])
