import pytest
from pydantic import SecretStr

from tests.support.api_client import ApiClient, open_api_client
from trailrank.backend.api.app import create_app
from trailrank.backend.api.auth import Authenticator
from trailrank.core.records import Document
from trailrank.core.settings import Settings

CLICK = {"type": "click", "search_id": "s", "doc_id": "d"}


@pytest.fixture(scope="module")
def keyless_client(tmp_path_factory):
    settings = Settings(data=tmp_path_factory.mktemp("data"))
    with open_api_client(settings, [Document("lamp", "Lamp")]) as client:
        yield client


@pytest.fixture(scope="module")
def keyed_client(keyless_client):
    """A client of a second app on the same services, with the search key "search" and the admin key "admin"."""
    authenticator = Authenticator(Settings(search_key=SecretStr("search"), admin_key=SecretStr("admin")))
    return ApiClient(create_app(keyless_client.services, authenticator))


def get_status_by_key(client, route, body=None):
    """Send the request without a key, with a wrong one and with each valid one, and return the status codes."""
    method, path = route.split()
    status_by_key = {None: client.request(method, path, json=body).status_code}
    for key in ("wrong", "search", "admin"):
        response = client.request(method, path, json=body, headers={"authorization": f"Bearer {key}"})
        status_by_key[key] = response.status_code
    return status_by_key


@pytest.mark.parametrize(
    "headers", [{"origin": "https://shop.example"}, {"host": "shop.example"}, {"sec-fetch-site": "cross-site"}]
)
def test_keyless_api_rejects_cross_origin_request(keyless_client, headers):
    assert keyless_client.post("/v1/search", json={"query": "x"}, headers=headers).status_code == 403
    assert keyless_client.get("/v1/stats", headers=headers).status_code == 403


def test_keyless_api_accepts_same_origin_request(keyless_client):
    assert keyless_client.get("/v1/stats", headers={"origin": "http://127.0.0.1"}).status_code == 200


def test_keyless_api_accepts_cross_site_link_to_console(keyless_client):
    assert keyless_client.get("/console/", headers={"sec-fetch-site": "cross-site"}).status_code == 200


@pytest.mark.parametrize("route", ["GET /console/", "GET /healthz"])
def test_public_route_needs_no_key(keyed_client, route):
    assert get_status_by_key(keyed_client, route) == {None: 200, "wrong": 200, "search": 200, "admin": 200}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("POST /v1/search", {"query": "x"}),
        ("POST /v1/events", {"events": [CLICK]}),
        ("POST /v2/rerank", {"query": "x", "documents": []}),
    ],
)
def test_search_route_accepts_either_key(keyed_client, route, body):
    assert get_status_by_key(keyed_client, route, body) == {None: 401, "wrong": 401, "search": 200, "admin": 200}


@pytest.mark.parametrize(
    ("route", "body", "admin_status"),
    [
        ("DELETE /v1/users/nobody", None, 200),
        ("DELETE /v1/documents/none", None, 200),
        ("GET /v1/sessions/none", None, 404),
        ("GET /v1/reports", None, 200),
        ("POST /v1/knowledge/related", {"query": "x"}, 200),
        ("POST /v1/search", {"query": "x", "timestamp": "2026-01-01"}, 200),
        ("POST /v1/search", {"query": "x", "explain": True}, 200),
        ("POST /v1/search", {"query": "x", "aggs": {"a": {}}}, 422),
        ("POST /v1/rank", {"query": "x", "candidates": [], "explain": True}, 200),
        ("POST /v1/rank", {"query": "x", "candidates": [], "timestamp": "2026-01-01"}, 200),
        ("POST /v1/events", {"events": [{**CLICK, "timestamp": "2026-01-01"}]}, 200),
    ],
)
def test_admin_request_requires_admin_key(keyed_client, route, body, admin_status):
    expected = {None: 401, "wrong": 401, "search": 403, "admin": admin_status}
    assert get_status_by_key(keyed_client, route, body) == expected


def test_internal_route_rejects_both_api_keys(keyed_client):
    expected = {None: 401, "wrong": 401, "search": 403, "admin": 403}
    assert get_status_by_key(keyed_client, "GET /internal/history") == expected
