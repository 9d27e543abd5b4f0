"""Writes live searches and events to the graph in batches, on a background thread."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple

from trailrank.core.concurrency import wait_for_result
from trailrank.core.errors import TrailrankError
from trailrank.core.records import Event, Search
from trailrank.core.sessions import LoggedSearch
from trailrank.cypher.graph_store import GraphStore
from trailrank.ingest.loader import load_events

MAX_PENDING_SEARCHES = 100_000
MAX_OVERLAID_SEARCHES = 2000
"""How many of the latest pending searches a context read treats as if they were already stored."""
SEARCHES_PER_WRITE = 1000
LINGER_SECONDS = 0.5
"""How long a write that no caller awaits collects more searches. A hundred cost about as much to write as one."""
EVENT_TIMEOUT_SECONDS = 30
FLUSH_TIMEOUT_SECONDS = 3600

log = logging.getLogger(__name__)


class _WriteRequest(NamedTuple):
    events: Sequence[Event]
    future: Future[list[bool]]
    """Resolves to one flag for each event, which is true if the event changed the graph."""


class EventWriter:
    """A search whose write fails is retried, and no event is stored before the searches that were enqueued earlier."""

    def __init__(self, graph: GraphStore) -> None:
        self._graph = graph
        self._condition = threading.Condition()
        self._pending_searches: list[LoggedSearch] = []
        self._write_requests: list[_WriteRequest] = []
        self._is_closing = False
        self._is_failing = False
        self._thread = threading.Thread(target=self._run_write_loop, name="event-writer", daemon=True)
        self._thread.start()

    @property
    def pending_count(self) -> int:
        return len(self._pending_searches)

    def enqueue_search(self, search: Search, session_id: str) -> None:
        """Queue `search` to be written, and return at once. It is dropped if the queue is full."""
        with self._condition:
            if self.pending_count >= MAX_PENDING_SEARCHES:
                log.error("A search was dropped: %d are already waiting to be written.", MAX_PENDING_SEARCHES)
                return
            self._pending_searches.append(LoggedSearch(search, (), session_id))
            self._condition.notify()

    def write_events(self, events: Sequence[Event], timeout_seconds: float = EVENT_TIMEOUT_SECONDS) -> list[bool]:
        """Block until `events` and all searches enqueued before them are on disk.

        Returns one flag for each event, which is true if the event changed the graph.
        """
        write_request = _WriteRequest(events, Future())
        with self._condition:
            # Requests that timed out must not accumulate while the graph hangs.
            self._write_requests = [request for request in self._write_requests if not request.future.cancelled()]
            self._write_requests.append(write_request)
            self._condition.notify()
        return wait_for_result(time.monotonic() + timeout_seconds, write_request.future, "graph")

    def list_pending_searches(self) -> list[LoggedSearch]:
        """Return the latest searches that a graph read that starts after this call may not see yet."""
        with self._condition:
            return self._pending_searches[-MAX_OVERLAID_SEARCHES:]

    def flush(self) -> None:
        self.write_events([], FLUSH_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Make one last attempt to write the pending searches, and stop the thread."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self._thread.join()
        if self.pending_count:
            log.error("%d searches are lost, because the graph is unavailable.", self.pending_count)

    def _run_write_loop(self) -> None:
        is_last_write = False
        while not is_last_write:
            with self._condition:
                self._condition.wait_for(lambda: self._pending_searches or self._write_requests or self._is_closing)
                self._condition.wait_for(lambda: self._write_requests or self._is_closing, LINGER_SECONDS)
                write_requests = self._write_requests
                self._write_requests = []
                search_count = self.pending_count
                is_last_write = self._is_closing
            active_requests = [request for request in write_requests if request.future.set_running_or_notify_cancel()]
            self._write_batch(search_count, active_requests)

    def _write_batch(self, search_count: int, write_requests: list[_WriteRequest]) -> None:
        """Write the oldest `search_count` pending searches and the requests' events, and resolve the requests."""
        events = [event for request in write_requests for event in request.events]
        try:
            while search_count > SEARCHES_PER_WRITE:
                self._write_transaction(SEARCHES_PER_WRITE, [])
                search_count -= SEARCHES_PER_WRITE
            changed_flags = iter(self._write_transaction(search_count, events))
        except Exception as error:
            self._log_first_failure(error)
            for request in write_requests:
                request.future.set_exception(error)
        else:
            self._is_failing = False
            for request in write_requests:
                request.future.set_result(list(islice(changed_flags, len(request.events))))

    def _write_transaction(self, search_count: int, events: list[Event]) -> list[bool]:
        """Write the oldest `search_count` pending searches with `events`, and return the flags of `events`."""
        if not search_count and not events:
            return []
        searches = [logged.search for logged in self._pending_searches[:search_count]]
        changed_flags = load_events(self._graph, [*searches, *events])
        with self._condition:
            del self._pending_searches[:search_count]
        return changed_flags[search_count:]

    def _log_first_failure(self, error: Exception) -> None:
        """Log `error`, unless the previous write also failed."""
        if self._is_failing:
            return
        self._is_failing = True
        if isinstance(error, TrailrankError):
            log.error("Writing to the graph failed. %s", error)
        else:
            # The message of an unexpected exception may quote a visitor's query.
            log.error("Writing to the graph failed.", exc_info=error)
