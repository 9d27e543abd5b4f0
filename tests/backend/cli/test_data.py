"""The `ingest` command, run as a subprocess."""

import json
from pathlib import Path

import pytest

from tests.support.cli import run_cli, run_cli_json
from tests.support.sample_files import read_file_tree, write_sample_files
from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.services.connection import open_local_services
from trailrank.core.settings import Settings

DRY_RUN_LOG = """\
when,user_id,query,doc_id,search_id,position
1772618400,u,lamp,1,a,1
1772618400,,,9,a,3
1772618400,,,2,b,1
soon,u,a,1,c,1
later,u,a,1,d,1
"""
DRY_RUN_ARGUMENTS = ("ingest", "day.csv", "--dry-run", "--map", "timestamp=when")


@pytest.fixture
def first_ingest():
    """The result of ingesting the sample log with one invalid row, on line 62, and one more valid row."""
    write_sample_files()
    with Path("log.csv").open("a") as log_file:
        log_file.write("yesterday,u1,lamp,1\n2026-03-05 09:00:00,u1,oil,3\n")
    return run_cli("ingest", "log.csv", "--json", status=1)


def get_stats():
    with open_local_services(Settings()) as services:
        return services.stats.get_stats()


def test_ingest_reports_invalid_row_and_loads_valid_rows(first_ingest):
    assert "log.csv:62: timestamp 'yesterday' is not a time" in first_ingest.stderr
    assert json.loads(first_ingest.stdout) == {"read": 62, "loaded": 61, "duplicates": 0, "rejected": 1}
    expected_stats = {"users": 7, "sessions": 8, "searches": 61, "clicks": 61}
    assert run_cli_json("stats").items() >= expected_stats.items()


@pytest.mark.usefixtures("first_ingest")
def test_ingest_is_idempotent():
    stats_before = get_stats()

    counts = run_cli_json("ingest", "log.csv", status=1)

    assert counts == {"read": 62, "loaded": 0, "duplicates": 61, "rejected": 1}
    assert get_stats() == stats_before


def test_ingest_accepts_corrected_rejects_file(first_ingest):
    (rejects_file,) = DataDirectory(Settings().data).rejects_directory.iterdir()
    assert rejects_file.name in first_ingest.stderr
    rejects_file.write_text(rejects_file.read_text().replace("yesterday", "2026-03-03 09:00:00"))

    counts = run_cli_json("ingest", str(rejects_file))

    assert counts == {"read": 1, "loaded": 1, "duplicates": 0, "rejected": 0}


def test_ingest_continues_after_unreadable_file():
    write_sample_files()

    result = run_cli("ingest", "catalog.csv", "log.csv", "--json", status=1)

    assert "catalog.csv has no column timestamp" in result.stderr
    assert json.loads(result.stdout)["loaded"] == 60


def test_dry_run_does_not_create_data_directory():
    Path("day.csv").write_text(DRY_RUN_LOG)

    result = run_cli(*DRY_RUN_ARGUMENTS, status=1)

    assert "timestamp is not a time" in result.stdout
    assert not Settings().data.exists()


def test_dry_run_leaves_an_empty_data_directory_empty():
    Path("day.csv").write_text(DRY_RUN_LOG)
    Settings().data.mkdir()

    run_cli(*DRY_RUN_ARGUMENTS, status=1)

    assert list(Settings().data.iterdir()) == []


def test_dry_run_reports_log_statistics_without_writing():
    write_sample_files()
    Path("day.csv").write_text(DRY_RUN_LOG)
    run_cli("index", "catalog.csv")
    files_before = read_file_tree()

    report = run_cli_json(*DRY_RUN_ARGUMENTS, status=1)

    assert report == {
        "read": 5,
        "loaded": 3,
        "duplicates": 0,
        "rejected": 2,
        "rejected_by_reason": {"timestamp is not a time": 2},
        "orphan_clicks": 1,
        "clicked_ids": 3,
        "share_in_index": 0.6667,
        "clicks_by_position": {"1": 2, "3": 1},
    }
    assert read_file_tree() == files_before
