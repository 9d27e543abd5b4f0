"""The API with its models in another process, and the whole deployment while each of its other processes fails."""

import itertools
import json
import secrets
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing, contextmanager
from typing import NamedTuple

import httpx
import neo4j
import pytest
from pydantic import SecretStr

from tests.support.api_client import get_hit_ids, open_api_client, publish_untrained_bundle
from tests.support.cli import create_server, run_cli
from tests.support.servers import PASSWORD, ServerProcess, wait_until
from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.backend.services.connection import connect_services
from trailrank.backend.stores import open_bundle_store, open_graph
from trailrank.core.sessions import LoggedSearch
from trailrank.core.settings import Settings

TIMEOUT_SECONDS = 60
VISITOR_COUNT = 6
THINK_TIME_SECONDS = 0.5


def build_environment(settings):
    """Return the `TRAILRANK_*` variables that reproduce `settings` in a subprocess."""
    environment = {}
    for name in settings.model_fields_set:
        value = getattr(settings, name)
        text = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
        environment[f"TRAILRANK_{name.upper()}"] = text
    return environment


@contextmanager
def pause_process(server):
    server.popen.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.popen.send_signal(signal.SIGCONT)


@contextmanager
def kill_and_restart_process(server):
    server.kill()
    try:
        yield
    finally:
        server.start()


def terminate_process(server):
    """Send SIGTERM, and return the exit code."""
    server.popen.send_signal(signal.SIGTERM)
    return server.popen.wait(TIMEOUT_SECONDS)


# The API and a model server, with embedded stores.


class SplitDeployment(NamedTuple):
    model_server: ServerProcess
    model_settings: Settings
    api_settings: Settings
    initial_version: str
    local_response: dict
    """The response to `search_after_click` with the models in the API's process."""
    remote_response: dict
    """The response to `search_after_click` with the same bundle on the model server."""


def search_after_click(settings):
    with open_api_client(settings, load_demo_catalog()) as api_client:
        api_client.click(api_client.search("leopards", user_id="ann", search_id="first"), "w07")
        return api_client.search("jaguar", user_id="ann", explain=True)


@pytest.fixture(scope="module")
def shared_deployment(tmp_path_factory, tiny_llm):
    directory = tmp_path_factory.mktemp("deployment")
    options = {"llm": tiny_llm, "deadline_ms": 60_000, "precision": "fp32", "admin_key": "secret"}
    model_settings = Settings(data=directory / "models", **options)
    bundle = publish_untrained_bundle(model_settings)
    local_response = search_after_click(model_settings)
    with ExitStack() as stack:
        with chdir(directory):  # The server's log goes to the working directory.
            model_server = stack.enter_context(create_server("model-server", **build_environment(model_settings)))
        api_settings = Settings(data=directory / "api", model_url=model_server.url, **options)
        remote_response = search_after_click(api_settings)
        yield SplitDeployment(
            model_server, model_settings, api_settings, bundle.version, local_response, remote_response
        )


@pytest.fixture
def deployment(shared_deployment):
    """The shared deployment, with its model server restarted if an earlier test has terminated it."""
    if shared_deployment.model_server.popen.poll() is not None:
        shared_deployment.model_server.start()
    return shared_deployment


def test_model_server_rejects_a_request_without_the_admin_key(deployment):
    assert httpx.post(f"{deployment.model_server.url}/v1/edition", trust_env=False).status_code == 401


def test_search_uses_all_models_of_the_model_servers_bundle(deployment):
    assert deployment.remote_response["degraded"] == []
    assert deployment.remote_response["model_version"] == deployment.initial_version


def test_model_server_ranks_like_local_models(deployment):
    expected_scores = [hit["score"] for hit in deployment.local_response["hits"]]
    assert get_hit_ids(deployment.remote_response) == get_hit_ids(deployment.local_response)
    assert [hit["score"] for hit in deployment.remote_response["hits"]] == pytest.approx(expected_scores, abs=1e-3)


def search_until_version_changes(api_client, old_version):
    responses = [api_client.search("python")]
    while responses[-1]["model_version"] == old_version:
        responses.append(api_client.search("python"))
    return responses


