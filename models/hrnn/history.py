"""Groups a user's recent interactions into sessions, and encodes them as the integer matrix that the RNN reads."""

from itertools import accumulate, pairwise
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from trailrank.core.context import Context, HistoryEvent
from trailrank.core.records import InteractionType
from trailrank.core.timestamps import DAY_MS
from trailrank.models.embeddings.cache import EmbeddingCache

MAX_AGE_MS = 30 * DAY_MS
MAX_SESSIONS = 20
MAX_EVENTS_PER_SESSION = 50
MIN_EVENTS = 5
"""A user with fewer events is ranked as if they had no history."""
MAX_POSITION = 20
DURATION_BUCKET_COUNT = 24
"""Durations are bucketed by the base-2 logarithm of their seconds."""
INTERACTION_TYPES: tuple[InteractionType, ...] = get_args(InteractionType)

# The columns of `EncodedHistory.events`. None depends on the current search, so a finished session can be cached.
DOCUMENT_COLUMNS = slice(5)
QUERY_COLUMN = 5
TYPE_COLUMN = 6
GAP_COLUMN = 7
POSITION_COLUMN = 8
COLUMN_COUNT = 9


class EncodedHistory(NamedTuple):
    events: NDArray[np.int32]
    """A row for each event, session by session, earliest first."""
    session_lengths: list[int]
    session_ages: NDArray[np.int64]
    """The duration bucket of the time since each session ended. 0 marks the current session."""

    def split_sessions(self) -> list[NDArray[np.int32]]:
        boundaries = accumulate(self.session_lengths, initial=0)
        return [self.events[start:end] for start, end in pairwise(boundaries)]


def group_sessions(context: Context) -> list[list[HistoryEvent]]:
    """Return the user's latest sessions, earliest first, or none if they hold fewer than `MIN_EVENTS` events."""
    events_by_session: dict[str, list[HistoryEvent]] = {}
    for event in context.history:
        if context.time - event.time <= MAX_AGE_MS:
            events_by_session.setdefault(event.session_id, []).append(event)
    latest_sessions = sorted(events_by_session.values(), key=lambda events: events[-1])[-MAX_SESSIONS:]
    sessions = [events[-MAX_EVENTS_PER_SESSION:] for events in latest_sessions]
    return sessions if sum(map(len, sessions)) >= MIN_EVENTS else []


def encode_history(context: Context, embeddings: EmbeddingCache) -> EncodedHistory | None:
    sessions = group_sessions(context)
    if not sessions:
        return None
    events = [event for session in sessions for event in session]
    gaps_ms = []
    for session in sessions:
        gaps_ms += [0, *(later.time - earlier.time for earlier, later in pairwise(session))]

    rows = np.empty((len(events), COLUMN_COUNT), dtype=np.int32)
    rows[:, DOCUMENT_COLUMNS] = embeddings.documents.get_codes_by_id([event.doc_id for event in events])
    rows[:, QUERY_COLUMN] = embeddings.queries.get_rows([event.query for event in events])
    rows[:, TYPE_COLUMN] = [INTERACTION_TYPES.index(event.type) for event in events]
    rows[:, GAP_COLUMN] = _bucket_durations(gaps_ms)
    rows[:, POSITION_COLUMN] = [min(event.position, MAX_POSITION) for event in events]

    is_current = [session[-1].session_id == context.session_id for session in sessions]
    ages = _bucket_durations([context.time - session[-1].time for session in sessions]).clip(min=1)
    return EncodedHistory(rows, [len(session) for session in sessions], np.where(is_current, 0, ages))


def _bucket_durations(durations_ms: list[int]) -> NDArray[np.int64]:
    return np.log2(1 + np.abs(durations_ms) / 1000).astype(np.int64).clip(max=DURATION_BUCKET_COUNT - 1)
