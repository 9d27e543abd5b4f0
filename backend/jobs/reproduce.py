"""`trailrank reproduce`: the SGR paper's protocol, which trains on one file and reranks sessions from another."""

import heapq
import logging
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from random import Random

from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.evaluation.runner import Evaluation, run_evaluation
from trailrank.backend.jobs.ingest import ingest_rows
from trailrank.backend.terminal import show_progress
from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.pipeline import train_bundle
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings
from trailrank.ingest.formats.cars import read_cars
from trailrank.ingest.formats.research import UNDATED_START_MS
from trailrank.ingest.readers.rows import SourceFile
from trailrank.models.device import resolve_device
from trailrank.models.distributed import ProcessGroup

TEST_START_MS = 4_102_444_800_000
"""2100-01-01. The files have no timestamps; test sessions are dated from here, after every training session."""
UNLIMITED_SEARCHES = 10**9
SAMPLING_SEED = 0

log = logging.getLogger(__name__)


def reproduce_paper(
    settings: Settings, training_file: Path, test_file: Path, session_count: int, config: TrainingConfig
) -> Evaluation | None:
    """Train on `training_file`, and evaluate on `session_count` sessions sampled from `test_file`.

    In a distributed run, every process but the main one returns `None`.
    """
    device, _ = resolve_device(settings.models)
    process_group = ProcessGroup(device)
    if process_group.is_main_process:
        _reserve_data_directory(DataDirectory(settings.data), training_file, test_file, session_count)
        training_sessions = read_cars(SourceFile(training_file), UNDATED_START_MS)
        ingest_rows(settings, training_sessions).raise_on_failure()
        test_sessions = _sample_items(read_cars(SourceFile(test_file), TEST_START_MS), session_count)
        ingest_rows(settings, test_sessions).raise_on_failure()
    process_group.barrier()

    config = replace(config, max_searches=UNLIMITED_SEARCHES, until_ms=TEST_START_MS, only_shown=True)
    with show_progress() as report_progress:
        bundle = train_bundle(settings, config, time.monotonic(), report_progress)
        if not bundle:
            return None
        log.info("%s", bundle.summary)
        evaluation_config = EvaluationConfig("rerank", max_searches=UNLIMITED_SEARCHES, since_ms=TEST_START_MS)
        return run_evaluation(settings, evaluation_config, report_progress)


def _reserve_data_directory(
    data_directory: DataDirectory, training_file: Path, test_file: Path, session_count: int
) -> None:
    """Record the inputs in `data_directory`. Raises `InputError` if it already holds data from other inputs."""
    file_descriptions = [(path.name, path.stat().st_size) for path in (training_file, test_file)]
    input_description = repr([*file_descriptions, session_count])
    marker_file = data_directory.reproduce_marker_file

    is_empty = not any(data_directory.root.glob("*"))
    has_same_inputs = marker_file.exists() and marker_file.read_text("utf-8") == input_description
    if not is_empty and not has_same_inputs:
        raise InputError(f"{data_directory.root} holds other data; pass an empty directory as --out.")
    data_directory.create()
    marker_file.write_text(input_description, "utf-8")


def _sample_items[T](items: Iterable[T], sample_size: int) -> list[T]:
    """Return a reproducible uniform sample of `items`, holding only `sample_size` of them in memory."""
    rng = Random(SAMPLING_SEED)
    return heapq.nsmallest(sample_size, items, key=lambda _: rng.random())
