"""Settings for timing measurements, the output directory and checkpoints."""

from dataclasses import dataclass

from dgd_mpi.config.options import (
    NON_NEGATIVE,
    POSITIVE,
    SettingsGroup,
    ValueRange,
    define_runtime_setting,
    define_setting,
)
from dgd_mpi.errors import InputError

MAX_DELAY_SECONDS = 3600  # for --delay and --straggler


# fmt: off
@dataclass(frozen=True)
class TimingSettings(SettingsGroup):
    """Injected delays, the calibration of tau and the speed-up, and tracing."""

    title = "timing"
    delay: float = define_runtime_setting(float, 0.0, "SECONDS",
        "latency to inject into every message of the job",
        valid_range=ValueRange(f"from 0 to {MAX_DELAY_SECONDS:,}", lambda value: 0 <= value <= MAX_DELAY_SECONDS))
    straggler: str | None = define_runtime_setting(str, None, "RANK:SECONDS",
        "delay each gradient of one agent by this many seconds")
    no_calibration: bool = define_runtime_setting(bool, False, None,
        "skip the measurement of tau and of the speed-up")
    no_baseline: bool = define_runtime_setting(bool, False, None,
        "measure tau, but skip the single-process baseline")
    calibration_seconds: float = define_runtime_setting(float, 0.3, "SECONDS",
        "approximate duration of the iterations that the calibration times",
        valid_range=POSITIVE)
    calibration_memory: int = define_runtime_setting(int, 192, "MB",
        "memory limit per process for the calibration's synthetic rows; times for more rows are extrapolated",
        valid_range=POSITIVE)
    whole_job: bool = define_runtime_setting(bool, False, None,
        "after training, measure the time that one process needs to reach the same error "
        "(requires the synthetic problem or one table)")
    trace: bool = define_runtime_setting(bool, False, None,
        "write trace.json, a timeline for Perfetto")

    def parse_straggler(self) -> tuple[int, float] | None:
        """Return the agent index and the delay in seconds of --straggler, or None if it is not set.

        Raises:
            InputError: The value is malformed or out of range.
        """
        if self.straggler is None:
            return None
        try:
            rank_text, seconds_text = self.straggler.split(":")
            if int(rank_text) >= 0 and 0 <= float(seconds_text) <= MAX_DELAY_SECONDS:
                return int(rank_text), float(seconds_text)
        except ValueError:
            pass
        raise InputError(
            f"--straggler must be RANK:SECONDS, such as 1:0.002, with SECONDS from 0 to {MAX_DELAY_SECONDS:,}, "
            f"not {self.straggler!r}"
        )


@dataclass(frozen=True)
class RunSettings(SettingsGroup):
    """The random seed, the device, the output, checkpoints and time limits."""

    title = "run"
    seed: int = define_setting(int, 0, "S",
        "random seed",
        valid_range=NON_NEGATIVE)
    device: str = define_runtime_setting(str, "cpu", None,
        "where the kernel model's passes over rows run; cuda requires the extra gpu, and spreads the ranks of a host "
        "over its GPUs",
        choices=("cpu", "cuda"))
    out: str | None = define_runtime_setting(str, None, "DIR",
        "output directory, written by rank 0 (default: runs/DATE-TIME)")
    resume: bool = define_runtime_setting(bool, False, None,
        "resume from the checkpoint in --out, or start a new run if there is none")
    save_iterates: bool = define_runtime_setting(bool, False, None,
        "write iterates.npy, with one row per agent")
    checkpoint_every: float = define_runtime_setting(float, 30.0, "SECONDS",
        "interval between checkpoints; 0 disables them",
        valid_range=NON_NEGATIVE)
    wall_time: float | None = define_runtime_setting(float, None, "SECONDS",
        "time limit, after which the run writes a checkpoint and exits with status 75",
        valid_range=POSITIVE)
    stall_timeout: float = define_runtime_setting(float, 60.0, "SECONDS",
        "abort the job if a rank is unresponsive for this long; 0 disables the timeout",
        valid_range=NON_NEGATIVE)
    quiet: bool = define_runtime_setting(bool, False, None,
        "suppress the progress lines and the summary")
