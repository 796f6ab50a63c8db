"""Encoding of the training data: privacy checks, fitting of one common encoding, and conversion of tables to shards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dgd_mpi.config.data import TableSettings
from dgd_mpi.data.partitioning import factorize_column
from dgd_mpi.data.shards import Shard, ShardedDataset, create_dataset
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import ColumnSelection, format_name_list
from dgd_mpi.io.conversion import encode_categories, parse_weight_column
from dgd_mpi.io.number_format import make_natural_sort_key
from dgd_mpi.loading.labelled_table import encode_targets
from dgd_mpi.loading.loader import RawData, RawSite
from dgd_mpi.loading.migrated_run import has_same_columns
from dgd_mpi.loading.privacy_checks import validate_subject_counts, validate_weight_concentration
from dgd_mpi.network.base import Network
from dgd_mpi.preprocessing.encoding import Encoding
from dgd_mpi.preprocessing.schema_inference import EncoderFitter
from dgd_mpi.preprocessing.site_feature import SiteRows, add_site_feature
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.splitting.inference import SplitSpec
from dgd_mpi.splitting.row_keys import SplitKeys

MAX_FILE_NOTES = 3  # notes from the file readers that are shown, over all files
MIGRATED_ENCODING_NOTE = "The run began in an earlier version, so the model encodes and stores labels as that did."


@dataclass(frozen=True, eq=False)
class SiteData:
    """The encoded training data. Only the shards, `local_site_names` and `log_messages` differ between processes.

    Attributes:
        encoding: Converts table columns to inputs and targets.
        dataset: All rows. Numeric targets are in their original units, and class labels are one-hot.
        split_spec: How to split the rows for validation.
        distinct_row_count: The number of distinct split keys in `dataset`, which are equal among duplicates.
        agent_names: One for each agent of the network.
        skipped_row_count: The number of rows without a target, over all agents.
        notes: Messages for the user about loading and encoding.
        local_site_names: For each local agent, its distinct values of --site-column.
        log_messages: On the root, messages for the terminal that must not be stored.
        group_keys: The split keys of groups or contiguous blocks, or None if neither is held out.
        is_migrated: Whether `encoding` is that of a resumed run that began in an earlier format.
    """

    encoding: Encoding
    dataset: ShardedDataset
    split_spec: SplitSpec
    distinct_row_count: int
    agent_names: list[str]
    skipped_row_count: int
    notes: list[str]
    local_site_names: list[list[str]]
    log_messages: Sequence[str] = ()
    group_keys: SplitKeys | None = None
    is_migrated: bool = False

    @property
    def rows_per_point(self) -> float:
        """How many rows count as one point of the input space, if large groups repeat their inputs. Otherwise 1.

        It runs from 1 to the mean group size with the fraction of the inputs that are constant within a group.
        """
        grouping = self.split_spec.grouping
        if not (grouping and self.group_keys and self.split_spec.has_large_groups):
            return 1.0
        return float(max(self.dataset.row_count / self.group_keys.count, 1) ** grouping.tied_fraction)


def _apply_split_spec(selection: ColumnSelection, split_spec: SplitSpec) -> ColumnSelection:
    """Return `selection` without the labels of subjects, with other group labels as categories, and with its time."""
    input_names = [name for name in selection.input_names if name not in split_spec.excluded_columns]
    if not input_names:
        raise InputError(
            f"{format_name_list(split_spec.excluded_columns)} identifies a subject, "
            "and no other column is left to predict from."
        )
    categorical_names = selection.categorical_names | set(split_spec.ambiguous_columns)
    time_column = split_spec.timeline.columns[0] if split_spec.timeline else None
    return replace(selection, input_names=input_names, categorical_names=categorical_names, time_column=time_column)


def _drop_unknown_classes(site: RawSite, target_name: str, classes: list[str]) -> RawSite:
    return site.filter_rows(encode_categories(site.table, target_name, classes) >= 0)


def _encode_shard(site: RawSite, encoding: Encoding, split_spec: SplitSpec) -> Shard:
    table = site.table
    targets = encode_targets(table, encoding)
    weights = parse_weight_column(table, encoding.weight_column) if encoding.weight_column else None
    times = split_spec.timeline.extract_times(table) if split_spec.timeline else None
    return Shard(
        encoding.encode_table(table), targets, site.subjects, weights, site.duplicate_keys, times, np.arange(len(table))
    )


def _list_site_names(site: RawSite, encoding: Encoding) -> list[str]:
    return factorize_column(site.table, encoding.site_column)[1] if encoding.site_column else []


def _try_add_site_feature(raw_data: RawData, encoding: Encoding, network: Network) -> tuple[Encoding, list[str]]:
    """Return the encoding, with the site as an additional input if that is useful, and the notes on it."""
    feature_name, split_spec = raw_data.selection.site_feature_name, raw_data.split_spec
    if feature_name is None:
        return encoding, []
    uses_file_names = encoding.site_column is None

    def create_site_rows(agent: int, site: RawSite) -> SiteRows:
        if uses_file_names or not len(site.table):
            site_indices, site_names = np.zeros(len(site.table), int), [raw_data.agent_names[agent]]
        else:
            site_indices, site_names = factorize_column(site.table, feature_name)
        return SiteRows(
            site_names,
            site_indices,
            site.subjects,
            lambda row_mask: _encode_shard(site.filter_rows(row_mask), encoding, split_spec),
        )

    site_rows = list(map(create_site_rows, network.agents, raw_data.sites))
    is_time_split = split_spec.timeline is not None
    extended_encoding, notes = add_site_feature(
        encoding, site_rows, feature_name, uses_file_names, is_time_split, network
    )
    holds_out_whole_sites = split_spec.kind == "group" and raw_data.group_count <= len(extended_encoding.site_names)
    return (encoding, []) if holds_out_whole_sites else (extended_encoding, notes)


def _describe_small_sites(
    raw_data: RawData, encoding: Encoding, local_site_names: list[list[str]], network: Network
) -> tuple[list[str], list[str]]:
    """Return the notes and the log messages on the sites that are too small for an effect of their own. Collective.

    A file's name is public. A rare value of --site-column could name a subject, so it is logged and never stored.
    """
    if encoding.site_feature is None:
        return [], []
    aggregator, known_names = network.aggregator, set(encoding.site_names)
    consequence = f"fewer than {aggregator.policy.format_min_count()}, so no effect of their own"
    remedy = "Their new rows get the shared model, and the intervals of a new site."
    if encoding.site_feature.uses_file_names:
        small_names = [name for name in raw_data.agent_names if name not in known_names]
        return [f"Sites with {consequence}: {format_name_list(small_names)}. {remedy}"] if small_names else [], []
    local_names = [[name for name in names if name not in known_names] for names in local_site_names]
    small_site_count = aggregator.allreduce_sum(Purpose.COUNTS, map(len, local_names))
    if not small_site_count:
        return [], []
    column_name = encoding.site_feature.name
    note = f"Sites of {column_name!r} with {consequence}: {small_site_count:,.0f} in all. {remedy}"
    small_names = [name for names in aggregator.gather(Purpose.DEALING, local_names) or () for name in names]
    name_list = format_name_list(sorted(small_names, key=make_natural_sort_key))
    return [note], [f"Sites of {column_name!r} with {consequence}: {name_list}."] if small_names else []


def bind_encoding_to_agent(encoding: Encoding, agent_name: str) -> Encoding:
    """Return `encoding` for the rows of one agent. If the sites are files, `agent_name` is the site of those rows."""
    if not (encoding.site_feature and encoding.site_feature.uses_file_names):
        return encoding
    return replace(
        encoding, bound_site_index=encoding.site_names.index(agent_name) if agent_name in encoding.site_names else -1
    )


def _format_reader_notes(raw_data: RawData) -> list[str]:
    notes = [note for header in raw_data.headers for note in header.notes][:MAX_FILE_NOTES]
    target_names = raw_data.selection.target_names
    if raw_data.skipped_row_count and len(target_names) > 1:
        notes.append(
            f"Skipped {raw_data.skipped_row_count:,} row(s) that lack at least one of the targets "
            f"{format_name_list(target_names)}. To use every value of a target, train a separate model for it."
        )
    elif raw_data.skipped_row_count:
        notes.append(f"Skipped {raw_data.skipped_row_count:,} row(s) without a target (empty, or a marker such as NA).")
    return notes


def _format_class_notes(classes: list[str], dataset: ShardedDataset, unfiltered_row_count: int) -> list[str]:
    notes = [f"The classes are {format_name_list(classes)}."]
    if dataset.row_count < unfiltered_row_count:
        notes.append(
            f"Dropped {unfiltered_row_count - dataset.row_count:,} row(s) of classes with fewer than "
            f"{dataset.policy.format_min_count()}."
        )
    return notes


def _fit_encoding(
    raw_data: RawData, row_counts: list[int], settings: TableSettings, network: Network
) -> tuple[Encoding, list[str]]:
    """Return the encoding and the notes on it, and drop the rows of rare classes from `raw_data`. Collective."""
    sites, split_spec = raw_data.sites, raw_data.split_spec
    tables, subjects = [site.table for site in sites], [site.subjects for site in sites]
    selection = _apply_split_spec(raw_data.selection, split_spec)
    fitter = EncoderFitter(
        tables, subjects, row_counts, selection, settings, network, split_spec.ambiguous_columns, raw_data.agent_names
    )
    if fitter.classes:  # before any column is summed, or the difference of two sums would be the dropped rows
        sites[:] = [_drop_unknown_classes(site, selection.target_names[0], fitter.classes) for site in sites]
        tables[:] = [site.table for site in sites]
        kept_row_counts = network.aggregator.allgather(Purpose.COUNTS, map(len, tables))
        fitter.replace_rows(tables, [site.subjects for site in sites], kept_row_counts)
    decimal_marks = {header.decimal_mark for header in raw_data.headers} - {None}
    encoding = fitter.fit_encoding(decimal_marks.pop() if len(decimal_marks) == 1 else None)
    tables.clear()  # the fitter holds this list, and would keep the tables in memory

    label_names = [name for name in split_spec.ambiguous_columns if name in encoding.input_names]
    optional_columns = label_names if len(encoding.inputs) > 1 else []
    encoding = replace(encoding, subject_column=split_spec.subject_column, optional_columns=optional_columns or None)
    encoding, site_notes = _try_add_site_feature(raw_data, encoding, network)
    return encoding, fitter.get_notes() + site_notes


def encode_sites(
    raw_data: RawData, settings: TableSettings, network: Network, migrated_encoding: Encoding | None = None
) -> SiteData:
    """Fit one encoding for all agents, and encode their rows. Collective.

    Args:
        raw_data: The loaded tables. Its `sites` list is emptied, so that each table is freed once it is encoded.
        settings: The preprocessing settings. `plain` also disables the privacy checks.
        network: The agents that hold the tables.
        migrated_encoding: Replaces the fitted encoding in a resumed run that began in an earlier format.

    Raises:
        InputError: If a value cannot be encoded, no input remains, or the data fails a privacy check.
    """
    sites, split_spec = raw_data.sites, raw_data.split_spec
    enforces_privacy = not settings.plain
    notes = _format_reader_notes(raw_data)
    if enforces_privacy:
        notes += validate_subject_counts(raw_data, network)

    row_counts = network.aggregator.allgather(Purpose.COUNTS, (len(site.table) for site in sites))
    # With other columns, the encoding is fitted, and the checkpoint is then rejected for differing from it.
    if migrated_encoding and has_same_columns(migrated_encoding, raw_data.selection):
        encoding, encoding_notes = migrated_encoding, [MIGRATED_ENCODING_NOTE]
        if encoding.classes:
            sites[:] = [_drop_unknown_classes(site, encoding.target_names[0], encoding.classes) for site in sites]
    else:
        encoding, encoding_notes = _fit_encoding(raw_data, row_counts, settings, network)
    local_site_names = [_list_site_names(site, encoding) for site in sites]
    small_site_notes, log_messages = _describe_small_sites(raw_data, encoding, local_site_names, network)
    agent_encodings = [bind_encoding_to_agent(encoding, raw_data.agent_names[agent]) for agent in network.agents]
    group_keys = None
    if raw_data.group_count:
        group_keys = SplitKeys([np.asarray(site.group_keys) for site in sites], raw_data.group_count)
    shards = network.run_with_error_propagation(
        lambda: [_encode_shard(sites.pop(0), agent_encoding, split_spec) for agent_encoding in agent_encodings]
    )
    dataset = create_dataset(shards, raw_data.has_separate_tables and enforces_privacy, network)

    if enforces_privacy:
        notes += validate_weight_concentration(dataset, network)
    if encoding.classes:
        notes += _format_class_notes(encoding.classes, dataset, sum(row_counts))
    notes += encoding_notes + small_site_notes
    return SiteData(
        encoding,
        dataset,
        split_spec,
        raw_data.distinct_row_count,
        raw_data.agent_names,
        raw_data.skipped_row_count,
        notes,
        local_site_names,
        log_messages,
        group_keys,
        encoding is migrated_encoding,
    )
