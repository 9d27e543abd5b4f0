import gzip

import pytest

from tests.support.log_files import parse_log
from trailrank.core.records import Document

HEADER = "AnonID\tQuery\tQueryTime\tItemRank\tClickURL"


def parse_aol_line(line):
    (row,) = parse_log(gzip.compress(f"{HEADER}\r\n{line}\r\n".encode()), "log.txt.gz", format="aol")
    return row


def test_aol_click_gives_a_document_a_search_and_an_interaction():
    document, search, click = parse_aol_line("7\ttea\t2006-03-01 07:02:00\t4\thttp://www.tea.example")

    assert document == Document("http://www.tea.example", "www.tea.example")
    assert (search.user, search.query) == ("7", "tea")
    assert (click.doc_id, click.position) == (document.id, 4)


@pytest.mark.parametrize(
    ("line", "expected_query"),
    [
        pytest.param("7\ttea\t2006-03-01 07:01:00\t\t", "tea", id="empty cells"),
        pytest.param('7\t"tea\t2006-03-01 07:00:00', '"tea', id="omitted cells and an unbalanced quote"),
    ],
)
def test_aol_row_without_a_click_gives_only_a_search(line, expected_query):
    (search,) = parse_aol_line(line)
    assert search.query == expected_query


def test_aol_rejects_a_row_with_an_invalid_timestamp():
    assert parse_aol_line("7\ttea\tnever\t\t").reason == "timestamp is not a time"
