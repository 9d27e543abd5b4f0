"""Text analysis for managed indexes: the fields that are indexed for a document, and the clauses of a query.

Analysis happens here instead of in the engine, so that tantivy and the servers index the same terms. A text field
holds its terms delimited by spaces. Existing indexes store the field names, so they must not change.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import tantivy

from trailrank.core.records import Document
from trailrank.core.text import extract_trigrams, is_unspaced, split_words
from trailrank.retrieval.expressions import ALL_TEXT_FIELDS
from trailrank.retrieval.filter_terms import encode_document_terms

ID_FIELD = "id"
SOURCE_FIELD = "source"
FILTER_TERMS_FIELD = "tags"
TRIGRAM_FIELD = "title_trigrams"
STEMMED_TITLE_FIELD = "title_words"
STEMMED_BODY_FIELD = "body_words"
STEMMED_FIELDS = (STEMMED_TITLE_FIELD, STEMMED_BODY_FIELD)
UNSTEMMED_FIELDS = ("title", "body")
"""These fields serve phrase queries, and term counts whose terms are shown to users."""
TEXT_FIELDS = (*UNSTEMMED_FIELDS, ALL_TEXT_FIELDS)

STEMMER = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace()).filter(tantivy.Filter.stemmer("english")).build()

MAX_TERMS_PER_CLAUSE = 200
"""With this limit, the three clauses of a query stay under a server's limit of 1,024 Boolean clauses."""
TITLE_BOOST = 0.25
"""A title word also matches as about five trigrams, so it outweighs a body word despite this boost."""
MAX_WORDS_FOR_FULL_TRIGRAM_BOOST = 5
"""A longer query has enough correctly spelled words, which its many trigrams would outweigh."""
MAX_WORDS_FOR_TRIGRAMS = 25
"""In a longer query, trigrams would add almost nothing to the score and dominate the cost."""
MIN_TRIGRAM_FRACTION = 0.2
"""The fraction of a query's trigrams that a title must contain, so that one accidental trigram is not a hit."""


class Clause(NamedTuple):
    """Matches documents whose `field` contains at least `min_matches` of `terms`."""

    field: str
    terms: list[str]
    boost: float
    min_matches: int = 1


def build_indexed_fields(document: Document) -> dict[str, Any]:
    """Return the fields to index for `document`. The engine or the caller must still stem `STEMMED_FIELDS`."""
    title_words = " ".join(split_words(document.title))
    body_words = " ".join(split_words(document.body))
    return {
        ID_FIELD: document.id,
        "title": title_words,
        "body": body_words,
        STEMMED_TITLE_FIELD: title_words,
        STEMMED_BODY_FIELD: body_words,
        TRIGRAM_FIELD: " ".join(extract_trigrams(document.title)),
        FILTER_TERMS_FIELD: encode_document_terms(document),
        SOURCE_FIELD: json.dumps([document.id, document.title, document.body, document.fields], ensure_ascii=False),
    }


def parse_stored_document(source: str) -> Document:
    """Return the document that `build_indexed_fields` serialized into `SOURCE_FIELD`."""
    return Document(*json.loads(source))


def build_query_clauses(query: str) -> list[Clause]:
    """Return the clauses that match `query` by title words, body words and title trigrams."""
    words = _select_distinct_terms(split_words(query))
    trigrams = _select_distinct_terms(extract_trigrams(query))
    min_trigram_matches = max(1, round(MIN_TRIGRAM_FRACTION * len(trigrams)))
    clauses = [
        Clause(STEMMED_TITLE_FIELD, words, boost=TITLE_BOOST),
        Clause(STEMMED_BODY_FIELD, words, boost=1.0),
        Clause(TRIGRAM_FIELD, trigrams, boost=_compute_trigram_boost(len(words)), min_matches=min_trigram_matches),
    ]
    return [clause for clause in clauses if clause.terms and clause.boost > 0]


def build_expansion_clauses(expansion_terms: Mapping[str, float]) -> list[Clause]:
    """Return the clauses for weighted `expansion_terms`. A multi-word term matches only if all its words do."""
    clauses = []
    for term, weight in expansion_terms.items():
        words = list(dict.fromkeys(split_words(term)))
        if words:
            clauses += [Clause(field, words, weight / len(words), min_matches=len(words)) for field in STEMMED_FIELDS]
    return clauses


def has_partial_trigram_match(clause: Clause, document: Document) -> bool:
    """Return whether the title of `document` contains trigrams of `clause`, but fewer than `clause.min_matches`."""
    if clause.min_matches <= 1:
        return False
    matching_trigrams = set(extract_trigrams(document.title)).intersection(clause.terms)
    return 0 < len(matching_trigrams) < clause.min_matches


def resolve_unstemmed_fields(field: str) -> list[str]:
    """Return the indexed fields that `field` represents: title and body for `ALL_TEXT_FIELDS`, otherwise itself."""
    return list(UNSTEMMED_FIELDS) if field == ALL_TEXT_FIELDS else [field]


def split_phrase(text: str) -> list[list[str]]:
    """Return the term sequences that a field must contain, each consecutively, to match the phrase `text`.

    Chinese, Japanese and Korean are indexed as overlapping character pairs, so each of their terms is matched alone.
    """
    terms = split_words(text)
    if is_unspaced(text):
        return [[term] for term in terms]
    return [terms] if terms else []


def _select_distinct_terms(terms: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(terms))[:MAX_TERMS_PER_CLAUSE]


def _compute_trigram_boost(word_count: int) -> float:
    if word_count <= MAX_WORDS_FOR_FULL_TRIGRAM_BOOST:
        return TITLE_BOOST
    if word_count <= MAX_WORDS_FOR_TRIGRAMS:
        return (MAX_WORDS_FOR_FULL_TRIGRAM_BOOST / word_count) ** 2 * TITLE_BOOST
    return 0.0
