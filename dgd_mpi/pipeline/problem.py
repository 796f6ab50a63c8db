"""Loading the learning problem: each agent's rows from files, from arrays or from the synthetic distribution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dgd_mpi.config.settings import Settings
from dgd_mpi.data.shards import ShardedDataset
from dgd_mpi.data.synthetic import DEFAULT_SAMPLES_PER_AGENT, Synthetic
from dgd_mpi.errors import InputError
from dgd_mpi.io.table_schema import TableSchema, parse_table_schema, read_schema_text
from dgd_mpi.loading.loader import Loader
from dgd_mpi.loading.site_data import SiteData, encode_sites
from dgd_mpi.loading.test_set import read_test_set
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import HostInfo
from dgd_mpi.network.memory import validate_available_memory
from dgd_mpi.pipeline.settings_validation import validate_settings
from dgd_mpi.training.checkpoint_migration import read_migrated_encoding

BYTES_PER_SYNTHETIC_VALUE = 17  # the estimated peak memory for each entry of the input matrix


class InputArrays(NamedTuple):
    """Rows that the caller holds in memory. Each field has one entry for each local agent."""

    inputs: Sequence[Any]
    targets: Sequence[Any]
    weights: Sequence[Any] | None = None
    site_names: Sequence[str] | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """The data of a run.

    Attributes:
        site_data: The encoded rows for training and validation.
        synthetic: Their distribution, if they are synthetic.
        test_set: The rows of --test.
        is_test_per_site: Whether each agent has the test rows of its own site. Otherwise agent 0 has all of them.
        test_notes: Notes on the test rows, for the summary.
    """

    site_data: SiteData
    synthetic: Synthetic | None = None
    test_set: ShardedDataset | None = None
    is_test_per_site: bool = False
    test_notes: Sequence[str] = ()

    def resolve_settings(self, settings: Settings) -> Settings:
        """Return `settings` with the values that the data implies: --plain if it is synthetic, and the default loss."""
        if self.synthetic:
            settings = settings.replace_values(plain=True)
        if settings.find_set_flag("loss"):
            return settings
        if self.site_data.encoding.classes is None:
            return settings.replace_values(loss="squared")
        settings = settings.replace_values(loss="logistic")
        try:
            validate_settings(settings, is_synthetic=False)
        except InputError as error:
            raise InputError(f"the target holds strings, so the loss is logistic, and {error}") from None
        return settings


def _create_synthetic_distribution(settings: Settings) -> Synthetic:
    requested, default = settings.synthetic, Synthetic()
    return Synthetic(
        dimension=default.dimension if settings.features.n_features is None else settings.features.n_features,
        source=default.source if requested.source is None else requested.source,
        capacity=default.capacity if requested.capacity is None else requested.capacity,
        noise=default.noise if requested.noise is None else requested.noise,
    )


def _generate_synthetic_problem(
    settings: Settings, network: Network, hosts: Sequence[HostInfo], pooled_agent_count: int
) -> Problem:
    synthetic = _create_synthetic_distribution(settings)
    row_count = settings.synthetic.samples_per_agent or DEFAULT_SAMPLES_PER_AGENT
    byte_count = BYTES_PER_SYNTHETIC_VALUE * pooled_agent_count * row_count * synthetic.dimension
    advice = "Lower --samples-per-agent or --n-features, or use more hosts"
    validate_available_memory([byte_count] * network.size, hosts, "the synthetic rows", advice)
    agents = network.agents if pooled_agent_count == 1 else range(pooled_agent_count)
    samples = (synthetic.sample_rows(row_count, settings.run.seed, agent) for agent in agents)
    inputs, targets = zip(*samples, strict=True)
    if pooled_agent_count > 1:
        inputs, targets = (np.concatenate(inputs),), (np.concatenate(targets),)
    table_settings = replace(settings.table, plain=True)
    loader = Loader(table_settings, settings.hold_out, network)
    return Problem(encode_sites(loader.load_arrays(inputs, targets), table_settings, network), synthetic)


def create_loader(settings: Settings, network: Network) -> Loader:
    """Return the loader that `settings` describe. Only the root reads the file of --schema. Collective."""
    schema = TableSchema()
    if setting_value := settings.table.schema:
        schema = parse_table_schema(network.run_on_root(lambda: read_schema_text(setting_value)), setting_value)
    table_settings = replace(settings.table, missing=settings.table.missing + schema.missing_values)
    is_classification, may_classify = settings.objective.is_classification, not settings.find_set_flag("loss")
    return Loader(
        table_settings, settings.hold_out, network, is_classification, settings.run.seed, may_classify, schema
    )


def load_problem(
    settings: Settings,
    network: Network,
    hosts: Sequence[HostInfo],
    arrays: InputArrays | None,
    pooled_agent_count: int = 1,
) -> Problem:
    """Read and encode the rows of the local agents. Collective.

    Args:
        settings: The run's settings.
        network: The agents.
        hosts: The host of each agent, for memory checks.
        arrays: The rows, if the caller has them in memory. Otherwise they come from --data, or are synthetic.
        pooled_agent_count: Gives the only agent of `network` the synthetic rows of this many agents.
    """
    loader = create_loader(settings, network)
    if settings.run.resume:
        output_directory = Path(settings.run.out or ".")
        loader = replace(
            loader, migrated_encoding=network.run_on_root(lambda: read_migrated_encoding(output_directory))
        )
    table_settings, objective = loader.settings, settings.objective
    if arrays is not None:
        site_data = encode_sites(loader.load_arrays(*arrays), table_settings, network, loader.migrated_encoding)
    elif table_settings.data is not None:
        site_data = encode_sites(
            loader.load_files(table_settings.data), table_settings, network, loader.migrated_encoding
        )
    else:
        return _generate_synthetic_problem(settings, network, hosts, pooled_agent_count)
    if table_settings.test is None:
        return Problem(site_data)
    # The test file is read now, so that an invalid one is rejected before training.
    test_set, is_test_per_site, notes = read_test_set(table_settings.test, site_data, objective.has_log_link, network)
    return Problem(site_data, test_set=test_set, is_test_per_site=is_test_per_site, test_notes=notes)
