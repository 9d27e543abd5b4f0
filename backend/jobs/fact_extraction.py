"""Incremental fact extraction: keeps the knowledge graph's facts in sync with the catalog."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import batched
from typing import TypedDict

from trailrank.backend.services.connection import connect_services
from trailrank.backend.stores import open_index
from trailrank.backend.terminal import ProgressCallback
from trailrank.core.records import Document, Extraction
from trailrank.core.settings import Settings
from trailrank.knowledge.extraction.extractor import FactExtractor, compute_extraction_digest

DOCUMENTS_PER_WRITE = 500


class ExtractionCounts(TypedDict):
    """The counts of one run. `knowledge extract --json` prints them."""

    read: int
    """Documents that were parsed because they are new or changed."""
    unchanged: int
    gone: int
    """Documents that were parsed earlier and are no longer in the index."""
    statements: int


def extract_facts(settings: Settings, report_progress: ProgressCallback) -> ExtractionCounts:
    """Extract facts from new and changed documents, and delete the facts of deleted documents.

    Results are stored in batches, so an interrupted run resumes where it stopped.
    """
    extractor = FactExtractor(settings.spacy_model)
    with connect_services(settings) as services:
        stored_digests = services.knowledge.get_extraction_digests()
    deleted_ids = set(stored_digests)
    counts = ExtractionCounts(read=0, unchanged=0, gone=0, statements=0)

    def iter_changed_documents() -> Iterator[Document]:
        for document in _scan_catalog(settings, report_progress):
            deleted_ids.discard(document.id)
            if stored_digests.get(document.id) == compute_extraction_digest(document, settings.spacy_model):
                counts["unchanged"] += 1
            else:
                counts["read"] += 1
                yield document

    counts["statements"] = _store_extractions(settings, extractor.extract(iter_changed_documents()))
    # An extraction with only an id deletes that document's statements.
    _store_extractions(settings, [Extraction(doc_id) for doc_id in sorted(deleted_ids)])
    counts["gone"] = len(deleted_ids)
    return counts


def _scan_catalog(settings: Settings, report_progress: ProgressCallback) -> Iterator[Document]:
    with closing(open_index(settings)) as index:
        document_count = max(index.count_documents(), 1)
        for scanned_count, document in enumerate(index.scan()):
            report_progress("Extracting facts", scanned_count / document_count)
            yield document


def _store_extractions(settings: Settings, extractions: Iterable[Extraction]) -> int:
    """Store `extractions` in batches, and return their total number of statements."""
    statement_count = 0
    for batch in batched(extractions, DOCUMENTS_PER_WRITE):
        # Connect for each batch, so that the stores are not locked while the parser runs.
        with connect_services(settings) as services:
            services.knowledge.store_extractions(batch)
        statement_count += sum(len(extraction.statements) for extraction in batch)
    return statement_count
