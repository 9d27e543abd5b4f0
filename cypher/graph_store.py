"""The session graph's interface to the rest of trailrank."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from trailrank.core.context import Context, DocumentClickStats, SessionTurn
from trailrank.core.errors import AuthenticationError, InputError, TrailrankError
from trailrank.core.records import Search
from trailrank.core.sessions import ANONYMOUS_VISITOR_PREFIX, LoggedSearch
from trailrank.core.settings import Settings
from trailrank.cypher import search_context
from trailrank.cypher.database import Connection, Database, Schema
from trailrank.cypher.dataframes import use_in_memory_engine
from trailrank.cypher.event_store import ID_SCHEMA, read_events, select_missing_nodes, write_titles
from trailrank.cypher.event_tables import (
    ERASURE_SCHEMA,
    RETENTION_SCHEMA,
    TITLE_SCHEMA,
    EventTables,
    decode_logged_searches,
)
from trailrank.cypher.query_runner import QueryRunner, format_returned_properties
from trailrank.cypher.retention import StoreMetadata, read_store_metadata
from trailrank.cypher.search_context import VisitorHistory
from trailrank.cypher.triple_store import read_fact_overrides

FORMAT = 1
"""The version of the stored graph's layout."""
ROWS_PER_READ = 25_000
"""The page size of a scan over all searches or all nodes of a label."""

_MINUTE_MS = 60_000

logger = logging.getLogger(__name__)


class BatchSizes(NamedTuple):
    """The maximum number of events in the next write, and in each write after it."""

    first: int
    subsequent: int


class LatestSearch(NamedTuple):
    session_id: str
    time: int
    query: str


class VariantSums(NamedTuple):
    """Sums over a variant's visitors, each of whom has a number of searches and a number with an interaction."""

    visitor_count: int
    search_count: int
    clicked_search_count: int
    sum_of_squared_searches: int
    sum_of_searches_times_clicked: int
    sum_of_squared_clicked: int


class _SearchCursor(NamedTuple):
    time: int
    search_id: str


