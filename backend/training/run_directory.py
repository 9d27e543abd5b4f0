"""A training run's working directory. It survives a kill, so that the same command can resume the run."""

import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from trailrank.backend.data_directory import DEFAULT_RUN_NAME, DataDirectory
from trailrank.backend.replay.snapshot import RecordFile
from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.reranker_examples import ExampleMetadata
from trailrank.core.atomic_files import write_atomically
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings
from trailrank.models.fusion.cascade import SelectionResult, Weights

MAX_RESUME_AGE_SECONDS = 12 * 3600
"""An older run is not resumed, so that a nightly job does not finish the previous night's run on an outdated log."""


class DatasetSummary(BaseModel):
    """What the later stages need to know about the dataset. Times are milliseconds since 1970."""

    snapshot_time_ms: int
    common_words: list[str]
    example_metadata: list[ExampleMetadata]
    """An entry for each stored reranker example: the training examples, followed by the validation examples."""
    training_count: int
    trained_until_ms: int
    seen_until_ms: int
    setup_seconds: float
    """The time spent downloading models and embedding new texts, which the budget does not count."""


class FirstStageResult(BaseModel):
    """The state from which a run can be resumed."""

    dataset: DatasetSummary
    model_names: list[str]
    weights_by_ranker: dict[str, Weights]
    selection_results: dict[str, SelectionResult]
    feature_importance: dict[str, float]


class RunDirectory:
    def __init__(self, settings: Settings, config: TrainingConfig, base_version: str | None) -> None:
        """`base_version` is the bundle that the run continues from, if any."""
        self._data_directory = DataDirectory(settings.data)
        self._run_name = config.bundle_name or DEFAULT_RUN_NAME
        self.path = self._data_directory.get_training_directory(self._run_name)
        self.staging_directory = self.path / "bundle"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.examples_file = self.path / "examples.jsonl"
        self.residual_examples_file = self.path / "residual-examples.jsonl"
        self.top_k_lists_file = self.path / "top-k-lists.jsonl"
        self._first_stage_file = self.path / "first-stage.json"
        self._request_file = self.path / "request"
        self._request = repr((config, settings.llm, settings.encoder, settings.cross_encoder, base_version))

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the run's lock. The directory is then deleted, unless the run stopped in a way that resuming can fix."""
        with self._data_directory.lock_training_run(self._run_name):
            try:
                yield
            except InputError:
                self._delete()
                raise
            self._delete()

    def can_resume(self) -> bool:
        """Whether a recent run with the same options finished its first stage here."""
        # Publishing moves the staging directory away, and a kill right after that leaves the other files behind.
        if not (self._first_stage_file.exists() and self.staging_directory.exists()):
            return False
        if self._request_file.read_text("utf-8") != self._request:
            return False
        last_write_time = max(path.stat().st_mtime for path in self.path.iterdir())
        return time.time() - last_write_time < MAX_RESUME_AGE_SECONDS

    def reset(self) -> None:
        """Discard any earlier run, and prepare the directory for this one."""
        self._delete()
        self.staging_directory.mkdir(parents=True)
        self._request_file.write_text(self._request, "utf-8")

    def save_first_stage(self, result: FirstStageResult) -> None:
        with write_atomically(self._first_stage_file) as temp_path:
            temp_path.write_text(result.model_dump_json(), "utf-8")

    def load_first_stage(self) -> FirstStageResult:
        return FirstStageResult.model_validate_json(self._first_stage_file.read_bytes())

    def _delete(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def write_records[T](path: Path, record_type: type[T], records: Iterable[T]) -> None:
    with path.open("wb") as file:
        RecordFile(file, record_type).write_records(records)


@contextmanager
def open_records[T](path: Path, record_type: type[T]) -> Iterator[RecordFile[T]]:
    with path.open("rb") as file:
        yield RecordFile(file, record_type)
