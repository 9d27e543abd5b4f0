"""The driver for a graph on a Neo4j server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, LiteralString, cast

import neo4j
import polars as pl
from neo4j.exceptions import AuthError, DriverError, IncompleteCommit, Neo4jError

from trailrank.core.errors import AuthenticationError, UnavailableError
from trailrank.cypher.database import Connection, Rows, Schema
from trailrank.cypher.query_runner import load_schema_statements

CONNECT_TIMEOUT_SECONDS = 5
TRANSACTION_TIMEOUT_SECONDS = 120
MAX_IDLE_SECONDS = 30
"""A connection that was idle for longer is tested before it is used, because a firewall may have dropped it."""
MIN_BATCH_EVENTS = 2000
"""A write of at least this many events is part of a load, and a smaller one is treated as live events."""
BATCH_RETRY_SECONDS = 120
"""A load is retried for long enough to survive a restart of the server."""
LIVE_RETRY_SECONDS = 5
"""Live events fail sooner, so that their sender can retry them."""
ROWS_PER_STATEMENT = 20_000


class _BoltConnection(Connection):
    """Implements `run_batch` in terms of `run`, by passing the rows as a list of maps."""

    uses_bulk_copy = False

    def run_batch(self, statement: str, rows: pl.DataFrame, result_schema: Schema) -> pl.DataFrame:
        result_rows = []
        for chunk in rows.iter_slices(ROWS_PER_STATEMENT):
            result_rows.extend(self.run(statement, {"rows": chunk.to_dicts()}))
        return pl.DataFrame(result_rows, result_schema, orient="row")


class _TransactionConnection(_BoltConnection):
    def __init__(self, transaction: neo4j.ManagedTransaction) -> None:
        self._transaction = transaction

    def run(self, statement: str, parameters: dict[str, Any]) -> Rows:
        return self._transaction.run(cast(LiteralString, statement), parameters).values()


class Neo4jDatabase(_BoltConnection):
    """Implements `Database` over the Bolt protocol."""

    # Writes are small, because live events wait for the write lock and the server holds a transaction in its heap.
    max_events_per_write = 20_000
    max_events_in_first_write = max_events_per_write

    def __init__(self, url: str, user: str, password: str | None) -> None:
        with _translate_errors():
            self._driver = neo4j.GraphDatabase.driver(
                url,
                auth=(user, password) if password else None,
                connection_timeout=CONNECT_TIMEOUT_SECONDS,
                connection_acquisition_timeout=2 * CONNECT_TIMEOUT_SECONDS,
                liveness_check_timeout=MAX_IDLE_SECONDS,
                notifications_min_severity="OFF",
            )

    def ensure_schema(self) -> None:
        with _translate_errors():
            self._driver.verify_connectivity()
        for statement in load_schema_statements("neo4j"):
            self.run_transaction(lambda connection, statement=statement: connection.run(statement, {}))

    def run(self, statement: str, parameters: dict[str, Any]) -> Rows:
        # An auto-commit read takes one round trip and is not retried: a search degrades instead of waiting.
        with self._open_session(neo4j.READ_ACCESS) as session:
            query = neo4j.Query(cast(LiteralString, statement), timeout=TRANSACTION_TIMEOUT_SECONDS)
            return session.run(query, parameters).values()

    def run_transaction[T](self, transaction: Callable[[Connection], T], event_count: int = 0) -> T:
        @neo4j.unit_of_work(timeout=TRANSACTION_TIMEOUT_SECONDS)
        def run_attempt(managed_transaction: neo4j.ManagedTransaction) -> T:
            return transaction(_TransactionConnection(managed_transaction))

        retry_seconds = BATCH_RETRY_SECONDS if event_count >= MIN_BATCH_EVENTS else LIVE_RETRY_SECONDS
        with self._open_session(neo4j.WRITE_ACCESS, max_transaction_retry_time=retry_seconds) as session:
            try:
                return session.execute_write(run_attempt)
            except IncompleteCommit:
                # The driver does not retry a transaction that may have committed, but these writes are idempotent.
                return session.execute_write(run_attempt)

    def purge_deleted_data(self) -> None:
        """Do nothing: only the operator of a Neo4j server can compact its files."""

    def close(self) -> None:
        self._driver.close()

    @contextmanager
    def _open_session(self, access_mode: str, **session_options: Any) -> Iterator[neo4j.Session]:
        with (
            _translate_errors(),
            self._driver.session(
                default_access_mode=access_mode,
                # With shared bookmarks, reads on any member of a cluster see the writes of this process.
                bookmark_manager=self._driver.execute_query_bookmark_manager,
                fetch_size=-1,
                **session_options,
            ) as session,
        ):
            yield session


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except AuthError as error:
        raise AuthenticationError(
            "Neo4j refused the login; check TRAILRANK_GRAPH_USER and TRAILRANK_GRAPH_PASSWORD."
        ) from error
    except (DriverError, Neo4jError) as error:
        # Only the code of a server error is reported, because its message may quote a visitor's query.
        reason = error.code if isinstance(error, Neo4jError) else str(error).partition("\n")[0]
        raise UnavailableError(f"Neo4j failed; check that it runs at TRAILRANK_GRAPH_URL ({reason})") from error
