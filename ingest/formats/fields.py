"""Parsers of the event fields that several log formats share."""

import json
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any, get_args

from trailrank.core.errors import InputError
from trailrank.core.records import MAX_SHOWN, InteractionType
from trailrank.core.sessions import ANONYMOUS_VISITOR_PREFIX
from trailrank.core.validation import parse_id, parse_query
from trailrank.ingest.readers.rows import Row

MAX_POSITION = 999_999
MAX_QUOTED_LENGTH = 40
"""An error message quotes at most this many characters of an invalid value."""

INTERACTION_TYPES_BY_NAME: dict[str, InteractionType] = {
    **{name: name for name in get_args(InteractionType)},
    "click_through": "click",
    "favorite": "favourite",
    "add_to_cart": "cart",
}

_SHOWN_DELIMITERS = "|,;"


def quote_value(value: object) -> str:
    """Return the start of `value` in quotes, for an error message."""
    return repr(str(value)[:MAX_QUOTED_LENGTH])


def parse_optional_id(row: Row, field_name: str) -> str:
    """Return the id in `row[field_name]`, or an empty string if it is missing, null or empty."""
    value = row.get(field_name)
    if value is None or value == "":
        return ""
    return parse_id(value, field_name)


def parse_optional_query(value: Any) -> str:
    """Return the normalized query, or an empty string if `value` is None or blank."""
    if value is None:
        return ""
    if isinstance(value, list | dict):
        raise InputError("query must be text")
    return _normalize_query(str(value))


@lru_cache(maxsize=10_000)
def _normalize_query(text: str) -> str:
    if not text.strip():
        return ""
    return parse_query(text)


def derive_search_id(timestamp_ms: int, user_id: str, session_id: str, query: str) -> str:
    """Return the id of a search that was logged without one.

    These ids are stored. If the hashed text changed, reloading a log would duplicate its searches.
    """
    visitor = user_id or ANONYMOUS_VISITOR_PREFIX + session_id
    return blake2b(f"{timestamp_ms}\n{visitor}\n{query}".encode(), digest_size=12).hexdigest()


def parse_position(value: Any) -> int:
    """Return a result's position as an integer. Spreadsheets may write 3 as `3.0` or `3,0`."""
    with suppress(ValueError):
        position = float(str(value).replace(",", "."))
        if position.is_integer() and 0 <= position <= MAX_POSITION:
            return int(position)
    raise InputError(f"position {quote_value(value)} is not an integer from 0 to {MAX_POSITION}")


def parse_shown_ids(value: Any) -> tuple[str, ...]:
    """Return the distinct document ids of a result page, in order.

    `value` is a list, the text of a JSON list, or ids delimited by vertical bars, commas, semicolons or spaces.
    """
    doc_ids = value if isinstance(value, list) else _split_shown_ids(str(value))
    if len(doc_ids) > MAX_SHOWN:
        raise InputError(f"shown lists more than {MAX_SHOWN} documents")
    return tuple(dict.fromkeys(parse_id(doc_id, "shown") for doc_id in doc_ids))


def _split_shown_ids(text: str) -> list[Any]:
    if text.startswith("["):
        try:
            return json.loads(text)
        except ValueError, RecursionError:
            raise InputError('shown is not a JSON list; write it as ["a", "b"] or a|b') from None
    for delimiter in _SHOWN_DELIMITERS:
        if delimiter in text:
            return [doc_id for doc_id in text.split(delimiter) if doc_id.strip()]
    return text.split()
