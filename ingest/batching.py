"""Groups the parsed rows of files into batches, and counts the outcome of every row."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from polars import col

from trailrank.core.errors import InputError
from trailrank.core.records import Document, Event, LogEntry
from trailrank.cypher.event_tables import CompressedEventTables, EventTables
from trailrank.ingest.readers.rows import FileError, RejectedRow

ROWS_PER_CHUNK = 2000
"""How many rows are converted to tables at a time, and the interval between progress reports."""
MAX_DOCUMENTS_PER_BATCH = 10_000
MAX_CHARACTERS_PER_BATCH = 4_000_000
BYTES_PER_EVENT = 100
"""The size of a typical event. A larger one counts as several toward the size of a batch."""
EVENTS_PER_DOCUMENT = 10
"""How many events a document counts as toward the size of a batch, in addition to the size of its text."""
MAX_REJECTED_FRACTION = 0.01

LogRow = Sequence[LogEntry] | EventTables | RejectedRow
"""What a log format yields: the entries of one row or session, a chunk of an export, or a rejected row."""


@dataclass
class IngestCounts:
    """The row counts of a load. `loaded`, `duplicates` and `rejected` add up to `read`."""

    read: int = 0
    loaded: int = 0
    duplicates: int = 0
    """Valid rows that changed nothing."""
    rejected: int = 0
    rejected_by_reason: Counter[str] = field(default_factory=Counter)
    ignored: int = 0
    """Duplicates that contain no search, interaction or document."""
    excluded: int = 0
    """Duplicates that belong to an erased user or precede the retention watermark."""
    failures: list[str] = field(default_factory=list)
    """An error message for each file that could not be read to its end."""

    @property
    def summary(self) -> dict[str, object]:
        return {"read": self.read, "loaded": self.loaded, "duplicates": self.duplicates, "rejected": self.rejected}

    @property
    def problems(self) -> list[str]:
        """The reasons why the load counts as failed: unreadable files, and too many rejected rows."""
        messages = list(self.failures)
        if self.rejected > MAX_REJECTED_FRACTION * self.read:
            messages.append(f"{self.rejected} of {self.read} rows were rejected; fix and load them.")
        return messages

    def add_batch(self, row_count: int, loaded_count: int, excluded_count: int) -> None:
        """Count a stored batch of `row_count` rows. The rows that were not loaded are duplicates."""
        self.loaded += loaded_count
        self.duplicates += row_count - loaded_count
        self.excluded += excluded_count

    def raise_on_failure(self) -> None:
        if self.problems:
            raise InputError(" ".join(self.problems))


class LogBatch(NamedTuple):
    """The rows of a log that are stored in one write."""

    tables: CompressedEventTables
    documents: list[Document]
    """The documents that the rows describe."""
    row_count: int
    document_row_ids: list[str]
    """The document id of each row that describes a document and has no event."""


class BatchReader:
    """Reads files into batches, and records in `counts` how many rows were read, rejected and ignored."""

    def __init__(self, on_rejected: Callable[[RejectedRow], None], on_progress: Callable[[IngestCounts], None]) -> None:
        self.counts = IngestCounts()
        self._on_rejected = on_rejected
        self._on_progress = on_progress

    def read_document_batches(self, files: Iterable[Iterable[Document | RejectedRow]]) -> Iterator[list[Document]]:
        return batch_documents(self._read_valid_rows(files))

    def read_log_batches(self, files: Iterable[Iterable[LogRow]], batch_sizes: Iterator[int]) -> Iterator[LogBatch]:
        """Yield the rows of `files` in batches. Each ends when it has as many events as the next of `batch_sizes`."""
        builder = _LogBatchBuilder()
        batch_size = next(batch_sizes)
        for row in self._read_valid_rows(files):
            if isinstance(row, EventTables):
                builder.add_tables(row)
            else:
                builder.add_row(row)
                if not row:
                    self.counts.ignored += 1
            if builder.size >= batch_size:
                yield builder.build_batch()
                builder = _LogBatchBuilder()
                batch_size = next(batch_sizes)
        if builder.size or builder.row_count:
            yield builder.build_batch()

    def _read_valid_rows[RowT](self, files: Iterable[Iterable[RowT | RejectedRow]]) -> Iterator[RowT]:
        """Yield the rows that were not rejected. After a `FileError`, reading continues with the next file."""
        counts = self.counts
        for rows in files:
            try:
                for row in rows:
                    counts.read += _count_events(row) if isinstance(row, EventTables) else 1
                    if counts.read % ROWS_PER_CHUNK == 0:
                        self._on_progress(counts)
                    if isinstance(row, RejectedRow):
                        counts.rejected += 1
                        counts.rejected_by_reason[row.reason] += 1
                        self._on_rejected(row)
                    else:
                        yield row
            except FileError as error:
                counts.failures.append(str(error))


def batch_documents(documents: Iterable[Document]) -> Iterator[list[Document]]:
    """Yield `documents` in lists that end at `MAX_DOCUMENTS_PER_BATCH` or `MAX_CHARACTERS_PER_BATCH`."""
    batch: list[Document] = []
    character_count = 0
    for document in documents:
        batch.append(document)
        character_count += len(repr(document))
        if len(batch) == MAX_DOCUMENTS_PER_BATCH or character_count >= MAX_CHARACTERS_PER_BATCH:
            yield batch
            batch = []
            character_count = 0
    if batch:
        yield batch


def _count_events(tables: EventTables) -> int:
    return len(tables.searches) + len(tables.interactions)


class _LogBatchBuilder:
    """Accumulates one batch. Rows are converted to tables in chunks, because tables take far less memory."""

    def __init__(self) -> None:
        self.row_count = 0
        self.size = 0
        """The size of the documents and of the finished chunks, in events."""
        self._pending_rows: list[Sequence[Event]] = []
        self._chunks: list[EventTables] = []
        self._documents_by_id: dict[str, Document] = {}
        self._document_row_ids: list[str] = []

    def add_row(self, entries: Sequence[LogEntry]) -> None:
        events = [entry for entry in entries if not isinstance(entry, Document)]
        if len(events) < len(entries):
            for entry in entries:
                if isinstance(entry, Document):
                    self._add_document(entry, is_document_row=not events)
        self.row_count += 1
        self._pending_rows.append(events)
        if len(self._pending_rows) == ROWS_PER_CHUNK:
            self._flush_pending_rows()

    def add_tables(self, tables: EventTables) -> None:
        """Add a chunk of an export, whose `row` column counts from 0. Each of its events counts as one row."""
        self._flush_pending_rows()
        row_index = col("row") + self._next_row_index
        self._add_chunk(EventTables(*(table.with_columns(row_index) for table in tables)))
        self.row_count += _count_events(tables)

    def build_batch(self) -> LogBatch:
        self._flush_pending_rows()
        tables = EventTables.concatenate(self._chunks)
        # The builder outlives this call while the batch is consumed, and must not hold the uncompressed tables.
        self._chunks = []
        documents = list(self._documents_by_id.values())
        return LogBatch(CompressedEventTables(tables), documents, self.row_count, self._document_row_ids)

    @property
    def _next_row_index(self) -> int:
        """The first row index of the next chunk. Each chunk has a separate range, so indices are unique in a batch."""
        return ROWS_PER_CHUNK * len(self._chunks)

    def _add_document(self, document: Document, is_document_row: bool) -> None:
        """Add `document`, unless an earlier row of the batch described the same id."""
        if document.id in self._documents_by_id:
            return
        self._documents_by_id[document.id] = document
        self.size += EVENTS_PER_DOCUMENT + len(document.text) // BYTES_PER_EVENT
        if is_document_row:
            self._document_row_ids.append(document.id)

    def _flush_pending_rows(self) -> None:
        if self._pending_rows:
            self._add_chunk(EventTables.from_events(self._pending_rows, self._next_row_index))
            self._pending_rows = []

    def _add_chunk(self, chunk: EventTables) -> None:
        self._chunks.append(chunk)
        byte_count = int(sum(table.estimated_size() for table in chunk))
        self.size += max(chunk.row_count, byte_count // BYTES_PER_EVENT)
