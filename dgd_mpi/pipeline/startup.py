"""The start of a job: validating the settings, creating the network, and locking the output directory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dgd_mpi.config.runtime import RunSettings
from dgd_mpi.config.settings import Settings
from dgd_mpi.io.output_directory import DirectoryLock
from dgd_mpi.network.base import Network
from dgd_mpi.network.simulator import Simulator
from dgd_mpi.pipeline.graph_factory import create_gossip_matrix
from dgd_mpi.pipeline.settings_validation import validate_settings
from dgd_mpi.privacy.policy import PrivacyPolicy

if TYPE_CHECKING:
    from dgd_mpi.network.mpi.world import World

RANK_LOCAL_OPTIONS = ("data", "test", "out")  # paths may differ between ranks, but all or none must set each


def create_network(settings: Settings, world: "World | None", is_synthetic: bool) -> Network:
    """Validate `settings`, and return the network that they describe. Collective.

    Args:
        settings: The run's settings, which must be equal on all ranks.
        world: The MPI ranks, or None to simulate the agents in this process.
        is_synthetic: Whether the run has no data, and so uses the synthetic problem.

    Raises:
        InputError: The settings are inconsistent, or differ between ranks.
    """
    network: Network
    policy = PrivacyPolicy.from_level(settings.privacy.privacy)
    if world is None:
        validate_settings(settings, is_synthetic)
        network = Simulator(create_gossip_matrix(settings, settings.network.simulate or 1), policy=policy)
        network.delay_seconds = settings.timing.delay
    else:
        with world.timer.measure_phase("start-up"):
            values = settings.to_keywords()
            world.validate_consistent_settings(values | {name: values[name] is not None for name in RANK_LOCAL_OPTIONS})
            validate_settings(settings, is_synthetic)
            network = world.create_network(
                partial(create_gossip_matrix, settings), settings.run.stall_timeout, settings.timing.delay, policy
            )
    if settings.timing.trace:
        network.timer.trace_spans = []
    return network


@contextmanager
def lock_output_directory(settings: RunSettings, network: Network) -> Iterator[Path]:
    """Yield the output directory of `settings`. The root holds its lock until the block ends. Collective."""
    with ExitStack() as exit_stack:

        def acquire_lock() -> Path:
            lock = DirectoryLock(settings.out, settings.resume)
            exit_stack.callback(lock.release)
            return lock.directory

        yield network.run_on_root(acquire_lock)
