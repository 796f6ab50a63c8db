"""The complete settings of a run, and their conversion to and from flat keywords."""

import difflib
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from dgd_mpi.config import algorithm, data, model, model_type, privacy, runtime
from dgd_mpi.config.options import Option, SettingsGroup, format_flag
from dgd_mpi.errors import InputError


@dataclass(frozen=True)
class Settings:
    """All settings groups, in the order of --help.

    Only the pipeline and the commands hold this object. They pass each package the groups that it reads.
    """

    table: data.TableSettings
    hold_out: data.HoldOutSettings
    privacy: privacy.PrivacySettings
    synthetic: algorithm.SyntheticSettings
    network: algorithm.NetworkSettings
    model_type: model_type.ModelTypeSettings
    features: model.FeatureSettings
    objective: model.ObjectiveSettings
    method: algorithm.MethodSettings
    gossip: algorithm.GossipSettings
    timing: runtime.TimingSettings
    run: runtime.RunSettings

    @classmethod
    def from_keywords(cls, **keywords: Any) -> "Settings":
        """Create settings from `keywords`, the train flags with underscores. An absent or None value is the default.

        Raises:
            InputError: A keyword is unknown, or a value is invalid.
        """
        for name in keywords.keys() - OPTIONS.keys():
            suggestion = "".join(f"; did you mean {match!r}?" for match in difflib.get_close_matches(name, OPTIONS, 1))
            raise InputError(f"there is no setting {name!r}{suggestion}")
        groups: list[Any] = [
            group_class(**{name: keywords.get(name) for name in group_class.get_options()})
            for group_class in SETTINGS_GROUPS
        ]
        return cls(*groups)

    def to_keywords(self) -> dict[str, Any]:
        """Return the value of every setting by name. This is the inverse of `from_keywords`."""
        return {name: value for group in vars(self).values() for name, value in vars(group).items()}

    def replace_values(self, **keywords: Any) -> "Settings":
        """Return a copy with the values in `keywords`. None resets a setting to its default."""
        return Settings.from_keywords(**self.to_keywords() | keywords)

    def find_set_flag(self, *names: str) -> str:
        """Return the flag of the first setting in `names` that differs from its default, or "" if none does."""
        values = self.to_keywords()
        return next((format_flag(name) for name in names if values[name] != OPTIONS[name].default), "")

    def get_result_settings(self) -> dict[str, Any]:
        """Return the settings that must not change when a run is resumed, with tuples as lists, as in JSON."""
        values = {name: value for name, value in self.to_keywords().items() if OPTIONS[name].affects_result}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


SETTINGS_GROUPS: list[type[SettingsGroup]] = [field.type for field in fields(Settings)]  # type: ignore[misc]
_BUILT_IN_OPTIONS = {name: option for group in SETTINGS_GROUPS for name, option in group.get_options().items()}
# A live view, which includes the flags that user-defined methods register after this module is imported.
OPTIONS: Mapping[str, Option] = ChainMap(algorithm.CUSTOM_METHOD_OPTIONS, _BUILT_IN_OPTIONS)
GOSSIP_OPTIONS = tuple(algorithm.GossipSettings.get_options())


def format_non_default_flags(values: Mapping[str, Any], names: Iterable[str]) -> str:
    """Format as command-line flags the settings in `names` whose entry in `values` differs from the default."""
    non_default_names = (name for name in names if values.get(name) not in (None, OPTIONS[name].default))
    return " ".join(f"{format_flag(name)} {values[name]}" for name in non_default_names)
