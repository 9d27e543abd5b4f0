import json

import pytest

from trailrank.core.errors import InputError
from trailrank.retrieval.elasticsearch.query_template import bind_placeholders, extract_filters, read_template


def test_read_template_rejects_invalid_json(tmp_path):
    path = tmp_path / "query.json"
    path.write_text("{")
    with pytest.raises(InputError, match="not valid JSON"):
        read_template(path)


@pytest.mark.parametrize(
    ("template", "expected_message"),
    [
        ({"query": {"match_all": {}}}, "where the visitor's text goes"),
        ({"query": {"match": {"a": "{{query}}"}}, "collapse": {}}, "`collapse`"),
        ({"script": {"script": {"source": "doc.a == '{{query}}'"}}}, "in a script"),
        ({"regexp": {"a": {"value": "{{query}}.*"}}}, "regexp"),
        ({"neural": {"v": {"query_text": "{{query}}", "filter": {}}}}, "put them in a `bool`"),
    ],
)
def test_read_template_rejects_unsafe_or_unsupported_template(tmp_path, template, expected_message):
    path = tmp_path / "query.json"
    path.write_text(json.dumps(template))
    with pytest.raises(InputError, match=expected_message):
        read_template(path)


@pytest.mark.parametrize(
    ("query_type", "expected_text"),
    [
        ("match", r"a* OR <b>\1"),
        ("wildcard", r"a\* OR <b>\\1"),
        ("query_string", r"a\* or  b \\1"),
    ],
)
def test_bind_placeholders_escapes_syntax_of_query_type(query_type, expected_text):
    query = bind_placeholders({query_type: {"name": "{{ query }}"}}, r"a* OR <b>\1")
    assert query == {query_type: {"name": expected_text}}


def test_extract_filters_replaces_text_queries_with_match_all():
    visibility_filter = {"term": {"visible": True}}
    query = {"bool": {"must": {"match": {"name": "{{query}}"}}, "filter": visibility_filter}}
    assert extract_filters(query) == {"bool": {"must": {"match_all": {}}, "filter": visibility_filter}}
