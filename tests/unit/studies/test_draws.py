"""Running a method on the sufficient statistics of a synthetic dataset."""

import tracemalloc

import numpy as np

import dgd_mpi
from dgd_mpi.data.synthetic import Synthetic
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.studies.draws import Draw, compute_theorem_tuning, run_method

from support.studies import create_simulated_gossip


def measure_peak_bytes(agent_count):
    tracemalloc.start()
    try:
        risk = Draw.of(Synthetic(4), agent_count, 4, 0).local_risk
        run_method(risk, create_simulated_gossip("ring", agent_count), 0.1, 10)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_run_method_matches_train_iterates():
    problem = Synthetic(16)
    tuning = compute_theorem_tuning(problem, gossip_matrix("ring", 5), 40)
    risk = Draw.of(problem, 5, 40, 3).local_risk
    iterates = run_method(risk, create_simulated_gossip("ring", 5), tuning.step_size, tuning.iterations)
    run = dgd_mpi.run(simulate=5, topology="ring", samples_per_agent=40, n_features=16, seed=3)
    np.testing.assert_allclose(iterates, run.iterates, atol=1e-12)


def test_run_method_memory_is_linear_in_agent_count():
    measure_peak_bytes(1024)  # warm-up, so that imports are not measured
    assert measure_peak_bytes(4096) < 6 * measure_peak_bytes(1024)
