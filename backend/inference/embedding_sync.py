"""Keeping the embedding cache consistent with the index and with the files that training writes."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import batched

from trailrank.backend.inference.batching import DynamicBatcher
from trailrank.core.records import Document
from trailrank.models.embeddings.cache import EmbeddingCache

MAX_AWAITED_DOCUMENTS = 32
"""`update_documents` waits for the embeddings of a batch with at most this many documents."""
UPDATE_TIMEOUT_SECONDS = 1.0
ENCODING_BATCH_SIZE = 8
"""Encoding shares its thread with searches, which can run after each batch of this many texts."""

DocumentScanner = Callable[[], Iterable[Document]]
"""Returns all documents of the index."""

log = logging.getLogger(__name__)


class EmbeddingSync:
    """Updates `embeddings` in the background. The cache is not thread-safe, so `batcher` runs every change to it."""

    def __init__(self, embeddings: EmbeddingCache, batcher: DynamicBatcher) -> None:
        self._embeddings = embeddings
        self._batcher = batcher
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="embedding-sync")
        self._stop_event = threading.Event()

    def update_documents(self, documents: Sequence[Document]) -> None:
        """Embed those of `documents` that are new or changed. Waits briefly for a small batch, and never for others."""
        future = self._executor.submit(self._encode_outdated_documents, documents)
        if len(documents) <= MAX_AWAITED_DOCUMENTS:
            wait([future], timeout=UPDATE_TIMEOUT_SECONDS)

    def start_index_scan(self, scan_documents: DocumentScanner) -> None:
        """Start embedding the indexed documents that are missing from the cache or have changed."""
        self._executor.submit(lambda: self._encode_outdated_documents(scan_documents()))

    def reload_files(self, scan_documents: DocumentScanner) -> None:
        """Load the embeddings that training saved, which include the logs and documents of other processes."""
        self._reload_queries()
        self._executor.submit(self._reload_documents, scan_documents)

    def stop_encoding(self) -> None:
        """Make all current and later updates return after their current batch."""
        self._stop_event.set()

    def close(self) -> None:
        self.stop_encoding()
        self._executor.shutdown(cancel_futures=True)

    def _reload_queries(self) -> None:
        saved_queries = self._embeddings.load_queries()
        runtime_queries = self._batcher.submit_call(list, self._embeddings.queries.runtime_added).result()
        unsaved_queries = saved_queries.find_missing(runtime_queries)

        def replace_queries() -> None:
            self._embeddings.queries = saved_queries

        self._batcher.submit_call(replace_queries).result()
        self._encode_in_batches(saved_queries.add, unsaved_queries)

    def _reload_documents(self, scan_documents: DocumentScanner) -> None:
        if not self._embeddings.documents.index.has_newer_file():
            return
        saved_documents = self._embeddings.load_documents()

        def replace_documents() -> None:
            self._embeddings.documents = saved_documents

        self._batcher.submit_call(replace_documents).result()
        # The file lacks the documents that were indexed after training read the index.
        self._encode_outdated_documents(scan_documents())

    def _encode_outdated_documents(self, documents: Iterable[Document]) -> None:
        document_embeddings = self._embeddings.documents
        try:
            self._encode_in_batches(document_embeddings.add, document_embeddings.find_outdated(documents))
        except Exception:
            log.exception("Embedding documents failed; they have no embeddings until the next restart or training run.")

    def _encode_in_batches[Item](self, add_batch: Callable[[Sequence[Item]], None], items: Iterable[Item]) -> None:
        for batch in batched(items, ENCODING_BATCH_SIZE):
            if self._stop_event.is_set():
                return
            self._batcher.submit_call(add_batch, batch).result()
