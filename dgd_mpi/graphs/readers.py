"""Parsers for user-supplied edge lists, graph sequences and gossip matrices.

In text files, fields are separated by whitespace, commas or semicolons, and `#` starts a comment. An edge list or a
sequence may have a header line. Every reader raises `InputError` for an invalid file.
"""

import re
import reprlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dgd_mpi.errors import InputError
from dgd_mpi.graphs import MAX_EDGE_COUNT, MAX_MATRIX_FILE_AGENT_COUNT, MAX_SEQUENCE_STEP_COUNT
from dgd_mpi.graphs.matrix import Graph
from dgd_mpi.graphs.topologies import build_simple_graph
from dgd_mpi.utils.arrays import Array

ROUNDING_TOLERANCE = 1e-5  # allows for a matrix that was printed with six decimals
FIELD_PATTERN = re.compile(r"[^\s,;]+")

AgentPairs = list[tuple[int, int]]


def read_edge_list(path: Path, agent_count: int) -> Graph:
    """Read an undirected graph on `agent_count` agents from the edge list at `path`.

    The file must list either every edge in one direction, or every edge in both.
    """
    pairs = read_agent_pairs(path, agent_count)
    _validate_undirected(str(path), pairs, agent_count)
    return build_simple_graph(str(path), agent_count, pairs)


def read_agent_pairs(path: Path, agent_count: int) -> AgentPairs:
    """Read one pair of distinct agent indices below `agent_count` from each line of `path`."""
    return [_parse_edge(location, fields, agent_count) for location, fields in _read_edge_lines(path)]


def read_graph_sequence(path: Path, agent_count: int, is_directed: bool) -> list[AgentPairs]:
    """Read a sequence of graphs, and return the agent pairs of each step.

    Args:
        path: A file with a step and two agents on each line. Steps start at 0, and a step without lines has no edges.
        agent_count: The number of agents.
        is_directed: If false, each step must list every edge in one direction, or every edge in both.
    """
    pairs_by_step: dict[int, AgentPairs] = {}
    for location, fields in _read_edge_lines(path):
        step = _try_parse_float(fields[0])
        if len(fields) != 3 or step is None or not step.is_integer() or not 0 <= step < MAX_SEQUENCE_STEP_COUNT:
            raise InputError(
                f"{location}: a sequence has a step from 0 to {MAX_SEQUENCE_STEP_COUNT - 1} and two agents on each "
                f"line, such as '0 1 2', but found {reprlib.repr(' '.join(fields))}"
            )
        pairs_by_step.setdefault(int(step), []).append(_parse_edge(location, fields[1:], agent_count))
    if not is_directed:
        for step, pairs in pairs_by_step.items():
            _validate_undirected(f"{path}, step {step}", pairs, agent_count)
    return [pairs_by_step.get(step, []) for step in range(max(pairs_by_step, default=0) + 1)]


