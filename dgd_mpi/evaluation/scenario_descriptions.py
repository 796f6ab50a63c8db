"""The report's descriptions of the scenarios and of their validation splits."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.schema.scores import Scores
from dgd_mpi.schema.validation import SCENARIO_NAMES, HoldOut, ScenarioReport
from dgd_mpi.splitting.inference import SplitSpec
from dgd_mpi.splitting.scenario import Scenario


def _list_columns(scenario: Scenario, split_spec: SplitSpec) -> tuple[list[str], list[str]]:
    """Return the group column and the time columns by which `scenario` differs from the training rows."""
    grouping, timeline = split_spec.grouping, split_spec.timeline
    return (
        [grouping.column] if grouping and scenario.has_new_groups else [],
        list(timeline.columns) if timeline and scenario.is_later else [],
    )


def describe_scenario(scenario: Scenario, split_spec: SplitSpec) -> str:
    """Return the rows of `scenario` as a noun phrase, such as "new groups of 'patient'"."""
    group_names, time_names = map(format_name_list, _list_columns(scenario, split_spec))
    if scenario is Scenario.LIKE_TRAINING:
        return "rows like the training rows"
    if split_spec.kind == "runs":
        return "new blocks of consecutive rows"
    if scenario is Scenario.BOTH:
        return f"new groups of {group_names} in a later period"
    return f"a later period by {time_names}" if scenario.is_later else f"new groups of {group_names}"


def _format_settling_flags(scenario: Scenario, split_spec: SplitSpec) -> str | None:
    """Return the flags that train for `scenario` alone, or None if there are none."""
    group_names, time_names = _list_columns(scenario, split_spec)
    flags = [f"--group-column {shlex.quote(name)}" for name in group_names]
    if time_names:
        flags.append(f"--time-column {shlex.quote(time_names[0])}" if len(time_names) == 1 else "--hold-out time")
    return "--hold-out random" if scenario is Scenario.LIKE_TRAINING else " ".join(flags) or None


def build_scenario_report(scenario: Scenario, split_spec: SplitSpec, scores: Scores | None) -> ScenarioReport:
    """Return the report's entry for `scenario`, with its `scores` but not their curves."""
    return ScenarioReport(
        name=SCENARIO_NAMES[scenario],
        description=describe_scenario(scenario, split_spec),
        flags=_format_settling_flags(scenario, split_spec),
        scores=scores and replace(scores, prediction_curves=None, time_curve=None, confusion_matrix=None),
    )


def describe_hold_out(
    scenario: Scenario, split_spec: SplitSpec, time_cutoff: float | None, validation_sets: Sequence[ShardedDataset]
) -> HoldOut:
    """Return the report's description of the rows that validate `scenario`.

    Args:
        scenario: The kind of rows that they imitate.
        split_spec: The groups and the time that were requested or inferred.
        time_cutoff: The start of the latest period. If it is None, none was found, and the rows are random instead.
        validation_sets: The validation rows of each evaluated fold.
    """
    is_requested = split_spec.is_requested
    if scenario.is_later and time_cutoff is None:
        scenario, is_requested = Scenario.LIKE_TRAINING, False
    group_names, time_names = _list_columns(scenario, split_spec)
    if scenario.is_later:
        assert split_spec.timeline and time_cutoff is not None
        kind, start = "time", split_spec.timeline.format_time(time_cutoff)
        description = f"the latest period by {format_name_list(time_names)}, from {start}"
        description += f", for whole groups by {format_name_list(group_names)}" if group_names else ""
    elif group_names:
        kind, description = "group", f"whole groups by {format_name_list(group_names)}"
    elif scenario.has_new_groups:
        kind, description = "runs", "contiguous blocks of rows, since consecutive rows are correlated"
    else:
        duplicates = "their near-duplicates" if split_spec.near_duplicate_columns else "any duplicates"
        kind, description = "random", f"random rows, with {duplicates}"
    fold_count = len(validation_sets)
    description += (f", in {fold_count} folds" if fold_count > 1 else "") + (", as requested" if is_requested else "")
    return HoldOut(
        kind=kind,
        columns=time_names + group_names,
        fold_count=fold_count,
        explanation=description,
        row_count=sum(fold.row_count for fold in validation_sets),
    )
