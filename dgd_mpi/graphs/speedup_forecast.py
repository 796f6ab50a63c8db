"""Speed-up forecasts from the paper's run-time model, and the `plan` command's searches over sizes and topologies."""

from dataclasses import dataclass, replace

from dgd_mpi.errors import InputError
from dgd_mpi.graphs import DEFAULT_TOPOLOGY, TOPOLOGIES, WEIGHT_RULES
from dgd_mpi.graphs.gossip import gossip_matrix, validate_agent_count_and_seed
from dgd_mpi.theory import runtime
from dgd_mpi.theory.tuning import Tuning, cap_step_size, compute_max_step_size, theorem1

MAX_SEARCH_AGENT_COUNT = 10_000
MAX_EXHAUSTIVE_AGENT_COUNT = 16
MAX_UNPRUNED_AGENT_COUNT = 64
# Pruning assumes that a larger graph of the same topology has at most this many times the gap of a smaller one.
MAX_GAP_GROWTH_FACTOR = 4


@dataclass(frozen=True)
class JobSpec:
    """The parameters of a planned run. The field names are the flags of `plan`, and the keys of its JSON output.

    Attributes:
        agents: The number of agents, n.
        samples_per_agent: The number of rows of each agent, m.
        topology: As for `gossip_matrix`.
        weights: As for `gossip_matrix`.
        source: The source exponent r.
        capacity: The capacity exponent gamma.
        tau: The delay of one exchange, in single-sample gradient evaluations.
        seed: The seed of a random topology.
        staleness: The age of a message in iterations. 0 for synchronous gossip.
    """

    agents: int
    samples_per_agent: float
    topology: str | None
    weights: str
    source: float
    capacity: float
    tau: float
    seed: int
    staleness: int = 0

    def with_agent_count(self, agent_count: int) -> "JobSpec":
        """Return the job with the same total number of rows on `agent_count` agents."""
        return replace(self, agents=agent_count, samples_per_agent=self.agents * self.samples_per_agent / agent_count)


@dataclass(frozen=True)
class SpeedupForecast:
    """The run-time model, evaluated for one job on one graph.

    Attributes:
        job: The planned run.
        topology: The requested topology, with the default resolved.
        graph_name: The graph that the topology gives at this size, such as "complete" for a small expander.
        gap: The spectral gap of P.
        gossip_gap: The effective gap of one iteration, which staleness reduces.
        degree: Deg(P).
    """

    job: JobSpec
    topology: str
    graph_name: str
    gap: float
    gossip_gap: float
    degree: int

    @property
    def tuning(self) -> Tuning:
        """Theorem 1's tuning, with step sizes in units of 1/kappa^2.

        kappa^2 bounds the Lipschitz constant L, so the step size is stable for any data.
        """
        job = self.job
        tuning = theorem1(job.agents, job.samples_per_agent, self.gossip_gap, job.source, job.capacity)
        return cap_step_size(tuning, compute_max_step_size(job.staleness))

    @property
    def iteration_speedup(self) -> float:
        """The speed-up of one iteration over a single machine."""
        return runtime.iteration_speedup(*self._cost_parameters, self.job.staleness)

    @property
    def speedup(self) -> float:
        """The speed-up of the whole job over a single machine."""
        return runtime.speedup(*self._cost_parameters, self.tuning, self.job.staleness)

    def compute_multi_step_speedup(self, uses_chebyshev: bool) -> float:
        """Return the speed-up of gossiping to consensus in each iteration, accelerated if `uses_chebyshev`."""
        return runtime.multi_step_speedup(*self._cost_parameters, self.gap, uses_chebyshev)

    @property
    def _cost_parameters(self) -> tuple[int, float, float, int]:
        return self.job.agents, self.job.samples_per_agent, self.job.tau, self.degree


@dataclass(frozen=True)
class AgentCountSearchResult:
    """The `forecast` with the highest speed-up among the agent counts up to `max_searched_agent_count`."""

    forecast: SpeedupForecast
    max_searched_agent_count: int


