"""What release 0.1.0 (commit 5b5f731) stored and sent keeps working.

These tests use only the `trailrank` executable, REST and files.
"""

import json
from contextlib import chdir
from pathlib import Path

import httpx
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.integration.format_1.harness import (
    ENVIRONMENT,
    EXPORT_PATH,
    decode_cursor,
    extract_deployment,
    read_fixture_json,
    send_api_request,
    send_request,
    serve_model_stub,
)
from tests.support.cli import create_server, run_cli, run_cli_json, run_server

EXPECTED = read_fixture_json("expected.json")
RELEASED_STATS = EXPECTED["api"]["stats"]["response"]
# Features are rounded to float16, whose step is up to 1e-3 of the value. A last-bit difference between CPUs can move a
# feature by one such step, and the RNN's score with it.
SCORE_TOLERANCE = 1e-3
LOG_FILES = ("clicks.csv", "ubi-queries.jsonl", "ubi-events.jsonl")
EXCLUDED_LOG_FILES = ("erased-user.csv", "erased-search.csv", "expired.csv")


def flatten_json(value, path="$"):
    """Return `{path: scalar}`, with an entry for the length of each list."""
    if isinstance(value, dict):
        return {key: leaf for name, item in value.items() for key, leaf in flatten_json(item, f"{path}.{name}").items()}
    if isinstance(value, list):
        return {f"{path}.length": len(value)} | flatten_json(dict(enumerate(value)), path)
    return {path: value}


def assert_json_includes(actual, expected):
    """Every value in `expected` is at the same path in `actual`. Additional object keys are allowed."""
    actual_values = flatten_json(actual)
    expected_values = flatten_json(expected)
    compared_values = {path: actual_values.get(path, "<missing>") for path in expected_values}
    assert compared_values == pytest.approx(expected_values, abs=SCORE_TOLERANCE)


def select_graph_stats(stats):
    """Drop the values that come from the index, the bundle or the clock, none of which an export holds."""
    return {name: value for name, value in stats.items() if name not in ("documents", "model_version", "last_erasure")}


def assert_export_equals_released(path):
    expected = pl.read_parquet(EXPORT_PATH)
    assert_frame_equal(pl.read_parquet(path).select(expected.columns), expected, check_row_order=False)


def read_active_manifest():
    version = Path("trailrank-data/models/CURRENT").read_text().strip()
    return json.loads(Path("trailrank-data/models", version, "manifest.json").read_text())


@pytest.fixture
def deployment(tmp_path):
    """Extract the release's files into `tmp_path`, which is the working directory."""
    return extract_deployment(tmp_path)


@pytest.fixture(scope="module")
def api_responses(tmp_path_factory):
    """Send the recorded requests once, in their recorded order, because each search changes the graph."""
    with chdir(extract_deployment(tmp_path_factory.mktemp("api"))), run_server(**ENVIRONMENT) as (_, client):
        return {name: send_api_request(client, exchange["request"]) for name, exchange in EXPECTED["api"].items()}


@pytest.mark.parametrize("name", EXPECTED["api"])
def test_api_returns_released_response(api_responses, name):
    assert_json_includes(api_responses[name], EXPECTED["api"][name]["response"])


def test_cursor_has_released_fields(api_responses):
    assert_json_includes(decode_cursor(api_responses["first_page"]["cursor"]), EXPECTED["cursor"])


@pytest.fixture(scope="module")
def model_client(tmp_path_factory):
    with (
        chdir(extract_deployment(tmp_path_factory.mktemp("model-server"))),
        create_server("model-server", **ENVIRONMENT) as process,
        httpx.Client(base_url=process.url, trust_env=False, timeout=60) as client,
    ):
        yield client


@pytest.mark.parametrize("name", EXPECTED["model_server"])
def test_model_server_returns_released_response(model_client, name):
    exchange = EXPECTED["model_server"][name]
    assert_json_includes(send_request(model_client, exchange["request"]), exchange["response"])


@pytest.fixture(scope="module")
def remote_search(tmp_path_factory):
    """Search through a stub that replays the release's model server. Return the response and the stub's requests."""
    request_bodies = {}

    def replay_response(path, body):
        name = "_".join([path.removeprefix("/v1/"), *(body or {}).get("names", [])])
        request_bodies[name] = body
        return EXPECTED["model_server"].get(name, {}).get("response")

    with (
        chdir(extract_deployment(tmp_path_factory.mktemp("remote"))),
        serve_model_stub(replay_response) as model_url,
        run_server(TRAILRANK_MODEL_URL=model_url) as (_, client),
    ):
        response = send_request(client, EXPECTED["remote_search"]["request"])
    return {"response": response, "request_bodies": request_bodies}


