import pytest

from tests.support.log_files import write_source_file
from trailrank.core.records import Document
from trailrank.ingest.formats.catalog import parse_document, read_catalog

HEADER = "ID,Title,Body,Unit price\n"
TWO_LINE_RECORD = '007,Lamp,"Two\nlines",9.50\n'


def parse_catalog(content):
    return list(read_catalog(write_source_file(content, "catalog.csv"), {}))


def test_read_catalog_stores_extra_columns_as_fields():
    assert parse_catalog(HEADER + TWO_LINE_RECORD) == [Document("007", "Lamp", "Two\nlines", {"Unit price": "9.50"})]


def test_read_catalog_accepts_a_document_without_a_title():
    assert parse_catalog(HEADER + "8,,,\n") == [Document("8", "")]


def test_read_catalog_accepts_a_cell_above_the_default_limit_of_the_csv_module():
    body = "x" * 200_000
    assert parse_catalog(HEADER + f"8,Lamp,{body},\n") == [Document("8", "Lamp", body)]


def test_read_catalog_rejects_a_row_without_an_id():
    _, rejected_row = parse_catalog(HEADER + TWO_LINE_RECORD + ",No id,,\n")
    assert (rejected_row.line_number, rejected_row.message) == (4, "id is empty")


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [
        ("<p>Salt &amp; <b>pep</b>per</p><ul><li>one<li>two</ul><script>x()</script>", "Salt & pepper one two"),
        ("a<br>b", "a b"),
    ],
)
def test_parse_document_converts_an_html_body_to_text(body, expected_text):
    assert parse_document({"id": 1, "title": "Lamp", "body": body}).body == expected_text


def test_parse_document_preserves_angle_brackets_in_plain_text():
    body = "if a < b and c > d, use List<String>"
    assert parse_document({"id": 1, "title": "Lamp", "body": body}).body == body
