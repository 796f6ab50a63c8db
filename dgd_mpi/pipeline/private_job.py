"""A training job under --epsilon: read, count, train, score and report, with every statistic paid from one budget."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError, InterruptedRunError
from dgd_mpi.evaluation.noisy_scores import NoisyEvaluation, evaluate_with_noise
from dgd_mpi.io.output_directory import CHECKPOINT_FILE, LEDGER_FILE
from dgd_mpi.io.table_schema import TableSchema
from dgd_mpi.loading.declared_data import DeclaredData, DeclaredRows, load_declared_data
from dgd_mpi.models.model import Model
from dgd_mpi.models.private.config import PrivateConfig
from dgd_mpi.models.private.trainer import PrivateTrainer
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import HostInfo
from dgd_mpi.pipeline.private_report import PrivateResult, build_private_report
from dgd_mpi.pipeline.problem import InputArrays, create_loader
from dgd_mpi.privacy.budget import BudgetAccount, BudgetGuard, Contributions, Partition
from dgd_mpi.privacy.purposes import Purpose
from dgd_mpi.privacy.release_ledger import LedgerEntry, ReleaseLedger
from dgd_mpi.profiling.timing_report import summarize_timers
from dgd_mpi.reporting.run import Run
from dgd_mpi.schema.privacy import PrivacyBudget
from dgd_mpi.training.hooks import Hooks

POLL_INTERVAL_TREES = 10


def _load_data(settings: Settings, network: Network, arrays: InputArrays | None) -> DeclaredData:
    # Detecting the decimal mark or the header would let one row change how the others are read.
    loader = create_loader(settings.replace_values(decimal=settings.table.decimal or "."), network)
    header_names = tuple(field.name for field in (loader.schema or TableSchema()).fields)
    loader = replace(loader, header_names=header_names, is_cell_independent=True)
    site_sources = loader.open_arrays(*arrays) if arrays else loader.open_files(settings.table.data or "")
    test_sources = loader.open_files(settings.table.test) if settings.table.test else None
    return load_declared_data(loader, site_sources, test_sources)


def _attach_ledger(guard: BudgetGuard, data: DeclaredData, settings: Settings, network: Network) -> None:
    """Make `guard` replay the ledger in --out, and extend it. Collective."""
    if not settings.run.out:
        return
    directory = Path(settings.run.out)
    ledger = ReleaseLedger(directory / LEDGER_FILE)
    identity = settings.get_result_settings() | {
        "schema": list(map(asdict, [*data.inputs, *data.targets])),
        "test": bool(data.test_rows),
        "agent count": network.size,
    }

    def load_entries() -> list[LedgerEntry]:
        if (directory / CHECKPOINT_FILE).exists():
            raise InputError(f"cannot resume from {directory / CHECKPOINT_FILE}: that run had no --epsilon")
        return ledger.load_entries(identity)

    guard.attach_ledger(ledger, network.run_on_root(load_entries))


def reject_non_private_resume(settings: Settings, network: Network) -> None:
    """Raise InputError if a run without --epsilon would resume a private run, and so delete its ledger. Collective."""
    if not (settings.run.resume and settings.run.out):
        return
    path = Path(settings.run.out) / LEDGER_FILE
    if network.run_on_root(path.exists):
        raise InputError(f"cannot resume from {path}: that run had --epsilon; repeat its flags, or give another --out")


def _create_poll(guard: BudgetGuard, settings: Settings, network: Network, hooks: Hooks) -> Callable[[int, int], None]:
    """Return the trainer's callback, which stops the run on request. The ledger is always up to date."""
    new_tree_count = 0

    def poll_status(tree_index: int, tree_count: int) -> None:
        nonlocal new_tree_count
        new_tree_count += not guard.is_replaying
        if guard.is_replaying or new_tree_count % POLL_INTERVAL_TREES:
            return
        local_status = [
            hooks.stop_event.is_set(),
            network.timer.get_elapsed_seconds() >= (settings.run.wall_time or np.inf),
        ]
        status = network.aggregator.allreduce_max(Purpose.PROGRESS, [local_status] * len(network.agents))
        if status.any():
            cause = "on SIGUSR1" if status[0] else "at the end of its wall time"
            advice = f"; continue with --resume --out {settings.run.out}" if settings.run.out else ""
            raise InterruptedRunError(f"stopped {cause} after {tree_index:,} of {tree_count:,} trees{advice}")

    return poll_status


