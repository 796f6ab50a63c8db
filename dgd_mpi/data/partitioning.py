"""Partitioning of one table's rows among agents: at random, by site, or in the sort order of a column.

A row's owner is the index of the agent that receives it.
"""

import heapq

import numpy as np

from dgd_mpi.config.data import TableSettings
from dgd_mpi.data.subjects import Subjects
from dgd_mpi.errors import InputError
from dgd_mpi.io.column_selection import format_name_list
from dgd_mpi.io.conversion import parse_date_column, parse_quantity_column
from dgd_mpi.io.number_format import make_natural_sort_key, normalize_text
from dgd_mpi.io.table import Table
from dgd_mpi.io.type_inference import count_cell_types, infer_column_kind, infer_date_order
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.utils.arrays import Array
from dgd_mpi.utils.rng import create_rng

UNEVEN_SIZE_RATIO = 10.0  # of the largest partition to the smallest
INITIAL_EVEN_ROUND_COUNT = 5  # uneven partitioning starts with this many even rounds, so that no partition is empty
MIN_SPELLING_ROW_COUNT = 10  # a case variant with fewer rows is merged into the most frequent spelling


class Partitioner:
    """Assigns a stream of rows to agents at random. The result does not depend on the batch sizes.

    Each round gives one row to every agent, in a random order.

    Args:
        agent_count: The number of partitions.
        seed: The seed of the assignment.
        is_uneven: After the initial rounds, draw each owner independently, with geometrically decreasing probabilities.
        only_agent: The only owner that the caller needs. Other rows may get the owner -1, which avoids a sort.
    """

    def __init__(self, agent_count: int, seed: int, is_uneven: bool = False, only_agent: int | None = None) -> None:
        self._agent_count, self._is_uneven, self._only_agent = agent_count, is_uneven, only_agent
        self._rng = create_rng(seed, "deal")
        self._pending_owners = self._sample_rounds(INITIAL_EVEN_ROUND_COUNT)

    def _sample_rounds(self, round_count: int) -> Array:
        if self._agent_count == 1 and not self._is_uneven:
            return np.zeros(round_count, np.intp)
        keys, agent = self._rng.random((round_count, self._agent_count)), self._only_agent
        if agent is None:
            return keys.argsort(axis=1, kind="stable").ravel()
        # The agent's position in the stable sort of each round's keys.
        agent_keys = keys[:, agent, None]
        positions = (keys[:, :agent] <= agent_keys).sum(axis=1) + (keys[:, agent:] < agent_keys).sum(axis=1)
        owners = np.full(keys.shape, -1, np.int32)
        owners[np.arange(round_count), positions] = agent
        return owners.ravel()

    def assign_rows(self, row_count: int) -> Array:
        """Return the owners of the next `row_count` rows, with shape (row_count,)."""
        missing_count = max(0, row_count - len(self._pending_owners))
        if self._is_uneven:
            proportions = np.geomspace(UNEVEN_SIZE_RATIO, 1, self._agent_count)
            new_owners = self._rng.choice(self._agent_count, missing_count, p=proportions / proportions.sum())
        else:
            new_owners = self._sample_rounds(-(-missing_count // self._agent_count))
        owners, self._pending_owners = np.split(np.concatenate([self._pending_owners, new_owners]), [row_count])
        return owners


def group_rows_by_owner(owners: Array, owner_count: int) -> list[Array]:
    """Return the ascending row indices of each owner in `range(owner_count)`. `owners` has shape (row_count,)."""
    # NumPy sorts short integers in linear time.
    order = np.argsort(owners.astype(np.min_scalar_type(owner_count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(owners, minlength=owner_count))[:-1])


def make_agent_names(agent_count: int) -> list[str]:
    """Return the default names of `agent_count` agents."""
    return [f"agent {agent}" for agent in range(agent_count)]


def factorize_column(table: Table, column_name: str) -> tuple[Array, list[str]]:
    """Encode the column `column_name` of `table` as category indices.

    As in an input column, spellings that differ only in case are separate categories if each is frequent.

    Returns:
        Each row's category index, with shape (row_count,), and the categories in natural sort order.
    """
    codes, spellings = table.columns[column_name].to_categorical()
    row_counts = np.bincount(codes)
    codes_by_frequency = np.argsort(-row_counts, kind="stable")[: np.count_nonzero(row_counts)].tolist()
    most_frequent_spellings: dict[str, str] = {}
    category_by_code = {}
    for code in codes_by_frequency:
        most_frequent = most_frequent_spellings.setdefault(normalize_text(spellings[code]), spellings[code])
        category_by_code[code] = spellings[code] if row_counts[code] >= MIN_SPELLING_ROW_COUNT else most_frequent
    categories = sorted(set(category_by_code.values()), key=make_natural_sort_key)
    index_by_category = {category: index for index, category in enumerate(categories)}
    index_by_code = np.zeros(len(spellings), np.intp)
    index_by_code[codes_by_frequency] = [index_by_category[category_by_code[code]] for code in codes_by_frequency]
    return index_by_code[codes], categories


def _assign_by_site(table: Table, site_column: str, agent_count: int) -> Array:
    """Return each row's owner, keeping the rows of a site together."""
    is_missing = table.columns[site_column].compute_missing_mask()
    if is_missing.any():
        raise table.make_input_error(
            int(is_missing.argmax()), site_column, "the value is missing, but --site-column needs a site in every row."
        )
    site_indices, site_names = factorize_column(table, site_column)
    if len(site_names) < agent_count:
        raise InputError(
            f"--site-column {site_column} gives {len(site_names)} site(s) ({format_name_list(site_names)}) "
            f"for {agent_count} agents. Run with -n {len(site_names)} (or --simulate {len(site_names)})."
        )
    row_counts = np.bincount(site_indices)
    if len(site_names) == agent_count:
        return site_indices
    # Greedy load balancing: the largest unassigned site goes to the agent with the fewest rows.
    load_heap = [(0, agent) for agent in range(agent_count)]
    site_owners = np.empty(len(site_names), np.intp)
    for site_index in np.argsort(-row_counts, kind="stable").tolist():
        load, agent = load_heap[0]
        heapq.heapreplace(load_heap, (load + int(row_counts[site_index]), agent))
        site_owners[site_index] = agent
    return site_owners[site_indices]


def format_agent_name(table: Table, subjects: Subjects, site_column: str, agent: int, policy: PrivacyPolicy) -> str:
    """Return a name for an agent, built from the names of its sites.

    The report stores it, so it omits sites below the minimum count, whose names may identify a subject.

    Args:
        table: The agent's rows.
        subjects: The subjects of those rows.
        site_column: The column of site names.
        agent: The agent index, used if no site name may be shown.
        policy: Defines the minimum count.
    """
    site_indices, site_names = factorize_column(table, site_column)
    is_releasable = policy.meets_min_count(subjects.count_by_group(site_indices, len(site_names)))
    indices_by_size = np.argsort(-np.bincount(site_indices), kind="stable")
    releasable_names = [site_names[index] for index in indices_by_size if is_releasable[index]]
    if len(releasable_names) == len(site_names) <= 3:
        return " + ".join(releasable_names)
    first_name = releasable_names[0] if releasable_names else f"site {agent + 1}"
    return f"{first_name} + {len(site_names) - 1} more" if len(site_names) > 1 else first_name


def _assign_by_sort_order(table: Table, column_name: str, agent_count: int, date_order: str | None) -> Array:
    """Return each row's owner, such that the partitions are equal-sized ranges of the sorted column."""
    type_counts = count_cell_types(table.columns[column_name])
    if infer_column_kind(type_counts) == "number":
        values = parse_quantity_column(table, column_name)
    elif infer_column_kind(type_counts) == "date":
        values = parse_date_column(table, column_name, date_order or infer_date_order({column_name: type_counts}))
    else:
        values, _ = factorize_column(table, column_name)
    owners = np.empty(len(table), np.intp)
    owners[np.argsort(values, kind="stable")] = np.arange(len(table)) * agent_count // len(table)
    return owners


def assign_rows_by_column(table: Table, partition_column: str, settings: TableSettings, agent_count: int) -> Array:
    """Return each row's owner, with shape (row_count,).

    Args:
        table: All rows. Only `partition_column` is read.
        partition_column: The column of sites if `settings.site_column` is set, and otherwise the column to sort by.
        settings: Supplies `site_column` and `date_order`.
        agent_count: The number of partitions.

    Raises:
        InputError: If a site is missing, there are fewer sites than agents, or a value cannot be parsed.
    """
    if settings.site_column is not None:
        return _assign_by_site(table, partition_column, agent_count)
    return _assign_by_sort_order(table, partition_column, agent_count, settings.date_order)
