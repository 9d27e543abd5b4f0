import os
import time

import pytest

from trailrank.core.atomic_files import STALE_TEMP_FILE_SECONDS, TEMP_FILE_PATTERN, replace_durably, write_atomically


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "report.json"
    path.write_text("old")
    return path


def test_write_atomically_replaces_the_file_when_the_block_ends(path):
    with write_atomically(path) as temp_path:
        temp_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(path.parent.iterdir()) == [path]


def test_write_atomically_keeps_the_old_file_after_an_exception(path):
    def write_and_fail():
        with write_atomically(path) as temp_path:
            temp_path.write_text("new")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_and_fail()
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_write_atomically_creates_missing_directories(tmp_path):
    path = tmp_path / "nightly" / "report.json"
    with write_atomically(path) as temp_path:
        temp_path.write_text("new")
    assert path.read_text() == "new"


def test_write_atomically_deletes_only_stale_temp_files(path):
    stale_path = path.with_name(".report.json.0001.partial")
    recent_path = path.with_name(".report.json.0002.partial")
    stale_path.touch()
    recent_path.touch()
    stale_time = time.time() - STALE_TEMP_FILE_SECONDS - 60
    os.utime(stale_path, (stale_time, stale_time))

    with write_atomically(path) as temp_path:
        temp_path.touch()

    assert list(path.parent.glob(TEMP_FILE_PATTERN)) == [recent_path]


def test_replace_durably_moves_a_directory_tree(tmp_path):
    source = tmp_path / "staging"
    (source / "adapter").mkdir(parents=True)
    (source / "adapter" / "weights").write_text("content")

    replace_durably(source, tmp_path / "bundle")

    assert (tmp_path / "bundle" / "adapter" / "weights").read_text() == "content"
    assert not source.exists()
