"""The weight rules that have a closed form."""

import numpy as np
import pytest

from dgd_mpi.graphs.gossip import gossip_matrix

from support.graph_files import KITE_EDGE_LIST, KITE_METROPOLIS_MATRIX, write_graph_file


def test_weight_rules_match_closed_forms_on_irregular_graph(tmp_path):
    path = write_graph_file(tmp_path, KITE_EDGE_LIST)
    assert gossip_matrix(path, 4).dense() == pytest.approx(KITE_METROPOLIS_MATRIX)
    assert gossip_matrix(path, 4, "lazy").dense() == pytest.approx((np.eye(4) + KITE_METROPOLIS_MATRIX) / 2)
    assert gossip_matrix(path, 4, "max-degree").edge_weights == pytest.approx(1 / 4)
    # The kite's Laplacian has eigenvalues 0, 1, 3 and 4.
    assert gossip_matrix(path, 4, "best-constant").edge_weights == pytest.approx(2 / (1 + 4))
