"""Evaluation of a saved model on labelled rows, in one process or with each rank's rows staying on that rank."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dgd_mpi.config.data import ParseSettings
from dgd_mpi.config.privacy import PrivacySettings
from dgd_mpi.config.runtime import RunSettings
from dgd_mpi.data.shards import Shard, create_dataset
from dgd_mpi.errors import InputError
from dgd_mpi.evaluation.metrics import DEFAULT_INTERVAL_LEVEL, compute_metrics
from dgd_mpi.evaluation.scored_shard import ScoredShard
from dgd_mpi.graphs.gossip import gossip_matrix
from dgd_mpi.loading.labelled_table import LabelledTable, format_rare_class_notes
from dgd_mpi.loading.loader import expand_glob, resolve_site_paths
from dgd_mpi.models.model import Model, load
from dgd_mpi.network.base import Network
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.preprocessing.drift import DriftReport
from dgd_mpi.preprocessing.site_names import match_site_names
from dgd_mpi.privacy.policy import PrivacyPolicy
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.schema.scores import EvaluationReport, Scores
from dgd_mpi.training.disclosure import WithholdingReason, find_withholding_reason, withhold_site_scores
from dgd_mpi.training.hooks import discard_message

if TYPE_CHECKING:
    from dgd_mpi.network.mpi.world import World

MAX_SITES_PER_PROCESS = 2048


@dataclass(frozen=True, eq=False)
class EvaluationRequest:
    """The arguments of the evaluate command. Fields that are not listed are its flags of the same name.

    Attributes:
        model: A model, or the path of a model file or an output directory.
        data: A path or a glob pattern, a data frame that includes the targets, a tuple (inputs, targets[, weights]),
            or a dictionary with one of these for each site.
    """

    model: Model | str | os.PathLike[str]
    data: Any
    level: float | None = None
    site: str | None = None
    site_column: str | None = None
    weight_column: str | None = None
    group_column: str | None = None
    topology: str | None = None
    privacy: str | None = None
    keep_value: Sequence[float] | float | None = None
    parse_settings: ParseSettings = field(default_factory=ParseSettings)

    @property
    def data_path(self) -> str | None:
        """`data` as a string, if it is a path or a pattern."""
        return os.fspath(self.data) if isinstance(self.data, str | os.PathLike) else None

    def load_model(self) -> Model:
        """Return the model, and read it first if it is a path."""
        if isinstance(self.model, str | os.PathLike):
            return load(self.model)
        if not isinstance(self.model, Model):
            raise InputError("There is no model to score. Give a run, a model, a fitted estimator or a path.")
        return self.model


class _EvaluationReader:
    """Reads and encodes the tables of this process, and collects warnings about them."""

    def __init__(
        self, model: Model, request: EvaluationRequest, is_private: bool = False, policy: PrivacyPolicy | None = None
    ) -> None:
        keep_values = np.ravel(() if request.keep_value is None else request.keep_value).astype(float)
        self._encoding = replace(model.encoding, keep_values=[*(model.encoding.keep_values or ()), *keep_values])
        self._request = request
        self._needs_nonnegative_targets = model.loss.link == "log"
        self._is_private = is_private
        self._policy = policy
        self._drift_report = DriftReport(model.encoding, model.importances)
        self._unknown_site_names: list[str] = []
        self._dropped_row_count = 0

    def _read_table(self, table_name: str | None, data: Any, site_column: str | None = None) -> LabelledTable:
        request = self._request
        labelled_table = LabelledTable.from_data(
            self._encoding,
            data,
            weight_column=request.weight_column,
            group_column=request.group_column,
            site_column=site_column,
            site=request.site,
            table_name=table_name,
            needs_nonnegative_targets=self._needs_nonnegative_targets,
            needs_subject_column=self._is_private,
            parse_settings=request.parse_settings,
            policy=self._policy,
        )
        if site_feature := labelled_table.encoding.site_feature:
            bound_site_index = labelled_table.encoding.bound_site_index
            has_no_site = bound_site_index is None and site_feature.name not in labelled_table.table.columns
            if has_no_site or bound_site_index == -1:
                self._unknown_site_names.append(request.site or table_name or "The data")
        self._dropped_row_count += labelled_table.dropped_row_count
        return labelled_table

    def resolve_site_names(self, table_names: list[str]) -> list[str]:
        """Return the model's site that each of `table_names` matches, or that name itself if it matches none.

        The files of a pattern with {rank} match the model's sites by position.
        """
        site_feature, site_names = self._encoding.site_feature, self._encoding.site_names
        has_rank_pattern = "{rank}" in (self._request.data_path or "")
        if has_rank_pattern and site_feature and site_feature.uses_file_names and len(table_names) == len(site_names):
            return site_names
        matched_names = match_site_names(table_names, site_names)
        return [site_name or table_name for table_name, site_name in zip(table_names, matched_names, strict=True)]

    def read_site_shard(self, site_name: str, data: Any) -> Shard:
        """Read `data` as the rows of the site `site_name`."""
        return self._read_table(site_name, data).to_shard(observer=self._drift_report)

    def read_shards_by_site(self, data: Any) -> dict[str, Shard]:
        """Read the single table `data`, and partition it by its site column, if it has one."""
        labelled_table = self._read_table(self._request.data_path, data, self._request.site_column)
        return labelled_table.to_site_shards(self._drift_report)

    def collect_warnings(self) -> list[str]:
        """Return the warnings about all tables read so far."""
        messages = self._drift_report.format_warnings() + format_rare_class_notes(self._dropped_row_count)
        if self._unknown_site_names:
            messages.append(
                f"{self._unknown_site_names[0]} names none of the model's sites, such as "
                f"{self._encoding.site_names[0]}. Rows without a known site are predicted by the shared model; "
                "use --site to name one."
            )
        return messages


def _resolve_interval_level(model: Model, requested_level: float | None, warn: Callable[[str], None]) -> float | None:
    if requested_level is None:
        return DEFAULT_INTERVAL_LEVEL if model.interval_models else None
    if message := model.validate_interval_level(requested_level):
        warn(message)
    return requested_level


def _warn_of_privacy_budget(model: Model, warn: Callable[[str], None]) -> None:
    if model.privacy_budget:
        warn("These scores have no noise, and are outside the model's privacy budget. They can reveal the scored rows.")


def _index_paths_by_name(paths: list[str]) -> dict[str, str]:
    """Return `paths` by their names relative to their common directory."""
    common_directory = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    return {os.path.relpath(path, common_directory): path for path in paths}


def _expand_rank_pattern(pattern: str) -> list[str]:
    """Return the path of `pattern` for rank 0, and those of the following ranks up to the first missing file."""
    paths = [pattern.replace("{rank}", "0")]
    while os.path.exists(next_path := pattern.replace("{rank}", str(len(paths)))):
        paths.append(next_path)
    return paths


def _is_table(value: Any) -> bool:
    """Return whether `value` is a table and not a column. A dictionary of columns is itself one table."""
    is_array_tuple = isinstance(value, tuple) and len(value) in (2, 3) and hasattr(value[0], "__len__")
    return is_array_tuple or isinstance(value, str | os.PathLike | Mapping) or hasattr(value, "columns")


def _resolve_site_tables(request: EvaluationRequest) -> Mapping[str, Any] | None:
    """Return the table of each site by name, or None if the request has a single table."""
    if (path := request.data_path) is not None:
        paths = _expand_rank_pattern(path) if "{rank}" in path else expand_glob(path)
        return None if paths == [path] else _index_paths_by_name(paths)
    if isinstance(request.data, Mapping) and all(map(_is_table, request.data.values())):
        return {str(name): table for name, table in request.data.items()}
    return None


def _resolve_local_table(request: EvaluationRequest, network: Network) -> tuple[list[str], Any]:
    """Return the table names of all ranks, and this rank's table. Collective."""
    (agent,) = network.agents
    if request.data_path is None:
        return network.aggregator.allgather(Purpose.HEADERS, [request.site or f"agent {agent}"]), request.data
    paths = resolve_site_paths(request.data_path, network)
    if len(paths) == 1:
        raise InputError(
            f"{request.data_path} is one table, which one process scores. Omit the launcher, or give a quoted pattern "
            "with a file for each rank, such as 'test/*.csv' or 'test-{rank}.csv'."
        )
    return list(_index_paths_by_name(paths)), paths[agent]


