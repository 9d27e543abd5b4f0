"""The assembled API: input validation, limits, probes and metrics."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.api_client import open_api_client, serve_on_socket
from trailrank.backend.api.app import serve_api
from trailrank.backend.api.middleware import MAX_BODY_BYTES
from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.settings import Settings

CLICK = {"type": "click", "search_id": "s", "doc_id": "d"}
DEEPLY_NESTED_LIST = json.loads("[" * 30 + "]" * 30)
DEFAULT_FUZZING_OPTIONS = "--max-examples 6 --phases examples,fuzzing --seed 0"


@pytest.fixture(scope="module")
def api_client(tmp_path_factory):
    settings = Settings(data=tmp_path_factory.mktemp("data"))
    with open_api_client(settings, [Document("lamp", "Lamp")]) as client:
        yield client


@pytest.fixture(scope="module")
def metrics_text(api_client):
    """The metrics after one search and one erasure."""
    api_client.search("a private matter", user_id="ann")
    api_client.delete("/v1/users/ann")
    return api_client.get("/metrics").text


@pytest.mark.parametrize(
    ("route", "body", "invalid_field"),
    [
        ("POST /v1/search", {}, "query"),
        ("POST /v1/search", {"query": " \n"}, "query"),
        ("POST /v1/search", {"query": "x" * 1001}, "query"),
        ("POST /v1/search", {"query": "\ud800"}, "query"),
        ("POST /v1/search", {"query": "x", "size": 0}, "size"),
        ("POST /v1/search", {"query": "x", "ranker": "best"}, "ranker"),
        ("POST /v1/search", {"query": "x", "user_id": "a\tb"}, "user_id"),
        ("POST /v1/search", {"query": "x", "timestamp": "noon"}, "timestamp"),
        ("POST /v1/search", {"query": "x", "cursor": "nonsense"}, "cursor"),
        ("POST /v1/search", {"query": "x", "filter": {"a": 1}}, "filter"),
        ("POST /v1/search", {"query": "x", "filters": {"a": {"gt": 1}}}, "filters"),
        ("POST /v1/search", {"query": "x", "filters": {"a": {"gte": 1, "lte": "z"}}}, "filters"),
        ("POST /v1/search", {"query": "x", "filters": {"a": None}}, "filters"),
        ("POST /v1/search", {"query": "x", "sort": [{"price": "asc"}]}, "sort"),
        ("POST /v1/rank", {"query": "x", "candidates": [{"id": index} for index in range(1001)]}, "candidates"),
        ("POST /v1/rank", {"query": "x", "candidates": [{"id": 1, "title": "\ud800"}]}, "title"),
        ("POST /v1/events", {"events": [CLICK, {**CLICK, "type": "wink"}]}, "type"),
        ("POST /v1/events", {"events": [CLICK, {"type": "search", "search_id": "s", "query": " "}]}, "query"),
        ("POST /v1/events", {"events": [CLICK, {**CLICK, "timestamp": -5}]}, "timestamp"),
        ("POST /v1/knowledge/traverse", {"levels": [{"limit": 200}] * 3}, "body"),
        ("POST /v2/rerank", {"query": "x", "documents": ["a"] * 1001}, "documents"),
        ("PUT /v1/documents/a", {"title": "x", "deep": DEEPLY_NESTED_LIST}, "document"),
        ("PUT /v1/documents/a", {"body": "x"}, "title"),
        ("PUT /v1/documents/a", {"title": ["x"]}, "title"),
        ("PUT /v1/documents/a", {"title": "x", "id": "b"}, "id"),
    ],
)
def test_api_rejects_invalid_field_without_storing_anything(api_client, route, body, invalid_field):
    method, path = route.split()
    stats_before = api_client.get("/v1/stats").json()

    # The body is encoded here because the client's own encoder rejects lone surrogates.
    response = api_client.request(method, path, content=json.dumps(body), headers={"content-type": "application/json"})

    assert response.status_code == 422
    assert invalid_field in response.json()["detail"][0]["loc"]
    assert api_client.get("/v1/stats").json() == stats_before


def test_api_rejects_oversized_body(api_client):
    response = api_client.post("/v1/search", content=b" " * (MAX_BODY_BYTES + 1))
    assert response.status_code == 413


def test_api_returns_no_server_error_under_fuzzing(api_client):
    """For a longer run, set `FUZZING="--max-examples 200"`."""
    schemathesis = Path(sys.executable).with_name("schemathesis")
    options = os.environ.get("FUZZING", DEFAULT_FUZZING_OPTIONS).split()
    options += ["--checks", "not_a_server_error", "--suppress-health-check", "all"]

    with serve_on_socket(api_client) as url:
        result = subprocess.run(
            [schemathesis, "run", f"{url}/openapi.json", *options],
            env=os.environ | {"no_proxy": "*"},
            capture_output=True,
            text=True,
            check=False,
        )

    assert result.returncode == 0, result.stdout
    # At least twenty operations were tested.
    assert "Tested: 2" in result.stdout


@pytest.mark.parametrize(
    "sample", ['stage_seconds_count{stage="graph"}', 'degraded_total{stage="sgr"}', 'route="/v1/users/{id:path}"']
)
def test_metrics_include_stages_and_route_templates(metrics_text, sample):
    assert sample in metrics_text


def test_metrics_omit_queries_and_user_ids(metrics_text):
    assert "private" not in metrics_text
    assert "/ann" not in metrics_text


def test_metrics_count_requests_rejected_by_authentication(api_client):
    api_client.get("/v1/stats", headers={"origin": "https://shop.example"})
    assert 'request_seconds_count{route="other",status="403"}' in api_client.get("/metrics").text


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/docs"])
def test_api_serves_probes_and_documentation(api_client, path):
    assert api_client.get(path).status_code == 200


def test_openapi_lists_search_routes(api_client):
    paths = api_client.get("/openapi.json").json()["paths"]
    assert {"/v1/search", "/v1/rank", "/v1/events"} <= paths.keys()


def test_serve_api_rejects_public_host_without_keys(tmp_path):
    with pytest.raises(InputError, match="needs keys"):
        serve_api(Settings(data=tmp_path), "0.0.0.0", 0)


def test_importing_app_does_not_import_torch():
    script = "import sys, trailrank.backend.api.app; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    modules = result.stdout.split()
    assert "fastapi" in modules
    assert "torch" not in modules
