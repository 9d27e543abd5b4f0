from typing import get_args

import pytest

from tests.support.log_files import write_source_file
from trailrank.ingest.formats.detection import LOG_FORMATS, detect_format
from trailrank.ingest.options import LogFormat


def test_log_formats_has_a_row_for_every_format_name():
    assert set(LOG_FORMATS) == set(get_args(LogFormat))


@pytest.mark.parametrize(
    ("file_name", "content", "expected_format"),
    [
        ("log.csv", "timestamp,user_id,query,doc_id\n", "clicks"),
        ("log.xml", "<sessions/>", "trec-session"),
        ("log.jsonl", '{"user_query": "lamp"}\n', "ubi"),
        ("log.jsonl", '{"event": "ranking"}\n', "metarank"),
        ("log.jsonl", 'not JSON\n{"unknown": 1}\n{"event": "ranking"}\n', "metarank"),
        ("log.jsonl", '{"query": "lamp", "doc_id": 1, "event": "interaction"}\n', "clicks"),
    ],
)
def test_detect_format_uses_the_suffix_or_the_first_recognizable_record(file_name, content, expected_format):
    assert detect_format(write_source_file(content, file_name)) == expected_format
