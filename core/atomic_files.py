"""Atomic, durable writes: a reader sees the old content or the new, and the new content survives a power failure."""

import glob
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

TEMP_FILE_PATTERN = ".*.partial"
"""A glob pattern for the temporary files of `write_atomically`, which a killed process leaves behind."""
STALE_TEMP_FILE_SECONDS = 3600
"""A temporary file older than this is assumed to have no writer."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` if the block ends without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _delete_stale_temp_files(path)
    temp_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield temp_path
        replace_durably(temp_path, path)
    finally:
        temp_path.unlink(missing_ok=True)


def replace_durably(source: Path, destination: Path) -> None:
    """Flush the file or directory tree `source` to disk, rename it to `destination`, and flush the rename."""
    for path in (source, *source.rglob("*")):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file)
    source.replace(destination)
    _sync_directory(destination.parent)


def _sync_directory(directory: Path) -> None:
    if sys.platform == "win32":
        return  # Windows cannot open a directory as a file.
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _delete_stale_temp_files(path: Path) -> None:
    for temp_path in path.parent.glob(f".{glob.escape(path.name)}{TEMP_FILE_PATTERN}"):
        # Another process may rename or delete the file at any time.
        with suppress(FileNotFoundError):
            if time.time() - temp_path.stat().st_mtime > STALE_TEMP_FILE_SECONDS:
                temp_path.unlink()
