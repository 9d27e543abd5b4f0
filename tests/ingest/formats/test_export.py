import os
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest
from pyarrow import parquet

from tests.support.graph_assertions import assert_graph_matches, run_cypher
from tests.support.random_logs import DAY_MS, START_MS, generate_events
from trailrank.backend.jobs.ingest import ingest_rows
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.stores import open_graph
from trailrank.core.records import Document, Interaction, Search
from trailrank.core.settings import Settings
from trailrank.cypher import graph_store
from trailrank.ingest.formats import export
from trailrank.ingest.formats.detection import read_log
from trailrank.ingest.formats.export import write_export
from trailrank.ingest.loader import load_events
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.rows import SourceFile

EVENTS = generate_events(3)
LATE_SEARCH = Search("late", START_MS + DAY_MS, "lamp")
ORPHAN_CLICK = Interaction(LATE_SEARCH.id, "d1", "click", LATE_SEARCH.time)
ERASED_USER_ID = "bob"
WATERMARK_MS = START_MS


class ExportFiles(NamedTuple):
    before_deletion: Path
    after_deletion: Path


@pytest.fixture(scope="module")
def export_files(tmp_path_factory):
    """Two exports of a graph of `EVENTS` and `ORPHAN_CLICK`: before and after erasure and retention."""
    directory = tmp_path_factory.mktemp("exports")
    files = ExportFiles(directory / "before.parquet", directory / "after.parquet")
    with pytest.MonkeyPatch.context() as monkeypatch:
        # Each export consists of several chunks.
        monkeypatch.setattr(graph_store, "ROWS_PER_READ", 30)
        with open_local_services(Settings(data=directory / "data")) as services:
            services.catalog.add_documents([Document("d1", "Lamp")])
            services.events.store_events([*EVENTS, ORPHAN_CLICK])
            write_export(services.events.export_tables(), files.before_deletion)
            services.erasure.erase_user(ERASED_USER_ID)
            services.erasure.expire_searches(WATERMARK_MS)
            write_export(services.events.export_tables(), files.after_deletion)
    return files


def ingest_file(settings, path):
    return ingest_rows(settings, read_log(SourceFile(path), ReadOptions()))


def select_retained_events():
    """Return the events that neither the erasure nor the retention deletes."""
    searches = [event for event in EVENTS if isinstance(event, Search)]
    retained_searches = [search for search in searches if search.user != ERASED_USER_ID and search.time >= WATERMARK_MS]
    retained_ids = {search.id for search in retained_searches}
    interactions = [event for event in EVENTS if isinstance(event, Interaction) and event.search_id in retained_ids]
    return retained_searches + interactions


def test_export_restores_the_events_and_titles(graph_settings, export_files):
    counts = ingest_file(graph_settings, export_files.before_deletion)

    # The orphan click has two rows: its own, and one for its incomplete search.
    assert counts.loaded == len(EVENTS) + 2
    with closing(open_graph(graph_settings)) as graph:
        assert_graph_matches(graph, EVENTS)
        titles = run_cypher(graph, "MATCH (d:Document) WHERE d.title IS NOT NULL RETURN d.id, d.title")
    assert titles == [("d1", "Lamp")]


def test_export_applies_its_deletions_permanently_and_keeps_orphan_clicks(graph_settings, export_files):
    ingest_file(graph_settings, export_files.before_deletion)

    assert ingest_file(graph_settings, export_files.after_deletion).loaded == 0
    assert ingest_file(graph_settings, export_files.before_deletion).loaded == 0
    with closing(open_graph(graph_settings)) as graph:
        load_events(graph, [LATE_SEARCH])
        assert_graph_matches(graph, [*select_retained_events(), LATE_SEARCH, ORPHAN_CLICK])


def test_export_does_not_contain_an_erased_user_id(export_files):
    user_ids = parquet.read_table(export_files.after_deletion)["user"].to_pylist()
    assert ERASED_USER_ID not in user_ids
    assert f"\t{ERASED_USER_ID}" not in user_ids


def test_write_export_deletes_only_abandoned_temp_files():
    # The brackets must not be interpreted as a glob pattern.
    abandoned_path = Path(".graph[1].parquet.a.partial")
    in_progress_path = Path(".graph[1].parquet.b.partial")
    abandoned_path.touch()
    os.utime(abandoned_path, (0, 0))
    in_progress_path.touch()

    write_export([], Path("graph[1].parquet"))

    assert not abandoned_path.exists()
    assert in_progress_path.exists()


def test_read_export_reports_a_newer_format_version(monkeypatch):
    path = Path("graph.parquet")
    with monkeypatch.context() as newer_release:
        newer_release.setattr(export, "FORMAT_VERSION", 99)
        write_export([], path)

    (failure,) = ingest_file(Settings(), path).failures

    assert "in format 99" in failure
