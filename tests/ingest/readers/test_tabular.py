import io
import json
from datetime import datetime

import openpyxl
import pyarrow.parquet
import pytest

from tests.support.log_files import CLICK_LOG_CSV, TIMESTAMP_MS, format_json_lines, parse_log
from trailrank.ingest.readers.rows import FileError

COLUMN_NAMES = ["timestamp", "user_id", "query", "doc_id"]
# The rows of CLICK_LOG_CSV, with typed values.
TYPED_ROWS = [
    [datetime.fromisoformat("2026-03-04T10:00Z"), "007", "Café table", 12],
    [datetime.fromisoformat("2026-03-04T10:00Z"), "007", "Café table", 13],
    [datetime.fromisoformat("2026-03-04T10:05Z"), "8", "lamp", None],
]
TYPED_RECORDS = [dict(zip(COLUMN_NAMES, row, strict=True)) for row in TYPED_ROWS]


def build_workbook(rows):
    """Return an Excel file with a sheet of notes, and a sheet that has a title, a header in row 3, and `rows`."""
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported for the search team"])
    sheet = workbook.create_sheet()
    for cells in (["March"], [], COLUMN_NAMES, *rows):
        sheet.append(cells)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def test_json_lines_table_gives_the_same_rows_as_csv():
    assert parse_log(format_json_lines(TYPED_RECORDS), "log.jsonl") == parse_log(CLICK_LOG_CSV)


def test_json_lines_table_reports_a_misnamed_key():
    record = {"timestamp": "2026-03-04", "user_id": 1, "query": "lamp", "doc": 1}
    with pytest.raises(FileError, match=r"log\.jsonl has no column doc_id;"):
        parse_log(format_json_lines([record]), "log.jsonl")


def test_parquet_table_gives_the_same_rows_as_csv():
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(TYPED_RECORDS), buffer)
    assert parse_log(buffer.getvalue(), "log.parquet") == parse_log(CLICK_LOG_CSV)


def test_workbook_with_a_title_and_a_sheet_of_notes_gives_the_same_rows_as_csv():
    # Excel cannot store a time zone.
    rows = [[timestamp.replace(tzinfo=None), *cells] for timestamp, *cells in TYPED_ROWS]
    assert parse_log(build_workbook(rows), "log.xlsx") == parse_log(CLICK_LOG_CSV)


def test_workbook_numbers_are_read_as_integers():
    ((search, _),) = parse_log(build_workbook([[TIMESTAMP_MS, 8, 2026, 12]]), "log.xlsx")
    assert (search.time, search.user, search.query) == (TIMESTAMP_MS, "8", "2026")


def test_workbook_row_is_rejected_with_its_row_number_and_cells():
    (rejected_row,) = parse_log(build_workbook([[TIMESTAMP_MS, 8, "lamp", 12.5]]), "log.xlsx")
    assert rejected_row.line_number == 4
    assert json.loads(rejected_row.original_text)["doc_id"] == 12.5


def test_workbook_without_a_mapped_column_is_reported():
    with pytest.raises(FileError, match=r"log\.xlsx has no column visit;"):
        parse_log(build_workbook([]), "log.xlsx", column_mapping={"session_id": "visit"})


@pytest.mark.parametrize(
    ("file_name", "expected_message"), [("log.parquet", "not a complete Parquet file"), ("log.xlsx", "not a workbook")]
)
def test_table_reader_reports_content_that_does_not_match_the_suffix(file_name, expected_message):
    with pytest.raises(FileError, match=f"{file_name} is {expected_message}"):
        parse_log(CLICK_LOG_CSV, file_name)