def _validate_no_site_column(request: EvaluationRequest) -> None:
    if request.site_column:
        raise InputError("--site-column partitions one table, but each site has its own table here. Omit it.")


def _validate_consistent_weights(shards: Sequence[Shard], network: Network) -> None:
    weighted_count = network.aggregator.allreduce_sum(Purpose.COUNTS, (shard.weights is not None for shard in shards))
    if 0 < weighted_count < network.size:
        raise InputError("Only some sites' tables have the weight column. Add it to all of them, or to none.")


def _evaluate_shards(
    model: Model, shards: Sequence[Shard], interval_level: float | None, is_private: bool, network: Network
) -> tuple[Scores, list[Scores | None]]:
    scored_shards = [ScoredShard(shard, model.scores(shard.inputs)) for shard in shards]
    overall_scores, site_scores = compute_metrics(model, scored_shards, network, interval_level, is_private)
    if overall_scores is None:
        raise InputError("No row has both a target and a weight above 0, so there is nothing to score.")
    return overall_scores, site_scores


def evaluate_locally(request: EvaluationRequest, warn: Callable[[str], None]) -> dict[str, Any]:
    """Evaluate `request` in this process, and return the stored form of an `EvaluationReport`.

    The process can read every row, so no score is withheld. `warn` receives each warning.
    """
    model = request.load_model()
    interval_level = _resolve_interval_level(model, request.level, warn)
    _warn_of_privacy_budget(model, warn)
    reader = _EvaluationReader(model, request)
    if tables := _resolve_site_tables(request):
        _validate_no_site_column(request)
        site_shards = map(reader.read_site_shard, reader.resolve_site_names(list(tables)), tables.values())
        shards_by_name = dict(zip(tables, site_shards, strict=True))
    else:
        shards_by_name = reader.read_shards_by_site(request.data)
    shards = list(shards_by_name.values())
    if len(shards) > MAX_SITES_PER_PROCESS:
        raise InputError(
            f"The rows are at {len(shards):,} sites, over the limit of {MAX_SITES_PER_PROCESS:,}. "
            "Give a coarser --site-column."
        )
    for message in reader.collect_warnings():
        warn(message)
    network = Simulator(gossip_matrix("star", len(shards)))
    _validate_consistent_weights(shards, network)
    overall_scores, site_scores = _evaluate_shards(model, shards, interval_level, False, network)
    scores_by_name = dict(zip(shards_by_name, site_scores, strict=True))
    return EvaluationReport(overall=overall_scores, site_scores=scores_by_name).to_dict()


