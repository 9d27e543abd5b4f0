"""Stores searches and interactions, from log files and from the live API, and reads them back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from trailrank.backend.search.event_writer import EventWriter
from trailrank.backend.search.schemas import resolve_timestamp
from trailrank.backend.services.catalog import CatalogService
from trailrank.backend.services.operations import remote_operation
from trailrank.backend.services.schemas import EventsResponse, PostedInteraction, PostedSearch
from trailrank.core.errors import UnavailableError
from trailrank.core.records import Event, Interaction, Search
from trailrank.core.sessions import LoggedSearch
from trailrank.core.settings import Settings
from trailrank.core.text import normalize_text
from trailrank.cypher.event_tables import CompressedEventTables, EventTables
from trailrank.cypher.graph_store import BatchSizes, GraphStore
from trailrank.ingest.deletion import restore_export
from trailrank.ingest.loader import ChangeSet, load_events, load_tables


class BatchResult(NamedTuple):
    changed_count: int
    """How many rows changed the graph."""
    excluded_count: int
    """How many rows are past retention or belong to an erased user."""
    orphan_search_ids: Sequence[str] = ()
    """In a preview, the searches that would have events but no record of their own."""


class EventService:
    def __init__(
        self, settings: Settings, graph: GraphStore, event_writer: EventWriter, catalog: CatalogService
    ) -> None:
        self._timezone = settings.timezone
        self._graph = graph
        self._event_writer = event_writer
        self._catalog = catalog

    @property
    def pending_search_count(self) -> int:
        """How many served searches are not in the graph yet."""
        return self._event_writer.pending_count

    def get_batch_sizes(self) -> BatchSizes:
        return self._graph.get_batch_sizes()

    @remote_operation
    def store_batch(self, compressed_tables: CompressedEventTables) -> BatchResult:
        if compressed_tables.is_from_export:
            restore_export(self._graph, compressed_tables.decompress())
        changed_rows, excluded_rows = load_tables(self._graph, compressed_tables)
        if self._catalog.has_external_index:
            doc_ids = compressed_tables.decompress().interactions["doc_id"].unique().to_list()
            self._catalog.copy_titles_to_graph(doc_ids)
        return BatchResult(len(changed_rows), len(excluded_rows))

    @remote_operation
    def preview_batch(self, tables: EventTables) -> BatchResult:
        """Return the result that storing `tables` would have, without writing."""
        change_set = ChangeSet(self._graph.reader, tables)
        changed_rows, excluded_rows = change_set.load_result
        return BatchResult(len(changed_rows), len(excluded_rows), change_set.find_orphan_search_ids())

    def store_events(self, events: Sequence[Event]) -> list[bool]:
        """Write `events` directly, and return for each whether it changed the graph."""
        return load_events(self._graph, events)

    def post_events(self, posted_events: Sequence[PostedInteraction | PostedSearch]) -> EventsResponse:
        """Store live events after the searches that were served before them, and return when they are on disk."""
        changed_flags = self._event_writer.write_events([self._convert_event(posted) for posted in posted_events])
        if self._catalog.has_external_index:
            doc_ids = {posted.doc_id for posted in posted_events if isinstance(posted, PostedInteraction)}
            with suppress(UnavailableError):
                self._catalog.copy_titles_to_graph(list(doc_ids))
        return EventsResponse(loaded=changed_flags.count(True), duplicates=changed_flags.count(False))

    @remote_operation
    def iter_searches(self) -> Iterator[LoggedSearch]:
        """Yield every search that has been served or loaded so far, in time order."""
        self._event_writer.flush()
        return self._graph.iter_searches()

    @remote_operation
    def export_tables(self) -> Iterator[EventTables]:
        """Yield all of the graph's data that cannot be derived."""
        self._event_writer.flush()
        return self._graph.export_tables()

    def _convert_event(self, posted: PostedInteraction | PostedSearch) -> Event:
        timestamp_ms = resolve_timestamp(posted.timestamp, self._timezone)
        if isinstance(posted, PostedInteraction):
            return Interaction(posted.search_id, posted.doc_id, posted.type, timestamp_ms, posted.position)
        return Search(
            id=posted.search_id,
            time=timestamp_ms,
            query=normalize_text(posted.query),
            user=posted.user_id or "",
            session=posted.session_id or "",
            shown=tuple(dict.fromkeys(posted.shown)),
            variant=posted.variant or "",
        )
