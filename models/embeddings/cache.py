"""The embedding cache: one encoder, with its embeddings of documents and of queries."""

from collections.abc import Callable
from pathlib import Path

from trailrank.core.settings import ModelSettings
from trailrank.models.device import resolve_device
from trailrank.models.embeddings.documents import DocumentEmbeddings
from trailrank.models.embeddings.queries import QueryEmbeddings
from trailrank.models.embeddings.vector_index import VectorIndex
from trailrank.models.encoders.bi_encoder import BiEncoder
from trailrank.models.protocol import Neighbors

MAX_SIMILAR_DOCUMENTS = 12
MAX_SIMILAR_QUERIES = 24


class EmbeddingCache:
    """Loads the encoder named in `settings`, and the embeddings saved in `directory`. It is not thread-safe."""

    def __init__(self, settings: ModelSettings, directory: Path) -> None:
        device, dtype = resolve_device(settings)
        self.encoder = BiEncoder(settings.encoder, device, dtype)
        self._directory = directory
        self.documents = self.load_documents()
        self.queries = self.load_queries()

    def load_documents(self) -> DocumentEmbeddings:
        """Read the saved document embeddings into a new object, without changing `self.documents`."""
        return DocumentEmbeddings(VectorIndex(self._directory / "documents.safetensors", self.encoder))

    def load_queries(self) -> QueryEmbeddings:
        """Read the saved query embeddings into a new object, without changing `self.queries`."""
        return QueryEmbeddings(VectorIndex(self._directory / "queries.safetensors", self.encoder))

    def find_neighbors(self, query: str, query_filter: Callable[[str], bool] | None = None) -> Neighbors:
        """Return the documents and the cached queries that are most similar to `query`, and cache its embedding.

        With `query_filter`, only the queries that it accepts are returned. A replay uses it to exclude future queries.
        """
        embedding = self.queries.embed_query(query)
        return Neighbors(
            documents=self.documents.find_nearest(embedding, MAX_SIMILAR_DOCUMENTS),
            queries=self.queries.find_nearest(query, MAX_SIMILAR_QUERIES, query_filter),
        )
