"""Query expansion by pseudo-relevance feedback, in which the session selects among the senses of the query."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, Field

from trailrank.core.context import SessionTurn
from trailrank.core.records import ExpansionStrategy
from trailrank.core.text import list_inflections, split_words
from trailrank.knowledge.relatedness import find_overrepresented_terms
from trailrank.knowledge.schemas import QueryText
from trailrank.retrieval.expressions import (
    ALL_TEXT_FIELDS,
    MATCH_ALL,
    FilterExpression,
    IdFilter,
    Phrase,
    all_of,
    at_least,
)
from trailrank.retrieval.protocol import Index, IndexQuery, TermCountRequest

DEFAULT_STRATEGY: ExpansionStrategy = "simple"
PRECISE_MATCH_FRACTION = 0.3
"""The fraction of all terms that a document must contain under the `precise` strategy."""

MAX_QUERY_WORDS = 50
MAX_NGRAM_WORDS = 3
"""The length of the longest phrase that is looked up in the blocklist and in the stored facts."""

MAX_FEEDBACK_DOCUMENTS = 100
MIN_FEEDBACK_DOCUMENTS = 5
"""If fewer documents contain every query word, this many of the top partial matches are used instead."""

MAX_RELATED_TERMS = 25
MIN_RELATEDNESS_FRACTION = 0.1
"""A related term is dropped if its relatedness is below this fraction of the top term's."""
EXPANSION_WEIGHT_PER_QUERY_WORD = 0.75
"""The weights of the related terms add up to this value times the number of expandable query words."""
MAX_NARROWER_TERMS = 5
NARROWER_TERM_WEIGHT = 0.3

MAX_CONTEXT_TURNS = 3
MAX_SESSION_RELATED_TERMS = 15
MAX_SESSION_WORDS = 30
MAX_MATCHES_PER_TURN = 20
"""For an earlier search without clicks, this many of its top matches substitute for the clicked documents."""
MAX_REQUIRED_WORDS_PER_TURN = 10

_QUOTED_PHRASE_PATTERN = re.compile('["\u201c\u201e\u00ab][^"\u201c\u201d\u00bb]*["\u201c\u201d\u00bb]')
_PRODUCT_CODE_PATTERN = re.compile(r"(?<!\S)(?=\S*\d)[!-~]{3,}")

NarrowerTermFinder = Callable[[Sequence[str]], list[str]]
"""Returns the hyponyms and synonyms that the stored facts have for a list of terms."""


class Expansion(BaseModel):
    """The weighted terms to add to a query, and the strategy that decides which documents then match."""

    strategy: ExpansionStrategy
    words: Annotated[list[QueryText], Field(max_length=MAX_QUERY_WORDS)]
    """The distinct words of the original query."""
    terms: Annotated[dict[QueryText, Annotated[float, Field(ge=0, le=1000)]], Field(max_length=100)]

    def apply_to(self, index_query: IndexQuery) -> IndexQuery:
        """Return `index_query` with the expansion terms and the restriction of the strategy."""
        if not self.terms:
            return index_query
        return replace(
            index_query,
            expansion_terms=self.terms,
            match_expansion_terms=self.strategy not in ("required", "boost"),
            restriction=self._build_restriction(),
        )

    def _build_restriction(self) -> FilterExpression:
        # The query's words count twice, because each is also one of its own related terms.
        phrases = tuple(Phrase(ALL_TEXT_FIELDS, term) for term in (*self.words, *self.words, *self.terms))
        match self.strategy:
            case "simple" | "boost":
                return MATCH_ALL
            case "required":
                return _require_words(self.words)
            case "two_terms":
                return at_least(2, phrases)
            case "precise":
                return at_least(max(2, int(PRECISE_MATCH_FRACTION * len(phrases))), phrases)


