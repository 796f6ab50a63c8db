"""The setting that selects the model type."""

from dataclasses import dataclass

from dgd_mpi.config.options import SettingsGroup, define_setting


# fmt: off
@dataclass(frozen=True)
class ModelTypeSettings(SettingsGroup):
    """The choice between the kernel model and its blend with boosted trees."""

    title = "model"
    model: str = define_setting(str, "auto", None,
        "model type; auto blends the kernel model with boosted oblivious trees if that lowers the validation error; "
        "any flag for the features, method, gossip or iteration count implies kernel",
        choices=("auto", "kernel"))
