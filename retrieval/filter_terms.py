"""Encodes field values as filter terms: keywords that sort in the same order as the values.

One keyword field therefore serves every document field and type, all engines agree on what a filter matches, and a
price that was read from a CSV cell is compared as a number.

A term consists of a digest of the field name, "t" for text or "n" for a number, and the value in hexadecimal.
Existing indexes store these terms, so the encoding must not change.
"""

import math
import re
import struct
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from trailrank.core.records import Document
from trailrank.retrieval.filters import FilterValue, Range, Value, parse_number

_MAX_SORTABLE_BYTES = 64
"""A longer text value is truncated to this size and followed by its digest."""
_MAX_TOKENIZED_CHARACTERS = 300
"""The words of a text value up to this length are also indexed as `FIELD.words`, for cells that list keywords."""
_FLOAT_INTEGER_LIMIT = 2**53
"""From this magnitude on, a float cannot represent every integer."""
_SIGN_BIT = 2**63
_ALL_BITS = 2**64 - 1
_LAST_CODE_POINT = "\U0010ffff"
_WORD = re.compile(r"\w+(?:-\w+)*")


class TermRange(NamedTuple):
    """An inclusive range of filter terms."""

    lower: str
    upper: str


def encode_document_terms(document: Document) -> list[str]:
    """Return the filter terms of the id, the title and every value in `document.fields`."""
    field_values = list(_flatten_fields(document.fields))
    terms = []
    for field, value in field_values:
        if isinstance(value, str) and len(value) <= _MAX_TOKENIZED_CHARACTERS:
            terms += [_encode_text(f"{field}.words", word) for word in _WORD.findall(value.lower())]
    for field, value in [*field_values, ("id", document.id), ("title", document.title)]:
        terms.append(_encode_text(field, value))
        number = parse_number(value)
        if number is not None:
            terms.append(_encode_number(field, number))
    return terms


def encode_filter(field: str, filter_value: FilterValue) -> list[str] | TermRange:
    """Return the filter terms, as a list or a range, of which a matching document has at least one."""
    if isinstance(filter_value, Range):
        return _encode_range(field, filter_value)
    values = filter_value if isinstance(filter_value, list) else [filter_value]
    return [_encode_exact_value(field, value) for value in values]


def get_text_term_prefix(field: str) -> str:
    """Return the prefix that all text terms of `field` have in common."""
    return _encode_text(field, "")


def decode_text_term(term: str) -> str | None:
    """Return the value that a text `term` encodes, or None if the value was truncated."""
    prefix_length = len(get_text_term_prefix(""))
    value_bytes = bytes.fromhex(term[prefix_length:])
    return value_bytes.decode() if len(value_bytes) <= _MAX_SORTABLE_BYTES else None


def _flatten_fields(fields: Mapping[str, Any], path_prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and the value of every non-null leaf of `fields`."""
    for name, value in fields.items():
        items = value if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, Mapping):
                yield from _flatten_fields(item, f"{path_prefix}{name}.")
            elif item is not None:
                yield path_prefix + name, item


def _encode_exact_value(field: str, value: Value) -> str:
    # A string matches literally, so "007" differs from "7". So does an integer that a float would round.
    number = parse_number(value)
    if isinstance(value, str) or number is None or abs(number) >= _FLOAT_INTEGER_LIMIT:
        return _encode_text(field, value)
    return _encode_number(field, number)


def _encode_range(field: str, value_range: Range) -> TermRange:
    lower = parse_number(value_range.gte)
    upper = parse_number(value_range.lte)
    if lower is None and upper is None:
        return TermRange(
            _encode_text(field, value_range.gte or ""),
            _encode_text(field, value_range.lte or _LAST_CODE_POINT),
        )
    return TermRange(
        _encode_number(field, -math.inf if lower is None else lower),
        _encode_number(field, math.inf if upper is None else upper),
    )


def _encode_text(field: str, value: Any) -> str:
    text = str(value)
    if text.lower() in ("true", "false"):
        text = text.lower()
    value_bytes = text.encode(errors="replace")
    suffix = _compute_digest(value_bytes) if len(value_bytes) > _MAX_SORTABLE_BYTES else ""
    return f"{_hash_field_name(field)}t{value_bytes[:_MAX_SORTABLE_BYTES].hex()}{suffix}"


def _encode_number(field: str, number: float) -> str:
    # Adding 0.0 turns -0.0 into 0.0.
    (bits,) = struct.unpack(">Q", struct.pack(">d", number + 0.0))
    # Floats sort like their bytes once the sign bit is flipped, or every bit if the number is negative.
    sortable_bits = bits ^ (_ALL_BITS if number < 0 else _SIGN_BIT)
    return f"{_hash_field_name(field)}n{sortable_bits:016x}"


def _hash_field_name(field: str) -> str:
    return _compute_digest(field.encode(errors="replace"))


def _compute_digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()
