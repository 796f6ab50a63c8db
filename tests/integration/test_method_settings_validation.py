"""Runs with an incompatible method, gossip protocol or graph raise an error that gives the cause."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi import InputError

from support.datasets import make_heterogeneous_sites
from support.graphs import SEQUENCE_EDGES, UNBALANCED_EDGES, write_edge_file
from support.method_cases import LINEAR_SETTINGS

INVALID_METHOD_CASES = {  # (keywords, message pattern)
    "extra-pairwise": ({"method": "extra", "gossip": "pairwise"}, "same matrix"),
    "admm-huber": ({"method": "admm", "loss": "huber"}, "squared loss"),
    "admm-step-decay": ({"method": "admm", "step_decay": 0.5}, "factorises once"),
    "cg-step-size": ({"method": "cg", "step_size": 0.1}, "its own step sizes"),
    "local-compress": ({"method": "local", "compress": "int8"}, "does not gossip"),
    "extra-momentum": ({"method": "extra", "momentum": 0.5}, "no --momentum"),
    "unknown-method": ({"method": "newton"}, "no method 'newton'"),
    "momentum-local-steps": ({"momentum": 0.5, "local_steps": 2}, "fixed matrix"),
    "compress-link-failure": ({"compress": "int8", "link_failure": 0.1}, "every message"),
    "exponential-topology": ({"gossip": "exponential", "topology": "ring"}, "own graph"),
    "batch-gram": ({"batch_size": 2, "gradient": "gram"}, "needs gradients from rows"),
}

DIRECTED = {"directed": True}
SEQUENCE = {"gossip": "sequence"}
INVALID_GRAPH_CASES = {  # (lines of the edge file, keywords, message pattern)
    "missing-directed-flag": (UNBALANCED_EDGES, {}, "Give --directed"),
    "directed-dgd": (UNBALANCED_EDGES, DIRECTED | {"method": "dgd"}, "needs an undirected graph"),
    "directed-exact-diffusion": (
        UNBALANCED_EDGES,
        DIRECTED | {"method": "exact-diffusion"},
        "needs an undirected graph",
    ),
    "directed-compress": (
        UNBALANCED_EDGES,
        DIRECTED | {"compress": "int8"},
        "--compress needs an undirected graph",
    ),
    "directed-weights": (UNBALANCED_EDGES, DIRECTED | {"weights": "lazy"}, "sets its own weights"),
    "not-strongly-connected": (UNBALANCED_EDGES[:4], DIRECTED, "no path leads from agent 1 to agent 0"),
    "disconnected": (UNBALANCED_EDGES[:2], DIRECTED, "not connected"),
    "directed-torus": (UNBALANCED_EDGES, DIRECTED | {"topology": "torus"}, "torus is undirected"),
    "missing-sequence-flag": (SEQUENCE_EDGES, {}, "steps need --gossip sequence"),
    "sequence-without-steps": (UNBALANCED_EDGES, SEQUENCE, "line 1: a sequence has a step"),
    "step-out-of-range": ([(1000, 0, 1)], SEQUENCE, "a step from 0 to 999"),
    "sequence-without-file": (SEQUENCE_EDGES, SEQUENCE | {"topology": None}, "needs --topology FILE"),
    "sequence-extra": (SEQUENCE_EDGES, SEQUENCE | {"method": "extra"}, "needs the same matrix"),
    "push-sum-staleness": (
        SEQUENCE_EDGES,
        {"topology": "ring", "method": "push-sum", "staleness": 1},
        "one unmodified exchange",
    ),
    "sit-out-staleness": (
        SEQUENCE_EDGES,
        {"topology": "ring", "sit_out": 0.1, "staleness": 1},
        "every message to be delivered",
    ),
}


@pytest.mark.parametrize(("keywords", "pattern"), INVALID_METHOD_CASES.values(), ids=INVALID_METHOD_CASES)
def test_fit_rejects_incompatible_method_settings(keywords, pattern):
    with pytest.raises(InputError, match=pattern):
        dgd_mpi.fit_sites(*make_heterogeneous_sites(), **keywords, **LINEAR_SETTINGS)


@pytest.mark.parametrize(("edges", "keywords", "pattern"), INVALID_GRAPH_CASES.values(), ids=INVALID_GRAPH_CASES)
def test_run_rejects_incompatible_graph_settings(tmp_path, edges, keywords, pattern):
    with pytest.raises(InputError, match=pattern):
        dgd_mpi.run(simulate=5, **{"topology": write_edge_file(tmp_path, edges)} | keywords)


def test_fit_rejects_link_failure_with_negative_weights(tmp_path):
    np.savetxt(tmp_path / "p.txt", [[0.6, 0.5, -0.1], [0.5, 0, 0.5], [-0.1, 0.5, 0.6]])
    inputs, targets = make_heterogeneous_sites([9, 9, 9])
    settings = LINEAR_SETTINGS | {"weights": tmp_path / "p.txt", "iterations": 3}
    assert dgd_mpi.fit_sites(inputs, targets, **settings).report["iterations"] == 3
    with pytest.raises(InputError, match="negative weights"):
        dgd_mpi.fit_sites(inputs, targets, link_failure=0.5, **settings)
