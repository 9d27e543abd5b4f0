import gzip

import pytest

from tests.support.log_files import CLICK_LOG_CSV, CLICK_LOG_HEADER, parse_log
from trailrank.ingest.readers.rows import FileError


def test_source_file_decompresses_gzip_whatever_the_case_of_the_suffix():
    assert parse_log(gzip.compress(CLICK_LOG_CSV.encode()), "log.CSV.GZ") == parse_log(CLICK_LOG_CSV)


def test_parse_records_reports_a_truncated_gzip_file():
    truncated_content = gzip.compress(CLICK_LOG_CSV.encode())[:-12]
    with pytest.raises(FileError, match=r"log\.csv\.gz is cut short"):
        parse_log(truncated_content, "log.csv.gz")


def test_parse_records_reports_a_gz_file_that_is_not_compressed():
    with pytest.raises(FileError, match=r"log\.csv\.gz.*Not a gzipped file"):
        parse_log(CLICK_LOG_CSV, "log.csv.gz")


def test_rejected_row_reason_omits_the_value_and_the_advice():
    (rejected_row,) = parse_log(CLICK_LOG_HEADER + "yesterday,ann,lamp,d1\n")
    assert rejected_row.reason == "timestamp is not a time"
