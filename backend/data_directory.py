"""The layout of the data directory. No other module builds a path or takes a lock in it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from trailrank.core.atomic_files import TEMP_FILE_PATTERN
from trailrank.core.errors import InputError

DEFAULT_RUN_NAME = "CURRENT"
"""The name of the training run whose bundle becomes the active one."""


@dataclass(frozen=True)
class ReportDirectory:
    """The files of one evaluation report, which is in the data directory unless `--out` names another."""

    root: Path

    @property
    def summary_file(self) -> Path:
        return self.root / "report.json"

    @property
    def html_file(self) -> Path:
        return self.root / "report.html"

    @property
    def qrels_file(self) -> Path:
        return self.root / "qrels.txt"

    @property
    def runs_directory(self) -> Path:
        return self.root / "runs"


@dataclass(frozen=True)
class DataDirectory:
    root: Path

    def create(self) -> None:
        """Create the directory for its owner only, because it holds visitors' queries."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)

    @property
    def graph_file(self) -> Path:
        return self.root / "graph" / "graph.lbug"

    @property
    def index_directory(self) -> Path:
        return self.root / "index"

    @property
    def bundles_directory(self) -> Path:
        return self.root / "models"

    @property
    def rejects_directory(self) -> Path:
        return self.root / "rejects"

    @property
    def reports_directory(self) -> Path:
        return self.root / "reports"

    @property
    def demo_directory(self) -> Path:
        return self.root / "demo"

    @property
    def nightly_report_file(self) -> Path:
        return self.root / "nightly" / "report.json"

    @property
    def nightly_state_file(self) -> Path:
        return self.root / "nightly" / "state.json"

    @property
    def server_address_file(self) -> Path:
        return self.root / "server.json"

    @property
    def reproduce_marker_file(self) -> Path:
        """The record of which input files `reproduce` loaded into this directory."""
        return self.root / "reproduces"

    def get_embeddings_directory(self, encoder_name: str) -> Path:
        return self.root / "vectors" / re.sub(r"[^A-Za-z0-9.-]+", "_", encoder_name)

    def list_query_embedding_files(self) -> list[Path]:
        """Return the query embedding file of every encoder that has been used."""
        return list(self.root.glob("vectors/*/queries.safetensors"))

    def list_query_embedding_temp_files(self) -> list[Path]:
        return list(self.root.glob(f"vectors/*/.queries{TEMP_FILE_PATTERN}"))

    def get_training_directory(self, run_name: str) -> Path:
        return self.root / "training" / run_name

    def list_training_runs(self) -> list[str]:
        """Return the names of the training runs that are in progress or were interrupted."""
        return [directory.name for directory in self.root.glob("training/*/")]

    def list_report_directories(self) -> list[ReportDirectory]:
        """Return the directories of the evaluation reports, oldest first."""
        return [ReportDirectory(path) for path in sorted(self.reports_directory.glob("*/"))]

    def create_store_lock(self) -> FileLock:
        """Return the lock, not yet acquired, that gives one process the embedded stores."""
        return FileLock(self.root / "lock")

    def create_erasure_lock(self) -> FileLock:
        """Return the lock, not yet acquired, that serializes the purges of erased data across threads and processes."""
        return FileLock(self.root / "erasure.lock")

    @contextmanager
    def lock_training_run(self, run_name: str) -> Iterator[None]:
        """Hold the lock of the run `run_name`. Raises `InputError` if another process holds it."""
        with self._lock_job("training", self.root / "training" / f"{run_name}.lock"):
            yield

    @contextmanager
    def lock_nightly_job(self) -> Iterator[None]:
        """Hold the nightly job's lock. Raises `InputError` if another process holds it."""
        with self._lock_job("nightly job", self.root / "nightly" / "lock"):
            yield

    @contextmanager
    def _lock_job(self, job_name: str, lock_file: Path) -> Iterator[None]:
        self.create()
        try:
            lock = FileLock(lock_file).acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another {job_name} is running in {self.root}; wait for it to end.") from None
        with lock:
            yield
