"""The graph stays consistent when a process is killed at a random time, and when the disk is full."""

import csv
import itertools
import os
import random
import resource
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.cli import TRAILRANK_EXECUTABLE, run_cli, run_cli_json, run_server
from tests.support.graph_assertions import assert_graph_matches
from tests.support.random_logs import DAY_MS, generate_events
from trailrank.backend.stores import open_graph
from trailrank.core.records import Interaction, Search
from trailrank.core.settings import Settings

EMBEDDED_KILL_COUNT = int(os.environ.get("KILLS", "8"))
NEO4J_KILL_COUNT = EMBEDDED_KILL_COUNT // 4
"""Fewer kills suffice with a server, where a kill only drops a connection."""
MIN_ACKNOWLEDGED_SEARCHES = 30
LOG_COLUMNS = ("search_id", "timestamp", "query", "user_id", "session_id", "shown", "doc_id", "type", "position")

# Runs the CLI with batches so small that a short log takes both a bulk write and an ordinary transaction.
# It prints a line after the slow imports, so that kills can be timed from the start of the actual work.
INGEST_SCRIPT = """
import trailrank.backend.jobs.ingest
import trailrank.ingest.formats.detection
from trailrank.backend.cli.main import main
from trailrank.cypher.drivers import ladybug, neo4j
from trailrank.ingest import batching

batching.ROWS_PER_CHUNK = 20
ladybug.MIN_BULK_EVENTS = 100
for database_class in (ladybug.LadybugDatabase, neo4j.Neo4jDatabase):
    database_class.max_events_per_write = 100
    database_class.max_events_in_first_write = 100
print("imported", flush=True)
main()
"""


def write_random_log(file_name, seed, search_count):
    """Write a click log and return its events. Logs of different seeds have distinct ids and overlapping days."""
    events = []
    for event in generate_events(seed, search_count):
        shifted_time = event.time + seed * DAY_MS
        if isinstance(event, Search):
            events.append(event._replace(id=f"{seed}-{event.id}", time=shifted_time))
        else:
            events.append(event._replace(search_id=f"{seed}-{event.search_id}", time=shifted_time))
    with Path(file_name).open("w", newline="") as file:
        writer = csv.DictWriter(file, LOG_COLUMNS)
        writer.writeheader()
        writer.writerows(map(format_log_row, events))
    return events


def format_log_row(event):
    if isinstance(event, Search):
        return {
            "search_id": event.id,
            "timestamp": event.time,
            "query": event.query,
            "user_id": event.user,
            "session_id": event.session,
            "shown": "|".join(event.shown),
        }
    return {
        "search_id": event.search_id,
        "timestamp": event.time,
        "doc_id": event.doc_id,
        "type": event.type,
        "position": event.position,
    }


def run_ingest_until_killed(file_name, timeout_seconds):
    """Ingest `file_name` in a subprocess. Return its duration in seconds, or None if it was killed at the timeout."""
    command = [sys.executable, "-c", INGEST_SCRIPT, "ingest", file_name]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        start_time = time.monotonic()
        try:
            exit_status = process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            return None
        assert exit_status == 0
        return time.monotonic() - start_time


def post_events_until_disconnected(client, user_id, acknowledged_ids):
    """Post clicks, alternately on a search that is posted as an event and on one that the server performs."""
    with suppress(httpx.TransportError):
        for index in itertools.count():
            search_id = f"{user_id}-{index}"
            events = []
            if index % 2 == 0:
                events.append(
                    {"type": "search", "search_id": search_id, "query": "lamp", "user_id": user_id, "shown": [1, "007"]}
                )
            else:
                client.post("/v1/search", json={"query": "lamp", "search_id": search_id, "ranker": "bm25"})
            events.append({"type": "click", "search_id": search_id, "doc_id": "007"})
            client.post("/v1/events", json={"events": events}).raise_for_status()
            acknowledged_ids.append(search_id)


def test_ingest_rerun_after_random_kills_equals_a_clean_load(graph_settings, monkeypatch):
    monkeypatch.setenv("TRAILRANK_DATA", str(graph_settings.data))
    remaining_kills = EMBEDDED_KILL_COUNT
    if graph_settings.graph_url:
        monkeypatch.setenv("TRAILRANK_GRAPH_URL", graph_settings.graph_url)
        monkeypatch.setenv("TRAILRANK_GRAPH_PASSWORD", graph_settings.graph_password.get_secret_value())
        remaining_kills = NEO4J_KILL_COUNT

    rng = random.Random(0)
    events = []
    file_names = []
    # The estimate adapts to this machine, so that the kills are spread over the whole duration of an ingest.
    estimated_seconds = 0.5
    while remaining_kills > 0:
        seed = len(file_names)
        file_name = f"{seed}.csv"
        file_names.append(file_name)
        events += write_random_log(file_name, seed, search_count=40)
        duration_seconds = run_ingest_until_killed(file_name, rng.uniform(0, estimated_seconds))
        if duration_seconds is None:
            remaining_kills -= 1
            estimated_seconds *= 1.3
        else:
            estimated_seconds = duration_seconds

    run_cli("ingest", *file_names)

    with closing(open_graph(graph_settings)) as graph:
        assert_graph_matches(graph, events)


def test_server_loses_no_acknowledged_event_when_killed():
    acknowledged_ids = []
    with run_server() as (process, client):
        threads = [
            threading.Thread(target=post_events_until_disconnected, args=(client, user_id, acknowledged_ids))
            for user_id in range(4)
        ]
        for thread in threads:
            thread.start()
        while len(acknowledged_ids) < MIN_ACKNOWLEDGED_SEARCHES and all(thread.is_alive() for thread in threads):
            time.sleep(0.01)
        process.kill()
        for thread in threads:
            thread.join()

    with closing(open_graph(Settings())) as graph:
        clicked_searches = {logged.search.id: logged.search for logged in graph.iter_searches() if logged.interactions}
    assert len(acknowledged_ids) >= MIN_ACKNOWLEDGED_SEARCHES
    assert clicked_searches.keys() >= set(acknowledged_ids)
    first_search = clicked_searches["0-0"]
    assert first_search == Search("0-0", first_search.time, "lamp", user="0", shown=("1", "007"))


@pytest.mark.parametrize("search_count", [300, 6000], ids=["transaction", "bulk write"])
def test_ingest_reports_a_full_disk_and_succeeds_when_retried(search_count):
    first_events = write_random_log("first.csv", seed=0, search_count=50)
    second_events = write_random_log("second.csv", seed=1, search_count=search_count)
    run_cli("ingest", "first.csv")
    # A file size limit just above the graph's size simulates the full disk.
    max_file_bytes = Path("trailrank-data/graph/graph.lbug").stat().st_size + 300_000

    failed_run = subprocess.run(
        [TRAILRANK_EXECUTABLE, "ingest", "second.csv"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
        capture_output=True,
        text=True,
        check=False,
    )

    assert failed_run.returncode == 1, failed_run.stderr
    assert "free some disk space" in failed_run.stderr
    assert "Traceback" not in failed_run.stderr
    with closing(open_graph(Settings())) as graph:
        assert_graph_matches(graph, first_events)

    assert run_cli_json("ingest", "second.csv")["loaded"] == len(second_events)
    clicks = [
        event for event in first_events + second_events if isinstance(event, Interaction) and event.type == "click"
    ]
    assert run_cli_json("stats")["clicks"] == len(clicks)
