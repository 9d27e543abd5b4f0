"""The table of log formats, and the detection of a file's format.

To add a format, write a module with its reader, add a row to `LOG_FORMATS`, and add its name to `options.LogFormat`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from trailrank.ingest.batching import LogRow
from trailrank.ingest.formats.aol import read_aol
from trailrank.ingest.formats.cars import read_cars
from trailrank.ingest.formats.click_log import is_click_record, read_click_log
from trailrank.ingest.formats.export import is_export_source, read_export
from trailrank.ingest.formats.metarank import is_metarank_record, read_metarank
from trailrank.ingest.formats.session_xml import is_xml_file, read_session_xml
from trailrank.ingest.formats.ubi import is_ubi_record, read_ubi
from trailrank.ingest.options import LogFormat, ReadOptions
from trailrank.ingest.readers.json_lines import JSON_SUFFIXES, read_json_records
from trailrank.ingest.readers.rows import Row, SourceFile, parse_records

Log = Iterator[LogRow]

DEFAULT_FORMAT: LogFormat = "clicks"
DETECTION_SAMPLE_SIZE = 20
"""How many records of a JSON Lines file are examined to detect its format."""


class LogFormatSpec(NamedTuple):
    """How to read and detect one format. A format with neither predicate must be selected with `--format`."""

    read: Callable[[SourceFile, ReadOptions], Iterable[LogRow]]
    matches_file: Callable[[SourceFile], bool] | None = None
    """Recognizes the format by a file's name or metadata."""
    matches_record: Callable[[Row], bool] | None = None
    """Recognizes the format by one object of a JSON Lines file."""


LOG_FORMATS: dict[LogFormat, LogFormatSpec] = {
    "clicks": LogFormatSpec(read_click_log, matches_record=is_click_record),
    "ubi": LogFormatSpec(read_ubi, matches_record=is_ubi_record),
    "metarank": LogFormatSpec(read_metarank, matches_record=is_metarank_record),
    "export": LogFormatSpec(lambda source, _: read_export(source.path), matches_file=is_export_source),
    "aol": LogFormatSpec(read_aol),
    "cars": LogFormatSpec(lambda source, options: read_cars(source, options.start_ms)),
    "trec-session": LogFormatSpec(read_session_xml, matches_file=is_xml_file),
    "tiangong": LogFormatSpec(read_session_xml),
}
"""If the predicates of several formats match, the first of them is detected."""


def read_log(source: SourceFile, options: ReadOptions) -> Log:
    """Yield the rows of `source` in `options.format`, or in the detected format if that is None.

    The file is opened on the first iteration, so that a `FileError` reaches the consumer of the rows.
    """
    log_format = options.format or detect_format(source)
    yield from LOG_FORMATS[log_format].read(source, options)


def detect_format(source: SourceFile) -> LogFormat:
    """Return the format that matches `source` or its first recognizable record, or else `DEFAULT_FORMAT`."""
    for log_format, spec in LOG_FORMATS.items():
        if spec.matches_file and spec.matches_file(source):
            return log_format
    for record in _sample_json_records(source):
        for log_format, spec in LOG_FORMATS.items():
            if spec.matches_record and spec.matches_record(record):
                return log_format
    return DEFAULT_FORMAT


def _sample_json_records(source: SourceFile) -> Iterator[Row]:
    """Yield the valid objects among the first records of `source`, if it is a JSON Lines file."""
    if source.format_suffix not in JSON_SUFFIXES:
        return
    for record in islice(parse_records(source, read_json_records(source), dict), DETECTION_SAMPLE_SIZE):
        if isinstance(record, dict):
            yield record