def evaluate_distributed(request: EvaluationRequest, world: "World", warn: Callable[[str], None]) -> dict[str, Any]:
    """Evaluate `request` with one table on each rank of `world`, and return the stored form of an `EvaluationReport`.

    Collective. The root broadcasts its model, and only the root receives the scores by site. `warn` receives each
    warning of this rank.

    Raises:
        InputError: A table is invalid, or the overall scores would have to be withheld.
    """
    if world.size == 1:
        return evaluate_locally(request, warn)
    flags = {"--level": request.level, "--site-column": request.site_column, "--privacy": request.privacy}
    world.validate_consistent_settings(flags | {"files": request.data_path is not None})
    policy = PrivacyPolicy.from_level(PrivacySettings(privacy=request.privacy or "secure").privacy)
    _validate_no_site_column(request)
    network = world.create_network(
        lambda agent_count: gossip_matrix(request.topology, agent_count), RunSettings().stall_timeout, policy=policy
    )
    model = Model.from_archive(*network.run_on_root(lambda: request.load_model().to_archive()))
    interval_level = _resolve_interval_level(model, request.level, warn if network.is_root else discard_message)
    _warn_of_privacy_budget(model, warn if network.is_root else discard_message)
    reader = _EvaluationReader(model, request, is_private=policy.is_enabled, policy=policy)
    table_names, local_table = _resolve_local_table(request, network)
    shard = network.run_with_error_propagation(
        lambda: reader.read_site_shard(reader.resolve_site_names(table_names)[world.rank], local_table)
    )
    for message in reader.collect_warnings():
        warn(f"{table_names[world.rank]}: {message}")

    dataset = create_dataset([shard], True, network)
    _validate_consistent_weights(dataset.shards, network)
    if reason := find_withholding_reason(dataset, network):
        remedy = " Cap the weights." if reason is WithholdingReason.DOMINANT_SUBJECTS else ""
        raise InputError(reason.format_message("rows", network) + remedy)
    if not dataset.row_counts[world.rank]:
        warn(
            f"{table_names[world.rank]} is excluded: it has fewer than {policy.format_min_count()}, "
            "and the other sites have too few to conceal them in the sums."
        )
    overall_scores, local_scores = _evaluate_shards(model, dataset.shards, interval_level, policy.is_enabled, network)
    site_scores = network.aggregator.gather(Purpose.ERRORS, withhold_site_scores(local_scores, dataset, network))
    scores_by_name = dict(zip(table_names, site_scores or [None] * network.size, strict=True))
    return EvaluationReport(overall=overall_scores, site_scores=scores_by_name).to_dict()
