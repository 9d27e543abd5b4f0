import re

import pytest

from tests.support.log_files import CLICK_LOG_CSV, CLICK_LOG_HEADER, TIMESTAMP_MS, parse_log
from trailrank.core.records import Interaction, PartialSearch, Search

FULL_HEADER = "timestamp,user_id,query,doc_id,session_id,search_id,position,type,shown\n"


def test_click_log_row_gives_a_search_and_a_click():
    search, click = parse_log(CLICK_LOG_CSV)[0]
    assert search == Search(search.id, TIMESTAMP_MS, "café table", "007")
    assert click == Interaction(search.id, "12", "click", TIMESTAMP_MS)


def test_click_log_rows_share_a_search_only_if_timestamp_user_and_query_are_equal():
    (first_search, _), (second_search, _), (unclicked_search,) = parse_log(CLICK_LOG_CSV)
    assert second_search == first_search
    assert unclicked_search.id != first_search.id


def test_click_log_normalizes_decomposed_characters_in_queries():
    assert parse_log(CLICK_LOG_CSV.replace("é", "e\u0301")) == parse_log(CLICK_LOG_CSV)


def test_click_log_reads_the_optional_columns():
    ((search, interaction),) = parse_log(FULL_HEADER + f"{TIMESTAMP_MS},,lamp,b,tab,s1,2,Cart,a|b\n")
    assert search == Search("s1", TIMESTAMP_MS, "lamp", "", "tab", ("a", "b"))
    assert interaction == Interaction("s1", "b", "cart", TIMESTAMP_MS, 2)


def test_click_log_reads_shown_as_a_json_list():
    (events,) = parse_log(FULL_HEADER + f'{TIMESTAMP_MS},,lamp,,tab,s1,,,"[""a"", 7]"\n')
    assert events == [Search("s1", TIMESTAMP_MS, "lamp", "", "tab", ("a", "7"))]


def test_click_log_row_with_a_search_id_needs_no_query():
    (events,) = parse_log(FULL_HEADER + f"{TIMESTAMP_MS},,,c,,s1,,,\n")
    assert events == [PartialSearch("s1", TIMESTAMP_MS), Interaction("s1", "c", "click", TIMESTAMP_MS)]


@pytest.mark.parametrize(
    ("invalid_line", "expected_pattern"),
    [
        pytest.param(",ann,lamp,d1\n", "timestamp is empty", id="empty timestamp"),
        pytest.param("2026-03-04,ann, ,d1\n", "query is empty", id="blank query"),
        pytest.param(f"2026-03-04,ann,{'x' * 1001},d1\n", "longer than 1000", id="long query"),
        pytest.param("2026-03-04,ann\x00,lamp,d1\n", "user_id .* control character", id="NUL in user_id"),
    ],
)
def test_click_log_rejects_only_the_row_with_an_invalid_value(invalid_line, expected_pattern):
    rejected_row, (next_search, _) = parse_log(CLICK_LOG_HEADER + invalid_line + "2026-03-05,ann,rug,d1\n")

    assert re.search(expected_pattern, rejected_row.message)
    assert (rejected_row.line_number, rejected_row.original_text) == (2, invalid_line)
    assert next_search.query == "rug"
