"""Converts a session of a research data set to log entries.

These data sets store complete sessions together with their documents, often without timestamps or unique ids.
"""

import json
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from itertools import count
from typing import NamedTuple

from trailrank.core.errors import InputError
from trailrank.core.records import MAX_SHOWN, Document, Interaction, LogEntry, Search
from trailrank.core.validation import parse_id, parse_query

UNDATED_START_MS = 946_684_800_000
"""The default time of the first session in a file without dates: 2000-01-01 00:00 UTC."""
SESSION_INTERVAL_MS = 60_000
SEARCH_INTERVAL_MS = 10_000
FINGERPRINT_SEPARATOR = "#"
"""Every file numbers its sessions from 1, so their ids end in this character and a hash of the session."""


class RankedClick(NamedTuple):
    rank: int
    delay_ms: int | None = None
    """The time since the search, if the file has it."""


class ResultPage(NamedTuple):
    """One search of a session."""

    query: str
    documents_by_rank: dict[int, Document]
    clicks: list[RankedClick]
    offset_ms: int | None = None
    """The time since the start of the session, if the file has it."""


def iter_session_start_times(start_ms: int | None) -> Iterator[int]:
    """Return start times for the successive sessions of a file without dates, from `start_ms` or the default."""
    return count(start_ms or UNDATED_START_MS, SESSION_INTERVAL_MS)


def build_session_entries(
    session_number: str, user_id: str, start_ms: int, pages: Sequence[ResultPage]
) -> list[LogEntry]:
    """Return the documents, the search and the clicks of each of `pages`.

    The session `7` gets the id `7#HASH`, and its second search the id `7-2#HASH`.
    """
    if not pages:
        raise InputError("the session has no query")
    session_number = parse_id(session_number, "the session's id")
    pages = [page._replace(query=parse_query(page.query)) for page in pages]
    id_suffix = FINGERPRINT_SEPARATOR + _compute_fingerprint(user_id, pages)

    entries: list[LogEntry] = []
    min_timestamp_ms = start_ms
    for page_index, page in enumerate(pages):
        query_number = page_index + 1
        _validate_page(page, query_number)
        offset_ms = page_index * SEARCH_INTERVAL_MS if page.offset_ms is None else page.offset_ms
        # The order of the searches in the file takes precedence over their timestamps.
        timestamp_ms = max(min_timestamp_ms, start_ms + offset_ms)
        min_timestamp_ms = timestamp_ms + 1

        search_id = f"{session_number}-{query_number}{id_suffix}"
        shown_ids = tuple(dict.fromkeys(page.documents_by_rank[rank].id for rank in sorted(page.documents_by_rank)))
        entries.extend(page.documents_by_rank.values())
        entries.append(Search(search_id, timestamp_ms, page.query, user_id, session_number + id_suffix, shown_ids))
        entries.extend(_build_interactions(page, search_id, timestamp_ms))
    return entries


def _compute_fingerprint(user_id: str, pages: Sequence[ResultPage]) -> str:
    """Return a hash of the session's content. It is part of stored ids, so its input must not change."""
    content: list[object] = [user_id]
    for page in pages:
        doc_ids = [document.id for document in page.documents_by_rank.values()]
        content.append([page.query, doc_ids, page.clicks])
    return blake2b(json.dumps(content).encode(), digest_size=4).hexdigest()


def _validate_page(page: ResultPage, query_number: int) -> None:
    if len(page.documents_by_rank) > MAX_SHOWN:
        raise InputError(f"query {query_number} lists more than {MAX_SHOWN} documents")
    for click in page.clicks:
        if click.rank not in page.documents_by_rank:
            raise InputError(f"query {query_number} has a click at rank {click.rank}, where it lists no result")


def _build_interactions(page: ResultPage, search_id: str, search_timestamp_ms: int) -> Iterator[Interaction]:
    for click_index, click in enumerate(page.clicks):
        # Clicks without a timestamp are 1 ms apart, which preserves their order.
        delay_ms = click_index if click.delay_ms is None else max(click.delay_ms, 0)
        doc_id = page.documents_by_rank[click.rank].id
        yield Interaction(search_id, doc_id, "click", search_timestamp_ms + delay_ms, click.rank)