def forecast_speedup(job: JobSpec) -> SpeedupForecast:
    """Return the forecast for `job`, or raise `InputError` if its gossip matrix cannot be built."""
    if job.topology == "complete" and job.weights in WEIGHT_RULES:
        # P is (I + 11'/n)/2 for lazy weights and 11'/n for every other rule, so the n^2/2 edges need not be built.
        validate_agent_count_and_seed(job.agents, job.seed)
        gap = 0.5 if job.weights == "lazy" and job.agents > 1 else 1.0
        return SpeedupForecast(job, "complete", "complete", gap, gap / max(job.staleness, 1), job.agents)
    matrix = gossip_matrix(job.topology, job.agents, job.weights, job.seed)
    topology = job.topology or (DEFAULT_TOPOLOGY if job.weights in WEIGHT_RULES else matrix.graph.name)
    gossip_gap = matrix.damped_gap / job.staleness if job.staleness else matrix.gap
    return SpeedupForecast(job, topology, matrix.graph.name, matrix.gap, gossip_gap, matrix.degree)


def rank_topologies(requested: SpeedupForecast) -> tuple[list[SpeedupForecast], dict[str, str]]:
    """Compare the `requested` forecast with every built-in topology of the same size.

    A matrix file fits only one graph, so in that case the built-in topologies use Metropolis weights.

    Returns:
        The forecasts in descending order of speed-up, and the error message of each topology that cannot be built.
    """
    has_matrix_file = requested.job.weights not in WEIGHT_RULES
    weight_rule = "metropolis" if has_matrix_file else requested.job.weights
    forecasts = [requested]
    errors_by_topology = {}
    for topology in TOPOLOGIES:
        if has_matrix_file or topology != requested.topology:
            try:
                forecasts.append(forecast_speedup(replace(requested.job, topology=topology, weights=weight_rule)))
            except InputError as error:
                errors_by_topology[topology] = str(error)
    return sorted(forecasts, key=lambda forecast: -forecast.speedup), errors_by_topology


def search_best_agent_count(requested: SpeedupForecast) -> AgentCountSearchResult | None:
    """Search for the agent count that maximises the speed-up, for the total number of rows of `requested`.

    The speed-up can have several local maxima, as on an expander, so the search does not stop at the first.

    Returns:
        None if the topology or the weights come from a file, which fixes the agent count.
    """
    if requested.topology not in TOPOLOGIES or requested.job.weights not in WEIGHT_RULES:
        return None
    best_forecast = latest_forecast = requested
    max_searched_agent_count = requested.job.agents
    for agent_count in _list_candidate_agent_counts(requested.job):
        job = requested.job.with_agent_count(agent_count)
        if agent_count <= MAX_UNPRUNED_AGENT_COUNT or _can_improve_speedup(best_forecast, job, latest_forecast.gap):
            try:
                latest_forecast = forecast_speedup(job)
            except InputError:  # the topology or the weight rule does not support this size
                continue
            best_forecast = max(best_forecast, latest_forecast, key=lambda forecast: forecast.speedup)
        max_searched_agent_count = max(max_searched_agent_count, agent_count)
    return AgentCountSearchResult(best_forecast, max_searched_agent_count)


def _list_candidate_agent_counts(job: JobSpec) -> list[int]:
    """Return every small count, then four per doubling. These have many factors of 2, so lattices are nearly square."""
    max_count = min(max(MAX_SEARCH_AGENT_COUNT, job.agents), int(job.agents * job.samples_per_agent))
    geometric_counts = {base * 2**exponent for base in (4, 5, 6, 7) for exponent in range(max_count.bit_length())}
    candidate_counts = {*range(1, MAX_EXHAUSTIVE_AGENT_COUNT + 1), *geometric_counts, max_count}
    return sorted(count for count in candidate_counts if count <= max_count)


def _can_improve_speedup(best_forecast: SpeedupForecast, job: JobSpec, smaller_graph_gap: float) -> bool:
    """Return whether an upper bound on the speed-up of `job`, with an optimistic gap and degree 1, exceeds the best."""
    gossip_gap = min(1.0, MAX_GAP_GROWTH_FACTOR * smaller_graph_gap) / max(job.staleness, 1)
    return replace(best_forecast, job=job, gossip_gap=gossip_gap, degree=1).speedup > best_forecast.speedup
