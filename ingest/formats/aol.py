"""AOL's 2006 query log (Pass, Chowdhury and Torgeson): five columns, in which a document is only a URL."""

import re
from collections.abc import Iterator

from trailrank.core.records import Document, Interaction, LogEntry
from trailrank.ingest.formats.click_log import parse_click_row
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.columns import ColumnSchema
from trailrank.ingest.readers.rows import RejectedRow, Row, SourceFile
from trailrank.ingest.readers.tabular import read_table
from trailrank.ingest.readers.timestamp_parser import TimestampParser

_CLICK_LOG_FIELDS_BY_COLUMN = {
    "anonid": "user_id",
    "query": "query",
    "querytime": "timestamp",
    "itemrank": "position",
    "clickurl": "doc_id",
}
# A search without a click may omit the last two cells.
_COLUMNS = ColumnSchema(required=tuple(_CLICK_LOG_FIELDS_BY_COLUMN), max_omitted_cells=2)
_URL_SCHEME_PATTERN = re.compile(r"^\w+://")


def read_aol(source: SourceFile, options: ReadOptions) -> Iterator[list[LogEntry] | RejectedRow]:
    """Yield the entries of each row. A clicked URL also becomes a document, titled with the URL without its scheme."""
    timestamp_parser = TimestampParser(source.path, options)
    return read_table(source, _COLUMNS, lambda row: _parse_row(row, timestamp_parser))


def _parse_row(row: Row, timestamp_parser: TimestampParser) -> list[LogEntry]:
    click_row = {field: row[column] for column, field in _CLICK_LOG_FIELDS_BY_COLUMN.items() if column in row}
    events = parse_click_row(click_row, timestamp_parser)
    clicked_urls = [event.doc_id for event in events if isinstance(event, Interaction)]
    documents = [Document(url, _URL_SCHEME_PATTERN.sub("", url)) for url in clicked_urls]
    return [*documents, *events]
