"""Tests of the syntax of queries and field values."""

import pytest

from trailrank.core.errors import InputError
from trailrank.knowledge.query_parser import MAX_QUERY_TOKENS, parse_field_value, parse_text_query
from trailrank.retrieval.expressions import MATCH_ALL, MATCH_NONE, FieldFilter, Not, Phrase, all_of, any_of
from trailrank.retrieval.filters import Range

SALT = Phrase("body", "salt")
OIL = Phrase("body", "oil")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("*", MATCH_ALL),
        ("?!", MATCH_NONE),
        ("salt oil", all_of(SALT, OIL)),
        ("salt AND oil", all_of(SALT, OIL)),
        ("salt OR oil", any_of([SALT, OIL])),
        ("salt -oil", all_of(SALT, Not(OIL))),
        ("salt NOT oil", all_of(SALT, Not(OIL))),
        ('"olive oil"', Phrase("body", "olive oil")),
    ],
)
def test_parse_text_query_builds_expression(query, expected):
    assert parse_text_query("body", query) == expected


def test_parse_text_query_joins_words_with_default_operator():
    assert parse_text_query("body", "salt oil", default_operator="OR") == any_of([SALT, OIL])


def test_parse_text_query_rejects_too_many_words():
    with pytest.raises(InputError, match=f"use at most {MAX_QUERY_TOKENS}"):
        parse_text_query("body", "salt " * (MAX_QUERY_TOKENS + 1))


def test_parse_field_value_parses_open_range():
    assert parse_field_value("age", "[35 TO *]") == FieldFilter("age", Range(gte="35"))


def test_parse_field_value_rejects_range_without_bounds():
    with pytest.raises(InputError, match="needs at least one bound"):
        parse_field_value("age", "[* TO *]")
