from contextlib import closing
from pathlib import Path

import pytest

from tests.support.log_files import CLICK_LOG_HEADER, parse_log
from trailrank.ingest.rejected_rows import RejectedRowWriter, purge_rejected_rows


def purge_user(path, user_id):
    purge_rejected_rows([path], {user_id}.intersection)


def test_rejected_row_writer_writes_the_header_and_one_line_per_row():
    (rejected_row,) = parse_log(CLICK_LOG_HEADER + 'soon,ann,"two\nlines",d1\n')
    with closing(RejectedRowWriter(Path("rejects"))) as writer:
        writer.write_row(rejected_row)

    (path,) = writer.paths
    assert path.read_text() == CLICK_LOG_HEADER + 'soon,ann,"two lines",d1\n'


@pytest.mark.parametrize("line", ['{"user": "caf\\u00e9, x"}', 'soon,"café, x",a', "soon;café, x;a"])
def test_purge_rejected_rows_finds_a_user_id_in_any_syntax(line):
    path = Path("rejects.txt")
    path.write_text(f"unrelated\n{line}\n", "utf-8")

    purge_user(path, "café, x")

    assert path.read_text() == "unrelated\n"


def test_purge_rejected_rows_does_not_replace_an_open_file_that_has_no_erased_id():
    path = Path("rejects.txt")
    with path.open("w", buffering=1) as file:
        file.write("ann,lamp\n")
        purge_user(path, "bob")
        file.write("bob,desk\ncy,pan\n")

    purge_user(path, "bob")

    assert path.read_text() == "ann,lamp\ncy,pan\n"