class QueryExpander:
    """Finds expansion terms in a query's top matches and in the stored facts."""

    def __init__(self, index: Index, find_narrower_terms: NarrowerTermFinder, blocklist: Collection[str]) -> None:
        self._index = index
        self._find_narrower_terms = find_narrower_terms
        self._blocked_terms = set(_inflect_terms(" ".join(split_words(term)) for term in blocklist))

    def expand_query(
        self,
        index_query: IndexQuery,
        strategy: ExpansionStrategy,
        turns: Sequence[SessionTurn],
        use_facts: bool = True,
    ) -> Expansion:
        """Return the expansion of `index_query`, in the sense that the session's earlier `turns` suggest.

        Quoted phrases, product codes and blocked terms are not expanded. A query that contains one gets the `boost`
        strategy, under which expansion terms reorder the matches but add none.
        """
        query_words = list(dict.fromkeys(split_words(index_query.query)))[:MAX_QUERY_WORDS]
        expandable_words = self._list_expandable_words(index_query.query)
        if not expandable_words:
            return Expansion(strategy=strategy, words=query_words, terms={})

        session_terms = self._find_session_terms(turns[-MAX_CONTEXT_TURNS:], query_words)
        feedback_doc_ids = self._select_feedback_documents(index_query, query_words, session_terms)
        related_terms = self._find_related_terms(feedback_doc_ids, MAX_RELATED_TERMS, min_count=2)
        term_weights = _normalize_weights(related_terms, EXPANSION_WEIGHT_PER_QUERY_WORD * len(expandable_words))
        if use_facts:
            narrower_terms = self._find_narrower_terms(_inflect_terms(_list_ngrams(expandable_words)))
            term_weights = dict.fromkeys(narrower_terms[:MAX_NARROWER_TERMS], NARROWER_TERM_WEIGHT) | term_weights

        if set(expandable_words) != set(query_words):
            strategy = "boost"
        allowed_terms = {term: weight for term, weight in term_weights.items() if self._is_allowed(term)}
        return Expansion(strategy=strategy, words=query_words, terms=allowed_terms)

    def _list_expandable_words(self, query: str) -> list[str]:
        """Return the words of `query` that are not part of a quoted phrase, a product code or a blocked term."""
        unquoted_text = _QUOTED_PHRASE_PATTERN.sub(" ", query)
        words = split_words(_PRODUCT_CODE_PATTERN.sub(" ", unquoted_text))
        blocked_words: set[str] = set()
        for blocked_term in self._blocked_terms.intersection(_list_ngrams(words)):
            blocked_words.update(blocked_term.split())
        return [word for word in words if word not in blocked_words][:MAX_QUERY_WORDS]

    def _is_allowed(self, term: str) -> bool:
        return not _PRODUCT_CODE_PATTERN.search(term) and self._blocked_terms.isdisjoint(_list_ngrams(term.split()))

    def _find_session_terms(self, turns: Sequence[SessionTurn], query_words: Sequence[str]) -> dict[str, float]:
        """Return weighted terms that describe the topic of `turns`, except for `query_words`."""
        informative_turns = [
            turn for turn in turns if turn.clicks or set(split_words(turn.query)).difference(query_words)
        ]
        if not informative_turns:
            return {}
        doc_ids: list[str] = []
        session_words: list[str] = []
        for turn in informative_turns:
            doc_ids.extend(self._find_turn_documents(turn))
            session_words.extend(split_words(turn.query))
            for document in turn.clicks:
                session_words.extend(split_words(document.title))

        term_weights = self._find_related_terms(doc_ids, MAX_SESSION_RELATED_TERMS, min_count=1)
        max_weight = max(term_weights.values(), default=1.0)
        term_weights |= dict.fromkeys(session_words[-MAX_SESSION_WORDS:], max_weight)
        return {term: weight for term, weight in term_weights.items() if term not in query_words}

    def _find_turn_documents(self, turn: SessionTurn) -> list[str]:
        """Return the ids of the documents clicked in `turn`, or of its top matches if it has no click."""
        if turn.clicks:
            return [document.id for document in turn.clicks]
        restriction = _require_words(split_words(turn.query)[:MAX_REQUIRED_WORDS_PER_TURN])
        return self._search_doc_ids(IndexQuery(turn.query, MAX_MATCHES_PER_TURN, restriction=restriction))

    def _select_feedback_documents(
        self, index_query: IndexQuery, query_words: Sequence[str], session_terms: dict[str, float]
    ) -> list[str]:
        """Return the ids of the top documents that contain all `query_words`, or else of a few top partial matches.

        `session_terms` narrow the selection to the documents that fit the session.
        """
        feedback_query = IndexQuery(index_query.query, MAX_FEEDBACK_DOCUMENTS, index_query.filters)
        full_match_ids = self._search_doc_ids(replace(feedback_query, restriction=_require_words(query_words)))
        if len(full_match_ids) >= MIN_FEEDBACK_DOCUMENTS:
            return self._filter_by_session(full_match_ids, session_terms)

        if not session_terms:
            return self._search_doc_ids(replace(feedback_query, limit=MIN_FEEDBACK_DOCUMENTS))
        partial_match_ids = self._search_doc_ids(feedback_query)
        return self._filter_by_session(partial_match_ids, session_terms)[:MIN_FEEDBACK_DOCUMENTS]

    def _filter_by_session(self, doc_ids: list[str], session_terms: dict[str, float]) -> list[str]:
        """Return the `doc_ids` that score over half of the top score for `session_terms`, or all unless two do."""
        if not doc_ids or not session_terms:
            return doc_ids
        hits = self._index.search(IndexQuery("", len(doc_ids), doc_ids=doc_ids, expansion_terms=session_terms))
        matching_ids = {hit.document.id for hit in hits if hit.bm25 > hits[0].bm25 / 2}
        if len(matching_ids) < 2:
            return doc_ids
        return [doc_id for doc_id in doc_ids if doc_id in matching_ids]

    def _find_related_terms(self, doc_ids: Sequence[str], limit: int, min_count: int) -> dict[str, float]:
        """Return the relatedness of the top `limit` words that occur in at least `min_count` of the documents."""
        foreground = IdFilter(tuple(doc_ids))
        count_request = TermCountRequest(
            field=ALL_TEXT_FIELDS,
            domain=foreground,
            foreground=foreground,
            background=MATCH_ALL,
            limit=limit,
            min_count=min_count,
        )
        (scored_terms,) = find_overrepresented_terms(self._index.get_term_counter(), [count_request])
        return {scored_term.term: scored_term.relatedness for scored_term in scored_terms}

    def _search_doc_ids(self, index_query: IndexQuery) -> list[str]:
        return [hit.document.id for hit in self._index.search(index_query)]


