"""Recovers readable words from the stems and n-grams that a server's analyzer has indexed."""

import re
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from trailrank.retrieval.elasticsearch.client import Json, SearchServerClient
from trailrank.retrieval.elasticsearch.query_builder import QueryBuilder

CACHE_SIZE = 100_000

# These are private-use code points, which do not occur in ordinary text.
_START_TAG = "\ue000"
_END_TAG = "\ue001"
_HIGHLIGHTED_WORD = re.compile(rf"\w*{_START_TAG}[^{_END_TAG}]*{_END_TAG}\w*")


class IndexedTerm(NamedTuple):
    field: str
    text: str
    """The term as the field's analyzer produced it."""


class SurfaceFormResolver:
    """Maps an indexed term, such as "chees", to a word that the server highlights for it, such as "cheeses"."""

    def __init__(self, client: SearchServerClient, index_name: str, query_builder: QueryBuilder) -> None:
        self._client = client
        self._index_name = index_name
        self._query_builder = query_builder
        self._cache = LRUCache[IndexedTerm, str](CACHE_SIZE)
        self._cache_lock = Lock()

    def resolve_words(self, terms: set[IndexedTerm]) -> dict[IndexedTerm, str]:
        """Return a word for each of `terms` that has one, in at most one request."""
        words = {term: term.text for term in terms if self._query_builder.has_verbatim_terms(term.field)}
        with self._cache_lock:
            words |= {term: self._cache[term] for term in terms if term in self._cache}

        uncached_terms = sorted(terms - words.keys())
        bodies = [_build_highlight_body(term) for term in uncached_terms]
        responses = self._client.multi_search(self._index_name, bodies)
        for term, response in zip(uncached_terms, responses, strict=True):
            word = _find_highlighted_word(response, term.field)
            if word is not None:
                words[term] = word
                with self._cache_lock:
                    self._cache[term] = word
        return words


def _build_highlight_body(term: IndexedTerm) -> Json:
    options = {"pre_tags": [_START_TAG], "post_tags": [_END_TAG], "number_of_fragments": 1}
    return {
        "query": {"term": {term.field: term.text}},
        "size": 1,
        "_source": False,
        "highlight": {"fields": {term.field: options}},
    }


def _find_highlighted_word(response: Json, field: str) -> str | None:
    fragments: list[str] = []
    for hit in response["hits"]["hits"]:
        fragments += hit.get("highlight", {}).get(field, [])
    match = _HIGHLIGHTED_WORD.search(" ".join(fragments))
    if match is None:
        return None
    return match.group().replace(_START_TAG, "").replace(_END_TAG, "").lower()