class GraphStore:
    """Reads the session graph in `database`, and runs transactions on it."""

    def __init__(self, database: Database, session_gap_ms: int) -> None:
        use_in_memory_engine()
        self.session_gap_ms = session_gap_ms
        self._database = database

    @cached_property
    def reader(self) -> QueryRunner:
        """The runner for reads. The database is first contacted here, so that a server can start while it is down."""
        self._database.ensure_schema()
        runner = QueryRunner(self._database)
        self._check_compatibility(self._read_or_create_metadata(runner))
        return runner

    def connect(self) -> None:
        """Initialize the database and check that it is compatible, unless that has already succeeded."""
        _ = self.reader

    def close(self) -> None:
        self._database.close()

    def get_batch_sizes(self) -> BatchSizes:
        database = self._database
        if self.reader.run_query("any_search"):
            return BatchSizes(database.max_events_per_write, database.max_events_per_write)
        return BatchSizes(database.max_events_in_first_write, database.max_events_per_write)

    def run_transaction[T](self, transaction: Callable[[QueryRunner], T], event_count: int = 0) -> T:
        """Run `transaction` atomically while holding the graph's write lock. It may be called more than once.

        `event_count` is the approximate size of the write.
        """

        def run_with_write_lock(connection: Connection) -> T:
            runner = QueryRunner(connection)
            runner.run_query("acquire_write_lock")
            return transaction(runner)

        self.connect()
        return self._database.run_transaction(run_with_write_lock, event_count)

    def purge_deleted_data(self) -> None:
        self._database.purge_deleted_data()

    def set_titles(self, titles: Mapping[str, str]) -> None:
        """Store `titles` by document id. No transaction is started if none of them has changed."""
        table = pl.DataFrame({"id": list(titles), "title": list(titles.values())}, TITLE_SCHEMA)
        changed_titles = table.join(_read_titles(self.reader, table), on=list(TITLE_SCHEMA), how="anti")
        if not changed_titles.is_empty():
            self.run_transaction(lambda runner: write_titles(runner, changed_titles))

    def set_missing_titles(self, titles: pl.DataFrame) -> None:
        """Store the `title` of each document `id` in `titles` that has never had one."""

        def write_missing_titles(runner: QueryRunner) -> None:
            stored_titles = _read_titles(runner, titles).drop_nulls()
            distinct_titles = titles.select(*TITLE_SCHEMA).unique("id")
            write_titles(runner, distinct_titles.join(stored_titles, on="id", how="anti"))

        self.run_transaction(write_missing_titles, len(titles))

    def get_extraction_digests(self) -> dict[str, str]:
        """Return, by document id, the digest of the text from which the document's facts were extracted."""
        digests: dict[str, str] = {}
        for page in self._iter_node_pages("Document", ID_SCHEMA | {"extracted": pl.String}):
            digests |= {doc_id: digest for doc_id, digest in page.rows() if digest}
        return digests

    def iter_document_ids(self) -> Iterator[list[str]]:
        """Yield the ids of all documents, one page at a time."""
        for page in self._iter_node_pages("Document", ID_SCHEMA):
            yield page["id"].to_list()

    def read_visitor_history(self, search: Search, pending_searches: Sequence[LoggedSearch] = ()) -> VisitorHistory:
        return search_context.read_visitor_history(self.reader, search, pending_searches, self.session_gap_ms)

    def read_context(self, history: VisitorHistory, similar_queries: Mapping[str, float]) -> Context:
        return search_context.read_context(self.reader, history, similar_queries)

    def read_click_stats(self, doc_ids: Sequence[str]) -> dict[str, DocumentClickStats]:
        return search_context.read_click_stats(self.reader, doc_ids)

    def read_session_turns(self, session_id: str) -> tuple[SessionTurn, ...]:
        return search_context.read_session_turns(self.reader, session_id)

    def read_latest_searches(self) -> list[LatestSearch]:
        """Return a fixed number of the most recent searches, latest first."""
        return self.reader.fetch_rows(LatestSearch, "latest_searches")

    def iter_searches(self) -> Iterator[LoggedSearch]:
        """Yield every stored search that has a query and a time, in time order."""
        for page in self._iter_event_pages():
            yield from decode_logged_searches(page)

    def export_tables(self) -> Iterator[EventTables]:
        """Yield all data that cannot be derived. The retention policy comes first, so that it applies to the rest."""
        metadata = read_store_metadata(self.reader)
        yield EventTables(retention=pl.DataFrame([metadata._asdict()], RETENTION_SCHEMA))
        for tombstones in self._iter_node_pages("Erasure", ERASURE_SCHEMA):
            yield EventTables(erasures=tombstones)
        for titles in self._iter_node_pages("Document", TITLE_SCHEMA):
            yield EventTables(titles=titles.drop_nulls())
        yield EventTables(fact_overrides=read_fact_overrides(self.reader))
        for page in self._iter_event_pages():
            yield EventTables(page.searches.drop("session_id"), page.interactions)

    def find_unknown_queries(self, queries: Sequence[str]) -> list[str]:
        """Return those of `queries` that no stored search issued."""
        return select_missing_nodes(self.reader, "Query", pl.DataFrame({"id": queries}, ID_SCHEMA))["id"].to_list()

    def read_stats(self) -> dict[str, Any]:
        """Return the values of `stats.cypher` by name, and `orphan_events`: the interactions that lack a search."""
        stats = self.reader.fetch_mapping("stats", anonymous_prefix=ANONYMOUS_VISITOR_PREFIX)
        orphan_counts_by_type = self.reader.fetch_mapping("orphan_events")
        stats["clicks"] -= orphan_counts_by_type.get("click", 0)
        stats["orphan_events"] = sum(orphan_counts_by_type.values())
        return stats

    def read_variant_sums(self) -> dict[str, VariantSums]:
        # LadybugDB returns sums as decimals.
        return {variant: VariantSums._make(map(int, sums)) for variant, *sums in self.reader.run_query("variant_sums")}

    def _iter_event_pages(self) -> Iterator[EventTables]:
        runner = self.reader.bind_placeholders(limit=str(ROWS_PER_READ))
        cursor = _SearchCursor(time=0, search_id="")
        while page := runner.fetch_rows(_SearchCursor, "searches_after", time=cursor.time, search_id=cursor.search_id):
            yield read_events(self.reader, pl.Series([row.search_id for row in page]))
            if len(page) < ROWS_PER_READ:
                return
            cursor = page[-1]

    def _iter_node_pages(self, label: str, schema: Schema) -> Iterator[pl.DataFrame]:
        runner = self.reader.bind_placeholders(
            label=label, returned_properties=format_returned_properties(schema), limit=str(ROWS_PER_READ)
        )
        last_id = ""
        while rows := runner.run_query("nodes_after", last_id=last_id):
            page = pl.DataFrame(rows, schema, orient="row")
            yield page
            last_id = page["id"].last()

    def _read_or_create_metadata(self, runner: QueryRunner) -> StoreMetadata:
        def create_metadata(connection: Connection) -> None:
            QueryRunner(connection).run_query("create_store_metadata", format=FORMAT, session_gap=self.session_gap_ms)

        if not runner.run_query("store_metadata"):
            self._database.run_transaction(create_metadata)
        return read_store_metadata(runner)

    def _check_compatibility(self, metadata: StoreMetadata) -> None:
        if metadata.format != FORMAT:
            raise InputError(
                f"The graph is in format {metadata.format}, but this version reads format {FORMAT}; upgrade trailrank."
            )
        if metadata.session_gap != self.session_gap_ms:
            stored_minutes = metadata.session_gap // _MINUTE_MS
            raise InputError(
                f"session_gap_minutes is {self.session_gap_ms // _MINUTE_MS}, but the graph's sessions end after"
                f" {stored_minutes} idle minutes; set it to {stored_minutes}, or load the logs into a new graph."
            )


def connect_graph(settings: Settings, embedded_file: Path, *, may_be_down: bool = False) -> GraphStore:
    """Open the Neo4j server at `settings.graph_url` or, if that is not set, the LadybugDB file `embedded_file`.

    With `may_be_down`, an unreachable server is logged, and the connection is retried on first use. An incompatible
    graph and a rejected login are always raised.
    """
    graph = GraphStore(_create_database(settings, embedded_file), settings.session_gap_ms)
    try:
        graph.connect()
    except TrailrankError as error:
        if not may_be_down or isinstance(error, InputError | AuthenticationError):
            graph.close()
            raise
        logger.warning("Starting without the graph. %s", error)
    return graph


def _create_database(settings: Settings, embedded_file: Path) -> Database:
    # Each driver is slow to import, so only the one in use is imported.
    if settings.graph_url:
        from trailrank.cypher.drivers.neo4j import Neo4jDatabase

        password = settings.graph_password.get_secret_value() if settings.graph_password else None
        return Neo4jDatabase(settings.graph_url, settings.graph_user, password)

    from trailrank.cypher.drivers.ladybug import LadybugDatabase

    return LadybugDatabase(embedded_file)


def _read_titles(runner: QueryRunner, documents: pl.DataFrame) -> pl.DataFrame:
    return runner.bind_placeholders(label="Document").run_batch("nodes_by_id", documents.select("id"), TITLE_SCHEMA)
