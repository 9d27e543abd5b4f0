"""Ingests the new and changed files of a log directory, which are recognized by their fingerprints."""

import time
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from trailrank.backend.jobs.ingest import ingest_rows
from trailrank.core.settings import Settings
from trailrank.ingest.batching import IngestCounts
from trailrank.ingest.formats.detection import Log, read_log
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.rows import SourceFile

HIDDEN_PREFIXES = (".", "~$")
TEMPORARY_SUFFIXES = (".tmp", ".part", ".partial", ".swp", "~")
MIN_COMPLETE_FILE_AGE_SECONDS = 3600
"""A file that was modified more recently may still be open for writing, and end in a partial line."""


class DirectoryIngestResult(NamedTuple):
    counts: IngestCounts
    file_count: int
    """The number of files that were new or changed."""
    fingerprints: dict[str, str]
    """The fingerprint of every file that has been read to its end, by absolute path."""


def ingest_log_directory(
    settings: Settings, log_directory: Path, read_options: ReadOptions, previous_fingerprints: dict[str, str]
) -> DirectoryIngestResult:
    """Ingest the files under `log_directory` whose fingerprint differs from that in `previous_fingerprints`."""
    loaded_fingerprints: dict[str, str] = {}

    def read_file(path: Path, fingerprint: str) -> Log:
        age_seconds = time.time() - path.stat().st_mtime
        source = SourceFile(path, is_being_written=age_seconds < MIN_COMPLETE_FILE_AGE_SECONDS)
        yield from read_log(source, read_options)
        # A file that fails or is truncated gets no fingerprint, so the next run reads it again.
        if not source.is_truncated:
            loaded_fingerprints[str(path)] = fingerprint

    logs: list[Log] = []
    for path in list_log_files(log_directory, settings.data):
        fingerprint = _compute_fingerprint(path, read_options, settings.graph_url)
        if previous_fingerprints.get(str(path)) == fingerprint:
            loaded_fingerprints[str(path)] = fingerprint
        else:
            logs.append(read_file(path, fingerprint))
    counts = ingest_rows(settings, *logs)
    return DirectoryIngestResult(counts, len(logs), loaded_fingerprints)


def list_log_files(log_directory: Path, data_directory: Path) -> list[Path]:
    """Return the absolute paths of the files under `log_directory` that are not empty, hidden or temporary.

    Files in `data_directory` are omitted, unless `log_directory` is a subdirectory of it.
    """
    log_directory = log_directory.resolve()
    data_directory = data_directory.resolve()
    is_data_subdirectory = data_directory in log_directory.parents

    log_files = []
    for path in sorted(log_directory.rglob("*")):
        if path.is_relative_to(data_directory) and not is_data_subdirectory:
            continue
        is_hidden = any(name.startswith(HIDDEN_PREFIXES) for name in path.relative_to(log_directory).parts)
        if is_hidden or path.name.endswith(TEMPORARY_SUFFIXES):
            continue
        if path.is_file() and path.stat().st_size > 0:
            log_files.append(path)
    return log_files


def _compute_fingerprint(path: Path, read_options: ReadOptions, graph_url: str | None) -> str:
    """Return a hash that changes with the file, with the options for reading it, and with the target graph."""
    file_stat = path.stat()
    inputs = (file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns, read_options, graph_url)
    return blake2b(repr(inputs).encode(), digest_size=8).hexdigest()
