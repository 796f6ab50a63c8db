"""The registry of model types. Entries are import paths, so that loading a model imports no trainer."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from dgd_mpi.models.base import ModelTrainer, Predictor

if TYPE_CHECKING:
    from dgd_mpi.config.settings import Settings


@dataclass(frozen=True)
class ModelType:
    """Where the parts of one model type are, each as "module:name".

    Attributes:
        trainer_factory: A function from `Settings` to a `ModelTrainer`.
        predictor_class: The `Predictor` whose `family` is this entry's key.
    """

    trainer_factory: str
    predictor_class: str


MODEL_TYPES = {
    "kernel": ModelType(
        "dgd_mpi.models.kernel.factory:create_kernel_trainer", "dgd_mpi.models.kernel.predictor:KernelPredictor"
    ),
    "blend": ModelType(
        "dgd_mpi.models.blend.trainer:create_blend_trainer", "dgd_mpi.models.blend.predictor:BlendPredictor"
    ),
}


def create_trainer(model_name: str, settings: "Settings") -> ModelTrainer:
    """Return the trainer of the model type `model_name`, configured from `settings`."""
    return resolve_name(MODEL_TYPES[model_name].trainer_factory)(settings)


def get_predictor_class(model_name: str) -> type[Predictor]:
    """Return the class that loads the stored predictors of the model type `model_name`."""
    return resolve_name(MODEL_TYPES[model_name].predictor_class)
