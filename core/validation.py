"""Limits on ids, queries and nested values, which apply equally to files and to API requests."""

import re

from trailrank.core.errors import InputError
from trailrank.core.text import normalize_text

MAX_ID_BYTES = 512
MAX_QUERY_LENGTH = 1000
MAX_NESTING = 20
MAX_CANDIDATES = 1000

_MAX_SHORT_ID_LENGTH = MAX_ID_BYTES // 4
"""An id of this many characters is always within `MAX_ID_BYTES`, because UTF-8 needs at most 4 bytes for each."""
_EXACT_FLOAT_INTEGER_LIMIT = 2**53
_CONTROL_OR_SURROGATE_PATTERN = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def parse_id(value: object, field: str) -> str:
    """Return `value` as an id without surrounding whitespace: 7 and 7.0 become "7", and "007" stays "007".

    Raises `InputError`, naming `field`, if `value` is not a valid id.
    """
    # This fast path accepts nearly every id of a log.
    if type(value) is str and value.isprintable():
        text = value.strip()
        if 0 < len(text) <= _MAX_SHORT_ID_LENGTH:
            return text

    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOAT_INTEGER_LIMIT:
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{field} must be a string or an integer", field)
    text = str(value).strip()
    if not text:
        raise InputError(f"{field} is empty", field)
    if _CONTROL_OR_SURROGATE_PATTERN.search(text):
        raise InputError(f"{field} holds a control character", field)
    if len(text.encode()) > MAX_ID_BYTES:
        raise InputError(f"{field} is longer than {MAX_ID_BYTES} bytes", field)
    return text


def parse_query(text: str) -> str:
    """Return the normalized form of `text`. Raises `InputError` if that is empty or too long."""
    query = normalize_text(text)
    if not query:
        raise InputError("query is empty", "query")
    if len(query) > MAX_QUERY_LENGTH:
        raise InputError(f"query is longer than {MAX_QUERY_LENGTH} characters", "query")
    return query


def check_nesting(value: object, field: str) -> None:
    """Raise `InputError`, naming `field`, if `value` nests dicts and lists more than `MAX_NESTING` levels deep."""
    level_items = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level_items if isinstance(item, dict | list)]
        if not containers:
            return
        level_items = []
        for container in containers:
            level_items.extend(container.values() if isinstance(container, dict) else container)
    raise InputError(f"{field} is nested more than {MAX_NESTING} levels deep", field)
