"""How the model depends on its input columns: permutation importances and effect curves."""

from dataclasses import dataclass, field

from dgd_mpi.schema.section import Section
from dgd_mpi.utils.serialization import stored_as


@dataclass(frozen=True, kw_only=True)
class ColumnImportance(Section):
    """The permutation importance of a column: its fraction of the squared change in predictions, over all columns."""

    name: str
    importance: float


@dataclass(frozen=True, kw_only=True)
class EffectCurve(Section):
    """The accumulated local effects of a numeric column, or the partial dependence on a categorical one.

    Attributes:
        column_name: The input column.
        positions: The values or the categories at which the effect was evaluated.
        effects_by_output: For each target or class, the centred change in the prediction at each position.
    """

    column_name: str = field(metadata=stored_as("name"))
    positions: list[float] | list[str] = field(metadata=stored_as("at"))
    effects_by_output: dict[str, list[float]] = field(metadata=stored_as("effects"))
