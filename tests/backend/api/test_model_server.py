"""The model server's routes and JSON. `tests/integration/test_failover.py` runs it as a separate process."""

from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from tests.support.servers import wait_until
from trailrank.backend.api.auth import Authenticator
from trailrank.backend.api.model_server import create_model_server_app
from trailrank.backend.inference.local import LocalBackend
from trailrank.core.settings import Settings

ADMIN_KEY = "admin-secret"
SEARCH_KEY = "search-secret"
SCORE_REQUEST = {
    "version": None,
    "names": ["text"],
    "context": {"query": "sofa", "steps": [["couch", []]], "habit_clicks": {}},
    "candidates": [[{"id": "sofa", "title": "Leather sofa"}], [{"id": "pan", "title": "Frying pan"}]],
    "seconds": 60,
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A client, with the admin key, of a model server that has no bundle."""
    settings = Settings(data=tmp_path_factory.mktemp("data"), admin_key=ADMIN_KEY, search_key=SEARCH_KEY, llm_depth=7)
    with closing(LocalBackend(settings)) as backend:
        app = create_model_server_app(settings, backend, Authenticator(settings))
        with TestClient(app, base_url="http://127.0.0.1", headers={"authorization": f"Bearer {ADMIN_KEY}"}) as client:
            yield client


def find_neighbors(client, query):
    documents, queries = client.post("/v1/nearest", json={"query": query, "seconds": 60}).raise_for_status().json()
    return {"documents": documents, "queries": queries}


@pytest.mark.parametrize("route", ["edition", "nearest", "score", "attention", "notice", "forget"])
def test_route_rejects_the_search_key(client, route):
    response = client.post(f"/v1/{route}", headers={"authorization": f"Bearer {SEARCH_KEY}"})
    assert response.status_code == 403


def test_edition_route_returns_the_bundle_info(client):
    bundle_info = client.post("/v1/edition").json()
    assert bundle_info.pop("cascades")["auto"].keys() == {"first", "top"}
    assert bundle_info == {"version": None, "depth": 7, "prompt": "graph"}


def test_score_route_returns_a_score_for_each_candidate(client):
    sofa_score, pan_score = client.post("/v1/score", json=SCORE_REQUEST).raise_for_status().json()["text"]
    assert sofa_score > pan_score


def test_score_route_rejects_a_version_that_is_not_loaded(client):
    assert client.post("/v1/score", json=SCORE_REQUEST | {"version": "unknown"}).status_code == 503


def test_notice_route_embeds_the_documents(client):
    client.post("/v1/notice", json=[{"id": "sofa", "title": "Leather sofa"}]).raise_for_status()
    wait_until(lambda: "sofa" in find_neighbors(client, "couch")["documents"])


def test_forget_route_removes_the_query_embeddings(client):
    find_neighbors(client, "tax return")
    assert "tax return" in find_neighbors(client, "tax returns")["queries"]

    client.post("/v1/forget", json=["tax return"]).raise_for_status()

    assert "tax return" not in find_neighbors(client, "tax returns")["queries"]
