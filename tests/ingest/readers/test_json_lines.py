import pytest

from tests.support.log_files import parse_log

VALID_LINE = '{"timestamp": "2026-03-04", "user_id": "ann", "query": "lamp", "doc_id": 12}\n'


@pytest.mark.parametrize(
    ("invalid_line", "expected_message"),
    [
        pytest.param("{oops\n", "not JSON", id="syntax error"),
        pytest.param("[1]\n", "not a JSON object", id="array"),
        pytest.param(VALID_LINE.replace("ann", "\\ud800"), "not UTF-8", id="lone surrogate"),
        pytest.param(VALID_LINE.replace("12", "[12]"), "doc_id must be", id="invalid value"),
    ],
)
def test_json_lines_reader_rejects_only_the_invalid_line(invalid_line, expected_message):
    first_row, rejected_row, last_row = parse_log(VALID_LINE + invalid_line + VALID_LINE, "log.jsonl")

    assert rejected_row.line_number == 2
    assert expected_message in rejected_row.message
    assert [search.query for search, _ in (first_row, last_row)] == ["lamp", "lamp"]
