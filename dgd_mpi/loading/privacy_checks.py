"""Checks that sums over the training rows can conceal every subject."""

from itertools import compress

from dgd_mpi.data.shards import ShardedDataset, has_dominant_subjects
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.loading.loader import RawData
from dgd_mpi.network.base import Network
from dgd_mpi.privacy.purposes import Purpose

OPT_OUT_ADVICE = "or give --privacy none if the rows are not confidential"


def validate_subject_counts(raw_data: RawData, network: Network) -> list[str]:
    """Raise InputError if sums over the agents would describe too few subjects. A single agent gets a note instead."""
    policy = network.aggregator.policy
    min_count_text = policy.format_min_count()
    subject_counts = network.aggregator.allgather(
        Purpose.COUNTS, (site.subjects.count_subjects() for site in raw_data.sites)
    )
    if not policy.meets_min_count(sum(subject_counts)):
        if network.size == 1:
            return [
                f"The table has fewer than {min_count_text}, so the model can disclose their data. Do not share it."
            ]
        raise InputError(
            f"The data has {sum(subject_counts):.0f} subjects at {network.size} agents, and statistics of so few would "
            f"disclose their data. Use more rows, or fewer agents with at least {min_count_text} each, "
            f"{OPT_OUT_ADVICE}."
        )
    exposed_names = list(compress(raw_data.agent_names, policy.find_exposed_sites(subject_counts)))
    if raw_data.has_separate_tables and exposed_names:
        raise InputError(
            f"The sites other than the largest have fewer than {min_count_text} together, so the largest could read "
            f"the rows of {format_name_list(exposed_names)} by subtracting its own from a sum. Add sites, train "
            f"without those rows, {OPT_OUT_ADVICE}."
        )
    return []


def validate_weight_concentration(dataset: ShardedDataset, network: Network) -> list[str]:
    """Raise InputError if a few subjects dominate the row weights. For a single agent, return a note instead."""
    if not has_dominant_subjects(dataset.shards, network):
        return []
    cause = "A few subjects hold most of the row weight"
    if network.size == 1:
        return [f"{cause}, so the model can disclose their data. Do not share it."]
    raise InputError(
        f"{cause}, so weighted statistics would disclose their data. Cap the largest weights, {OPT_OUT_ADVICE}."
    )
