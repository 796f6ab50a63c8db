"""The error decomposition, compared with the paper's definitions and bounds."""

import itertools

import numpy as np
import pytest

from dgd_mpi.data.synthetic import Synthetic
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.studies.draws import Draw
from dgd_mpi.studies.terms import error_terms

from support.studies import create_simulated_gossip


def test_error_terms_equal_sums_over_paths():
    problem = Synthetic(4)
    agent_count, samples_per_agent, iteration_count = 4, 6, 4
    agents = range(agent_count)
    p = gossip_matrix("path", agent_count).dense()
    step_sizes = 0.5 * np.arange(1, iteration_count + 1) ** -0.3
    shards = [problem.sample_rows(samples_per_agent, 1, agent) for agent in agents]
    covariance = np.diag(problem.spectrum)
    mu, xi, noise_terms = np.zeros(4), np.zeros(4), []
    for step_size in step_sizes:
        gradient = covariance @ (mu - problem.true_weights)
        noise_terms.append([gradient - x.T @ (x @ mu - y) / samples_per_agent for x, y in shards])  # equation (8)
        xi = xi - step_size * np.mean([x.T @ (x @ xi - y) / samples_per_agent for x, y in shards], axis=0)
        mu = mu - step_size * gradient

    def sum_over_paths(agent, covariances):
        path_sum = np.zeros(4)
        for k in range(iteration_count):
            for path in itertools.product(agents, repeat=iteration_count - k):  # w_k, ..., w_t
                probability = np.prod([p[u, v] for u, v in itertools.pairwise([*path, agent])])
                propagated_noise = noise_terms[k][path[0]]
                for step_size, node in zip(step_sizes[k + 1 :], path[1:], strict=True):
                    propagated_noise = (np.eye(4) - step_size * covariances[node]) @ propagated_noise
                path_sum += step_sizes[k] * (probability - agent_count ** -len(path)) * propagated_noise
        return path_sum

    empirical_covariances = [x.T @ x / samples_per_agent for x, _ in shards]
    network_deviation = np.array([sum_over_paths(agent, empirical_covariances) for agent in agents])
    population_deviation = np.array([sum_over_paths(agent, [covariance] * agent_count) for agent in agents])
    draw = Draw.of(problem, agent_count, samples_per_agent, 1)
    *_, terms = error_terms(draw, create_simulated_gossip("path", agent_count), 0.5, iteration_count, decay=0.3)
    assert terms.iteration == iteration_count
    for actual, difference in (
        (terms.excess_risk, xi + network_deviation - problem.true_weights),
        (terms.squared_bias, mu - problem.true_weights),
        (terms.sample_variance, xi - mu),
        (terms.network_error, network_deviation),
        (terms.population_covariance, population_deviation),
        (terms.residual, network_deviation - population_deviation),
    ):
        np.testing.assert_allclose(actual, difference**2 @ problem.spectrum, rtol=1e-9)


@pytest.mark.parametrize(("seed", "topology"), list(enumerate(["ring", "star", "path", "torus", "expander"])))
def test_error_terms_satisfy_proposition_3_at_every_iteration(seed, topology):
    rng = np.random.default_rng(seed)
    problem = Synthetic(12, rng.uniform(0.5, 2), rng.uniform(0.3, 1))
    draw = Draw.of(problem, 9, int(rng.integers(2, 30)), seed)
    gossip = create_simulated_gossip(topology, 9)
    history = list(error_terms(draw, gossip, 1 / problem.kappa_squared, 60, growth=1.001))
    assert len(history) == 60
    for terms in history:
        assert (terms.excess_risk <= terms.bound).all()
        assert (terms.network_error <= 2 * (terms.population_covariance + terms.residual)).all()
