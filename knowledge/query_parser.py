"""Parses queries and field values into filter expressions, which are the nodes of the semantic knowledge graph."""

import re
from dataclasses import dataclass, field
from typing import Literal

from pydantic import ValidationError

from trailrank.core.errors import InputError
from trailrank.retrieval.expressions import (
    MATCH_ALL,
    MATCH_NONE,
    FieldFilter,
    FilterExpression,
    Not,
    Phrase,
    all_of,
    any_of,
)
from trailrank.retrieval.filters import Range, Value

Operator = Literal["AND", "OR"]

MAX_QUERY_TOKENS = 100

_TOKEN_PATTERN = re.compile(r'(?P<negation>-|NOT\s+)?(?:"(?P<phrase>[^"]*)"|(?P<word>[^\s"]+))')
_RANGE_PATTERN = re.compile(r"\[(?P<lower>\S+) TO (?P<upper>\S+)\]")


@dataclass
class _Clause:
    """The words and phrases between two `OR` keywords."""

    included: list[FilterExpression] = field(default_factory=list)
    excluded: list[FilterExpression] = field(default_factory=list)

    def build_expression(self, operator: Operator) -> FilterExpression:
        if not self.included and not self.excluded:
            return MATCH_NONE
        negations = [Not(phrase) for phrase in self.excluded]
        if operator == "OR" and self.included:
            return all_of(any_of(self.included), *negations)
        return all_of(*self.included, *negations)


def parse_text_query(field_name: str, query: str, default_operator: Operator = "AND") -> FilterExpression:
    """Parse `query` into a filter on the text field `field_name`.

    A query consists of words and "quoted phrases", joined by `default_operator`. `OR` separates alternatives, and a
    leading `-` or `NOT` excludes a word or a phrase. `*` matches every document.
    """
    if query.strip() == "*":
        return MATCH_ALL
    tokens = _TOKEN_PATTERN.findall(query)
    if len(tokens) > MAX_QUERY_TOKENS:
        raise InputError(f"the query has {len(tokens)} words or phrases; use at most {MAX_QUERY_TOKENS}", "values")

    clauses = [_Clause()]
    for negation, phrase, word in tokens:
        text = phrase or word
        if word == "OR":
            clauses.append(_Clause())
        elif word == "AND" or not any(character.isalnum() for character in text):
            continue
        elif negation:
            clauses[-1].excluded.append(Phrase(field_name, text))
        else:
            clauses[-1].included.append(Phrase(field_name, text))
    return any_of(clause.build_expression(default_operator) for clause in clauses)


def parse_field_value(field_name: str, value: Value) -> FilterExpression:
    """Parse `value` into a filter on `field_name`: an inclusive range such as `[35 TO *]`, or else an exact match."""
    range_match = _RANGE_PATTERN.fullmatch(value) if isinstance(value, str) else None
    if range_match is None:
        return FieldFilter(field_name, value)
    try:
        value_range = Range(gte=_parse_bound(range_match["lower"]), lte=_parse_bound(range_match["upper"]))
    except ValidationError:
        message = f"the range {value} needs at least one bound, and two bounds must both be numbers or both be strings"
        raise InputError(message, "values") from None
    return FieldFilter(field_name, value_range)


def _parse_bound(bound: str) -> str | None:
    return None if bound == "*" else bound
