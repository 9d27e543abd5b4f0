"""The inputs of a replay: a copy of the log on disk, the indexed documents, and the embeddings of both."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from tempfile import TemporaryFile
from typing import IO, Self

from pydantic import TypeAdapter

from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.services.connection import connect_services
from trailrank.backend.terminal import ProgressCallback
from trailrank.core.records import Document
from trailrank.core.sessions import LoggedSearch
from trailrank.core.settings import Settings
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.retrieval.protocol import Index

MAX_EMBEDDED_QUERIES = 500_000
"""How many of the latest distinct queries get an embedding."""
TEXTS_PER_BATCH = 4096


class RecordFile[T]:
    """Records in an open JSON Lines file, with random access, so that a log need not fit in memory.

    All reads share the file's offset, so only one may be in progress at a time.
    """

    def __init__(self, file: IO[bytes], record_type: type[T]) -> None:
        self._file = file
        self._adapter = TypeAdapter(record_type)

    def write_records(self, records: Iterable[T]) -> Self:
        """Append `records`. Every write must come before the first read."""
        self._file.writelines(self._adapter.dump_json(record) + b"\n" for record in records)
        return self

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        return map(self._adapter.validate_json, self._file)

    def __getitem__(self, index: int) -> T:
        self._file.seek(self._line_offsets[index])
        return self._adapter.validate_json(self._file.readline())

    @cached_property
    def _line_offsets(self) -> list[int]:
        self._file.seek(0)
        return list(accumulate(map(len, self._file), initial=0))


@contextmanager
def open_log_snapshot(settings: Settings) -> Iterator[RecordFile[LoggedSearch]]:
    """Yield every search stored so far, in time order. The stores are released before the block starts."""
    data_directory = DataDirectory(settings.data)
    data_directory.create()
    # The file has no name, so even a killed process leaves no copy of the log behind.
    with TemporaryFile(dir=data_directory.root) as file:
        with connect_services(settings) as services:
            history = RecordFile(file, LoggedSearch).write_records(services.events.iter_searches())
        yield history


def read_indexed_documents(index: Index) -> dict[str, Document]:
    """Return every document by id, trimmed to the text and fields that the models read."""
    return {document.id: document.trim_for_models() for document in index.scan()}


def refresh_embeddings(
    embeddings: EmbeddingCache,
    catalog: Mapping[str, Document],
    history: Iterable[LoggedSearch],
    report_progress: ProgressCallback,
) -> int:
    """Make `embeddings` hold exactly `catalog` and the latest queries of `history`, and save it.

    Returns the number of texts that had to be embedded.
    """
    outdated_documents = embeddings.documents.find_outdated(catalog.values())
    _embed_in_batches(outdated_documents, embeddings.documents.add, "documents", report_progress)
    embeddings.documents.retain(catalog)
    embeddings.documents.save()

    latest_queries = _select_latest_queries(history)
    embeddings.queries.retain(latest_queries)
    missing_queries = embeddings.queries.find_missing(latest_queries)
    _embed_in_batches(missing_queries, embeddings.queries.add, "queries", report_progress)
    embeddings.queries.index.save()
    return len(outdated_documents) + len(missing_queries)


def _select_latest_queries(history: Iterable[LoggedSearch]) -> Collection[str]:
    latest_queries: OrderedDict[str, None] = OrderedDict()
    for logged in history:
        latest_queries[logged.search.query] = None
        latest_queries.move_to_end(logged.search.query)
        if len(latest_queries) > MAX_EMBEDDED_QUERIES:
            latest_queries.popitem(last=False)
    return latest_queries.keys()


def _embed_in_batches[T](
    texts: Sequence[T], add_batch: Callable[[Sequence[T]], None], label: str, report_progress: ProgressCallback
) -> None:
    for start in range(0, len(texts), TEXTS_PER_BATCH):
        report_progress(f"Embedding {len(texts)} {label}", start / len(texts))
        add_batch(texts[start : start + TEXTS_PER_BATCH])
