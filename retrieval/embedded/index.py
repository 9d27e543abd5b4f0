"""The embedded document index. Any number of processes may read it while one process writes."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tantivy

from trailrank.core.context import Candidate
from trailrank.core.errors import UnavailableError
from trailrank.core.records import Document
from trailrank.retrieval.analysis import (
    FILTER_TERMS_FIELD,
    ID_FIELD,
    SOURCE_FIELD,
    STEMMED_FIELDS,
    STEMMER,
    TRIGRAM_FIELD,
    UNSTEMMED_FIELDS,
    build_indexed_fields,
    build_query_clauses,
    has_partial_trigram_match,
    parse_stored_document,
)
from trailrank.retrieval.embedded.query_builder import TantivyQueryBuilder
from trailrank.retrieval.embedded.term_counter import EmbeddedTermCounter
from trailrank.retrieval.expressions import ALL_TEXT_FIELDS, MATCH_ALL
from trailrank.retrieval.protocol import IndexQuery

_STEMMING_TOKENIZER = "stemmed"


class EmbeddedIndex:
    """Implements `Index` with tantivy. It opens the index in `directory`, or creates one there."""

    external = None

    def __init__(self, directory: Path) -> None:
        schema = _build_schema()
        directory.mkdir(parents=True, exist_ok=True)
        with _translate_errors():
            self._index = tantivy.Index(schema, path=str(directory))
        self._index.register_tokenizer(_STEMMING_TOKENIZER, STEMMER)
        self._query_builder = TantivyQueryBuilder(self._index, schema)
        self._write_lock = threading.Lock()
        self._term_counter = self._create_term_counter()

    def upsert(self, documents: Sequence[Document]) -> None:
        with self._open_writer() as writer:
            for document in documents:
                writer.delete_documents_by_term(ID_FIELD, document.id)
                writer.add_document(_build_tantivy_document(document))

    def delete(self, doc_id: str) -> None:
        with self._open_writer() as writer:
            writer.delete_documents_by_term(ID_FIELD, doc_id)

    def search(self, index_query: IndexQuery) -> list[Candidate]:
        is_text_only = index_query.filter_expression == MATCH_ALL and not index_query.expansion_terms
        if is_text_only and index_query.offset is None:
            candidates = self._try_flat_search(index_query)
            if candidates is not None:
                return candidates
        return self._run_query(self._query_builder.build_query(index_query), index_query)

    def scan(self) -> Iterator[Document]:
        searcher = self._index.searcher()
        # tantivy rejects a limit of 0, which an empty index would give.
        limit = searcher.num_docs + 1
        for _, address in searcher.search(tantivy.Query.all_query(), limit).hits:
            yield _load_document(searcher, address)

    def count_documents(self) -> int:
        return self._index.searcher().num_docs

    def get_term_counter(self) -> EmbeddedTermCounter:
        return self._term_counter

    def close(self) -> None:
        """Do nothing, because the index holds no lock between writes."""

    def _try_flat_search(self, index_query: IndexQuery) -> list[Candidate] | None:
        """Search with the faster flat query. Return None if its hits may differ from those of the exact query.

        The flat query never scores a document too low, and it scores too high only a document with a partial trigram
        match. If no hit has such a match, the hits are therefore the exact top hits.
        """
        clauses = build_query_clauses(index_query.query)
        candidates = self._run_query(self._query_builder.build_flat_query(clauses), index_query)
        for clause in clauses:
            if any(has_partial_trigram_match(clause, candidate.document) for candidate in candidates):
                return None
        return candidates

    def _run_query(self, query: tantivy.Query, index_query: IndexQuery) -> list[Candidate]:
        with _translate_errors():
            searcher = self._index.searcher()
            hits = searcher.search(query, index_query.limit, count=False, offset=index_query.offset or 0).hits
            return [Candidate(_load_document(searcher, address), score) for score, address in hits]

    def _create_term_counter(self) -> EmbeddedTermCounter:
        return EmbeddedTermCounter(self._index.searcher(), self._query_builder)

    @contextmanager
    def _open_writer(self) -> Iterator[tantivy.IndexWriter]:
        """Yield a writer, and commit its changes unless the block raises."""
        with self._write_lock, _translate_errors():
            # A single thread preserves the insertion order, which determines the order of documents with equal scores.
            writer = self._index.writer(num_threads=1)
            # The writer's context manager would commit half of a failed write, and would suppress a failed commit.
            try:
                yield writer
                writer.commit()
            finally:
                writer.wait_merging_threads()
            self._index.reload()
            self._term_counter = self._create_term_counter()


def _build_schema() -> tantivy.Schema:
    """Return the schema. An existing index opens only if its fields, their order and their options are the same."""
    builder = tantivy.SchemaBuilder()
    for field in (ID_FIELD, FILTER_TERMS_FIELD):
        builder.add_text_field(field, tokenizer_name="raw", index_option="basic")
    for field in STEMMED_FIELDS:
        builder.add_text_field(field, tokenizer_name=_STEMMING_TOKENIZER, index_option="freq")
    for field in UNSTEMMED_FIELDS:
        builder.add_text_field(field, tokenizer_name="whitespace", fast=True)
    builder.add_text_field(ALL_TEXT_FIELDS, tokenizer_name="whitespace", index_option="basic", fast=True)
    builder.add_text_field(TRIGRAM_FIELD, tokenizer_name="whitespace", index_option="freq")
    builder.add_bytes_field(SOURCE_FIELD, stored=True)
    return builder.build()


def _build_tantivy_document(document: Document) -> tantivy.Document:
    fields = build_indexed_fields(document)
    fields[ALL_TEXT_FIELDS] = " ".join(fields[field] for field in UNSTEMMED_FIELDS)
    fields[SOURCE_FIELD] = fields[SOURCE_FIELD].encode()
    return tantivy.Document(**fields)


def _load_document(searcher: tantivy.Searcher, address: tantivy.DocAddress) -> Document:
    (source,) = searcher.doc(address)[SOURCE_FIELD]
    return parse_stored_document(source.decode())


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise `UnavailableError` for tantivy's failures, which it reports as `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise UnavailableError(f"The embedded index failed: {error}") from error
