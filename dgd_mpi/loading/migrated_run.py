"""The columns and the validation split of a resumed run that began in format 2, from its stored encoding."""

from collections.abc import Sequence
from dataclasses import replace

from dgd_mpi.io.column_selection import ColumnSelection
from dgd_mpi.io.table import Table
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.splitting.inference import SplitSpec, infer_split_spec
from dgd_mpi.splitting.profiling import TableSample


def has_same_columns(encoding: Encoding, selection: ColumnSelection) -> bool:
    """Return whether `selection` has the columns and targets of `encoding`, and reads every column that it needs."""
    read_names = {
        *selection.input_names,
        *selection.auxiliary_names,
        selection.weight_column,
        selection.partition_column,
    }
    needed_names = *encoding.table_input_names, encoding.subject_column, encoding.weight_column, encoding.site_column
    return (encoding.column_names, encoding.target_names) == (
        selection.column_names,
        selection.target_names,
    ) and read_names.issuperset(filter(None, needed_names))


def infer_migrated_split_spec(
    encoding: Encoding, tables: Sequence[Table], selection: ColumnSelection, requested_kind: str, network: Network
) -> SplitSpec:
    """Return the single split that format 2 most likely chose. The trainer must verify it. Collective.

    That format held out the subjects if it stored a subject column, and otherwise the latest period, but never by
    a date of birth. The labels of other groups were categories.

    Args:
        encoding: The checkpoint's encoding.
        tables: The rows from which to detect the time and the duplicates.
        selection: The role of each column.
        requested_kind: The value of --hold-out.
        network: The agents that hold `tables`.
    """
    subject_column = encoding.subject_column if has_same_columns(encoding, selection) else None
    sample = TableSample(tables, replace(selection, group_column=subject_column or selection.group_column), network)
    split_spec = infer_split_spec(sample, requested_kind, encoding.date_order)
    birth_date_names = [spec.name for spec in encoding.inputs if spec.has_past_dates]
    is_birth_date = split_spec.timeline and split_spec.timeline.columns[0] in birth_date_names
    if (subject_column or is_birth_date) and not split_spec.is_requested:
        split_spec = replace(split_spec, timeline=None)
    if subject_column:
        return split_spec
    if split_spec.grouping and (split_spec.grouping.is_nominal or split_spec.timeline):
        return replace(split_spec, kind="runs" if split_spec.kind == "runs" else "random", grouping=None)
    return split_spec
