import pytest

from tests.support.graph_scenarios import build_search_events, read_context_at
from tests.support.random_logs import MINUTE_MS, START_MS
from trailrank.core.context import SessionTurn
from trailrank.core.errors import NotFoundError
from trailrank.core.records import Document, Search
from trailrank.core.sessions import LoggedSearch
from trailrank.ingest.loader import load_events


def test_read_context_ends_a_session_after_thirty_idle_minutes(graph):
    graph.set_titles({"d1": "Kettle"})
    load_events(graph, build_search_events("a", 0, "kettle", "d1"))

    assert read_context_at(graph, 30, "tea").turns == (SessionTurn("kettle", (Document("d1", "Kettle"),)),)
    assert read_context_at(graph, 31, "tea").turns == ()


def test_read_context_continues_an_idle_session_that_the_caller_names(graph):
    load_events(graph, build_search_events("a", 0, "kettle", "d1"))

    assert read_context_at(graph, 31, "tea", session="~a").session_id == "~a"


@pytest.mark.parametrize(
    "search",
    [
        pytest.param(Search("next", START_MS + 75 * MINUTE_MS, "tea", user="ann"), id="by user"),
        pytest.param(Search("next", START_MS, "tea", session="~a"), id="by session"),
    ],
)
def test_read_visitor_history_treats_pending_searches_as_stored(graph, search):
    second_search = Search("b", START_MS + 25 * MINUTE_MS, "second", "ann")
    third_search = Search("c", START_MS + 50 * MINUTE_MS, "third", "ann")
    pending_searches = [LoggedSearch(second_search, session_id="~a"), LoggedSearch(third_search, session_id="~a")]
    load_events(graph, build_search_events("a", 0, "first", "d1"))

    history_before_write = graph.read_visitor_history(search, pending_searches)
    load_events(graph, [second_search])
    history_after_write = graph.read_visitor_history(search, pending_searches)

    assert [turn.query for turn in history_before_write.turns] == ["first", "second", "third"]
    assert history_after_write == history_before_write


def test_read_session_turns_resolves_both_ids_after_a_late_search_joins_two_sessions(graph):
    load_events(graph, build_search_events("a", 0, "first") + build_search_events("c", 50, "third"))
    assert graph.read_session_turns("~a") == (SessionTurn("first"),)
    assert graph.read_session_turns("~c") == (SessionTurn("third"),)

    load_events(graph, build_search_events("b", 25, "second"))

    expected_turns = (SessionTurn("first"), SessionTurn("second"), SessionTurn("third"))
    assert graph.read_session_turns("~a") == expected_turns
    assert graph.read_session_turns("~c") == expected_turns


def test_read_session_turns_rejects_an_unknown_session(graph):
    with pytest.raises(NotFoundError, match="~unknown"):
        graph.read_session_turns("~unknown")
