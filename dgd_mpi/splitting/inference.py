"""Inference of how rows depend on each other, from a table sample and the flags."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import ColumnSelection
from dgd_mpi.io.table import Table
from dgd_mpi.network.base import Network
from dgd_mpi.splitting.group_detection import Grouping, detect_grouping, has_mostly_small_groups
from dgd_mpi.splitting.near_duplicates import find_near_duplicate_columns
from dgd_mpi.splitting.profiling import TableSample
from dgd_mpi.splitting.serial_correlation import has_serial_correlation
from dgd_mpi.splitting.timeline import (
    Timeline,
    create_timeline,
    detect_panel_timeline,
    detect_timeline,
    has_target_drift,
    is_usable_timeline,
)

# If a row is expected to equal more rows than this by chance, equal rows are not treated as duplicates.
MAX_EXPECTED_COLLISIONS = 0.1


@dataclass(frozen=True)
class SplitSpec:
    """How rows depend on each other, and so which scenarios are validated.

    Attributes:
        kind: What is held out whole to imitate new groups: "group", "runs" (contiguous blocks), or "random" if nothing.
        is_requested: Whether a flag or the schema settled the scenario. Otherwise the groups and time are candidates.
        grouping: The group column. It can identify the subjects even if `kind` is not "group".
        timeline: The time columns, if a later period is validated.
        duplicate_columns: Rows that are equal in these columns are duplicates. If it is empty, no rows are.
        near_duplicate_columns: Rows that are nearly equal in these columns count as duplicates, and as one subject.
    """

    kind: str = "random"
    is_requested: bool = False
    grouping: Grouping | None = None
    timeline: Timeline | None = None
    duplicate_columns: tuple[str, ...] = ()
    near_duplicate_columns: tuple[str, ...] = ()

    @property
    def subject_column(self) -> str | None:
        """The column whose distinct values count as subjects."""
        return self.grouping.column if self.grouping and self.grouping.is_subject else None

    @property
    def has_large_groups(self) -> bool:
        """Whether there are groups that are no subjects, so that a model may recognise them."""
        return bool(self.grouping and not self.grouping.is_subject)

    @property
    def excluded_columns(self) -> list[str]:
        """The labels of subjects, which are no inputs: a model can neither store them nor generalise from them."""
        grouping = self.grouping
        return [grouping.column] if grouping and grouping.is_subject and grouping.is_nominal else []

    @property
    def ambiguous_columns(self) -> list[str]:
        """The labels of groups that are large enough to be categories, although they may be subjects."""
        grouping = self.grouping
        return [grouping.column] if grouping and not grouping.is_subject and grouping.is_nominal else []


def _select_duplicate_columns(sample: TableSample, excluded_columns: list[str]) -> tuple[str, ...]:
    """Return the columns that define duplicates: the inputs, and the targets too if unrelated rows often share those.

    The result is empty if even whole rows recur by chance.
    """
    profiles, target_names = sample.profiles, sample.selection.target_names
    input_names = [name for name in sample.content_columns if name not in excluded_columns]
    for column_names in input_names, input_names + target_names:
        collision_probability = math.prod(profiles[name].collision_probability for name in column_names)
        if profiles[target_names[0]].value_count * collision_probability <= MAX_EXPECTED_COLLISIONS:
            return tuple(column_names)
    return ()


def _create_requested_timeline(name: str, sample: TableSample, date_order: str | None) -> Timeline:
    if sample.profiles[name].kind not in ("date", "number", "counter"):
        raise InputError(f"--time-column {name} holds neither dates nor numbers, so it cannot order the rows.")
    timeline = create_timeline(name, sample, date_order)
    if not is_usable_timeline(timeline, sample):
        raise InputError(f"--time-column {name} is constant or missing in most rows, so it cannot order the rows.")
    return timeline


def _reconsider_timeline(timeline: Timeline | None, grouping: Grouping, sample: TableSample) -> Timeline | None:
    """Return the timeline of a table with groups, given the `timeline` that was detected without them. Collective.

    A file may merely be sorted by its groups. Their key is then no time if it is a label, or if it numbers small
    groups along which the target does not drift.
    """
    if timeline and timeline.columns != (grouping.column,):
        return timeline
    if timeline:
        profile = sample.profiles[grouping.column]
        has_large_groups = sample.network.aggregator.policy.meets_min_count(
            profile.value_count / profile.distinct_count
        )
        if grouping.is_nominal or not (has_large_groups or has_target_drift(sample, grouping.column)):
            timeline = None
    return detect_panel_timeline(sample, grouping.tied_columns) or timeline


def _apply_primary_key(selection: ColumnSelection, requested_kind: str) -> tuple[str, str | None, str | None]:
    """Return the kind of split, the group column and the time column that the flags and the schema declare.

    In the schema's primary key, a date is the time. The first other field of a composite key is the group.
    """
    schema = selection.schema
    if requested_kind != "auto" or not schema.primary_key:
        return requested_kind, selection.group_column, selection.time_column
    key_names = [name for name in schema.primary_key if name in (*selection.input_names, *selection.auxiliary_names)]
    date_names = schema.list_names("date")
    time_column = next((name for name in key_names if name in date_names), None)
    other_names = [name for name in key_names if name not in (*date_names, *selection.declared_categorical_names)]
    group_column = other_names[0] if other_names and len(schema.primary_key) > 1 else None
    return "time" if time_column else "group" if group_column else "random", group_column, time_column


def infer_split_spec(sample: TableSample, requested_kind: str, date_order: str | None) -> SplitSpec:
    """Find the candidate groups and time. `resolve_subjects` must complete the result. Collective.

    Args:
        sample: The first rows of each table.
        requested_kind: The value of --hold-out, or the one that --time-column or --group-column implies.
        date_order: The value of --date-order, or None to infer it.

    Raises:
        InputError: If the requested kind needs a column that is absent or unusable.
    """
    requested_kind, group_column, time_column = _apply_primary_key(sample.selection, requested_kind)
    if time_column:
        timeline: Timeline | None = _create_requested_timeline(time_column, sample, date_order)
    else:
        timeline = detect_timeline(sample, date_order)
    if group_column:
        grouping: Grouping | None = Grouping(group_column, is_nominal=True, is_subject=True)
    else:
        grouping = detect_grouping(sample, timeline.columns if timeline else ())
    if requested_kind == "group" and not grouping:
        raise InputError("--hold-out group found no column that groups the rows. Name one with --group-column.")
    if grouping and not time_column:
        timeline = _reconsider_timeline(timeline, grouping, sample)
    if requested_kind == "time" and not timeline:
        raise InputError("--hold-out time found no dates and no time index. Name a column with --time-column.")

    if grouping and not group_column and requested_kind in ("random", "time"):  # known groups, so numbers stay inputs
        grouping = replace(grouping, is_nominal=sample.profiles[grouping.column].is_text)
    is_auto = requested_kind == "auto"
    has_no_structure = is_auto and not timeline and not (grouping and grouping.has_dependents)
    if has_no_structure and has_serial_correlation(sample):
        kind = "runs"
    else:
        kind = "group" if requested_kind == "group" or (is_auto and grouping) else "random"
    return SplitSpec(
        kind=kind,
        is_requested=not is_auto,
        grouping=grouping,
        timeline=timeline if requested_kind in ("auto", "time") else None,
        duplicate_columns=_select_duplicate_columns(sample, [group_column] if group_column else []),
        near_duplicate_columns=find_near_duplicate_columns(sample) if has_no_structure and kind != "runs" else (),
    )


def resolve_subjects(split_spec: SplitSpec, tables: Sequence[Table], network: Network) -> SplitSpec:
    """Decide whether the detected groups are subjects, which takes their sizes in the whole table. Collective.

    Groups below the minimum subject count are, since no model could store them as categories. So are groups that a flag
    holds out. Larger groups are no candidate under another requested split, if nothing depends on them, or if they
    are the time itself.

    Args:
        split_spec: The result of `infer_split_spec`.
        tables: All rows of each local agent.
        network: The agents that hold the tables.
    """
    grouping, timeline = split_spec.grouping, split_spec.timeline
    if grouping is None or grouping.is_subject:
        return split_spec
    is_held_out_on_request = split_spec.is_requested and split_spec.kind == "group"
    if is_held_out_on_request or has_mostly_small_groups(tables, grouping.column, network):
        return replace(split_spec, grouping=replace(grouping, is_subject=True))
    if split_spec.is_requested or not grouping.has_dependents or (timeline and grouping.column in timeline.columns):
        return replace(split_spec, kind="runs" if split_spec.kind == "runs" else "random", grouping=None)
    return split_spec
