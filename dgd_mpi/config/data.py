"""Settings for parsing and partitioning the input tables, and for the validation split."""

from dataclasses import dataclass

from dgd_mpi.config.options import FRACTION_BELOW_ONE, SettingsGroup, define_runtime_setting, define_setting
from dgd_mpi.errors import InputError


# fmt: off
@dataclass(frozen=True)
class ParseSettings(SettingsGroup):
    """The parsing of cells. The train, predict and evaluate commands share these flags."""

    title = "parsing"
    missing: tuple[str, ...] = define_setting(tuple, (), "TEXT",
        "additional missing-value markers; a number matches by value")
    decimal: str | None = define_setting(str, None, None,
        "decimal separator, if a file is ambiguous",
        choices=(".", ","))
    date_order: str | None = define_setting(str, None, None,
        "order of day and month in dates, if a file is ambiguous",
        choices=("dmy", "mdy"))


@dataclass(frozen=True)
class TableSettings(ParseSettings):
    """The input files, the roles of their columns, and the partition of the rows among the agents."""

    title = "data"
    data: str | None = define_runtime_setting(str, None, "PATH",
        "one table to partition among the agents, or one file per agent as a {rank} pattern or a quoted glob "
        "(default: the paper's synthetic problem)")
    target: tuple[str, ...] = define_setting(tuple, (), "COL",
        "target columns, by name or by 1-based index")
    drop: tuple[str, ...] = define_setting(tuple, (), "COL",
        "columns to exclude from the inputs; `site` is the feature that identifies a row's file")
    schema: str | None = define_runtime_setting(str, None, "FILE",
        "Frictionless Table Schema in JSON; the types that it declares replace type inference")
    test: str | None = define_runtime_setting(str, None, "PATH",
        "test set, used only for the reported metrics: one table, or one file per agent as for --data")
    weight_column: str | None = define_setting(str, None, "COL",
        "column of sample weights; a weight of 2 counts as two copies of the row")
    categorical: tuple[str, ...] = define_setting(tuple, (), "COL",
        "columns to treat as categorical, even if their values are numbers")
    keep_value: tuple[str, ...] = define_setting(tuple, (), "NUMBER",
        "numbers that are valid data, although they look like sentinels for a missing value")
    site_column: str | None = define_setting(str, None, "COL",
        "partition one table into sites by this column")
    deal: str = define_setting(str, "random", "SCHEME",
        "how to partition one table among the agents: random, uneven, or sorted:COL")
    plain: bool = define_setting(bool, False, None,
        "disable preprocessing: no scaling, centring, intercept, dropped columns, whitening or hold-out")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.deal not in ("random", "uneven") and not self.sort_column:
            raise InputError(f"--deal must be random, uneven or sorted:COLUMN, not {self.deal!r}.")
        if self.site_column is not None and self.deal != "random":
            raise InputError(f"--site-column and --deal {self.deal} both partition the table; give only one of them")
        if self.plain and self.categorical:
            raise InputError("--plain disables preprocessing, so it cannot be combined with --categorical.")

    @property
    def sort_column(self) -> str | None:
        """The column of `--deal sorted:COL`, or None for any other partition scheme."""
        return self.deal.removeprefix("sorted:") if self.deal.startswith("sorted:") else None


@dataclass(frozen=True)
class HoldOutSettings(SettingsGroup):
    """The split into training and validation rows."""

    title = "hold-out"
    hold_out: str = define_setting(str, "auto", None,
        "the one scenario to train and validate for; auto serves every one that the values suggest",
        choices=("auto", "random", "time", "group"))
    time_column: str | None = define_setting(str, None, "COL",
        "time-based split: validate on the latest period of this column")
    group_column: str | None = define_setting(str, None, "COL",
        "group split: validate on whole groups of this column, which is excluded from the inputs")
    validation: float | None = define_setting(float, None, "FRACTION",
        "approximate fraction of validation rows (default: 0.2, or less for a large table of independent rows)",
        valid_range=FRACTION_BELOW_ONE)

    @property
    def kind(self) -> str:
        """The value of --hold-out, or if that is "auto", the one that --time-column or --group-column implies."""
        if self.hold_out != "auto":
            return self.hold_out
        return "time" if self.time_column else "group" if self.group_column else "auto"
