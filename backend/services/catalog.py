"""Keeps the documents consistent between the index, the graph's titles and the embeddings."""

from collections.abc import Sequence
from itertools import batched

from trailrank.backend.search.candidates import fetch_by_ids
from trailrank.backend.services.inference_runtime import InferenceRuntime
from trailrank.backend.services.knowledge import KnowledgeService
from trailrank.backend.services.operations import remote_operation
from trailrank.core.records import Document, Extraction
from trailrank.core.validation import MAX_CANDIDATES
from trailrank.cypher.graph_store import GraphStore
from trailrank.retrieval.protocol import Index


class CatalogService:
    def __init__(self, graph: GraphStore, index: Index, knowledge: KnowledgeService, runtime: InferenceRuntime) -> None:
        self._graph = graph
        self._index = index
        self._knowledge = knowledge
        self._runtime = runtime

    @property
    def has_external_index(self) -> bool:
        return self._index.external is not None

    @remote_operation
    def add_documents(self, documents: Sequence[Document], replace: bool = True) -> list[str]:
        """Index `documents`, and return the ids of those that were written.

        Without `replace`, a document that is already indexed is skipped, and so is every document if the index is
        external.
        """
        if not replace:
            documents = self._select_new_documents(documents)
        self._index.upsert(documents)
        self._graph.set_titles({document.id: document.title for document in documents})
        self._runtime.backend.update_documents(documents)
        return [document.id for document in documents]

    def delete_document(self, doc_id: str) -> None:
        """Delete a document, its title in the graph and the facts extracted from it. Its clicks are kept."""
        self._index.delete(doc_id)
        self._knowledge.store_extractions([Extraction(doc_id)])

    @remote_operation
    def find_indexed_ids(self, doc_ids: Sequence[str]) -> set[str]:
        return set(self._fetch_titles(doc_ids))

    @remote_operation
    def refresh_titles(self) -> None:
        """Update the title of every document in the graph, if the index is external."""
        if self.has_external_index:
            for doc_ids in self._graph.iter_document_ids():
                self.copy_titles_to_graph(doc_ids)

    def copy_titles_to_graph(self, doc_ids: Sequence[str]) -> None:
        """Copy titles from the index. An external index changes without notice, and prompts need clicked titles."""
        self._graph.set_titles(self._fetch_titles(doc_ids))

    def _select_new_documents(self, documents: Sequence[Document]) -> list[Document]:
        if self.has_external_index:
            return []
        indexed_ids = self.find_indexed_ids([document.id for document in documents])
        return [document for document in documents if document.id not in indexed_ids]

    def _fetch_titles(self, doc_ids: Sequence[str]) -> dict[str, str]:
        titles = {}
        for batch in batched(doc_ids, MAX_CANDIDATES):
            for hit in fetch_by_ids(self._index, batch, ignore_template_filters=True):
                titles[hit.document.id] = hit.document.title
        return titles
