"""The document index on a search server, whether trailrank manages it or the user does."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any

from trailrank.core.context import Candidate
from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.retrieval.elasticsearch.client import Json, SearchServerClient
from trailrank.retrieval.elasticsearch.external_schema import ExternalQueryBuilder
from trailrank.retrieval.elasticsearch.managed_schema import (
    FORMAT_KEY,
    FORMAT_VERSION,
    MAPPINGS,
    ManagedQueryBuilder,
    build_document_source,
)
from trailrank.retrieval.elasticsearch.query_builder import QueryBuilder
from trailrank.retrieval.elasticsearch.term_counter import ServerTermCounter
from trailrank.retrieval.protocol import IndexQuery, SearchExtras

EXTERNAL_INDEX_SETTINGS = ("id_field", "title_field", "body_fields", "query_template")
DEFAULT_MAX_RESULT_WINDOW = 10_000


class ExternalServerIndex:
    """Implements `ExternalIndex`."""

    def __init__(self, client: SearchServerClient, index_name: str, query_builder: ExternalQueryBuilder) -> None:
        self._client = client
        self._index_name = index_name
        self._query_builder = query_builder

    @property
    def has_fixed_sort(self) -> bool:
        return self._query_builder.has_fixed_sort

    def fetch_extras(
        self, index_query: IndexQuery, page_ids: Sequence[str], overrides: Mapping[str, Any]
    ) -> SearchExtras:
        body = self._query_builder.build_extras_body(index_query, page_ids, overrides)
        if body is None:
            return SearchExtras()
        return self._query_builder.parse_extras(self._client.search(self._index_name, body))


class ServerIndex:
    """Implements `Index` on the index or alias `settings.index_name`, and creates a managed index if there is none."""

    def __init__(self, settings: Settings) -> None:
        api_key = settings.index_api_key.get_secret_value() if settings.index_api_key else None
        self._client = SearchServerClient(settings.index_url or "", "TRAILRANK_INDEX_URL", api_key, settings.index_ca)
        self._index_name = settings.index_name
        descriptions = self._client.describe_indexes(self._index_name) or self._create_managed_index(settings)
        self._max_result_window = min(_get_max_result_window(description) for description in descriptions.values())

        self.external: ExternalServerIndex | None = None
        self._query_builder: QueryBuilder
        format_versions = {_get_format_version(description) for description in descriptions.values()}
        if format_versions == {FORMAT_VERSION}:
            self._query_builder = ManagedQueryBuilder()
        elif format_versions == {None}:
            self._query_builder = ExternalQueryBuilder(settings, descriptions)
            self.external = ExternalServerIndex(self._client, self._index_name, self._query_builder)
        else:
            raise InputError(
                f"The index {self._index_name} was created by another version of trailrank; "
                "upgrade, or set TRAILRANK_INDEX_NAME."
            )
        self._term_counter = ServerTermCounter(self._client, self._index_name, self._query_builder)

    def upsert(self, documents: Sequence[Document]) -> None:
        # Retried actions are applied out of order, so only the last document with each id is sent.
        documents_by_id = {document.id: document for document in documents}
        self._write_actions(
            [
                {"_id": doc_id, "_source": build_document_source(document)}
                for doc_id, document in documents_by_id.items()
            ]
        )

    def delete(self, doc_id: str) -> None:
        self._write_actions([{"_op_type": "delete", "_id": doc_id}])

    def search(self, index_query: IndexQuery) -> list[Candidate]:
        offset = index_query.offset or 0
        size = index_query.limit
        if not index_query.doc_ids:
            size = min(size, self._max_result_window - offset)
        if size <= 0:
            return []
        body = self._query_builder.build_search_body(index_query)
        body |= {"size": size, "from": offset, "track_total_hits": False}
        # The replicas of a shard break ties differently, so all pages of one query are routed to the same replicas.
        preference = blake2b(index_query.query.encode(), digest_size=4).hexdigest()
        hits = self._client.search(self._index_name, body, preference=preference)["hits"]["hits"]
        return [Candidate(self._query_builder.parse_hit(hit), bm25=hit["_score"] or 0.0) for hit in hits]

    def scan(self) -> Iterator[Document]:
        for hit in self._client.scan(self._index_name, {"_source": self._query_builder.source_filter}):
            document = self._query_builder.parse_hit(hit)
            # A document of an external index may lack the id field.
            if document.id:
                yield document

    def count_documents(self) -> int:
        # The count API would silently omit a shard that is down, whereas a search fails.
        response = self._client.search(self._index_name, {"size": 0, "track_total_hits": True})
        return response["hits"]["total"]["value"]

    def get_term_counter(self) -> ServerTermCounter:
        return self._term_counter

    def close(self) -> None:
        self._client.close()

    def _create_managed_index(self, settings: Settings) -> dict[str, Json]:
        """Create the index and return its description, unless `settings` describe an external index."""
        if any(getattr(settings, name) != Settings.model_fields[name].default for name in EXTERNAL_INDEX_SETTINGS):
            raise InputError(
                f"The server has no index or alias {self._index_name}; set TRAILRANK_INDEX_NAME to an existing one."
            )
        rejection_reason = ""
        try:
            self._client.create_index(self._index_name, MAPPINGS)
        except InputError as error:
            # This is harmless if another API replica has just created the index.
            rejection_reason = str(error)
        descriptions = self._client.describe_indexes(self._index_name)
        if not descriptions:
            raise InputError(f"The index {self._index_name} cannot be created. {rejection_reason}")
        return descriptions

    def _write_actions(self, actions: list[Json]) -> None:
        if actions and self.external:
            raise InputError(
                f"trailrank only reads the external index {self._index_name}; change its documents on the server."
            )
        self._client.bulk_write(self._index_name, actions)


def _get_format_version(description: Json) -> int | None:
    """Return the format version of a managed index, or None for an external index."""
    return description["mappings"].get("_meta", {}).get(FORMAT_KEY)


def _get_max_result_window(description: Json) -> int:
    return int(description["settings"]["index"].get("max_result_window", DEFAULT_MAX_RESULT_WINDOW))
