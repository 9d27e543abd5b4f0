"""The nightly job's ingest step, state and report. These logs are too short to train on."""

import gzip
import json
import os
from pathlib import Path

import pytest

from tests.support.cli import run_cli
from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.jobs.nightly import run_nightly
from trailrank.backend.services.connection import open_local_services
from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.ingest.options import ReadOptions

LOG_DIRECTORY = Path("logs")
LOG_FILE = LOG_DIRECTORY / "today.csv"
HEADER = "timestamp,user_id,query,doc_id\n"
ONE_CLICK_LOG = f"{HEADER}1772618400,u,lamp,3\n"
DOCUMENTS = [Document("1", "Desk lamp"), Document("12", "Floor lamp"), Document("3", "Lamp oil")]


@pytest.fixture
def settings():
    LOG_DIRECTORY.mkdir()
    settings = Settings()
    with open_local_services(settings) as services:
        services.catalog.add_documents(DOCUMENTS)
    return settings


def run_job(settings):
    return run_nightly(settings, LOG_DIRECTORY, ReadOptions(), 300, ("counters",))


def list_clicked_ids(settings):
    with open_local_services(settings) as services:
        searches = list(services.events.iter_searches())
    return [interaction.doc_id for search in searches for interaction in search.interactions]


def test_nightly_ingests_only_new_or_changed_files(settings):
    LOG_FILE.write_text(ONE_CLICK_LOG)
    (LOG_DIRECTORY / ".hidden.csv").write_text("not a log")
    (LOG_DIRECTORY / "upload.csv.part").write_text("not a log")

    assert run_job(settings).steps["load"].startswith("1 new or changed files")
    assert run_job(settings).steps["load"].startswith("0 new or changed files")


def test_nightly_defers_partial_last_line_until_file_is_complete(settings):
    # The last line is cut off within the document id 12.
    LOG_FILE.write_text(f"{ONE_CLICK_LOG}1772618401,u,lamp,1")
    run_job(settings)
    assert list_clicked_ids(settings) == ["3"]

    with LOG_FILE.open("a") as file:
        file.write("2\n1772618403,u,lamp,3")
    run_job(settings)
    assert list_clicked_ids(settings) == ["3", "12"]

    # An old file is complete even without a final newline.
    os.utime(LOG_FILE, (0, 0))
    assert run_job(settings).steps["load"].startswith("1 new or changed files; rows: 3 read, 1 loaded")
    assert list_clicked_ids(settings) == ["3", "12", "3"]


def test_nightly_retries_truncated_archive_and_ingests_other_files(settings):
    LOG_FILE.write_text(ONE_CLICK_LOG)
    archive_bytes = gzip.compress(f"{HEADER}1772618402,v,lamp,1\n".encode())
    archive = LOG_DIRECTORY / "old" / "day.csv.gz"
    archive.parent.mkdir()
    archive.write_bytes(archive_bytes[:-9])

    report = run_job(settings)
    assert report.steps["load"].startswith("2 new or changed files")
    assert "cut short" in report.problems[0]
    assert "3" in list_clicked_ids(settings)

    archive.write_bytes(archive_bytes)
    assert run_job(settings).steps["load"].startswith("1 new or changed files")
    assert list_clicked_ids(settings) == ["3", "1"]


def test_nightly_saves_complete_report_when_step_fails(settings):
    LOG_FILE.write_text(ONE_CLICK_LOG)

    run_job(settings)

    report = json.loads(DataDirectory(settings.data).nightly_report_file.read_text())
    assert "at least 50 searches" in report["problems"][0]
    assert report["ended"]


def test_nightly_state_file_keeps_its_stored_keys(settings):
    run_job(settings)

    state = json.loads(DataDirectory(settings.data).nightly_state_file.read_text())
    assert state.keys() == {"loaded", "trained_on"}


def test_nightly_rejects_concurrent_job(settings):
    with DataDirectory(settings.data).lock_nightly_job(), pytest.raises(InputError, match="Another nightly"):
        run_job(settings)


@pytest.mark.usefixtures("settings")
def test_nightly_command_fails_when_step_fails():
    assert "failed" in run_cli("nightly", str(LOG_DIRECTORY), status=1).stdout
