"""The rules that assign a search to a visitor and a session, and that turn logged searches into ranking context."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from trailrank.core.context import HistoryEvent, SessionTurn
from trailrank.core.records import Document, Interaction, Search

ANONYMOUS_VISITOR_PREFIX = "\t"
"""The prefix of the id of a visitor without a user id. It cannot collide, because `parse_id` rejects tabs."""
DERIVED_SESSION_PREFIX = "~"
"""The prefix of a session id that the caller did not supply. The id of the session's first search follows it."""
MAX_CLICKS_PER_TURN = 10


class LoggedSearch(NamedTuple):
    """A search stored in the graph, with its interactions and the session that it was assigned to."""

    search: Search
    interactions: tuple[Interaction, ...] = ()
    session_id: str = ""


def get_visitor_id(search: Search) -> str:
    """Return the user id of `search`, or else an anonymous id built from its session id or its search id."""
    if search.user:
        return search.user
    return ANONYMOUS_VISITOR_PREFIX + (search.session or DERIVED_SESSION_PREFIX + search.id)


def assign_session_id(search: Search, previous_search: tuple[int, str] | None, session_gap_ms: int) -> str:
    """Return the session id of `search`: the one that the caller supplied, or else a derived one.

    `previous_search` is the time and the session id of the visitor's previous search. That session continues unless
    the two searches are more than `session_gap_ms` apart.
    """
    if search.session:
        return search.session
    if previous_search:
        previous_time_ms, previous_session_id = previous_search
        if abs(search.time - previous_time_ms) <= session_gap_ms:
            return previous_session_id
    return DERIVED_SESSION_PREFIX + search.id


def list_interacted_doc_ids(interactions: Iterable[Interaction]) -> list[str]:
    """Return the distinct document ids of `interactions`, of any type, ordered by their first interaction."""
    chronological = sorted(interactions, key=attrgetter("time", "doc_id"))
    return list(dict.fromkeys(interaction.doc_id for interaction in chronological))


def build_turn(query: str, interactions: Iterable[Interaction], titles: Mapping[str, str]) -> SessionTurn:
    """Return a turn with the last `MAX_CLICKS_PER_TURN` documents of `interactions`. `titles` is by document id."""
    doc_ids = list_interacted_doc_ids(interactions)[-MAX_CLICKS_PER_TURN:]
    return SessionTurn(query, tuple(Document(doc_id, titles.get(doc_id, "")) for doc_id in doc_ids))


def build_history(searches: Iterable[LoggedSearch]) -> tuple[HistoryEvent, ...]:
    """Return one event for each interaction of `searches`, oldest first."""
    events = [
        HistoryEvent(
            interaction.time, session_id, search.query, interaction.doc_id, interaction.type, interaction.position
        )
        for search, interactions, session_id in searches
        for interaction in interactions
    ]
    return tuple(sorted(events))
