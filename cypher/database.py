"""The interface that each graph database driver implements."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import polars as pl

Rows = Sequence[Sequence[Any]]
Schema = Mapping[str, Any]
"""Maps each column name to its polars data type."""


class Connection(Protocol):
    """Runs Cypher statements. Every method raises `UnavailableError` if the database fails."""

    uses_bulk_copy: bool
    """Whether a file in `bulk/` replaces the file of the same name in `queries/` on this connection."""

    def run(self, statement: str, parameters: dict[str, Any], /) -> Rows: ...

    def run_batch(self, statement: str, rows: pl.DataFrame, result_schema: Schema, /) -> pl.DataFrame:
        """Run `statement` with `rows` as its only parameter, `$rows`, and return a table with `result_schema`."""
        ...


class Database(Connection, Protocol):
    """A graph database. Its `Connection` methods are for reads; writes go through `run_transaction`."""

    max_events_per_write: int
    max_events_in_first_write: int
    """Replaces `max_events_per_write` while the graph holds no search."""

    def ensure_schema(self) -> None:
        """Create the schema if it is missing. This is the first call, and it is repeated until it succeeds."""
        ...

    def run_transaction[T](self, transaction: Callable[[Connection], T], event_count: int = 0, /) -> T:
        """Run `transaction` atomically. Its changes are on disk on return, and it may be called more than once.

        `event_count` is the approximate size of the write, from which the driver chooses how to perform it.
        """
        ...

    def purge_deleted_data(self) -> None:
        """Remove deleted data from the database's files, as far as a client is able to."""
        ...

    def close(self) -> None: ...
