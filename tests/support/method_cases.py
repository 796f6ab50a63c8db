"""Every valid combination of a registered method with a kind of gossip or an objective."""

import itertools

import pytest

from dgd_mpi import InputError
from dgd_mpi.config.settings import OPTIONS, Settings
from dgd_mpi.methods import METHODS
from dgd_mpi.pipeline.settings_validation import validate_settings

from support.datasets import make_heterogeneous_sites
from support.graphs import IRREGULAR_EDGES, SEQUENCE_EDGES, UNBALANCED_EDGES, write_edge_file

LINEAR_SETTINGS = {"plain": True, "features": "linear", "no_calibration": True}
BUILT_IN_METHODS = [name for name, method in METHODS.items() if method.is_built_in()]
GOSSIP_VARIANTS = [
    *({"gossip": kind} for kind in OPTIONS["gossip"].choices if kind != "sequence"),
    *({"compress": kind} for kind in OPTIONS["compress"].choices if kind != "none"),
    {"rounds": 2},
    {"local_steps": 3},
    {"link_failure": 0.3},
    {"sit_out": 0.3},
    {"staleness": 1},
    {"staleness": 3},
]
OBJECTIVE_VARIANTS = [
    {"batch_size": 4},
    {"loss": "huber"},
    {"loss": "logistic"},
    {"momentum": 0.8},
    {"step_decay": 0.3},
    {"batch_size": 4, "gossip": "pairwise", "rounds": 2, "local_steps": 2},
]
GRAPH_SEQUENCE_VARIANTS = [
    {"gossip": "sequence"},
    {"directed": True},
    {"directed": True, "gossip": "sequence", "link_failure": 0.2, "sit_out": 0.2},
]


def is_valid_case(keywords):
    if keywords.get("gossip") == "sequence":
        keywords = keywords | {"topology": "a file"}
    try:
        validate_settings(Settings.from_keywords(**keywords), is_synthetic=False)
    except InputError:
        return False
    return True


def cross_valid_cases(methods, variants):
    cases = ({"method": method, **variant} for method, variant in itertools.product(methods, variants))
    return list(filter(is_valid_case, cases))


ALL_METHOD_CASES = cross_valid_cases(BUILT_IN_METHODS, GOSSIP_VARIANTS + GRAPH_SEQUENCE_VARIANTS + OBJECTIVE_VARIANTS)


def select_covering_cases(cases):
    """Return each case that is the first with its method, or the first with its other settings."""
    covering_cases, covered_keys = [], set()
    for case in cases:
        keys = {case["method"], str(case | {"method": None})}
        if not keys <= covered_keys:
            covering_cases.append(case)
        covered_keys |= keys
    return covering_cases


QUICK_METHOD_CASES = select_covering_cases(ALL_METHOD_CASES)
METHOD_CASE_PARAMETERS = [
    pytest.param(case, marks=() if case in QUICK_METHOD_CASES else pytest.mark.slow) for case in ALL_METHOD_CASES
]


def format_case_id(case):
    return ",".join(f"{name}={value}" for name, value in case.items())


def prepare_case(case, directory):
    """Return the inputs, targets and keywords of a short run of `case` on an irregular graph."""
    edges = UNBALANCED_EDGES if case.get("directed") else IRREGULAR_EDGES
    if case.get("gossip") == "sequence":
        edges = SEQUENCE_EDGES
    graph = {} if case.get("gossip") == "exponential" else {"topology": write_edge_file(directory, edges)}
    inputs, targets = make_heterogeneous_sites(column_count=9, loss=case.get("loss"))
    return inputs, targets, LINEAR_SETTINGS | graph | {"iterations": 7} | case
