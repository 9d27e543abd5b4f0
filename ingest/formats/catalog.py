"""The catalog: a table with one document per row."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json
from selectolax.lexbor import LexborHTMLParser

from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.validation import check_nesting, parse_id
from trailrank.ingest.readers.columns import ColumnSchema
from trailrank.ingest.readers.rows import RejectedRow, Row, SourceFile
from trailrank.ingest.readers.tabular import read_table

COLUMNS = ColumnSchema(required=("id", "title"), optional=("body",))
MAX_DOCUMENT_BYTES = 4_000_000

_BLOCK_ELEMENT_SELECTOR = "p,div,br,hr,li,dt,dd,td,th,h1,h2,h3,h4,h5,h6,pre,blockquote,section,article,title"
_HTML_PATTERN = re.compile(
    r"</[a-z][a-z0-9]*>"  # An end tag.
    r"|<(?:br|hr|p|li|img)(?:\s[^<>]*)?/?>"  # A start tag that needs no end tag.
    r"|&(?:amp|nbsp|quot|lt|gt|#\w+);",  # A common entity.
    re.IGNORECASE,
)


def read_catalog(source: SourceFile, column_mapping: Mapping[str, str]) -> Iterator[Document | RejectedRow]:
    """Yield the document of each row. `column_mapping` maps `id`, `title` or `body` to a column of `source`."""
    return read_table(source, COLUMNS.apply_mapping(column_mapping), parse_document)


def parse_document(row: Row) -> Document:
    """Return the document that `row` describes. Keys other than `id`, `title` and `body` become its fields."""
    fields = _convert_to_json_values(row)
    doc_id = parse_id(fields.pop("id", ""), "id")
    title = _parse_text(fields.pop("title", ""), "title")
    body = _parse_text(fields.pop("body", ""), "body")
    return Document(doc_id, title, _strip_html(body), fields)


def _convert_to_json_values(row: Row) -> Row:
    """Return a copy of `row` that has only JSON types: a date becomes a string, and NaN or infinity becomes None."""
    check_nesting(row, "document")
    try:
        encoded_row = to_json(row, inf_nan_mode="null")
        converted_row = from_json(encoded_row)
    except (PydanticSerializationError, ValueError) as error:
        raise InputError(f"the document cannot be written as JSON ({error})") from None
    if len(encoded_row) > MAX_DOCUMENT_BYTES:
        raise InputError(f"the document is larger than {MAX_DOCUMENT_BYTES // 10**6} MB")
    return converted_row


def _parse_text(value: Any, field_name: str) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"{field_name} must be text", field_name)
    return "" if value is None else str(value)


def _strip_html(text: str) -> str:
    """Return the visible text if `text` is HTML. Plain text, such as `List<String>`, is returned unchanged."""
    if not _HTML_PATTERN.search(text):
        return text
    tree = LexborHTMLParser(text)
    tree.strip_tags(["script", "style"])
    # Without these spaces, the words of adjacent blocks would be joined.
    for block in tree.css(_BLOCK_ELEMENT_SELECTOR):
        block.insert_before(" ")
        block.insert_after(" ")
    return " ".join(tree.text().split())
