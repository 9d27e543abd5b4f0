"""The embeddings of past queries, which let a new query use the clicks of similar ones."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence

from trailrank.models.embeddings.vector_index import Embeddings, RowIndices, VectorIndex

_FILTERED_FETCH_FACTOR = 3
"""With a filter, the first nearest-neighbor search fetches this many times the requested number of queries."""
_FETCH_GROWTH_FACTOR = 4


class QueryEmbeddings:
    """A `VectorIndex` whose keys are the query texts."""

    def __init__(self, index: VectorIndex) -> None:
        self.index = index
        self.runtime_added: deque[str] = deque()
        """The queries added since the index was loaded, oldest first."""

    def get_rows(self, queries: Sequence[str], max_encoded_count: int = 0) -> RowIndices:
        """Return the row of each query, after encoding up to `max_encoded_count` missing ones. The rest get row 0."""
        rows = self.index.get_rows(queries)
        if max_encoded_count == 0 or rows.all():
            return rows
        self.add(self.find_missing(queries)[:max_encoded_count])
        return self.index.get_rows(queries)

    def embed_query(self, query: str) -> Embeddings:
        """Return the stored embedding of `query`, adding it first if it is missing."""
        (row,) = self.get_rows([query], max_encoded_count=1)
        return self.index[row]

    def find_nearest(
        self, query: str, limit: int, query_filter: Callable[[str], bool] | None = None
    ) -> dict[str, float]:
        """Return up to `limit` queries that are similar to `query` and pass `query_filter`, with their cosines."""
        embedding = self.embed_query(query)
        fetch_count = limit * _FILTERED_FETCH_FACTOR if query_filter else limit
        fetch_count += 1  # `query` is its own nearest neighbor.
        while True:
            neighbors = self.index.find_nearest(embedding, fetch_count)
            matches = [
                (text, cosine)
                for text, cosine in neighbors.items()
                if text != query and (query_filter is None or query_filter(text))
            ]
            if len(matches) >= limit or len(neighbors) < fetch_count:
                return dict(matches[:limit])
            fetch_count *= _FETCH_GROWTH_FACTOR

    def find_missing(self, queries: Iterable[str]) -> list[str]:
        """Return the distinct `queries` that have no embedding."""
        return [query for query in dict.fromkeys(queries) if query not in self.index.keys]

    def add(self, queries: Sequence[str]) -> None:
        missing_queries = self.find_missing(queries)
        self.index.add({query: query for query in missing_queries})
        self.runtime_added.extend(missing_queries)

    def remove(self, queries: Collection[str]) -> None:
        self.index.remove(queries)
        self.runtime_added = deque(query for query in self.runtime_added if query in self.index.keys)

    def retain(self, queries: Collection[str]) -> None:
        """Remove every query that is not in `queries`."""
        self.index.remove(query for query in self.index.keys if query not in queries)

    def evict_runtime_added(self, max_count: int) -> None:
        """Remove the oldest queries of `runtime_added` until at most `max_count` remain."""
        excess_count = len(self.runtime_added) - max_count
        self.index.remove([self.runtime_added.popleft() for _ in range(excess_count)])
