"""The nightly job's training step: promotion, rollback and the periodic rebuild."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cli import run_cli
from trailrank.backend.data_directory import DEFAULT_RUN_NAME, DataDirectory
from trailrank.backend.jobs import retraining
from trailrank.backend.jobs.nightly import run_nightly
from trailrank.backend.jobs.retraining import BundleComparison
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.stores import open_bundle_store
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.core.timestamps import DAY_MS, get_current_time_ms
from trailrank.ingest.options import ReadOptions

MINUTE_MS = 60_000
USER_COUNT = 9
DOCUMENTS = [Document("1", "Desk lamp"), Document("12", "Floor lamp"), Document("3", "Lamp oil")]


@dataclass
class Deployment:
    """A data directory and a log directory under `root`."""

    root: Path

    @property
    def settings(self):
        return Settings(data=self.root / "data")

    @property
    def bundle_store(self):
        return open_bundle_store(self.settings)

    def write_log(self, days_ago, search_count=70):
        """Write a log in which one user clicks document 1 and all others click document 12."""
        start_ms = get_current_time_ms() - days_ago * DAY_MS
        lines = ["timestamp,user_id,query,doc_id\n"]
        for index in range(search_count):
            user_index = index % USER_COUNT
            doc_id = "1" if user_index == 0 else "12"
            lines.append(f"{start_ms + index * MINUTE_MS},u{user_index},lamp,{doc_id}\n")
        log_file = self.root / "logs" / f"{days_ago}.csv"
        log_file.parent.mkdir(exist_ok=True)
        log_file.write_text("".join(lines))

    def run_nightly(self, **setting_overrides):
        settings = self.settings.model_copy(update=setting_overrides)
        return run_nightly(settings, self.root / "logs", ReadOptions(), 300, ("counters",))

    def copy_to(self, root):
        shutil.copytree(self.root, root)
        return Deployment(root)


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    """A deployment after its first job, which had 10 expired and 70 recent searches, and that job's report."""
    deployment = Deployment(tmp_path_factory.mktemp("first-night"))
    with open_local_services(deployment.settings) as services:
        services.catalog.add_documents(DOCUMENTS)
    deployment.write_log(days_ago=50, search_count=10)
    deployment.write_log(days_ago=9)
    return deployment, deployment.run_nightly(retention_days=30)


@pytest.fixture(scope="module")
def second_night(first_night, tmp_path_factory):
    """A copy of the deployment after a second job, which had 70 new searches, and that job's report."""
    first_deployment, _ = first_night
    deployment = first_deployment.copy_to(tmp_path_factory.mktemp("second-night") / "copy")
    deployment.write_log(days_ago=8)
    return deployment, deployment.run_nightly()


@pytest.fixture
def deployment(second_night, tmp_path):
    """A deployment with two bundles, which the test may change."""
    second_deployment, _ = second_night
    return second_deployment.copy_to(tmp_path / "copy")


@pytest.fixture
def _rebuild_due(monkeypatch):
    monkeypatch.setattr(retraining, "get_current_time_ms", lambda: get_current_time_ms() + 29 * DAY_MS)


def test_nightly_publishes_first_bundle(first_night):
    deployment, report = first_night
    assert report.problems == []
    assert report.steps["training"].startswith(f"Published {deployment.bundle_store.get_active_version()}")


def test_nightly_drops_searches_past_retention(first_night):
    deployment, report = first_night
    assert "Dropped 10 " in report.steps["retention"]
    with open_local_services(deployment.settings) as services:
        assert services.stats.get_stats().searches == 70


def test_nightly_skips_training_without_new_data(first_night):
    deployment, _ = first_night
    assert deployment.run_nightly().steps["training"] == "Skipped: nothing is new."


def test_nightly_promotes_candidate_that_is_no_worse(first_night, second_night):
    first_deployment, _ = first_night
    deployment, report = second_night
    first_version = first_deployment.bundle_store.get_active_version()
    second_version = deployment.bundle_store.get_active_version()

    assert report.steps["training"].startswith(f"Published {second_version}")
    assert "newest 14 searches" in report.steps["training"]
    assert deployment.bundle_store.list_versions() == [first_version, second_version]


def test_nightly_discards_worse_candidate(deployment, monkeypatch):
    versions = deployment.bundle_store.list_versions()
    comparison = BundleComparison(active_score=0.9, candidate_score=0.89, search_count=21)
    monkeypatch.setattr(retraining, "compare_bundles", lambda *_: comparison)
    deployment.write_log(days_ago=7)

    report = deployment.run_nightly()

    assert report.steps["training"].startswith(f"Kept {versions[-1]}")
    assert deployment.bundle_store.list_versions() == versions


def test_rollback_command_activates_previous_bundle(deployment):
    first_version, _ = deployment.bundle_store.list_versions()

    result = run_cli("models", "rollback", "--data", str(deployment.settings.data))

    assert first_version in result.stdout
    assert deployment.bundle_store.get_active_version() == first_version


@pytest.mark.usefixtures("_rebuild_due")
def test_rebuild_replaces_all_bundles_and_checkpoints(deployment):
    old_versions = deployment.bundle_store.list_versions()
    checkpoint_directory = DataDirectory(deployment.settings.data).get_training_directory(DEFAULT_RUN_NAME)
    checkpoint_directory.mkdir()

    report = deployment.run_nightly()

    new_version = deployment.bundle_store.get_active_version()
    assert "from scratch" in report.steps["training"]
    assert new_version not in old_versions
    assert deployment.bundle_store.list_versions() == [new_version]
    assert not checkpoint_directory.exists()


@pytest.mark.usefixtures("_rebuild_due")
def test_rebuild_deletes_bundles_when_erasure_leaves_too_few_searches(deployment):
    with open_local_services(deployment.settings) as services:
        for user_index in range(USER_COUNT - 1):
            services.erasure.erase_user(f"u{user_index}")

    report = deployment.run_nightly()

    assert "bundles were deleted" in report.problems[0]
    assert deployment.bundle_store.list_versions() == []
