"""Translates index queries and filter expressions into tantivy queries."""

from collections.abc import Iterable

import tantivy
from tantivy import Occur, Query

from trailrank.retrieval.analysis import (
    FILTER_TERMS_FIELD,
    ID_FIELD,
    STEMMED_FIELDS,
    STEMMER,
    Clause,
    build_expansion_clauses,
    build_query_clauses,
    resolve_unstemmed_fields,
    split_phrase,
)
from trailrank.retrieval.expressions import MATCH_ALL, AtLeast, FieldFilter, FilterExpression, IdFilter, Not, Phrase
from trailrank.retrieval.filter_terms import TermRange, encode_filter
from trailrank.retrieval.filters import FilterValue
from trailrank.retrieval.protocol import IndexQuery


class TantivyQueryBuilder:
    def __init__(self, index: tantivy.Index, schema: tantivy.Schema) -> None:
        self._index = index
        self._schema = schema

    def build_query(self, index_query: IndexQuery) -> Query:
        """Return the query that matches, filters and scores exactly as `index_query` specifies."""
        matching_clauses = build_query_clauses(index_query.query)
        scoring_clauses = build_expansion_clauses(index_query.expansion_terms)
        if index_query.match_expansion_terms:
            matching_clauses += scoring_clauses
            scoring_clauses = []

        text_occurrence = Occur.Must if index_query.doc_ids is None else Occur.Should
        subqueries = [(text_occurrence, self._build_clauses_query(matching_clauses))]
        if scoring_clauses:
            subqueries.append((Occur.Should, self._build_clauses_query(scoring_clauses)))
        expression = index_query.filter_expression
        if expression != MATCH_ALL:
            subqueries.append((Occur.Must, Query.const_score_query(self.build_filter(expression), 0.0)))
        return Query.boolean_query(subqueries)

    def build_flat_query(self, clauses: list[Clause]) -> Query:
        """Return one disjunction of all terms of `clauses`, ignoring their `min_matches`.

        Only for such a flat query does tantivy skip the documents that cannot reach the top scores.
        """
        boosted_queries = []
        for clause in clauses:
            boosted_queries += [Query.boost_query(query, clause.boost) for query in self._build_term_queries(clause)]
        return _build_disjunction(boosted_queries)

    def build_filter(self, expression: FilterExpression) -> Query:
        match expression:
            case AtLeast(count, operands):
                return self._build_at_least_filter(count, operands)
            case Not(operand):
                excluded = self.build_filter(operand)
                return Query.boolean_query([(Occur.Must, Query.all_query()), (Occur.MustNot, excluded)])
            case IdFilter(doc_ids):
                return Query.term_set_query(self._schema, ID_FIELD, list(doc_ids))
            case FieldFilter(field, filter_value):
                return self._build_field_filter(field, filter_value)
            case Phrase(field, text):
                fields = resolve_unstemmed_fields(field)
                return _build_disjunction(self._build_phrase_filter(name, text) for name in fields)

    def _build_at_least_filter(self, count: int, operands: tuple[FilterExpression, ...]) -> Query:
        if count == 0:
            return Query.all_query()
        queries = [self.build_filter(operand) for operand in operands]
        if count == len(queries):
            return _build_conjunction(queries)
        return _build_disjunction(queries, min_matches=count)

    def _build_field_filter(self, field: str, filter_value: FilterValue) -> Query:
        terms = encode_filter(field, filter_value)
        if isinstance(terms, TermRange):
            # Only the query parser builds text ranges. Filter terms are alphanumeric, so they cannot inject syntax.
            return self._index.parse_query(f"{FILTER_TERMS_FIELD}:[{terms.lower} TO {terms.upper}]")
        return Query.term_set_query(self._schema, FILTER_TERMS_FIELD, terms)

    def _build_phrase_filter(self, field: str, text: str) -> Query:
        queries = []
        for terms in split_phrase(text):
            if len(terms) == 1:
                queries.append(Query.term_query(self._schema, field, terms[0], "basic"))
            else:
                queries.append(Query.phrase_query(self._schema, field, list(terms)))
        return _build_conjunction(queries)

    def _build_clauses_query(self, clauses: list[Clause]) -> Query:
        clause_queries = []
        for clause in clauses:
            query = _build_disjunction(self._build_term_queries(clause), clause.min_matches)
            clause_queries.append(Query.boost_query(query, clause.boost))
        return _build_disjunction(clause_queries)

    def _build_term_queries(self, clause: Clause) -> list[Query]:
        terms = STEMMER.analyze(" ".join(clause.terms)) if clause.field in STEMMED_FIELDS else clause.terms
        return [Query.term_query(self._schema, clause.field, term, "freq") for term in terms]


def _build_conjunction(queries: Iterable[Query]) -> Query:
    return Query.boolean_query([(Occur.Must, query) for query in queries])


def _build_disjunction(queries: Iterable[Query], min_matches: int | None = None) -> Query:
    return Query.boolean_query([(Occur.Should, query) for query in queries], min_matches)
