"""Reads a table from delimited text, JSON Lines, Parquet or a spreadsheet, according to the file's suffix."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

from trailrank.ingest.readers.columns import MAX_HEADER_LINE, ColumnSchema
from trailrank.ingest.readers.delimited import read_delimited_records
from trailrank.ingest.readers.json_lines import JSON_SUFFIXES, read_json_records
from trailrank.ingest.readers.rows import FileError, RawRecord, RejectedRow, Row, SourceFile, parse_records

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_HEADER_SAMPLE_SIZE = 1000
"""The keys of this many first objects are the header of a JSON Lines file."""
WORKBOOK_INTEGER_LIMIT = 10**15
"""A spreadsheet stores 15 significant digits, so a number from this size on may not be the integer that was typed."""


def read_table[ResultT](
    source: SourceFile, schema: ColumnSchema, parse_row: Callable[[Row], ResultT]
) -> Iterator[ResultT | RejectedRow]:
    """Yield the result of `parse_row` for each row of `source`, or a `RejectedRow` for an invalid one."""
    return parse_records(source, read_table_records(source, schema), parse_row)


def read_table_records(source: SourceFile, schema: ColumnSchema) -> Iterator[RawRecord[Row]]:
    """Yield the rows of `source`, keyed by the field names of `schema`. An unknown suffix means delimited text."""
    if source.format_suffix in PARQUET_SUFFIXES:
        return _read_parquet_table(source, schema)
    if source.format_suffix in WORKBOOK_SUFFIXES:
        return _read_workbook(source, schema)
    if source.format_suffix in JSON_SUFFIXES:
        return _read_json_table(source, schema)
    return read_delimited_records(source, schema)


def _read_json_table(source: SourceFile, schema: ColumnSchema) -> Iterator[RawRecord[Row]]:
    resolve_column = cache(schema.resolve_column)
    records = read_json_records(source)
    sample = list(islice(records, JSON_HEADER_SAMPLE_SIZE))
    keys_by_field = {}
    for record in sample:
        if isinstance(record.content, dict):
            keys_by_field.update({resolve_column(key): key for key in record.content})
    # Objects may omit an empty field. But if they also have unknown keys, a missing field is more likely misnamed.
    if keys_by_field.keys() - schema.field_names:
        schema.resolve_header(source.path, list(keys_by_field.values()))

    for record in chain(sample, records):
        if isinstance(record.content, dict):
            record.content = _build_row(map(resolve_column, record.content), record.content.values())
        yield record


def _read_parquet_table(source: SourceFile, schema: ColumnSchema) -> Iterator[RawRecord[Row]]:
    from pyarrow import ArrowInvalid, parquet

    try:
        with parquet.ParquetFile(source.path) as file:
            field_names = schema.resolve_header(source.path, file.schema_arrow.names)
            rows = chain.from_iterable(batch.to_pylist() for batch in file.iter_batches())
            for row_number, row in enumerate(rows, 1):
                yield RawRecord(row_number, _build_row(field_names, row.values()), row)
    except ArrowInvalid as error:
        raise FileError(f"{source.path} is not a complete Parquet file: {error}") from error


def _read_workbook(source: SourceFile, schema: ColumnSchema) -> Iterator[RawRecord[Row]]:
    """Yield the rows of every sheet that has the required columns. Raises `FileError` if no sheet has them."""
    has_header = False
    candidate_headers = []
    for sheet in _read_sheets(source):
        numbered_rows = enumerate(sheet, 1)
        for _, cells in islice(numbered_rows, MAX_HEADER_LINE):
            header = [str(cell) for cell in cells]
            if not schema.find_missing_fields(header):
                has_header = True
                yield from _read_sheet_rows(numbered_rows, header, schema.resolve_header(source.path, header))
                break
            candidate_headers.append(header)
    if not has_header:
        raise schema.build_missing_columns_error(source.path, candidate_headers)


def _read_sheets(source: SourceFile) -> Iterator[Sequence[Sequence[Any]]]:
    """Yield the cells of each sheet by row. Leading empty rows are included, so that row numbers are correct."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(source.path) as workbook:
            for sheet_name in workbook.sheet_names:
                yield workbook.get_sheet_by_name(sheet_name, load_merged_cells=False).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise FileError(f"{source.path} is not a workbook that can be read: {error}") from error


def _read_sheet_rows(
    numbered_rows: Iterable[tuple[int, Sequence[Any]]], header: list[str], field_names: list[str]
) -> Iterator[RawRecord[Row]]:
    for row_number, cells in numbered_rows:
        values = [_restore_integer(cell) for cell in cells]
        yield RawRecord(row_number, _build_row(field_names, values), _build_row(header, values))


def _restore_integer(cell: Any) -> Any:
    """Return 2026 for the cell 2026.0, because a workbook stores every number as a float."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < WORKBOOK_INTEGER_LIMIT:
        return int(cell)
    return cell


def _build_row(names: Iterable[str], values: Iterable[Any]) -> Row:
    """Pair `names` with `values`. Text is stripped; unnamed columns and null, empty or NaN values are omitted."""
    row = {}
    for name, value in zip(names, values, strict=False):
        cell = value.strip() if isinstance(value, str) else value
        is_nan = cell != cell
        if name and cell is not None and cell != "" and not is_nan:
            row[name] = cell
    return row
