"""A training job from its settings to a finished run, under MPI or in the simulator."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dgd_mpi.backend import use_backend
from dgd_mpi.config.settings import Settings
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import allgather_host_info, compute_max_ranks_per_core
from dgd_mpi.pipeline.devices import select_backend
from dgd_mpi.pipeline.divergence import report_divergence
from dgd_mpi.pipeline.private_job import reject_non_private_resume, run_private_job
from dgd_mpi.pipeline.problem import InputArrays, load_problem
from dgd_mpi.pipeline.run_builder import build_run
from dgd_mpi.pipeline.scenario_training import fit_model
from dgd_mpi.pipeline.startup import create_network, lock_output_directory
from dgd_mpi.reporting.run import Run
from dgd_mpi.reporting.summary.method import format_run_header
from dgd_mpi.training.checkpoint_migration import CheckpointMigrationError
from dgd_mpi.training.hooks import Hooks, discard_message

if TYPE_CHECKING:
    from dgd_mpi.network.mpi.world import World


def _train_and_evaluate(settings: Settings, network: Network, arrays: InputArrays | None, hooks: Hooks) -> Run:
    is_simulated = bool(settings.network.simulate)
    with network.timer.measure_phase("reading"):
        hosts = allgather_host_info(network)
        network.has_dedicated_core = not is_simulated and compute_max_ranks_per_core(hosts) <= 1
        backend = select_backend(settings.run.device, network, hosts)
    if settings.privacy.epsilon is not None:
        return run_private_job(settings, network, hosts, arrays, hooks)
    reject_non_private_resume(settings, network)
    with network.timer.measure_phase("reading"):
        problem = load_problem(settings, network, hosts, arrays)
    settings = problem.resolve_settings(settings)
    row_counts = problem.site_data.dataset.row_counts
    hooks.log(format_run_header(row_counts, network.matrix, is_simulated, bool(problem.synthetic)))
    for message in problem.site_data.log_messages:
        hooks.log(message)
    with use_backend(backend):
        job_result = fit_model(problem, settings, network, hosts, hooks)
        return build_run(job_result, problem, settings, network, hosts)


def _resume_or_restart(settings: Settings, network: Network, arrays: InputArrays | None, hooks: Hooks) -> Run:
    try:
        return _train_and_evaluate(settings, network, arrays, hooks)
    except CheckpointMigrationError as error:
        hooks.log(f"The checkpoint in {settings.run.out} is from format 2, and {error}; restarting the training")
    return _train_and_evaluate(settings.replace_values(resume=False), network, arrays, hooks)


def run_job(
    settings: Settings,
    world: "World | None",
    hooks: Hooks,
    arrays: InputArrays | None = None,
    always_save: bool = False,
) -> Run:
    """Load the data, train and evaluate a model, save the run and log its summary. Collective.

    Args:
        settings: The run's settings.
        world: The MPI ranks, or None to simulate the agents in this process.
        hooks: The caller's log function, observer and stop request. Only the root logs.
        arrays: The rows, if the caller has them in memory. Otherwise they come from --data, or are synthetic.
        always_save: Whether to save the run in a new directory if --out is not set.

    Raises:
        InputError: The settings or the data are invalid.
        DivergenceError: The iterates diverged.
        InterruptedRunError: The run stopped on request, or at the end of its wall time.
    """
    network = create_network(settings, world, is_synthetic=arrays is None and settings.table.data is None)
    if settings.run.quiet or not network.is_root:
        hooks = replace(hooks, log=discard_message)
    with ExitStack() as exit_stack:
        if settings.run.out or always_save:
            output_directory = exit_stack.enter_context(lock_output_directory(settings.run, network))
            settings = settings.replace_values(out=output_directory)
            if world:
                world.log_directory = output_directory
        with report_divergence(settings, network):
            run = _resume_or_restart(settings, network, arrays, hooks)
        if settings.run.out and network.is_root:
            run.write_files(Path(settings.run.out), settings.run.save_iterates)
        hooks.log("\n" + run.summary())
    return run
