"""The `index` and `ingest` jobs, which write parsed catalogs and logs to the stores."""

import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, repeat

from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.services.connection import connect_services
from trailrank.backend.services.protocol import Services
from trailrank.backend.terminal import show_progress, strip_control_characters
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.ingest.batching import BatchReader, IngestCounts, LogBatch, LogRow, batch_documents
from trailrank.ingest.readers.rows import RejectedRow
from trailrank.ingest.rejected_rows import RejectedRowWriter, purge_rejected_rows

MAX_LOGGED_REJECTED_ROWS = 100

logger = logging.getLogger(__name__)


def index_rows(settings: Settings, *files: Iterable[Document | RejectedRow]) -> IngestCounts:
    """Add the documents of `files` to the index, replacing those with the same id."""
    with (
        connect_services(settings) as services,
        _open_rejects_writer(settings, services) as rejects_writer,
        open_batch_reader(rejects_writer) as reader,
    ):
        for documents in reader.read_document_batches(files):
            services.catalog.add_documents(documents)
            reader.counts.loaded += len(documents)
    return reader.counts


def ingest_rows(settings: Settings, *files: Iterable[LogRow]) -> IngestCounts:
    """Store the events and documents of `files`. Each batch is parsed while the previous one is written."""
    with (
        connect_services(settings) as services,
        _open_rejects_writer(settings, services) as rejects_writer,
        open_batch_reader(rejects_writer) as reader,
        ThreadPoolExecutor(max_workers=1) as executor,
    ):
        pending_write: Future[None] | None = None
        for batch in reader.read_log_batches(files, iter_batch_sizes(services)):
            if pending_write:
                pending_write.result()
            pending_write = executor.submit(_store_batch, services, batch, reader.counts)
            # Free the batch as soon as it is written, not after the next one is parsed.
            del batch
        if pending_write:
            pending_write.result()
    log_skipped_rows(reader.counts)
    return reader.counts


def iter_batch_sizes(services: Services) -> Iterator[int]:
    """Return the maximum event count of each successive batch. The graph may accept a larger first batch."""
    first_size, later_size = services.events.get_batch_sizes()
    return chain([first_size], repeat(later_size))


@contextmanager
def open_batch_reader(rejects_writer: RejectedRowWriter | None = None) -> Iterator[BatchReader]:
    """Yield a reader that shows its progress, logs the first rejected rows, and saves all to `rejects_writer`."""

    def report_rejected_row(row: RejectedRow) -> None:
        if reader.counts.rejected <= MAX_LOGGED_REJECTED_ROWS:
            logger.warning("%s", strip_control_characters(str(row)))
        if rejects_writer:
            rejects_writer.write_row(row)

    with show_progress() as report_progress:
        reader = BatchReader(report_rejected_row, lambda counts: report_progress(f"Read {counts.read} rows", None))
        yield reader
    if reader.counts.rejected > MAX_LOGGED_REJECTED_ROWS:
        logger.warning("%d more rows were rejected.", reader.counts.rejected - MAX_LOGGED_REJECTED_ROWS)


def log_skipped_rows(counts: IngestCounts) -> None:
    """Log how many of the rows that count as duplicates were ignored or excluded."""
    if counts.ignored:
        logger.info("%d rows contain no search, interaction or document; they count as duplicates.", counts.ignored)
    if counts.excluded:
        logger.info("%d rows are past retention or belong to erased users; they count as duplicates.", counts.excluded)


def _store_batch(services: Services, batch: LogBatch, counts: IngestCounts) -> None:
    added_ids: set[str] = set()
    for documents in batch_documents(batch.documents):
        # The catalog's version of a document takes precedence over a log's.
        added_ids.update(services.catalog.add_documents(documents, replace=False))
    result = services.events.store_batch(batch.tables)
    loaded_count = result.changed_count + len(added_ids.intersection(batch.document_row_ids))
    counts.add_batch(batch.row_count, loaded_count, result.excluded_count)


@contextmanager
def _open_rejects_writer(settings: Settings, services: Services) -> Iterator[RejectedRowWriter]:
    """Yield a writer of rejected rows. Afterward, remove the rows of erased users from its files."""
    with closing(RejectedRowWriter(DataDirectory(settings.data).rejects_directory)) as writer:
        yield writer
    purge_rejected_rows(writer.paths, services.erasure.find_erased_ids)
    for path in writer.paths:
        logger.warning("The rejected rows are in %s.", path)
