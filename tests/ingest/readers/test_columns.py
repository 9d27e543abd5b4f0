import pytest

from tests.support.log_files import CLICK_LOG_CSV, CLICK_LOG_HEADER, parse_log
from trailrank.ingest.readers.rows import FileError


def test_column_names_ignore_case_spaces_and_hyphens():
    content = CLICK_LOG_CSV.replace(CLICK_LOG_HEADER, "Timestamp, User ID ,QUERY,doc-id\n")
    assert parse_log(content) == parse_log(CLICK_LOG_CSV)


def test_column_mapping_takes_precedence_over_a_column_with_the_field_name():
    content = "When,user_id,Search term,doc_id,query\n2026-03-04 10:00:00,ann,lamp,d1,unrelated\n"
    rows = parse_log(content, column_mapping={"timestamp": "when", "query": "search term"})
    assert rows == parse_log(CLICK_LOG_HEADER + "2026-03-04 10:00:00,ann,lamp,d1\n")


def test_column_mapping_makes_an_optional_column_required():
    with pytest.raises(FileError, match="no column visit;"):
        parse_log(CLICK_LOG_CSV, column_mapping={"session_id": "visit"})


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        pytest.param("time,user_id,query,doc_id\n", "no column timestamp;", id="missing column"),
        pytest.param("", "no column timestamp, user_id", id="empty file"),
        pytest.param("timestamp,user_id,query,doc_id,Query\n", "two columns named query", id="duplicate column"),
    ],
)
def test_invalid_header_is_reported_with_the_file_name(content, expected_message):
    with pytest.raises(FileError, match=rf"log\.csv has {expected_message}"):
        parse_log(content)
