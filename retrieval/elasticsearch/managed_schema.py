"""The schema of a server index that trailrank creates, and the queries for it.

The server receives terms that are already analyzed. It therefore needs no language analyzer, and it matches the same
documents as the embedded index.
"""

from collections.abc import Mapping, Sequence

from trailrank.core.records import Document
from trailrank.retrieval.analysis import (
    FILTER_TERMS_FIELD,
    ID_FIELD,
    SOURCE_FIELD,
    STEMMED_FIELDS,
    STEMMER,
    TEXT_FIELDS,
    TRIGRAM_FIELD,
    UNSTEMMED_FIELDS,
    Clause,
    build_expansion_clauses,
    build_indexed_fields,
    build_query_clauses,
    parse_stored_document,
    resolve_unstemmed_fields,
    split_phrase,
)
from trailrank.retrieval.elasticsearch.client import Json
from trailrank.retrieval.elasticsearch.query_builder import MATCH_NONE_QUERY, QueryBuilder, build_at_least_query
from trailrank.retrieval.filter_terms import TermRange, decode_text_term, encode_filter, get_text_term_prefix
from trailrank.retrieval.filters import FilterValue

FORMAT_KEY = "trailrank_format"
"""The key in the `_meta` of the mappings that marks an index as managed, and holds its format version."""
FORMAT_VERSION = 1

_TEXT_WITH_POSITIONS = {"type": "text", "analyzer": "whitespace"}
_TEXT_WITHOUT_POSITIONS = _TEXT_WITH_POSITIONS | {"index_options": "freqs"}
MAPPINGS = {
    "_meta": {FORMAT_KEY: FORMAT_VERSION},
    "dynamic": "strict",
    "properties": {
        ID_FIELD: {"type": "keyword"},
        FILTER_TERMS_FIELD: {"type": "keyword"},
        SOURCE_FIELD: {"type": "text", "index": False},
        **dict.fromkeys(UNSTEMMED_FIELDS, _TEXT_WITH_POSITIONS),
        **dict.fromkeys((*STEMMED_FIELDS, TRIGRAM_FIELD), _TEXT_WITHOUT_POSITIONS),
    },
}


def build_document_source(document: Document) -> Json:
    """Return the `_source` under which `document` is indexed."""
    fields = build_indexed_fields(document)
    for field in STEMMED_FIELDS:
        fields[field] = _stem_words(fields[field])
    return fields


class ManagedQueryBuilder(QueryBuilder):
    source_filter = (SOURCE_FIELD,)

    def build_text_query(self, query: str) -> Json:
        return build_at_least_query(1, [_build_match_query(clause) for clause in build_query_clauses(query)])

    def build_expansion_queries(self, expansion_terms: Mapping[str, float]) -> list[Json]:
        return [_build_match_query(clause) for clause in build_expansion_clauses(expansion_terms)]

    def build_id_filter(self, doc_ids: Sequence[str]) -> Json:
        return {"terms": {ID_FIELD: list(doc_ids)}}

    def build_field_filter(self, field: str, filter_value: FilterValue) -> Json:
        terms = encode_filter(field, filter_value)
        if isinstance(terms, TermRange):
            return {"range": {FILTER_TERMS_FIELD: {"gte": terms.lower, "lte": terms.upper}}}
        return {"terms": {FILTER_TERMS_FIELD: terms}}

    def build_phrase_filter(self, field: str, text: str) -> Json:
        phrases = [" ".join(terms) for terms in split_phrase(text)]
        if not phrases:
            return MATCH_NONE_QUERY
        field_queries = []
        for indexed_field in resolve_unstemmed_fields(field):
            phrase_queries = [{"match_phrase": {indexed_field: phrase}} for phrase in phrases]
            field_queries.append(build_at_least_query(len(phrase_queries), phrase_queries))
        return build_at_least_query(1, field_queries)

    def build_value_aggregation_options(self, field: str) -> Json:
        return {"field": FILTER_TERMS_FIELD, "include": f"{get_text_term_prefix(field)}.*"}

    def parse_value_bucket(self, bucket: Json) -> str | None:
        return decode_text_term(bucket["key"])

    def parse_hit(self, hit: Json) -> Document:
        return parse_stored_document(hit["_source"][SOURCE_FIELD])

    def resolve_text_fields(self, field: str) -> list[str]:
        return resolve_unstemmed_fields(field) if field in TEXT_FIELDS else []

    def has_verbatim_terms(self, text_field: str) -> bool:
        return text_field in UNSTEMMED_FIELDS


def _build_match_query(clause: Clause) -> Json:
    text = " ".join(clause.terms)
    if clause.field in STEMMED_FIELDS:
        text = _stem_words(text)
    options = {"query": text, "boost": clause.boost, "minimum_should_match": clause.min_matches}
    return {"match": {clause.field: options}}


def _stem_words(text: str) -> str:
    return " ".join(STEMMER.analyze(text))
