"""Formatting of numbers, tables and progress lines for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

# A progress line shows the first of these metrics that the evaluation record contains.
_PROGRESS_METRIC_LABELS = {
    "excess_risk": "excess risk",
    "validation_rmse": "validation RMSE",
    "training_rmse": "training RMSE",
}
_MIN_ITERATIONS_FOR_ESTIMATE = 10


def format_duration(seconds: float) -> str:
    """Format `seconds` in a unit from ns to h. Minutes start at 2 min and hours at 2 h."""
    for unit, unit_seconds in ("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3), ("us", 1e-6):
        if seconds >= unit_seconds * (2 if unit_seconds > 1 else 1):
            return f"{format_number(seconds / unit_seconds, 3)} {unit}"
    return f"{format_number(seconds * 1e9, 3)} ns" if seconds > 0 else "0"


def format_bytes(byte_count: float) -> str:
    """Format `byte_count` in a decimal unit from B to GB."""
    for unit, unit_bytes in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if byte_count >= unit_bytes:
            return f"{format_number(byte_count / unit_bytes, 3)} {unit}"
    return f"{byte_count:.0f} B"


def format_number(value: float, significant_digits: int = 4) -> str:
    """Format `value` to `significant_digits`. Below 1e12, a longer integer part is shown in full, with commas."""
    return f"{value:,.0f}" if 10 ** (significant_digits - 1) <= abs(value) < 1e12 else f"{value:.{significant_digits}g}"


def format_quantity(count: int, noun: str) -> str:
    """Format `count` with the singular or the regular plural of `noun`, such as "1 rank" or "2 ranks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_graph_name(requested_name: str, actual_name: str) -> str:
    """Format the topology `requested_name`, adding `actual_name` if it differs: a small expander is complete."""
    return sanitize_text(requested_name if requested_name == actual_name else f"{requested_name} (here {actual_name})")


def sanitize_text(text: str) -> str:
    """Replace each non-printable character of `text` with a space, so that a terminal does not interpret it."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_table(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """Return one line per row, prefixed with `indent`. The first column is left-aligned, the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        (indent + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])).rstrip() for row in rows
    ]


def format_progress_line(
    record: Mapping[str, Any],
    iteration: int,
    max_iterations: int,
    is_fixed_length: bool,
    seconds_per_iteration: float | None,
) -> str:
    """Format the stage, the iteration, the current error and the estimated remaining time.

    Args:
        record: The latest evaluation record.
        iteration: The number of completed iterations of the stage.
        max_iterations: The iteration limit of the stage.
        is_fixed_length: Whether the stage runs exactly `max_iterations`, without early stopping.
        seconds_per_iteration: The measured iteration time. With None, the remaining time is omitted.
    """
    metric_texts = (
        f"{label} {format_number(record[key]):<9}" for key, label in _PROGRESS_METRIC_LABELS.items() if key in record
    )
    metric_text = next(metric_texts, "error withheld")
    iteration_text = f"{iteration:,}"
    if is_fixed_length and iteration < max_iterations:
        iteration_text += f" of {max_iterations:,}"
    line = f"  {record['stage']:<12}  iteration {iteration_text:<16}  {metric_text}"
    if iteration == max_iterations:
        return line + "  done"
    if seconds_per_iteration is None or iteration < _MIN_ITERATIONS_FOR_ESTIMATE:
        return line.rstrip()
    # Early stopping needs at least as many iterations again to detect that the error no longer improves.
    remaining_iterations = max_iterations - iteration if is_fixed_length else iteration
    return f"{line}  about {format_duration(max(seconds_per_iteration * remaining_iterations, 1))} left"