def _read_edge_lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location and the fields of each line, skipping a header and enforcing the edge limit."""
    for line_index, (location, fields) in enumerate(_read_line_fields(path)):
        if line_index > 2 * MAX_EDGE_COUNT:  # each edge may be listed in both directions
            raise InputError(
                f"{location}: the graph has more than the limit of {MAX_EDGE_COUNT:,} edges; use a sparser one"
            )
        is_header = line_index == 0 and all(_try_parse_float(field) is None for field in fields)
        if not is_header:
            yield location, fields


def read_weight_matrix(path: Path, agent_count: int) -> Array:
    """Read a matrix of shape (agent_count, agent_count) from the .npy or text file at `path`, and symmetrise it.

    The matrix must be finite. It must be symmetric and have unit row sums, both within `ROUNDING_TOLERANCE`.
    """
    if agent_count > MAX_MATRIX_FILE_AGENT_COUNT:
        raise InputError(
            f"{path}: a matrix file can have up to {MAX_MATRIX_FILE_AGENT_COUNT:,} agents, not {agent_count:,}; "
            "give an edge list and a weight rule instead"
        )
    matrix = _read_npy_matrix(path) if path.suffix == ".npy" else _read_text_matrix(path, agent_count)
    if matrix.shape != (agent_count, agent_count):
        raise InputError(
            f"{path}: {agent_count} agents need a {agent_count} x {agent_count} matrix, but its shape is {matrix.shape}"
        )
    matrix = np.array(matrix, dtype=float)
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"{path}: P[{row}, {column}] is {matrix[row, column]}; every weight must be finite")
    row, column = divmod(np.abs(matrix - matrix.T).argmax(), agent_count)
    if abs(matrix[row, column] - matrix[column, row]) > ROUNDING_TOLERANCE:
        raise InputError(
            f"{path}: the matrix must be symmetric, but P[{row}, {column}] is {matrix[row, column]:g} "
            f"and P[{column}, {row}] is {matrix[column, row]:g}"
        )
    row_sums = matrix.sum(axis=1)
    row = np.abs(row_sums - 1).argmax()
    if abs(row_sums[row] - 1) > ROUNDING_TOLERANCE:
        raise InputError(
            f"{path}: every row must sum to 1 (within {ROUNDING_TOLERANCE:g}), "
            f"but agent {row}'s sums to {row_sums[row]:.8g}"
        )
    return (matrix + matrix.T) / 2


def _validate_undirected(location: str, pairs: AgentPairs, agent_count: int) -> None:
    """Raise `InputError` if some, but not all, of `pairs` are also listed in reverse."""
    senders, receivers = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    has_reverse = np.isin(receivers * agent_count + senders, senders * agent_count + receivers)
    if has_reverse.any() and not has_reverse.all():
        a, b = pairs[has_reverse.argmax()]
        c, d = pairs[has_reverse.argmin()]
        raise InputError(
            f"{location}: this looks like a directed graph, as it has both '{a} {b}' and '{b} {a}', but '{c} {d}' "
            f"without '{d} {c}'. Give --directed, or else list each edge once, or each in both directions"
        )


def _parse_edge(location: str, fields: list[str], agent_count: int) -> tuple[int, int]:
    if fields[2:] == ["{}"]:  # networkx.write_edgelist ends each line with the edge's attributes
        fields = fields[:2]
    if len(fields) != 2:
        message = f"{location}: expected two agents, such as '0 1', but found {reprlib.repr(' '.join(fields))}"
        if len(fields) > 2:
            message += "; weights go in a matrix, given to --weights, and steps need --gossip sequence"
        raise InputError(message)
    sender, receiver = (_parse_agent_index(location, field, agent_count) for field in fields)
    if sender == receiver:
        raise InputError(f"{location}: agent {sender} has a self-loop; remove the line, as --weights sets self weights")
    return sender, receiver


def _parse_agent_index(location: str, field: str, agent_count: int) -> int:
    index = _try_parse_float(field)  # numpy.savetxt writes agent 1 as 1.000e+00
    if index is None or not index.is_integer():
        raise InputError(
            f"{location}: {reprlib.repr(field)} is not an agent index; use integers from 0 to {agent_count - 1}"
        )
    if not 0 <= index < agent_count:
        remedy = "if the file counts from 1, subtract 1" if index == agent_count else "check the number of agents"
        raise InputError(
            f"{location}: there is no agent {index:g}, as they are numbered 0 to {agent_count - 1}; {remedy}"
        )
    return int(index)


def _read_npy_matrix(path: Path) -> Array:
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as an array from numpy.save ({error})") from error
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"{path}: the weights must be real numbers, not {matrix.dtype}")
    return matrix


def _read_text_matrix(path: Path, agent_count: int) -> Array:
    rows: list[Array] = []
    for location, fields in _read_line_fields(path):
        if len(fields) != agent_count or len(rows) == agent_count:
            raise InputError(
                f"{location}: {agent_count} agents need a {agent_count} x {agent_count} matrix, "
                f"but this is row {len(rows) + 1} and its length is {len(fields)}"
            )
        try:
            rows.append(np.array(fields, dtype=float))
        except ValueError as error:
            raise InputError(f"{location}: {error}; the file must hold only the weights, as decimals") from error
    return np.array(rows)


def _read_line_fields(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield the location ("PATH, line N") and the fields of each line that is neither blank nor a comment."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                if fields := FIELD_PATTERN.findall(line.partition("#")[0]):
                    yield f"{path}, line {line_number}", fields
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read as UTF-8 text ({error})") from error


def _try_parse_float(field: str) -> float | None:
    try:
        return float(field)
    except ValueError:
        return None
