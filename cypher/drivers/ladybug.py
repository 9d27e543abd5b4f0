"""The driver for a graph in an embedded LadybugDB file, which only one process at a time can open.

A small write is an ordinary transaction. A large write goes to a staging copy of the file, which then replaces the
original: LadybugDB's bulk COPY is several times faster, but it cannot always be rolled back.
"""

import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl

from trailrank.core.atomic_files import replace_durably
from trailrank.core.errors import UnavailableError
from trailrank.cypher.database import Connection, Rows, Schema
from trailrank.cypher.drivers.ladybug_connection import (
    DEFAULT_BUFFER_POOL_BYTES,
    DISK_FULL_MESSAGE,
    BufferPoolFullError,
    LadybugConnection,
    convert_error,
)
from trailrank.cypher.query_runner import QueryRunner, load_schema_statements

MIN_BULK_EVENTS = 20_000
"""A write of at least this many events goes to a staging copy."""
MIN_FREE_BYTES = 100 * 1024**2
"""The disk space that any write requires. A checkpoint takes tens of megabytes, even for a small graph."""
WRITES_PER_CHECKPOINT = 500
"""Each transaction retains half a megabyte of memory until the next checkpoint, however little it wrote."""
LOG_BYTES_PER_EVENT = 3000
FILE_BYTES_PER_EVENT = 400
STAGING_BUFFER_POOL_BYTES = 256 * 1024**2

_STAGING_DIRECTORY_NAME = "draft"
"""Earlier versions use the same name, so a staging copy that they left behind is deleted too."""


class LadybugDatabase:
    """Implements `Database` for the file at `path`, which is created if it does not exist."""

    uses_bulk_copy = False
    max_events_per_write = 400_000
    max_events_in_first_write = 3_600_000

    def __init__(self, path: Path) -> None:
        self._path = path
        self._staging_directory = path.parent / _STAGING_DIRECTORY_NAME
        self._staging_path = self._staging_directory / path.name
        self._write_lock = threading.Lock()
        self._file_lock = _SharedLock()
        """Held in shared mode by reads, and exclusively while the file is replaced."""
        self._write_count = 0
        if not path.exists():
            self._write_staging_file(lambda _: None, start_empty=True)
            self._move_staging_file()
        self._connection = LadybugConnection(path)
        # Opening the file has locked it, so no other process can be using the staging directory.
        shutil.rmtree(self._staging_directory, ignore_errors=True)

    def ensure_schema(self) -> None:
        """Do nothing: the schema is created with the file."""

    def run(self, statement: str, parameters: dict[str, Any]) -> Rows:
        with self._file_lock.acquire_shared():
            return self._connection.run(statement, parameters)

    def run_batch(self, statement: str, rows: pl.DataFrame, result_schema: Schema) -> pl.DataFrame:
        with self._file_lock.acquire_shared():
            return self._connection.run_batch(statement, rows, result_schema)

    def run_transaction[T](self, transaction: Callable[[Connection], T], event_count: int = 0) -> T:
        with self._write_lock:
            self._write_count += 1
            if event_count < MIN_BULK_EVENTS:
                return self._write_in_place(transaction, event_count)
            return self._write_in_bulk(transaction, event_count)

    def purge_deleted_data(self) -> None:
        """Copy all live data to a new file, because deleted data remains in the bytes of the current one."""
        with self._write_lock:
            self._check_free_space(self._path.stat().st_size)
            self._write_staging_file(
                lambda staging: _copy_tables(self._connection, QueryRunner(staging)), start_empty=True
            )
            self._switch_to_staging_file()

    def close(self) -> None:
        with self._write_lock:
            if self._write_count == 0:
                # A process that only read must leave the file unchanged.
                with suppress(UnavailableError):
                    self._connection.run("CALL force_checkpoint_on_close=false", {})
            self._connection.close()

    def _write_in_place[T](self, transaction: Callable[[Connection], T], event_count: int) -> T:
        self._check_free_space(LOG_BYTES_PER_EVENT * event_count)
        if self._write_count % WRITES_PER_CHECKPOINT == 0:
            self._connection.checkpoint()
        with self._connection.open_transaction():
            return transaction(self._connection)

    def _write_in_bulk[T](self, transaction: Callable[[Connection], T], event_count: int) -> T:
        self._connection.checkpoint()
        self._check_free_space(self._path.stat().st_size + FILE_BYTES_PER_EVENT * event_count)
        result = self._write_staging_file(transaction, start_empty=False)
        self._switch_to_staging_file()
        return result

    def _check_free_space(self, write_bytes: int) -> None:
        """Reject a write that may not fit, because LadybugDB aborts the process if it cannot write its log."""
        if get_free_bytes(self._path) < MIN_FREE_BYTES + write_bytes:
            raise UnavailableError(DISK_FULL_MESSAGE)

    def _write_staging_file[T](self, transaction: Callable[[Connection], T], *, start_empty: bool) -> T:
        """Run `transaction` on a staging file: an empty graph if `start_empty`, and otherwise a copy of this one.

        LadybugDB fills whatever buffer pool it has, so it gets a large one only after a small one proves too small.
        """
        try:
            with self._open_staging_file(start_empty, STAGING_BUFFER_POOL_BYTES) as staging:
                return transaction(staging)
        except BufferPoolFullError:
            with self._open_staging_file(start_empty, DEFAULT_BUFFER_POOL_BYTES) as staging:
                return transaction(staging)

    @contextmanager
    def _open_staging_file(self, start_empty: bool, buffer_pool_bytes: int) -> Iterator[LadybugConnection]:
        shutil.rmtree(self._staging_directory, ignore_errors=True)
        try:
            self._staging_directory.mkdir(parents=True)
            if not start_empty:
                shutil.copyfile(self._path, self._staging_path)
            staging = LadybugConnection(self._staging_path, uses_bulk_copy=True, buffer_pool_bytes=buffer_pool_bytes)
            with closing(staging):
                if start_empty:
                    for statement in load_schema_statements("ladybug"):
                        staging.run(statement, {})
                yield staging
                # Closing also makes a checkpoint, but does not report a full disk.
                staging.checkpoint()
        except BaseException as error:
            shutil.rmtree(self._staging_directory, ignore_errors=True)
            if isinstance(error, OSError):
                raise convert_error(error) from error
            raise

    def _switch_to_staging_file(self) -> None:
        # A write-ahead log that remained from the old file would be replayed on the new one.
        self._connection.checkpoint()
        with self._file_lock.acquire_exclusive():
            self._connection.close()
            try:
                self._move_staging_file()
            finally:
                self._connection = LadybugConnection(self._path)

    def _move_staging_file(self) -> None:
        replace_durably(self._staging_path, self._path)
        shutil.rmtree(self._staging_directory)


