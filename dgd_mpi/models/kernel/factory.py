"""The choice between the kernel model's two trainers."""

from dgd_mpi.config.settings import Settings
from dgd_mpi.models.base import ModelTrainer
from dgd_mpi.models.kernel.paper import PaperTrainer
from dgd_mpi.models.kernel.theorem_tuning import TheoremExponents
from dgd_mpi.models.kernel.trainer import KernelTrainer


def create_kernel_trainer(settings: Settings) -> ModelTrainer:
    """Return the paper's trainer if `settings` ask for no preprocessing, and otherwise the automatic one."""
    source, capacity = settings.synthetic.source, settings.synthetic.capacity
    exponents = TheoremExponents(source, capacity) if source and capacity else None
    if settings.table.plain:
        return PaperTrainer(settings.features, settings.objective, exponents)
    return KernelTrainer(settings.features, settings.objective, exponents)
