"""Runs statements on one open LadybugDB file, from any number of threads."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, cast
from weakref import WeakSet

import ladybug
import polars as pl

from trailrank.core.errors import UnavailableError
from trailrank.cypher.database import Rows, Schema

MIN_ARROW_ROWS = 300
"""A batch of at least this many rows is faster as an Arrow table than as a list parameter."""
ROWS_PER_STATEMENT = 100_000
CELLS_PER_COPY = 2_500_000
DEFAULT_BUFFER_POOL_BYTES = 0
"""Lets LadybugDB size its buffer pool from the machine's memory."""
DISK_FULL_MESSAGE = "The disk that holds the embedded graph is full; free some disk space and try again."

_ALL_THREADS = 0
_DISK_FULL_ERROR_TEXTS = (
    "Cannot write to file",
    os.strerror(errno.ENOSPC),
    os.strerror(errno.EDQUOT),
    os.strerror(errno.EFBIG),
)


class BufferPoolFullError(UnavailableError):
    """A statement needed more memory than `buffer_pool_bytes` allows."""


class LadybugConnection:
    """Implements `Connection` for the file at `path`, with one native connection per thread."""

    def __init__(
        self, path: Path, *, uses_bulk_copy: bool = False, buffer_pool_bytes: int = DEFAULT_BUFFER_POOL_BYTES
    ) -> None:
        self.uses_bulk_copy = uses_bulk_copy
        with _translate_errors():
            # A write that a crash interrupted was never acknowledged, so its truncated log record can be dropped.
            self._database = ladybug.Database(
                path, buffer_pool_size=buffer_pool_bytes, throw_on_wal_replay_failure=False
            )
        self._thread_state = threading.local()
        self._thread_connections = WeakSet[ladybug.Connection]()
        self._transaction_thread_id: int | None = None
        self._transaction_used_arrow = False

    def run(self, statement: str, parameters: dict[str, Any]) -> Rows:
        with _translate_errors(), execute_statement(self._get_thread_connection(), statement, parameters) as result:
            return cast(Rows, result.get_all())

    def run_batch(self, statement: str, rows: pl.DataFrame, result_schema: Schema) -> pl.DataFrame:
        if len(rows) >= MIN_ARROW_ROWS or self.uses_bulk_copy:
            return self._run_arrow_batch(statement, rows, result_schema)
        result_rows = self.run(statement, {"rows": rows.to_dicts()})
        return pl.DataFrame(result_rows if result_schema else [], result_schema, orient="row")

    def read_table(self, statement: str) -> pl.DataFrame:
        """Run `statement`, which takes no parameters, and return its result as a table."""
        with self._open_arrow_connection() as connection, execute_statement(connection, statement, {}) as result:
            return pl.DataFrame(result.get_as_arrow())

    def checkpoint(self) -> None:
        """Move the contents of the write-ahead log into the database file."""
        self.run("CHECKPOINT", {})

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Run this thread's statements in one transaction. The caller must ensure that no other is open."""
        self.run("BEGIN TRANSACTION", {})
        self._transaction_thread_id = threading.get_ident()
        self._transaction_used_arrow = False
        try:
            yield
            self.run("COMMIT", {})
        except BaseException:
            # ROLLBACK fails if a failed statement has already rolled the transaction back.
            with suppress(UnavailableError):
                self.run("ROLLBACK", {})
            raise
        finally:
            self._transaction_thread_id = None
            if self._transaction_used_arrow:
                self._thread_state.connection.close()
                del self._thread_state.connection

    def close(self) -> None:
        # Any open connection would keep the file locked.
        for connection in list(self._thread_connections):
            connection.close()
        self._database.close()

    def _run_arrow_batch(self, statement: str, rows: pl.DataFrame, result_schema: Schema) -> pl.DataFrame:
        row_fields = ", ".join(f"{name}: {name}" for name in rows.columns)
        statement = statement.replace("UNWIND $rows AS row", f"LOAD FROM $rows WITH {{{row_fields}}} AS row")
        is_copy = statement.startswith("COPY")
        rows_per_chunk = CELLS_PER_COPY // rows.width if is_copy else ROWS_PER_STATEMENT
        # Several threads that copy nodes into a non-empty table can deadlock.
        is_node_copy = is_copy and "id" in rows.columns
        thread_count = 1 if is_node_copy else _ALL_THREADS

        result_tables = [pl.DataFrame(schema=result_schema)]
        for chunk in rows.iter_slices(rows_per_chunk):
            with (
                self._open_arrow_connection(thread_count) as connection,
                execute_statement(connection, statement, {"rows": chunk.to_arrow()}) as result,
            ):
                if result_schema:
                    arrow_table = result.get_as_arrow().rename_columns(list(result_schema))
                    result_tables.append(pl.DataFrame(arrow_table).cast(pl.Schema(result_schema)))
        return pl.concat(result_tables)

    def _get_thread_connection(self) -> ladybug.Connection:
        if not hasattr(self._thread_state, "connection"):
            self._thread_state.connection = ladybug.Connection(self._database, num_threads=1)
            self._thread_connections.add(self._thread_state.connection)
        return self._thread_state.connection

    @contextmanager
    def _open_arrow_connection(self, thread_count: int = _ALL_THREADS) -> Iterator[ladybug.Connection]:
        """Yield a short-lived connection, because a connection retains every Arrow table that is passed to it.

        Inside a transaction this must be the thread's connection, which is then closed when the transaction ends.
        """
        with _translate_errors():
            if self._transaction_thread_id == threading.get_ident():
                self._transaction_used_arrow = True
                yield self._get_thread_connection()
            else:
                with closing(ladybug.Connection(self._database, thread_count)) as connection:
                    yield connection


def execute_statement(
    connection: ladybug.Connection, statement: str, parameters: dict[str, Any]
) -> ladybug.QueryResult:
    # `execute` returns a list only for several statements.
    return cast(ladybug.QueryResult, connection.execute(statement, parameters))


def convert_error(error: Exception) -> UnavailableError:
    """Return the error to raise in place of a LadybugDB or file system `error`."""
    error_text = str(error)
    if any(text in error_text for text in _DISK_FULL_ERROR_TEXTS):
        return UnavailableError(DISK_FULL_MESSAGE)
    error_type = BufferPoolFullError if "buffer pool is full" in error_text else UnavailableError
    return error_type(f"The embedded graph failed: {error_text}")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise convert_error(error) from error
