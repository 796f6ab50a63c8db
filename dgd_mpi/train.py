"""The train command, which runs on MPI ranks or, with --simulate N, in the simulator."""

import signal
import sys
from collections.abc import Sequence

from dgd_mpi.cli.flags import build_settings, build_train_parser
from dgd_mpi.cli.runner import log, run_command, translate_memory_error
from dgd_mpi.comm.launcher import detect_launcher, validate_world_size
from dgd_mpi.config.settings import Settings
from dgd_mpi.errors import InputError
from dgd_mpi.training.hooks import Hooks


def _install_sigusr1_handler(hooks: Hooks) -> None:
    """Make SIGUSR1 request a checkpoint and an orderly exit."""

    def request_stop(*_: object) -> None:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # a second signal must not kill a rank that is shutting down
        hooks.stop_event.set()

    signal.signal(signal.SIGUSR1, request_stop)


def _train_with_mpi(settings: Settings | InputError, hooks: Hooks) -> None:
    """Train on the launched ranks. If `settings` is an error, raise it inside the world, so that one rank prints it."""
    from dgd_mpi.network.mpi.world import open_command_world

    _install_sigusr1_handler(hooks)  # reinstall: initialising MPI may have replaced the handler
    with open_command_world() as world, translate_memory_error():
        if isinstance(settings, InputError):
            raise settings
        from dgd_mpi.pipeline.train import run_job

        run_job(settings, world, hooks, always_save=True)


def _run_train(argv: Sequence[str] | None) -> None:
    hooks = Hooks(log)
    _install_sigusr1_handler(hooks)
    try:
        settings = build_settings(build_train_parser().parse_args(argv))
    except InputError as error:
        if detect_launcher() is None:
            raise
        return _train_with_mpi(error, hooks)
    if not settings.network.simulate:
        return _train_with_mpi(settings, hooks)
    validate_world_size(1, "--simulate runs all agents in one process; omit either the launcher or --simulate")
    from dgd_mpi.pipeline.train import run_job

    run_job(settings, None, hooks, always_save=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the train command with the arguments `argv` (default: `sys.argv[1:]`), and return the exit status."""
    return run_command(lambda: _run_train(argv))


if __name__ == "__main__":
    sys.exit(main())
