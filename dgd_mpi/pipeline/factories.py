"""Selection of the model type, and construction of the training services, from the settings."""

from collections.abc import Sequence

from dgd_mpi.config.settings import GOSSIP_OPTIONS, Settings
from dgd_mpi.models.base import TrainingContext
from dgd_mpi.network.base import Network
from dgd_mpi.network.host_info import HostInfo
from dgd_mpi.pipeline.problem import Problem
from dgd_mpi.training.checkpoints import CheckpointManager
from dgd_mpi.training.disclosure import ValidationDisclosure
from dgd_mpi.training.hooks import Hooks
from dgd_mpi.training.loop import TrainingLoop
from dgd_mpi.training.supervisor import Supervisor

# Beside the options of the features, the method and the gossip. The last two ask for results that only it has.
KERNEL_ONLY_OPTIONS = ("plain", "source", "ridge", "batch_size", "gradient", "save_iterates", "whole_job")


def select_model_name(settings: Settings) -> str:
    """Return the registry key of the model that `settings` ask for.

    --model auto means the blend, unless a flag is set that applies to the kernel model alone.
    """
    if settings.model_type.model != "auto":
        return settings.model_type.model
    options = [*settings.features.get_options(), *settings.method.get_options(), *GOSSIP_OPTIONS, *KERNEL_ONLY_OPTIONS]
    return "kernel" if settings.find_set_flag(*options) else "blend"


def create_context(
    problem: Problem, settings: Settings, network: Network, hosts: Sequence[HostInfo], hooks: Hooks, fit_name: str = ""
) -> TrainingContext:
    """Return the services for one fit of a model. Collective.

    Args:
        problem: The rows of the local agents.
        settings: The run's settings.
        network: The agents.
        hosts: The host of each agent.
        hooks: The caller's log function, observer and stop request.
        fit_name: Distinguishes the checkpoints of each fit after a run's first.
    """
    checkpoint_manager = CheckpointManager(
        settings.run,
        settings.get_result_settings(),
        problem.site_data,
        network,
        hooks.log,
        bool(problem.synthetic),
        fit_name,
    )
    disclosure = ValidationDisclosure(problem.site_data, network)
    supervisor = Supervisor(settings.run, network, checkpoint_manager, hooks, disclosure)
    batch_size, straggler = settings.objective.batch_size, settings.timing.parse_straggler()
    loop = TrainingLoop(supervisor, settings.method, settings.gossip, settings.run.seed, batch_size, straggler)
    return TrainingContext(network, hosts, settings.run.seed, supervisor, loop, problem.synthetic)
