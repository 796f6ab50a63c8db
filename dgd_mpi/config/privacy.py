"""The settings that select the privacy policy."""

from dataclasses import dataclass

from dgd_mpi.config.options import SettingsGroup, ValueRange, define_setting


# fmt: off
@dataclass(frozen=True)
class PrivacySettings(SettingsGroup):
    """What the agents and the stored model may reveal about the rows."""

    title = "privacy"
    privacy: str = define_setting(str, "secure", None,
        "none is for ranks and a model that belong to one owner: no masks, no minimum subject count and no noise, "
        "and the model may contain rows",
        choices=("secure", "none"))
    epsilon: float | None = define_setting(float, None, "E",
        "train with (epsilon, delta) differential privacy for each group of --group-column, or else each row; "
        "requires --schema",
        valid_range=ValueRange("from 0.0001 to 10,000", lambda value: 1e-4 <= value <= 1e4))
    delta: float = define_setting(float, 1e-6, "D",
        "delta of --epsilon; it should be well below 1 / the number of people",
        valid_range=ValueRange("at least 1e-100 and below 1", lambda value: 1e-100 <= value < 1))