def test_api_reads_released_model_server_responses(remote_search):
    assert_json_includes(remote_search["response"], EXPECTED["remote_search"]["response"])


@pytest.mark.parametrize("name", EXPECTED["remote_search"]["model_requests"])
def test_api_sends_released_model_server_request(remote_search, name):
    actual = remote_search["request_bodies"][name]
    # `seconds` is the time left until the deadline: the key must be present, but its value varies.
    expected = EXPECTED["model_server"][name]["request"]["json"] | {"seconds": actual["seconds"]}
    assert_json_includes(actual, expected)


def test_models_list_reads_released_bundle(deployment):
    assert_json_includes(run_cli_json("models", "list"), EXPECTED["commands"]["models_list"])


def test_ingest_of_original_logs_changes_no_stats(deployment):
    """The logs hold the erased user's rows, and rows whose search id is derived."""
    run_cli("ingest", *LOG_FILES)
    assert_json_includes(run_cli_json("stats"), RELEASED_STATS)


def test_ingest_excludes_erased_and_expired_rows(deployment):
    run_cli("ingest", *EXCLUDED_LOG_FILES)
    assert_json_includes(run_cli_json("stats"), RELEASED_STATS)


def test_forget_removes_query_from_released_embedding_cache(deployment):
    (cache_path,) = deployment.glob("trailrank-data/vectors/*/queries.safetensors")
    query = EXPECTED["private_query"]["query"].encode()
    assert query in cache_path.read_bytes()
    run_cli("forget", EXPECTED["private_query"]["user"])
    assert query not in cache_path.read_bytes()


@pytest.fixture(scope="module")
def new_export_path(tmp_path_factory):
    directory = extract_deployment(tmp_path_factory.mktemp("export"))
    with chdir(directory):
        run_cli("export", "new.parquet")
    return directory / "new.parquet"


def test_export_has_released_columns_and_rows(new_export_path):
    assert_export_equals_released(new_export_path)


def test_export_has_released_format_metadata(new_export_path):
    expected = pl.read_parquet_metadata(EXPORT_PATH)["trailrank_format"]
    assert pl.read_parquet_metadata(new_export_path)["trailrank_format"] == expected


@pytest.fixture(params=["ladybug", "neo4j"])
def restored_environment(request, deployment):
    """Load the release's export into an empty graph, and return the variables that select that graph."""
    settings = {"data": "restored"} | (request.getfixturevalue("empty_neo4j") if request.param == "neo4j" else {})
    environment = {f"TRAILRANK_{name.upper()}": value for name, value in settings.items()}
    run_cli("ingest", str(EXPORT_PATH), **environment)
    return environment


def test_released_export_restores_stats(restored_environment):
    assert_json_includes(run_cli_json("stats", **restored_environment), select_graph_stats(RELEASED_STATS))


def test_released_export_restores_every_record(restored_environment):
    run_cli("export", "new.parquet", **restored_environment)
    assert_export_equals_released("new.parquet")


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    """Continue training from the release's bundle. Return its manifest and the new one."""
    options = "--continue --models sgr --pretrain link,node,contrast --pretraining-steps 3 --steps 1 --searches 20"
    with chdir(extract_deployment(tmp_path_factory.mktemp("training"))):
        released_manifest = read_active_manifest()
        run_cli("train", *options.split(), **ENVIRONMENT)
        return {"released": released_manifest, "new": read_active_manifest()}


@pytest.mark.parametrize(
    "path",
    [
        "",
        "recipe",
        "record",
        "record.pretraining",
        "record.ranking",
        "record.tasks",
        "cascades.auto",
        "verdicts.counters",
    ],
)
def test_train_writes_released_manifest_keys(manifests, path):
    released = manifests["released"]
    new = manifests["new"]
    for key in filter(None, path.split(".")):
        released = released[key]
        new = new[key]
    assert released.keys() - new.keys() == set()


def test_train_continues_from_released_bundle(manifests):
    assert manifests["new"]["continued_from"] == RELEASED_STATS["model_version"]
