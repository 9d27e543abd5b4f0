"""`trailrank nightly`: ingest new logs, extract facts, apply retention, purge deleted data, and retrain."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.jobs.fact_extraction import extract_facts
from trailrank.backend.jobs.log_directory import ingest_log_directory
from trailrank.backend.jobs.nightly_report import NightlyReport
from trailrank.backend.jobs.retraining import is_rebuild_due, retrain_bundle
from trailrank.backend.services.connection import connect_services
from trailrank.backend.services.schemas import Stats
from trailrank.backend.stores import open_bundle_store
from trailrank.backend.terminal import show_progress
from trailrank.core.atomic_files import write_atomically
from trailrank.core.errors import InputError, TooFewSearchesError, TrailrankError
from trailrank.core.serialization import USE_ALIASES
from trailrank.core.settings import Settings
from trailrank.core.timestamps import DAY_MS, format_timestamp, get_current_time_ms
from trailrank.ingest.options import ReadOptions

log = logging.getLogger(__name__)


class NightlyState(BaseModel):
    """What earlier jobs have already done. If it is lost, the next job repeats that work with the same result."""

    model_config = USE_ALIASES

    file_fingerprints: Annotated[dict[str, str], Field(alias="loaded")] = {}
    """The fingerprint of every ingested log file, by path."""
    training_fingerprint: Annotated[str, Field(alias="trained_on")] = ""
    """The graph statistics and the options of the last completed training."""


def run_nightly(
    settings: Settings, log_directory: Path, read_options: ReadOptions, budget_seconds: float, rankers: tuple[str, ...]
) -> NightlyReport:
    """Run every step. A step that fails is recorded in the report's `problems`, and the later steps still run."""
    with DataDirectory(settings.data).lock_nightly_job():
        job = NightlyJob(settings)
        job.run_step("load", lambda: job.ingest_logs(log_directory, read_options))
        if settings.extract_facts:
            job.run_step("facts", job.update_facts)
        job.run_step("retention", job.apply_retention)
        job.run_step("erasure", job.purge_deleted_data)
        job.run_step("training", lambda: job.train_rankers(budget_seconds, rankers))
        return job.finish_report()


class NightlyJob:
    """The steps of one nightly run. Each step returns its outcome, as a sentence for the report."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._data_directory = DataDirectory(settings.data)
        self._bundle_store = open_bundle_store(settings)
        self._report = NightlyReport(started=format_timestamp(get_current_time_ms()))
        self._state = _read_state(self._data_directory.nightly_state_file)
        self._is_rebuild = is_rebuild_due(settings)
        self._save_progress()

    def run_step(self, name: str, step: Callable[[], str]) -> None:
        """Call `step`, and save its outcome or its error in the report under `name`."""
        try:
            self._report.steps[name] = step()
        except Exception as error:
            if not isinstance(error, TrailrankError | OSError):
                log.exception("The %s step failed.", name)
            self._report.steps[name] = f"Failed: {error}"
            self._report.problems.append(str(error))
        self._save_progress()

    def ingest_logs(self, log_directory: Path, read_options: ReadOptions) -> str:
        with connect_services(self._settings) as services:
            services.catalog.refresh_titles()
            search_count = services.stats.get_stats().searches
        # An empty graph may have been deleted since the last run, so every file is ingested again.
        previous_fingerprints = self._state.file_fingerprints if search_count else {}
        result = ingest_log_directory(self._settings, log_directory, read_options, previous_fingerprints)
        self._state.file_fingerprints = result.fingerprints
        self._report.problems += result.counts.problems

        row_counts = ", ".join(f"{count} {name}" for name, count in result.counts.summary.items())
        return " ".join([f"{result.file_count} new or changed files; rows: {row_counts}.", *result.counts.problems])

    def update_facts(self) -> str:
        with show_progress() as report_progress:
            counts = extract_facts(self._settings, report_progress)
        return (
            f"Read {counts['read']} documents, with {counts['statements']} statements; {counts['gone']} were deleted."
        )

    def apply_retention(self) -> str:
        """Delete the searches and the files of rejected rows that are older than `retention_days`."""
        retention_days = self._settings.retention_days
        if not retention_days:
            return "Skipped: retention_days is not set."
        watermark_ms = get_current_time_ms() - retention_days * DAY_MS
        with connect_services(self._settings) as services:
            expired_count = services.erasure.expire_searches(watermark_ms)
        for path in self._data_directory.rejects_directory.glob("*"):
            if path.stat().st_mtime * 1000 < watermark_ms:
                path.unlink()
        return f"Dropped {expired_count} searches from before {format_timestamp(watermark_ms)}."

    def purge_deleted_data(self) -> str:
        with connect_services(self._settings) as services:
            has_purged = services.erasure.purge_deleted_data(always=self._is_rebuild)
        return "Purged deleted data from disk." if has_purged else "Nothing to purge."

    def train_rankers(self, budget_seconds: float, rankers: tuple[str, ...]) -> str:
        """Train a new bundle, unless neither the data nor the options have changed since the last training."""
        settings = self._settings
        with connect_services(settings) as services:
            stats = services.stats.get_stats()
        graph_stats = stats.model_dump(exclude={"model_version"})
        fingerprint = repr((graph_stats, budget_seconds, rankers, settings.llm, settings.encoder))
        is_unchanged = fingerprint == self._state.training_fingerprint
        if is_unchanged and self._bundle_store.get_active_version() and not self._is_rebuild:
            return "Skipped: nothing is new."

        try:
            with show_progress() as report_progress:
                outcome = retrain_bundle(settings, budget_seconds, rankers, self._is_rebuild, report_progress)
        except TooFewSearchesError as error:
            # Weights trained on an erased user's data must be deleted at the rebuild, even without a replacement.
            if self._is_rebuild and self._has_bundle_older_than_erasure(stats):
                self._bundle_store.remove(*self._bundle_store.list_versions())
                raise InputError(
                    f"{error} The bundles were deleted, because they were trained on erased users."
                ) from None
            raise
        self._state.training_fingerprint = fingerprint
        return outcome

    def finish_report(self) -> NightlyReport:
        self._report.ended = format_timestamp(get_current_time_ms())
        self._save_progress()
        return self._report

    def _has_bundle_older_than_erasure(self, stats: Stats) -> bool:
        if not stats.last_erasure:
            return False
        oldest_origin_ms = min(self._bundle_store.list_origins())
        return format_timestamp(oldest_origin_ms) <= stats.last_erasure

    def _save_progress(self) -> None:
        _write_json(self._data_directory.nightly_state_file, self._state)
        _write_json(self._data_directory.nightly_report_file, self._report)


def _read_state(state_file: Path) -> NightlyState:
    try:
        return NightlyState.model_validate_json(state_file.read_bytes())
    except FileNotFoundError, ValidationError:
        return NightlyState()


def _write_json(path: Path, model: BaseModel) -> None:
    with write_atomically(path) as temp_path:
        temp_path.write_text(model.model_dump_json(indent=2), "utf-8")