def _release_unit_counts(
    local_rows: Sequence[DeclaredRows], account: BudgetAccount, network: Network
) -> tuple[float, list[int]]:
    """Return the noisy number of units in all, and at each agent. Collective."""
    contributions = [
        Contributions(
            list(np.outer([0, agent], np.ones(len(rows.targets), int))),
            np.ones((len(rows.targets), 1)),
            rows.unit_sizes,
        )
        for agent, rows in zip(network.agents, local_rows, strict=True)
    ]
    (total, by_agent), _ = account.release_sums("unit counts", 1.0, contributions, [1, network.size])
    # The weights are the inverse variances of the two estimates of the total.
    unit_count = (network.size * total.item() + by_agent.sum()) / (network.size + 1)
    return max(float(unit_count), 0.0), [max(round(count), 0) for count in by_agent[:, 0].tolist()]


def train_with_budget(
    data: DeclaredData, guard: BudgetGuard, settings: Settings, network: Network, hooks: Hooks, config: PrivateConfig
) -> PrivateResult:
    """Make all releases of a run from `data`, through `guard`. Collective.

    Args:
        data: The rows of the local agents.
        guard: The run's budget.
        settings: The seed, the validation fraction and the wall time apply.
        network: The agents.
        hooks: The caller's stop request.
        config: The hyperparameters.
    """
    if data.encoding.classes:
        config = replace(config, noise_shrinkage=config.class_noise_shrinkage)
    shares, seed = config.shares, settings.run.seed
    validation_fraction = (
        config.validation_fraction if settings.hold_out.validation is None else settings.hold_out.validation
    )
    is_validation = [rows.sample_units(validation_fraction, seed) for rows in data.rows]
    # A test row may describe a training unit, so the test scores are charged to every partition.
    test_share = shares.test_scores if data.test_rows else 0.0
    remaining_share = 1 - shares.unit_counts - test_share
    with network.timer.measure_phase("grids"):
        unit_count, unit_counts = _release_unit_counts(
            data.rows, BudgetAccount(guard, Partition.ALL, shares.unit_counts), network
        )
        training_rows = [rows.filter_rows(~row_mask) for rows, row_mask in zip(data.rows, is_validation, strict=True)]
        account = BudgetAccount(guard, Partition.TRAINING, remaining_share)
        trainer = PrivateTrainer(data, training_rows, (1 - validation_fraction) * unit_count, account, seed, config)
        fit = trainer.fit(_create_poll(guard, settings, network, hooks))
    with network.timer.measure_phase("assessment"):
        validation = test = NoisyEvaluation(None, [])
        if validation_fraction:
            validation_rows = list(map(DeclaredRows.filter_rows, data.rows, is_validation))
            account = BudgetAccount(guard, Partition.VALIDATION, remaining_share)
            validation = evaluate_with_noise(fit, validation_rows, account, validation_fraction * unit_count)
        if data.test_rows:
            test = evaluate_with_noise(fit, data.test_rows, BudgetAccount(guard, Partition.ALL, test_share))
    budget = PrivacyBudget(
        epsilon=guard.compute_spent_epsilon(),
        delta=guard.delta,
        max_colluder_count=0 if data.is_shared else guard.max_colluder_count,
    )
    model = replace(
        fit.model,
        interval_models=[validation.interval_models] if validation.interval_models else [],
        privacy_budget=budget,
    )
    return PrivateResult(
        model,
        data.agent_names,
        unit_counts,
        validation_fraction,
        validation.scores,
        test.scores,
        guard.lost_release_count,
        fit.notes,
    )


def run_private_job(
    settings: Settings, network: Network, hosts: Sequence[HostInfo], arrays: InputArrays | None, hooks: Hooks
) -> Run:
    """Train with differential privacy, and return the finished run. Collective.

    Args:
        settings: The run's settings, with --epsilon.
        network: The agents. Their aggregator refuses all statistics from now on, except those that the budget pays for.
        hosts: The host of each agent.
        arrays: The rows, if the caller has them in memory. Otherwise they come from --data.
        hooks: The caller's stop request.
    """
    assert settings.privacy.epsilon is not None
    with network.timer.measure_phase("reading"):
        guard = BudgetGuard(settings.privacy.epsilon, settings.privacy.delta, network.aggregator, network)
        data = _load_data(settings, network, arrays)
        _attach_ledger(guard, data, settings, network)
    settings = settings.replace_values(loss="logistic" if data.encoding.classes else "squared")
    result = train_with_budget(data, guard, settings, network, hooks, PrivateConfig())
    is_simulated = bool(settings.network.simulate)
    reason = "The agents were simulated." if is_simulated else "The model was not trained by gossip."
    timing_report = summarize_timers(settings.timing, network, hosts, is_simulated, reason)
    report = build_private_report(result, settings, network, hosts, timing_report).to_dict() if timing_report else None
    report, archive = network.broadcast((report, result.model.to_archive()))
    assert report is not None
    iterates = np.empty((network.size if network.is_root else len(network.agents), 0))
    rank_timings, trace = (timing_report.rank_phase_rows, timing_report.trace) if timing_report else ([], None)
    return Run(Model.from_archive(*archive), report, [], iterates, rank_timings, trace)
