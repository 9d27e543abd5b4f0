"""Commands that run while `trailrank serve` holds the embedded stores, and therefore go through its API."""

import signal
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.cli import run_cli, run_cli_json, run_server
from tests.support.sample_files import read_file_tree, write_sample_files

ERASED_QUERY = "my own secret"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Run the commands in order against one server, then stop it. Each attribute is the result of one step."""
    results = SimpleNamespace()
    with chdir(tmp_path_factory.mktemp("deployment")):
        write_sample_files()
        with run_server() as (process, client):
            results.index = run_cli_json("index", "catalog.csv")
            results.dry_run = run_cli_json("ingest", "log.csv", "--dry-run")
            results.ingest = run_cli_json("ingest", "log.csv")

            client.post("/v1/search", json={"query": ERASED_QUERY, "user_id": "a/b"}).raise_for_status()
            results.forget = run_cli_json("forget", "a/b")
            Path("logs").mkdir()
            results.nightly = run_cli(
                "nightly", "logs", "--budget", "5m", "--models", "hrnn", TRAILRANK_RETENTION_DAYS="99999"
            )
            results.files_after_nightly = read_file_tree()
            results.bundles = run_cli_json("models", "list")
            results.rollback = run_cli("models", "rollback", status=1)

            run_cli("export", "backup.parquet")
            results.restore = run_cli_json("ingest", "backup.parquet", "--data", "restored")
            results.search = run_cli_json("search", "lamp", "--ranker", "fast")
            results.stats = run_cli_json("stats")

            results.related = run_cli_json("knowledge", "related", "oil", "--min-occurrences", "1")
            run_cli("knowledge", "add", "Torch", "is_a", "lamp & light")
            results.facts = run_cli("knowledge", "facts", "torches")
            results.second_server = run_cli("serve", "--port", "0", status=1)

            client.post("/v1/search", json={"query": "the last"}).raise_for_status()
            process.send_signal(signal.SIGTERM)
            results.server_exit_status = process.wait(60)

        results.stats_after_shutdown = run_cli_json("stats")
        results.search_after_shutdown = run_cli("search", "lamp", "--user", "u1")
    return results


def test_index_adds_documents(results):
    assert results.index["loaded"] == 3


def test_dry_run_compares_log_with_index(results):
    assert results.dry_run["loaded"] == 60
    assert results.dry_run["share_in_index"] == 1


def test_ingest_loads_log(results):
    assert results.ingest["loaded"] == 60


def test_forget_erases_buffered_search(results):
    assert results.forget == {"searches": 1}


def test_nightly_purges_erased_query_from_every_file(results):
    assert "Purged" in results.nightly.stdout
    assert [path for path, content in results.files_after_nightly.items() if ERASED_QUERY.encode() in content] == []


def test_nightly_publishes_active_bundle(results):
    assert "Published" in results.nightly.stdout
    assert [bundle["live"] for bundle in results.bundles] == [True]


def test_rollback_fails_without_earlier_bundle(results):
    assert "no earlier bundle" in results.rollback.stderr


def test_export_restores_every_search_and_click(results):
    assert results.restore["loaded"] == 120


def test_search_ranks_most_clicked_document_first(results):
    assert results.search["hits"][0]["title"] == "Floor lamp"


def test_stats_count_search_from_command(results):
    assert results.stats["searches"] == 61


def test_related_prints_empty_result_as_json(results):
    assert results.related == {"terms": {}}


def test_facts_lists_added_fact(results):
    assert "torch | is_a | lamp & light" in results.facts.stdout


def test_serve_rejects_data_directory_of_running_server(results):
    assert "already holds" in results.second_server.stderr


def test_server_writes_buffered_searches_on_sigterm(results):
    assert results.server_exit_status == 0
    assert results.stats_after_shutdown["searches"] == 62


def test_search_opens_stores_after_server_stops(results):
    assert "Floor lamp" in results.search_after_shutdown.stdout
