"""A memory guard that rejects an oversized table while enough memory remains to report the error."""

from collections.abc import Iterator

from dgd_mpi.errors import InputError
from dgd_mpi.io.table import Table
from dgd_mpi.utils.formatting import format_bytes
from dgd_mpi.utils.memory_limits import get_private_resident_bytes, get_remaining_memory_bytes

MIN_CHECKED_BYTES = 100_000_000  # smaller growth comes from the parser's start-up, not from rows


def enforce_memory_limit(batches: Iterator[Table], source_name: str) -> Iterator[Table]:
    """Yield `batches` while the memory that the caller retains would fit a second time, as encoding requires.

    Raises:
        InputError: The retained memory exceeds the available memory. The message names `source_name`.
    """
    initial_bytes = get_private_resident_bytes()
    row_count = retained_bytes = 0
    try:
        for table in batches:
            retained_bytes = get_private_resident_bytes() - initial_bytes
            # Reading the limits takes longer than parsing a small table, so it comes second.
            if retained_bytes > MIN_CHECKED_BYTES and retained_bytes > get_remaining_memory_bytes():
                raise MemoryError
            yield table
            row_count += len(table)
    except MemoryError:
        raise InputError(
            f"{source_name} has too many rows for the available memory: the first {row_count:,} use "
            f"{format_bytes(max(retained_bytes, 0))}, and training needs the same amount again. "
            "Use fewer rows or columns, more hosts, "
            "or a higher limit for the container, the allocation or ulimit -v."
        ) from None
