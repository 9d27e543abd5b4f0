import pytest

from trailrank.core.errors import InputError
from trailrank.core.validation import MAX_ID_BYTES, MAX_NESTING, MAX_QUERY_LENGTH, check_nesting, parse_id, parse_query


@pytest.mark.parametrize(("value", "expected"), [(7, "7"), (7.0, "7"), ("007", "007"), (" sku-1\n", "sku-1")])
def test_parse_id_returns_a_stripped_string(value, expected):
    assert parse_id(value, "doc_id") == expected


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        (True, "must be a string or an integer"),
        (None, "must be a string or an integer"),
        (7.5, "must be a string or an integer"),
        (2.0**53, "must be a string or an integer"),
        (" ", "is empty"),
        ("a\tb", "control character"),
    ],
)
def test_parse_id_rejects_an_invalid_value_and_names_the_field(value, expected_message):
    with pytest.raises(InputError, match=expected_message) as raised:
        parse_id(value, "doc_id")
    assert raised.value.field == "doc_id"


def test_parse_id_limits_the_length_in_bytes():
    longest_id = "é" * (MAX_ID_BYTES // 2)
    assert parse_id(longest_id, "doc_id") == longest_id
    with pytest.raises(InputError, match=f"longer than {MAX_ID_BYTES} bytes"):
        parse_id(longest_id + "a", "doc_id")


def test_parse_query_normalizes_the_text():
    assert parse_query(" Desk  LAMP") == "desk lamp"


def test_parse_query_rejects_a_blank_query():
    with pytest.raises(InputError, match="query is empty"):
        parse_query(" \t")


def test_parse_query_rejects_a_long_query():
    with pytest.raises(InputError, match="query is longer"):
        parse_query("a" * (MAX_QUERY_LENGTH + 1))


def test_check_nesting_rejects_the_first_level_above_the_limit():
    value = "leaf"
    for depth in range(MAX_NESTING):
        value = [value] if depth % 2 else {"key": value}
    check_nesting(value, "fields")
    with pytest.raises(InputError, match="fields is nested"):
        check_nesting([value], "fields")
