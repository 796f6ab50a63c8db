"""Every registered gossip method communicates only with neighbours."""

import numpy as np
import pytest

import dgd_mpi
from dgd_mpi.methods import METHODS

from support.datasets import make_heterogeneous_sites
from support.graphs import HOPS_FROM_ROOT, write_edge_file
from support.method_cases import BUILT_IN_METHODS, LINEAR_SETTINGS

METHODS_WITH_GRADIENT_AFTER_MIX = "admm", "extra", "appendix-a"


def measure_propagation_distance(topology, method, iterations):
    """Return the maximum number of hops over which a change to agent 0's rows changes the iterates."""
    inputs, targets = make_heterogeneous_sites()
    settings = LINEAR_SETTINGS | {"method": method, "topology": topology, "step_size": 0.02, "iterations": iterations}
    original = dgd_mpi.fit_sites(inputs, targets, **settings).iterates
    perturbed = dgd_mpi.fit_sites([inputs[0] / 2, *inputs[1:]], [targets[0] + 1, *targets[1:]], **settings).iterates
    is_changed = (original != perturbed).any(axis=1)
    distance = max(np.compress(is_changed, HOPS_FROM_ROOT))
    assert is_changed.tolist() == [hop_count <= distance for hop_count in HOPS_FROM_ROOT]
    return distance


@pytest.mark.parametrize("method", [name for name in BUILT_IN_METHODS if METHODS[name].gossips])
@pytest.mark.usefixtures("skip_explanations")
def test_perturbation_propagates_one_hop_per_exchange(tmp_path, method):
    topology = write_edge_file(tmp_path)
    lag = method in METHODS_WITH_GRADIENT_AFTER_MIX
    distances = [measure_propagation_distance(topology, method, exchange_count) for exchange_count in (1, 2, 3)]
    assert distances == [1 - lag, 2 - lag, 3 - lag]
