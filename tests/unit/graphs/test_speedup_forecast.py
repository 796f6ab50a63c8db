"""Speed-up forecasts, and the search over agent counts compared with an exhaustive search."""

import pytest

from dgd_mpi.graphs import WEIGHT_RULES, speedup_forecast
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.graphs.speedup_forecast import JobSpec, forecast_speedup, search_best_agent_count


def forecast_job(topology, agent_count, samples_per_agent, weights="metropolis", tau=0.0):
    job = JobSpec(agent_count, samples_per_agent, topology, weights, source=1, capacity=0.5, tau=tau, seed=0)
    return forecast_speedup(job)


@pytest.mark.parametrize("weights", WEIGHT_RULES)
def test_forecast_closed_form_matches_complete_graph_matrix(weights):
    for agent_count in (1, 2, 7):
        forecast = forecast_job("complete", agent_count, 10, weights)
        matrix = gossip_matrix("complete", agent_count, weights)
        assert (forecast.gap, forecast.degree) == (pytest.approx(matrix.gap), matrix.degree)
    assert forecast_job("complete", 10_000, 10, weights).degree == 10_000


def test_search_finds_analytic_optimum_on_complete_graph():
    # In Theorem 1's second branch the speed-up is proportional to n^(-1/2) / (N/n + n), which peaks at n^2 = N/3.
    best_job = search_best_agent_count(forecast_job("complete", 3, 1024**2)).forecast.job
    assert best_job.agents == 1024
    assert best_job.samples_per_agent == 3 * 1024


@pytest.mark.parametrize("topology", ["ring", "torus", "expander", "geometric", "hypercube"])
def test_search_pruning_preserves_optimum(topology, monkeypatch):
    monkeypatch.setattr(speedup_forecast, "MAX_SEARCH_AGENT_COUNT", 320)
    requested = forecast_job(topology, 8, 4_000, tau=5)
    pruned_result = search_best_agent_count(requested)
    monkeypatch.setattr(speedup_forecast, "MAX_UNPRUNED_AGENT_COUNT", 320)
    assert search_best_agent_count(requested).forecast == pruned_result.forecast


def test_search_continues_past_first_local_maximum_of_expander(monkeypatch):
    monkeypatch.setattr(speedup_forecast, "MAX_SEARCH_AGENT_COUNT", 640)
    requested = forecast_job("expander", 8, 12_500)
    assert forecast_job("expander", 20, 5_000).speedup < requested.speedup
    assert search_best_agent_count(requested).forecast.job.agents > 256
