import pytest

from tests.support.log_files import CLICK_LOG_CSV, CLICK_LOG_HEADER, parse_log
from trailrank.ingest.readers.rows import FileError


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        pytest.param("log.tsv", CLICK_LOG_CSV.replace(",", "\t"), id="tabs"),
        pytest.param("log.csv", CLICK_LOG_CSV.replace(",", ";"), id="semicolons"),
        pytest.param("log.csv", CLICK_LOG_CSV.replace(",", ", "), id="spaces after commas"),
        pytest.param("log.csv", "\ufeff" + CLICK_LOG_CSV.replace("\n", "\r\n"), id="byte order mark and CRLF"),
        pytest.param("log.csv", "Search log, March\n\n" + CLICK_LOG_CSV, id="title above the header"),
        pytest.param("log.csv", CLICK_LOG_CSV.replace("\n", "\n,,,\n\n"), id="blank rows"),
    ],
)
def test_delimited_reader_gives_the_same_rows_for_every_dialect(file_name, content):
    assert parse_log(content, file_name) == parse_log(CLICK_LOG_CSV)


def test_delimited_reader_accepts_unescaped_quotes_in_a_tab_separated_file():
    content = CLICK_LOG_HEADER.replace(",", "\t") + '2026-03-04\tann\t"red lamp" cheap\td1\n'
    ((search, _),) = parse_log(content)
    assert search.query == '"red lamp" cheap'


@pytest.mark.parametrize(
    ("invalid_line", "expected_message"),
    [
        pytest.param(b"2026-03-04,ann,lamp\n", "3 cells", id="too few cells"),
        pytest.param(b"2026-03-04,ann,red, lamp,d1\n", "5 cells", id="too many cells"),
        pytest.param(b'2026-03-04,ann,"lamp,d1\n', "quote", id="unbalanced quote"),
        pytest.param(b"2026-03-04,ann,caf\xe9,d1\n", "not UTF-8", id="Latin-1"),
        pytest.param(b"March 4,ann,lamp,d1\n", "is not a time", id="invalid value"),
    ],
)
def test_delimited_reader_rejects_only_the_invalid_line(invalid_line, expected_message):
    two_line_record = b'2026-03-04,ann,"two\nlines",d1\n'
    later_lines = b"2026-03-05,ann,rug,d1\n2026-03-05,ann,desk,d1\n"
    content = CLICK_LOG_HEADER.encode() + two_line_record + invalid_line + later_lines

    first_row, rejected_row, *later_rows = parse_log(content)

    assert str(rejected_row).startswith("log.csv:4: ")
    assert expected_message in rejected_row.message
    assert rejected_row.original_text.encode(errors="surrogateescape") == invalid_line
    assert [search.query for search, _ in (first_row, *later_rows)] == ["two lines", "rug", "desk"]


def test_delimited_reader_reports_a_utf16_file():
    with pytest.raises(FileError, match=r"log\.csv is not UTF-8"):
        parse_log(CLICK_LOG_CSV.encode("utf-16"))
