"""Migration of stored reports to the keys of the current format."""

from collections.abc import Mapping
from typing import Any

from dgd_mpi.schema.section import SchemaError

SUPPORTED_FORMAT_VERSIONS = (1, 2, 3)

# The required keys that format 2 added, for each object.
_ADDED_REPORT_KEYS = ("hold_out", "baselines", "held_out_scores", "intervals", "test_scores")
_ADDED_TIMING_KEYS = (
    "loop_seconds",
    "projected_seconds",
    "projected_loop_seconds",
    "core_wait_seconds",
    "messages",
    "bytes",
    "round_trips",
)
_ADDED_PHASE_KEYS = ("projected_seconds", "work_seconds", "round_trips")
_ADDED_SPEEDUP_KEYS = ("projected",)
_ADDED_WHOLE_JOB_KEYS = ("projected", "paper")


def _add_null_keys(stored: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {**dict.fromkeys(keys), **stored}


def migrate_report(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the `stored` report with every key that the current format requires. The argument is not modified.

    Values that an earlier format did not record are None. `format` keeps the version that the report was written in.

    Raises:
        SchemaError: The format is not supported, or a report of format 1 lacks a section.
    """
    format_version = stored.get("format")
    if format_version not in SUPPORTED_FORMAT_VERSIONS:
        raise SchemaError(f"format must be one of {SUPPORTED_FORMAT_VERSIONS}, got {format_version!r}")
    if format_version != 1:
        return stored
    try:
        timing = _add_null_keys(stored["timing"], _ADDED_TIMING_KEYS)
        timing["phases"] = [_add_null_keys(phase, _ADDED_PHASE_KEYS) for phase in timing["phases"]]
        speedup = _add_null_keys(stored["speedup"], _ADDED_SPEEDUP_KEYS)
        if speedup.get("whole_job"):
            speedup["whole_job"] = _add_null_keys(speedup["whole_job"], _ADDED_WHOLE_JOB_KEYS)
    except (KeyError, TypeError) as error:
        raise SchemaError("timing or speedup is missing or malformed") from error
    return {"effects": [], **_add_null_keys(stored, _ADDED_REPORT_KEYS), "timing": timing, "speedup": speedup}
