"""The session and the clicks that a live search sees."""

from types import SimpleNamespace

import pytest

from tests.support.api_client import get_hit_ids, open_api_client
from trailrank.core.records import Document
from trailrank.core.settings import Settings

JAGUAR_DOC_IDS = ("w01", "w02", "m01", "m02")


@pytest.fixture(scope="module")
def clicked_session(demo_client):
    """A session that searched for "jaguar" and clicked the lowest-ranked document about a jaguar."""
    response = demo_client.search("jaguar")
    jaguar_ids = [doc_id for doc_id in get_hit_ids(response) if doc_id in JAGUAR_DOC_IDS]
    demo_client.click(response, jaguar_ids[-1])
    return SimpleNamespace(session_id=response["session_id"], doc_id=jaguar_ids[-1])


@pytest.fixture(scope="module")
def idle_user(demo_client):
    """A user who searched after 0, 30 and 61 minutes, and then once more with the id of the first session."""
    stats_before = demo_client.get_stats()
    session_ids = [
        demo_client.search("java", user_id=7, timestamp=f"2026-05-01T{time}")["session_id"]
        for time in ("10:00", "10:30", "11:01")
    ]
    resumed = demo_client.search("sql", user_id=7, session_id=session_ids[0], timestamp="2026-05-01T12:00")
    stats_after = demo_client.get_stats()
    added_counts = {name: stats_after[name] - stats_before[name] for name in ("users", "sessions", "searches")}
    return SimpleNamespace(session_ids=session_ids, resumed_session_id=resumed["session_id"], added_counts=added_counts)


def test_click_moves_the_document_to_the_top_of_the_sessions_next_search(demo_client, clicked_session):
    response = demo_client.search("jaguar", session_id=clicked_session.session_id)
    assert get_hit_ids(response)[0] == clicked_session.doc_id
    assert response["session_id"] == clicked_session.session_id
    assert response["degraded"] == []


def test_sgr_score_depends_on_the_session(demo_client, clicked_session):
    def get_score(session_id):
        options = {"route": "rank", "ranker": "sgr", "candidates": [{"id": "p01"}], "session_id": session_id}
        return demo_client.search("python", **options)["hits"][0]["score"]

    unclicked_session_id = demo_client.search("cars")["session_id"]
    assert get_score(clicked_session.session_id) != get_score(unclicked_session_id)


def test_session_continues_within_the_idle_gap(idle_user):
    assert idle_user.session_ids[0] == idle_user.session_ids[1]


def test_session_ends_after_the_idle_gap(idle_user):
    assert idle_user.session_ids[1] != idle_user.session_ids[2]


def test_session_id_resumes_an_ended_session(idle_user):
    assert idle_user.resumed_session_id == idle_user.session_ids[0]


def test_resumed_session_is_counted_once(idle_user):
    assert idle_user.added_counts == {"users": 1, "sessions": 2, "searches": 4}


def test_missing_encoder_degrades_only_the_vectors_stage(tmp_path):
    settings = Settings(data=tmp_path, encoder=str(tmp_path / "missing"), deadline_ms=60_000)
    documents = [
        Document("lamp", "Desk lamp"),
        Document("red", "Red desk lamp with a long arm"),
        Document("pan", "Pan"),
    ]
    with open_api_client(settings, documents) as api_client:
        response = api_client.search("desk lamp", ranker="fast")
    assert get_hit_ids(response) == ["lamp", "red"]
    assert response["degraded"] == ["vectors"]