def test_each_search_uses_exactly_one_bundle_during_a_swap(deployment):
    old_version = open_bundle_store(deployment.model_settings).get_active_version()
    with open_api_client(deployment.api_settings, []) as api_client, ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(search_until_version_changes, api_client, old_version) for _ in range(4)]
        new_version = publish_untrained_bundle(deployment.model_settings, weight=5.0).version
        responses = [response for future in futures for response in future.result()]

    top_scores = {old_version: [], new_version: []}
    for response in responses:
        assert response["degraded"] == []
        top_scores[response["model_version"]].append(response["hits"][0]["score"])
    for scores in top_scores.values():
        assert scores == pytest.approx([scores[0]] * len(scores), abs=1e-2)
    assert abs(top_scores[old_version][0] - top_scores[new_version][0]) > 0.1


def test_search_degrades_while_the_model_server_is_paused_and_then_recovers(deployment):
    with open_api_client(deployment.api_settings.model_copy(update={"deadline_ms": 300}), []) as api_client:
        with pause_process(deployment.model_server):
            response = api_client.search("jaguar")
        assert {"vectors", "sgr"} <= set(response["degraded"])
        assert "Jaguar" in response["hits"][0]["title"]
        wait_until(lambda: api_client.search("jaguar")["degraded"] == [])


def test_model_server_exits_cleanly_on_sigterm(deployment):
    assert terminate_process(deployment.model_server) == 0


# The API, a model server, Neo4j and OpenSearch, under load.


class SearchOutcome(NamedTuple):
    status_code: int
    degraded: list[str] | None


HEALTHY = SearchOutcome(200, [])
WITHOUT_MODELS = SearchOutcome(200, ["vectors", "sgr"])
WITHOUT_GRAPH = SearchOutcome(200, ["graph"])
UNAVAILABLE = SearchOutcome(503, None)


class LoadGenerator:
    """Simulates visitors who search continuously. Every second visitor also clicks a result of each search."""

    def __init__(self, url):
        self._client = httpx.Client(base_url=url, trust_env=False, timeout=TIMEOUT_SECONDS)
        self._stop_event = threading.Event()
        self.search_outcomes = []
        self.event_status_codes = []
        self.acknowledged_search_ids = []
        """The searches whose click the API acknowledged."""

    @contextmanager
    def generate_load(self):
        with self._client, ThreadPoolExecutor(VISITOR_COUNT) as executor:
            futures = [executor.submit(self._simulate_visitor, index) for index in range(VISITOR_COUNT)]
            try:
                yield
            finally:
                self._stop_event.set()
            for future in futures:
                future.result()

    def wait_for_outcome(self, expected_outcome):
        """Wait until a search that ends after this call has `expected_outcome`, or fail after a timeout."""
        start_index = len(self.search_outcomes)
        wait_until(lambda: expected_outcome in self.search_outcomes[start_index:])

    def get_search_status_codes(self):
        return {outcome.status_code for outcome in self.search_outcomes}

    def _simulate_visitor(self, visitor_index):
        for query in itertools.cycle(["jaguar", "python", "a private matter"]):
            if self._stop_event.wait(THINK_TIME_SECONDS):
                return
            response = self._client.post("/v1/search", json={"query": query, "user_id": f"visitor-{visitor_index}"})
            self.search_outcomes.append(SearchOutcome(response.status_code, response.json().get("degraded")))
            if response.is_success and visitor_index % 2 == 1:
                self._post_click(response.json()["search_id"])

    def _post_click(self, search_id):
        click = {"type": "click", "search_id": search_id, "doc_id": "w01"}
        status_code = self._client.post("/v1/events", json={"events": [click]}).status_code
        self.event_status_codes.append(status_code)
        if status_code == 200:
            self.acknowledged_search_ids.append(search_id)


class OutageReport(NamedTuple):
    load: LoadGenerator
    status_codes_before_index_outage: set[int]
    doctor_output: str
    api_exit_code: int
    stored_searches: list[LoggedSearch]
    logs: str


