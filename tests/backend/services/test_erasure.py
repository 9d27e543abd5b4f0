"""Erasure through the services and the REST API, and the files that it purges."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support.api_client import open_api_client
from tests.support.random_logs import START_MS
from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.jobs.ingest import ingest_rows
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.services.erasure import purge_training_runs
from trailrank.backend.stores import open_embedding_cache
from trailrank.core.records import Document, Search
from trailrank.core.settings import Settings
from trailrank.ingest.formats.detection import read_log
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.rows import SourceFile

USER_ID = "ann@shop.test"
PRIVATE_QUERY = "xylophonic rash"
PRIVATE_SEARCH_ID = "search-of-hers"
PRIVATE_STRINGS = [USER_ID, PRIVATE_QUERY, PRIVATE_SEARCH_ID]
UNRELATED_SEARCH_COUNT = 50
UNRELATED_REJECTED_ROW = "soon,bob,lamp,a,"


def write_log(path):
    """Write a log with one valid and two rejected rows about the user, among the rows of other users."""
    rows = [
        f"{START_MS},{USER_ID},{PRIVATE_QUERY},a,{PRIVATE_SEARCH_ID}",
        f"soon,{USER_ID},lamp,a,",
        f"soon,,,a,{PRIVATE_SEARCH_ID}",
        *(f"{START_MS + index},u{index},lamp,a," for index in range(UNRELATED_SEARCH_COUNT)),
        UNRELATED_REJECTED_ROW,
    ]
    random.Random(0).shuffle(rows)
    path.write_text("timestamp,user_id,query,doc_id,search_id\n" + "\n".join(rows))


def ingest_log(settings, path):
    return ingest_rows(settings, read_log(SourceFile(path), ReadOptions()))


def save_query_embedding(settings, query):
    embeddings = open_embedding_cache(settings)
    embeddings.queries.add([query])
    embeddings.queries.index.save()


def find_private_strings(directory):
    """Return those of `PRIVATE_STRINGS` that occur in any file under `directory`."""
    contents = [path.read_bytes() for path in directory.rglob("*") if path.is_file()]
    return [string for string in PRIVATE_STRINGS if any(string.encode() in content for content in contents)]


def create_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


@pytest.fixture(scope="module")
def erasure(tmp_path_factory):
    """What was observed while a user was erased through the API, the log was reloaded, and the data was purged."""
    settings = Settings(data=tmp_path_factory.mktemp("data"), deadline_ms=60_000)
    log_path = tmp_path_factory.mktemp("logs") / "log.csv"
    observed = SimpleNamespace(data_directory=DataDirectory(settings.data))
    write_log(log_path)
    ingest_log(settings, log_path)
    save_query_embedding(settings, PRIVATE_QUERY)

    with open_api_client(settings, [Document("a", "Lamp"), Document("b", "Ointment")]) as api_client:
        api_client.click(api_client.search(PRIVATE_QUERY, user_id=USER_ID), "b")
        observed.strings_before = find_private_strings(settings.data)
        observed.response = api_client.delete(f"/v1/users/{USER_ID}").json()
        services = api_client.services
        observed.neighbors = services.ranking.inference.find_neighbors("xylophonic rashes", time.monotonic() + 60)
        observed.click_stats = services.graph.read_click_stats(["b"])

    observed.reload_counts = ingest_log(settings, log_path)
    with open_local_services(settings) as services:
        observed.purge_results = [services.erasure.purge_deleted_data(always=False) for _ in range(2)]
        observed.stats = services.stats.get_stats()
    return observed


@pytest.fixture
def services(tmp_path):
    with open_local_services(Settings(data=tmp_path)) as local_services:
        yield local_services


def test_erase_user_counts_loaded_and_live_searches(erasure):
    assert erasure.response == {"searches": 2}


def test_erase_user_removes_the_query_from_the_running_encoders_cache(erasure):
    assert PRIVATE_QUERY not in erasure.neighbors.queries


def test_erase_user_removes_the_users_clicks(erasure):
    assert erasure.click_stats == {}


def test_reloading_the_log_excludes_the_erased_user(erasure):
    assert erasure.reload_counts.excluded == 1
    assert erasure.stats.searches == UNRELATED_SEARCH_COUNT


def test_purge_runs_once_after_an_erasure(erasure):
    assert erasure.purge_results == [True, False]


def test_purge_leaves_no_byte_of_the_user_in_any_file(erasure):
    assert erasure.strings_before == PRIVATE_STRINGS
    assert find_private_strings(erasure.data_directory.root) == []


def test_purge_keeps_the_rejected_rows_of_other_users(erasure):
    (reject_file,) = erasure.data_directory.rejects_directory.iterdir()
    _header, *rows = reject_file.read_text().splitlines()
    assert rows == [UNRELATED_REJECTED_ROW]


def test_erase_user_deletes_a_reports_runs_and_qrels_and_keeps_its_summary(services):
    report_directory = DataDirectory(services.settings.data).reports_directory / "2026-05-01"
    paths = [create_file(report_directory / name) for name in ("runs/auto.txt", "qrels.txt", "report.json")]
    services.erasure.erase_user("ann")
    assert [path.name for path in paths if path.exists()] == ["report.json"]


def test_registered_purge_is_called_at_the_erasure_and_at_each_full_purge(services):
    scopes = []
    services.erasure.register_purge(scopes.append)
    services.erasure.erase_user("ann")
    services.erasure.purge_deleted_data(always=False)
    services.erasure.purge_deleted_data(always=True)
    assert [scope.is_full for scope in scopes] == [False, True, True]
    assert [scope.has_erasures for scope in scopes] == [True, True, False]


def test_purge_training_runs_keeps_a_run_in_progress(tmp_path):
    data_directory = DataDirectory(tmp_path)
    for run_name in ("interrupted", "running"):
        create_file(data_directory.get_training_directory(run_name) / "examples.jsonl")
    with data_directory.lock_training_run("running"):
        purge_training_runs(Settings(data=tmp_path))
    assert data_directory.list_training_runs() == ["running"]


def test_concurrent_erasures_all_purge_their_query_embeddings(services):
    queries_by_user = {f"user {index}": f"private query {index}" for index in range(12)}
    searches = [Search(user_id, START_MS, query, user_id) for user_id, query in queries_by_user.items()]
    services.events.store_events(searches)
    embeddings = open_embedding_cache(services.settings)
    embeddings.queries.add([*queries_by_user.values(), "unrelated query"])
    embeddings.queries.index.save()

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(services.erasure.erase_user, queries_by_user))

    assert list(embeddings.load_queries().index.keys) == ["unrelated query"]
