"""The ways in which the rows to predict can differ from the training rows."""

from enum import IntEnum


class Scenario(IntEnum):
    """A kind of new rows. The values are bit flags: `NEW_GROUPS | LATER_PERIOD == BOTH`."""

    LIKE_TRAINING = 0
    NEW_GROUPS = 1
    LATER_PERIOD = 2
    BOTH = 3

    @property
    def has_new_groups(self) -> bool:
        """Whether the rows belong to groups that no training row belongs to."""
        return bool(self & Scenario.NEW_GROUPS)

    @property
    def is_later(self) -> bool:
        """Whether the rows are later than all training rows."""
        return bool(self & Scenario.LATER_PERIOD)

    def toggle_groups(self) -> "Scenario":
        """Return the scenario of the same period, with new groups instead of known ones or the reverse."""
        return Scenario(self ^ Scenario.NEW_GROUPS)
