"""Reads text tables that are delimited by commas, tabs, semicolons or vertical bars."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from trailrank.core.errors import InputError
from trailrank.ingest.readers.columns import MAX_HEADER_LINE, ColumnSchema
from trailrank.ingest.readers.rows import (
    INVALID_UTF8_MESSAGE,
    FileError,
    RawRecord,
    RejectsFormat,
    Row,
    SourceFile,
    has_invalid_utf8,
)

DELIMITERS = ",\t;|"
MAX_CELL_LENGTH = 4_000_000


def read_delimited_records(source: SourceFile, schema: ColumnSchema) -> Iterator[RawRecord[Row]]:
    """Yield the records that follow the header, whose line also determines the delimiter."""
    lines = source.read_lines()
    delimiter, field_names = _read_header(source, lines, schema)
    yield from _RecordReader(lines, delimiter, field_names, schema.max_omitted_cells).read_records()


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the unquoted cells of `line`. Raises `csv.Error` if one is longer than `MAX_CELL_LENGTH`."""
    return next(_create_csv_reader([line], delimiter, strict=False), [])


def _create_csv_reader(lines: Iterable[str], delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    # The csv module has no limit per reader, and its default of 128 KiB is too low for a document's body.
    csv.field_size_limit(MAX_CELL_LENGTH)
    return csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)


def _read_header(source: SourceFile, lines: Iterator[tuple[int, str]], schema: ColumnSchema) -> tuple[str, list[str]]:
    """Consume `lines` up to the first one that has the required columns. Return its delimiter and field names."""
    candidate_headers = []
    for _, line in islice(lines, MAX_HEADER_LINE):
        if "\0" in line:
            raise FileError(
                f"{source.path} is not UTF-8 text; save it as CSV in UTF-8, or give it the suffix of its format."
            )
        for delimiter in DELIMITERS:
            header = split_line(line, delimiter)
            if not schema.find_missing_fields(header):
                # A .csv file would open in a spreadsheet, which could run a visitor's query as a formula.
                source.rejects_format = RejectsFormat(".txt", header=line.rstrip("\r\n") + "\n")
                return delimiter, schema.resolve_header(source.path, header)
            candidate_headers.append(header)
    raise schema.build_missing_columns_error(source.path, candidate_headers)


class _RecordReader:
    """Splits lines into records, and recovers from a malformed one.

    An unbalanced quote makes the CSV parser consume the following lines as part of one cell. So only the first line
    of a malformed record is rejected, and its other lines are parsed again.
    """

    def __init__(
        self, lines: Iterator[tuple[int, str]], delimiter: str, field_names: list[str], max_omitted_cells: int
    ) -> None:
        self._lines = lines
        self._delimiter = delimiter
        self._field_names = field_names
        self._valid_cell_counts = range(len(field_names) - max_omitted_cells, len(field_names) + 1)
        self._record_lines: list[tuple[int, str]] = []
        self._lines_to_reparse: deque[tuple[int, str]] = deque()

    def read_records(self) -> Iterator[RawRecord[Row]]:
        csv_reader = self._start_csv_reader()
        while True:
            self._record_lines.clear()
            try:
                cells = next(csv_reader)
            except StopIteration:
                return
            except csv.Error as error:
                self._rewind_to_second_line()
                csv_reader = self._start_csv_reader()
                yield self._recover_from_quoting_error(error)
                continue
            if len(cells) in self._valid_cell_counts or self._has_only_padding(cells):
                yield self._build_record(cells)
            else:
                self._rewind_to_second_line()
                csv_reader = self._start_csv_reader()
                yield self._build_invalid_record(
                    f"the row does not fit the header ({len(cells)} cells for {len(self._field_names)} columns)"
                )

    def _start_csv_reader(self) -> Iterator[list[str]]:
        return _create_csv_reader(iter(self._read_line, None), self._delimiter, strict=True)

    def _read_line(self) -> str | None:
        """Return the next line and add it to the current record. Returns None at the end of the file."""
        numbered_line = self._lines_to_reparse.popleft() if self._lines_to_reparse else next(self._lines, None)
        if numbered_line is None:
            return None
        self._record_lines.append(numbered_line)
        _, line = numbered_line
        return line

    def _rewind_to_second_line(self) -> None:
        """Reduce the current record to its first line, and queue its other lines to be parsed again."""
        while len(self._record_lines) > 1:
            self._lines_to_reparse.appendleft(self._record_lines.pop())

    def _has_only_padding(self, cells: list[str]) -> bool:
        """Return whether a row of the wrong width is blank, or has only empty cells beyond the header."""
        column_count = len(self._field_names)
        if len(cells) > column_count:
            return not any(cells[column_count:])
        return not any(cell.strip() for cell in cells)

    def _recover_from_quoting_error(self, error: csv.Error) -> RawRecord[Row]:
        """Treat quotes as ordinary characters in a tab-separated file, because many are written without quoting."""
        _, line = self._record_lines[0]
        cells = line.rstrip("\r\n").split(self._delimiter)
        if self._delimiter == "\t" and len(cells) in self._valid_cell_counts:
            return self._build_record(cells)
        return self._build_invalid_record(f"a quote is unbalanced or misplaced ({error})")

    def _build_record(self, cells: list[str]) -> RawRecord[Row]:
        line_number, text = self._record_lines[0]
        if len(self._record_lines) > 1:
            text = "".join(line for _, line in self._record_lines)
        if has_invalid_utf8(text):
            return RawRecord(line_number, InputError(INVALID_UTF8_MESSAGE), text)
        named_cells = zip(self._field_names, map(str.strip, cells), strict=False)
        return RawRecord(line_number, {name: cell for name, cell in named_cells if name and cell}, text)

    def _build_invalid_record(self, message: str) -> RawRecord[Row]:
        line_number, line = self._record_lines[0]
        return RawRecord(line_number, InputError(message), line)
