"""Building a gossip matrix from a topology name and a weight rule."""

import numpy as np
import pytest

from dgd_mpi.comm.codec import decode_message, encode_message
from dgd_mpi.errors import InputError
from dgd_mpi.graphs import MAX_AGENT_COUNT, TOPOLOGIES, WEIGHT_RULES
from dgd_mpi.graphs.gossip import gossip_matrix

from support.processes import run_python


@pytest.mark.parametrize("weights", WEIGHT_RULES)
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_gossip_matrix_satisfies_paper_assumptions(topology, weights):
    for agent_count in (1, 2, 4, 8) if topology == "hypercube" else range(1, 10):
        matrix = gossip_matrix(topology, agent_count, weights)
        dense = matrix.dense()
        assert np.array_equal(dense, dense.T)
        assert dense.sum(axis=1) == pytest.approx(1)
        assert matrix.graph.edges.tolist() == np.argwhere(np.triu(dense, 1)).tolist()
        assert matrix.sigma2 == pytest.approx(np.linalg.norm(dense - 1 / agent_count, 2), abs=1e-12)
        assert matrix.sigma2 < 1
        assert matrix.degree == (np.abs(dense) > 1e-12).sum(axis=1).max()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param(("hypercube", 12), "power of two.*8 or 16", id="hypercube-size"),
        pytest.param(("rign", 4), "neither a topology nor a file.*ring", id="unknown-topology"),
        pytest.param(("ring", 4, "uniform"), "neither a weight rule nor a file.*metropolis", id="unknown-weights"),
        pytest.param(("ring", 0), "from 1 to", id="no-agents"),
        pytest.param(("ring", MAX_AGENT_COUNT + 1), "from 1 to", id="too-many-agents"),
        pytest.param(("ring", 4, "lazy", -1), "seed", id="negative-seed"),
        pytest.param(("complete", 10_000), "49,995,000 edges", id="too-many-edges"),
        pytest.param(("ring", 129, "fastest"), "up to 128 agents", id="too-large-for-fastest"),
    ],
)
def test_gossip_matrix_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        gossip_matrix(*arguments)


def test_gossip_matrix_round_trips_through_codec():
    """The root broadcasts the matrix."""
    matrix = gossip_matrix("geometric", 12)
    assert np.array_equal(decode_message(encode_message(matrix), 0).dense(), matrix.dense())


def test_gossip_matrix_skips_slow_imports_for_common_graphs():
    script = """
import sys, dgd_mpi.graphs, dgd_mpi.theory.bounds, dgd_mpi.theory.runtime
assert "numpy" not in sys.modules
from dgd_mpi.graphs.gossip import gossip_matrix
for topology, agent_count in [("ring", 64), ("path", 64), ("complete", 64), ("star", 64), ("expander", 5)]:
    gossip_matrix(topology, agent_count)
assert not {"networkx", "scipy"} & set(sys.modules)
"""
    run_python("-c", script)
