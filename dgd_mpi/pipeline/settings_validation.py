"""Validation of combinations of settings. Each setting's own range is checked in `dgd_mpi.config`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from dgd_mpi.config.algorithm import GossipSettings, NetworkSettings
from dgd_mpi.config.model import FeatureSettings, ObjectiveSettings
from dgd_mpi.config.options import format_flag
from dgd_mpi.config.settings import GOSSIP_OPTIONS, Settings
from dgd_mpi.errors import InputError
from dgd_mpi.graphs import DIRECTED_TOPOLOGIES, TOPOLOGIES
from dgd_mpi.graphs.matrix import GossipMatrix
from dgd_mpi.methods import METHODS

# A check yields a message for each violated constraint. Only the first message is reported.
Violations = Iterator[str]

TABLE_ONLY_OPTIONS = (
    "target",
    "drop",
    "schema",
    "missing",
    "keep_value",
    "decimal",
    "date_order",
    "categorical",
    "site_column",
    "weight_column",
    "deal",
    "test",
)
# Beside the options of the features, the method and the gossip.
NON_PRIVATE_OPTIONS = (
    "device",
    *("privacy", "model", "plain", "source", "whole_job", "save_iterates", "straggler"),
    *("ridge", "batch_size", "gradient", "weight_column", "categorical", "keep_value", "deal", "time_column"),
)


def _check_privacy_settings(settings: Settings, is_synthetic: bool) -> Violations:
    if settings.privacy.epsilon is None:
        if settings.find_set_flag("delta"):
            yield "--delta needs --epsilon"
        return
    if is_synthetic:
        yield "--epsilon needs --data; without it the run is the paper's synthetic problem"
    if settings.table.schema is None:
        yield "--epsilon needs --schema, since bounds and categories that come from the rows would reveal them"
    options = (*NON_PRIVATE_OPTIONS, *settings.features.get_options(), *settings.method.get_options(), *GOSSIP_OPTIONS)
    if flag := settings.find_set_flag(*options):
        yield f"--epsilon trains a fixed model, so it cannot be combined with {flag}"
    if settings.find_set_flag("site_column"):
        yield "--epsilon cannot be combined with --site-column; omit it, and declare or --drop the column"
    if settings.objective.loss not in ("auto", "squared", "logistic"):
        yield f"--epsilon supports the squared and the logistic loss, not --loss {settings.objective.loss}"
    if settings.hold_out.hold_out not in ("auto", "group" if settings.hold_out.group_column else "random"):
        yield f"--epsilon holds out random rows, or whole groups; omit --hold-out {settings.hold_out.kind}"


def _check_data_settings(settings: Settings, is_synthetic: bool) -> Violations:
    if is_synthetic:
        if flag := settings.find_set_flag(*TABLE_ONLY_OPTIONS):
            yield f"{flag} needs --data; without it the run is the paper's synthetic problem"
        if settings.objective.is_classification:
            yield "--loss logistic needs class labels, and the synthetic problem has none"
    else:
        if flag := settings.find_set_flag("samples_per_agent", "noise"):
            yield f"{flag} describes the synthetic problem, so it cannot be combined with --data"
        if (settings.synthetic.source is None) != (settings.synthetic.capacity is None):
            yield "Theorem 1's tuning needs both --source and --capacity"
        if settings.synthetic.source and settings.features.whitening:
            yield "--whitening does not apply with --source: Theorem 1 assumes the kernel's unwhitened features"
    hold_out = settings.hold_out
    flag = settings.find_set_flag(*hold_out.get_options(), "whitening")
    if flag and (settings.table.plain or is_synthetic):
        yield f"{flag} does not apply to --plain or to the synthetic problem"
    if settings.objective.is_classification and len(settings.table.target) > 1:
        yield f"--loss logistic takes one column of labels, but --target names {len(settings.table.target)} columns"
    if hold_out.time_column and hold_out.kind != "time":
        yield f"--time-column cannot be combined with --hold-out {hold_out.kind}"
    if settings.run.resume and not settings.run.out:
        yield "--resume needs --out, the output directory of the run to continue"


def _check_whole_job_settings(settings: Settings, is_synthetic: bool) -> Violations:
    if not settings.timing.whole_job:
        return
    if settings.network.simulate:
        yield "--whole-job compares MPI ranks with one process, so it cannot be combined with --simulate"
    if settings.model_type.model not in ("auto", "kernel"):
        yield f"--whole-job times the kernel model, so it cannot be combined with --model {settings.model_type.model}"
    if settings.run.resume:
        yield "--whole-job times a run from its start, so it cannot be combined with --resume"
    data_path = settings.table.data
    is_single_file = data_path and "{rank" not in data_path and not any(wildcard in data_path for wildcard in "*?[")
    if not (is_synthetic or is_single_file):
        yield "--whole-job pools all rows, so it needs one table or the synthetic problem"
    if data_path and not settings.table.test:
        yield "--whole-job needs --test, to evaluate both runs on the same rows"


def _check_feature_settings(features: FeatureSettings, is_synthetic: bool) -> Violations:
    if features.features == "linear" and features.kernel not in (None, "linear"):
        yield f"--features linear has no {features.kernel} kernel"
    if features.resolve_feature_kind(is_synthetic) == "linear":
        if features.gamma:
            yield "--gamma sets a kernel's bandwidth, and a linear model has none"
        if features.n_features and not is_synthetic:
            yield "linear features are the input columns, so --n-features does not apply; omit it"
    if features.features == "fourier" and features.kernel in ("polynomial", "linear"):
        yield f"--features fourier needs a kernel that depends only on distance, unlike --kernel {features.kernel}"


def _check_objective_settings(objective: ObjectiveSettings) -> Violations:
    if objective.huber_delta and objective.loss != "huber":
        yield "--huber-delta needs --loss huber"
    if objective.tweedie_power and objective.loss != "tweedie":
        yield "--tweedie-power needs --loss tweedie"
    if objective.gradient == "gram" and (flag := objective.find_gram_incompatible_flag()):
        yield f"{flag} needs gradients from rows, so it cannot be combined with --gradient gram"


def _check_device_settings(settings: Settings) -> Violations:
    if settings.run.device != "cpu" and settings.objective.gradient in ("rows", "gram"):
        yield f"--device {settings.run.device} recomputes the features; omit --gradient {settings.objective.gradient}"


def _check_gossip_settings(gossip: GossipSettings, network: NetworkSettings) -> Violations:
    protocol = gossip.gossip
    graph_options = ("weights",) if network.topology == "exponential" else ("topology", "weights")
    if protocol == "exponential" and (graph_flag := network.find_set_flag(*graph_options)):
        yield f"--gossip exponential defines its own graph; omit {graph_flag}"
    fixed_matrix_flag = gossip.find_set_flag("compress", "staleness")
    failure_flag = gossip.find_set_flag("link_failure", "sit_out")
    if protocol != "fixed" and fixed_matrix_flag:
        yield f"{fixed_matrix_flag} needs the fixed matrix P, so it cannot be combined with --gossip {protocol}"
    if protocol in ("chebyshev", "exponential") and failure_flag:
        yield f"--gossip {protocol} needs all of its exchanges, so it cannot be combined with {failure_flag}"
    if fixed_matrix_flag and failure_flag:
        yield f"{fixed_matrix_flag} needs every message to be delivered, so it cannot be combined with {failure_flag}"
    if gossip.staleness and (mixing_flag := replace(gossip, staleness=0).find_custom_mixing_flag()):
        yield f"--staleness needs one unmodified exchange per iteration; omit {mixing_flag}"
    if gossip.find_set_flag("top_fraction") and gossip.compress != "top-k":
        yield "--top-fraction needs --compress top-k"


def _check_graph_sequence_settings(gossip: GossipSettings, network: NetworkSettings) -> Violations:
    is_sequence = gossip.gossip == "sequence"
    is_built_in_topology = network.topology in TOPOLOGIES
    if is_sequence and (is_built_in_topology or not network.topology):
        yield "--gossip sequence needs --topology FILE, with a step and two agents on each line"
    if gossip.directed and is_built_in_topology and network.topology not in DIRECTED_TOPOLOGIES:
        choices = " or ".join(DIRECTED_TOPOLOGIES)
        yield f"--topology {network.topology} is undirected; with --directed, give an edge list, {choices}"
    if (gossip.directed or is_sequence) and network.find_set_flag("weights"):
        yield f"{'--directed' if gossip.directed else '--gossip sequence'} sets its own weights; omit --weights"
    uses_plain_mixing = gossip.gossip in ("fixed", "sequence")
    undirected_flag = gossip.find_custom_mixing_flag() if uses_plain_mixing else f"--gossip {gossip.gossip}"
    if gossip.directed and undirected_flag:
        yield f"{undirected_flag} needs an undirected graph, so it cannot be combined with --directed"


def _check_method_settings(settings: Settings) -> Violations:
    method_settings = settings.method
    if method_settings.momentum and (flag := settings.gossip.find_time_varying_flag()):
        yield f"--momentum is stable only on a fixed matrix, not with {flag}"
    for option_name in method_settings.get_custom_values():
        method_names = [name for name, method in METHODS.items() if method.has_flag(option_name)]
        if method_settings.method not in method_names:
            yield f"{format_flag(option_name)} needs --method {' or '.join(method_names)}"
    if method_settings.method in METHODS:
        yield from _check_method_requirements(settings)
    elif method_settings.method != "auto":
        yield f"there is no method {method_settings.method!r}; choose from auto, {', '.join(METHODS)}"


def _check_method_requirements(settings: Settings) -> Violations:
    """Check the other settings against the properties that the selected method declares."""
    method_settings, gossip = settings.method, settings.gossip
    method, method_flag = METHODS[method_settings.method], f"--method {method_settings.method}"
    if not method.gossips and (flag := gossip.find_set_flag(*GOSSIP_OPTIONS)):
        yield f"{method_flag} does not gossip, so {flag} does not apply"
    if gossip.directed and not method.takes_directed:
        choices = ", ".join(name for name, candidate in METHODS.items() if candidate.takes_directed)
        yield f"{method_flag} needs an undirected graph; with --directed, choose from {choices}"
    if method.uses_links and (flag := gossip.find_custom_mixing_flag()):
        yield f"{method_flag} makes one unmodified exchange per iteration, so it cannot be combined with {flag}"
    if method.needs_fixed_matrix and (flag := gossip.find_time_varying_flag()):
        yield (
            f"{method_flag} needs the same matrix and current iterates in every iteration, so it cannot be combined "
            f"with {flag}; use --method dgd or --method gradient-tracking"
        )
    if method.needs_quadratic and (flag := settings.objective.find_gram_incompatible_flag()):
        advice = "; --method accelerated also sends only masked sums" if method.totals_only else ""
        yield f"{method_flag} needs the squared loss on all rows, not {flag}{advice}"
    if method.needs_gram and settings.objective.gradient == "rows":
        yield f"{method_flag} factorises the Gram matrix; omit --gradient rows"
    if method.needs_gram and method_settings.step_decay:
        yield f"{method_flag} factorises once for one step size, so --step-decay does not apply"
    if method_settings.momentum and not method.takes_momentum:
        yield f"{method_flag} takes no --momentum"
    if not method.takes_step and (flag := method_settings.find_set_flag("step_size", "step_decay")):
        yield f"{method_flag} computes its own step sizes, so {flag} does not apply"


def validate_settings(settings: Settings, is_synthetic: bool) -> None:
    """Raise InputError for the first invalid combination in `settings`. `is_synthetic` says that there is no data."""
    violations = chain(
        _check_privacy_settings(settings, is_synthetic),
        _check_data_settings(settings, is_synthetic),
        _check_whole_job_settings(settings, is_synthetic),
        _check_feature_settings(settings.features, is_synthetic),
        _check_objective_settings(settings.objective),
        _check_device_settings(settings),
        _check_gossip_settings(settings.gossip, settings.network),
        _check_graph_sequence_settings(settings.gossip, settings.network),
        _check_method_settings(settings),
    )
    if message := next(violations, None):
        raise InputError(message)
    settings.timing.parse_straggler()  # raises InputError for a malformed value


def validate_array_input_settings(settings: Settings) -> None:
    """Raise InputError if `settings` has a flag that applies only to rows from files."""
    if flag := settings.find_set_flag("data", "target"):
        raise InputError(f"{flag} is for files, and the rows were given as arrays; dgd_mpi.run() reads files")
    if flag := settings.find_set_flag("deal", "site_column"):
        raise InputError(f"{flag} partitions a file; partition the arrays, and pass them to dgd_mpi.fit_sites()")


def validate_gossip_matrix_settings(settings: Settings, matrix: GossipMatrix) -> None:
    """Raise InputError if `settings` conflict with the size or the weights of `matrix`."""
    straggler = settings.timing.parse_straggler()
    if straggler and straggler[0] >= matrix.agent_count:
        raise InputError(f"--straggler names rank {straggler[0]}, but the ranks are 0 to {matrix.agent_count - 1}")
    failure_flag = settings.gossip.find_set_flag("link_failure", "sit_out")
    if failure_flag and (matrix.edge_weights < 0).any():
        raise InputError(
            f"--weights {settings.network.weights} gives negative weights on this graph, so the iterates can diverge "
            f"when links are inactive; with {failure_flag}, use --weights metropolis or --weights best-constant"
        )