def run_model_server_and_graph_outages(load, model_server, neo4j_server):
    load.wait_for_outcome(HEALTHY)
    with kill_and_restart_process(model_server):
        load.wait_for_outcome(WITHOUT_MODELS)
    load.wait_for_outcome(HEALTHY)

    with pause_process(neo4j_server):
        load.wait_for_outcome(WITHOUT_GRAPH)
    load.wait_for_outcome(HEALTHY)

    with kill_and_restart_process(neo4j_server):
        load.wait_for_outcome(WITHOUT_GRAPH)
        wait_until(lambda: 429 in load.event_status_codes)
    load.wait_for_outcome(HEALTHY)


def run_index_outage(load, opensearch):
    with kill_and_restart_process(opensearch):
        load.wait_for_outcome(UNAVAILABLE)
    load.wait_for_outcome(HEALTHY)


@pytest.fixture(scope="module")
def cluster_settings(tmp_path_factory, tiny_llm, neo4j_server, opensearch):
    """The settings of an empty graph, an index with the demo catalog, and a data directory with a bundle."""
    with neo4j.GraphDatabase.driver(neo4j_server.url, auth=("neo4j", PASSWORD)) as driver:
        driver.execute_query("MATCH (n) DETACH DELETE n")
    settings = Settings(
        data=tmp_path_factory.mktemp("cluster"),
        llm=tiny_llm,
        graph_url=neo4j_server.url,
        graph_password=PASSWORD,
        index_url=opensearch.url,
        index_name=secrets.token_hex(6),
    )
    publish_untrained_bundle(settings)
    with connect_services(settings) as services:
        services.catalog.add_documents(load_demo_catalog())
    return settings


@pytest.fixture(scope="module")
def outage_report(cluster_settings, tmp_path_factory, neo4j_server, opensearch):
    """The results of one run through all outages. It fails unless searches degrade and recover in each of them."""
    environment = build_environment(cluster_settings) | {"TRAILRANK_DEADLINE_MS": "2000"}
    with (
        chdir(tmp_path_factory.mktemp("logs")),
        create_server("model-server", **environment) as model_server,
        create_server("serve", **environment, TRAILRANK_MODEL_URL=model_server.url) as api_server,
    ):
        load = LoadGenerator(api_server.url)
        with load.generate_load():
            run_model_server_and_graph_outages(load, model_server, neo4j_server)
            status_codes_before_index_outage = load.get_search_status_codes()
            run_index_outage(load, opensearch)
        doctor_output = run_cli("doctor", **environment, TRAILRANK_MODEL_URL=model_server.url).stdout
        api_exit_code = terminate_process(api_server)

    with closing(open_graph(cluster_settings)) as graph:
        stored_searches = list(graph.iter_searches())
    logs = api_server.log.read_text() + model_server.log.read_text()
    return OutageReport(load, status_codes_before_index_outage, doctor_output, api_exit_code, stored_searches, logs)


def test_searches_succeed_during_model_server_and_graph_outages(outage_report):
    assert outage_report.status_codes_before_index_outage == {200}


def test_searches_fail_only_with_status_503(outage_report):
    assert outage_report.load.get_search_status_codes() == {200, 503}


def test_events_fail_only_with_status_429(outage_report):
    assert set(outage_report.load.event_status_codes) == {200, 429}


def test_doctor_finds_no_problem_after_the_outages(outage_report):
    assert "problem" not in outage_report.doctor_output


def test_api_exits_cleanly_on_sigterm_after_the_outages(outage_report):
    assert outage_report.api_exit_code == 0


def test_acknowledged_clicks_survive_the_outages(outage_report):
    clicked_search_ids = {logged.search.id for logged in outage_report.stored_searches if logged.interactions}
    assert clicked_search_ids >= set(outage_report.load.acknowledged_search_ids)


def test_successful_searches_survive_the_outages(outage_report):
    successful_outcomes = [outcome for outcome in outage_report.load.search_outcomes if outcome.status_code == 200]
    assert len(outage_report.stored_searches) == len(successful_outcomes)


def test_logs_name_the_degraded_stage(outage_report):
    log_records = [json.loads(line) for line in outage_report.logs.splitlines()]
    assert any(record.get("degraded") == ["graph"] for record in log_records)


@pytest.mark.parametrize("private_text", ["private", "visitor-", PASSWORD])
def test_logs_omit_queries_user_ids_and_passwords(outage_report, private_text):
    assert private_text not in outage_report.logs
