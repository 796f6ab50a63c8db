"""Query execution in DuckDB, which reads Parquet. DuckDB is imported lazily."""

import os
from functools import cache
from typing import Any


@cache
def _get_connection(thread_count: int) -> Any:
    import duckdb

    config: dict[str, Any] = {
        "threads": thread_count,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "python_enable_replacements": False,
        "temp_directory": "",
    }
    return duckdb.connect(config=config)


# A fork does not copy a connection's threads, so a child that used the connection would wait for them for ever.
os.register_at_fork(before=_get_connection.cache_clear)


class QueryError(Exception):
    """A DuckDB query failed. The message is the first line of DuckDB's error."""


def run_query(sql: str, thread_count: int) -> list[Any]:
    """Run `sql` on `thread_count` threads, and return one NumPy array per result column.

    Embed values with `quote_sql_literal`, because bound parameters make DuckDB import pandas.

    Raises:
        QueryError: The query failed.
    """
    import duckdb

    try:
        with _get_connection(thread_count).cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false")
            return list(cursor.execute(sql).fetchnumpy().values())
    except duckdb.Error as error:
        raise QueryError(str(error).splitlines()[0]) from None


def quote_sql_literal(text: str) -> str:
    """Return `text` as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"
