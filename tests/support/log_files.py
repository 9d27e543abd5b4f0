"""Writes log files to the working directory, which is a temporary one in every test, and reads or loads them."""

import json
from contextlib import closing
from pathlib import Path

from trailrank.backend.jobs.ingest import ingest_rows
from trailrank.backend.stores import open_graph
from trailrank.core.settings import Settings
from trailrank.ingest.formats.detection import read_log
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.rows import SourceFile

TIMESTAMP_MS = 1_772_618_400_000
TIMESTAMP_ISO = "2026-03-04T10:00:00.000Z"
"""The same time as `TIMESTAMP_MS`."""

CLICK_LOG_HEADER = "timestamp,user_id,query,doc_id\n"
CLICK_LOG_CSV = CLICK_LOG_HEADER + (
    "2026-03-04 10:00:00,007,Café table,12\n2026-03-04 10:00:00,007,Café table,13\n2026-03-04 10:05:00,8,lamp,\n"
)
"""A search at `TIMESTAMP_MS` with two clicks, and a later search without a click."""


def format_json_lines(records):
    return "".join(json.dumps(record, default=str) + "\n" for record in records)


def write_source_file(content, file_name):
    """Write `content`, which is text or bytes, to `file_name`."""
    path = Path(file_name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return SourceFile(path)


def parse_log(content, file_name="log.csv", **read_options):
    """Return the parsed rows of a file that holds `content`. `read_options` are fields of `ReadOptions`."""
    return list(read_log(write_source_file(content, file_name), ReadOptions(**read_options)))


def select_entries(entry_type, entries):
    return [entry for entry in entries if isinstance(entry, entry_type)]


def ingest_json_records(records, **read_options):
    """Load `records` from a JSON Lines file into the default data directory, and return the row counts."""
    return ingest_rows(Settings(), parse_log(format_json_lines(records), "log.jsonl", **read_options))


def read_stored_events():
    """Return the set of searches and interactions in the default data directory."""
    events = set()
    with closing(open_graph(Settings())) as graph:
        for logged_search in graph.iter_searches():
            events.add(logged_search.search)
            events.update(logged_search.interactions)
    return events