class _SharedLock:
    """A readers-writer lock. A thread that waits for exclusive access blocks new shared holders."""

    def __init__(self) -> None:
        self._entry_lock = threading.Lock()
        self._condition = threading.Condition()
        self._shared_holder_count = 0

    @contextmanager
    def acquire_shared(self) -> Iterator[None]:
        with self._entry_lock, self._condition:
            self._shared_holder_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._shared_holder_count -= 1
                self._condition.notify()

    @contextmanager
    def acquire_exclusive(self) -> Iterator[None]:
        with self._entry_lock, self._condition:
            self._condition.wait_for(lambda: self._shared_holder_count == 0)
            yield


def get_free_bytes(path: Path) -> int:
    """Return how many bytes can be added to the file at `path`, within the disk's space and the file size limit."""
    free_bytes = shutil.disk_usage(path.parent).free
    if sys.platform == "win32":
        return free_bytes

    import resource

    max_file_bytes, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    is_unlimited = max_file_bytes < 0
    if is_unlimited:
        return free_bytes
    return min(free_bytes, max_file_bytes - path.stat().st_size)


def _copy_tables(source: LadybugConnection, target: QueryRunner) -> None:
    # The order puts NODE tables before the REL tables that refer to them.
    for table_name, table_type in source.run("CALL show_tables() RETURN name, type ORDER BY type, name", {}):
        columns = [column for (column,) in source.run(f"CALL table_info('{table_name}') RETURN name", {})]
        properties = ", ".join(f"entity.{column} AS `{column}`" for column in columns)
        if table_type == "NODE":
            nodes = source.read_table(f"MATCH (entity:{table_name}) RETURN {properties}")
            target.bind_placeholders(label=table_name).run_batch("add_nodes", nodes)
            continue
        for source_label, target_label, *_ in source.run(f"CALL show_connection('{table_name}') RETURN *", {}):
            edges = source.read_table(
                f"MATCH (tail:{source_label})-[entity:{table_name}]->(head:{target_label})"
                f" RETURN tail.id AS source, head.id AS target, {properties}"
            )
            edge_runner = target.bind_placeholders(
                source_label=source_label, edge_type=table_name, target_label=target_label
            )
            edge_runner.run_batch("add_edges", edges)