def _require_words(words: Sequence[str]) -> FilterExpression:
    return all_of(*(Phrase(ALL_TEXT_FIELDS, word) for word in words))


def _normalize_weights(related_terms: dict[str, float], total_weight: float) -> dict[str, float]:
    """Drop the weakly related terms, and scale the relatedness of the rest to add up to `total_weight`.

    The query's own words are usually among `related_terms`, so the discriminative ones gain weight too.
    """
    min_relatedness = MIN_RELATEDNESS_FRACTION * max(related_terms.values(), default=0.0)
    strong_terms = {term: score for term, score in related_terms.items() if score >= min_relatedness}
    total_relatedness = sum(strong_terms.values())
    return {term: round(total_weight * score / total_relatedness, 4) for term, score in strong_terms.items()}


def _list_ngrams(words: Sequence[str]) -> list[str]:
    """Return every run of up to `MAX_NGRAM_WORDS` consecutive `words`, longest first."""
    ngrams: list[str] = []
    for length in range(MAX_NGRAM_WORDS, 0, -1):
        ngrams.extend(" ".join(words[start : start + length]) for start in range(len(words) - length + 1))
    return ngrams


def _inflect_terms(terms: Iterable[str]) -> list[str]:
    return [inflection for term in terms for inflection in list_inflections(term)]
