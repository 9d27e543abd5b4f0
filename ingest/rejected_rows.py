"""Saves rejected rows in files that can be corrected and loaded, and purges erased users from those files."""

import csv
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import batched
from pathlib import Path
from typing import IO, Any, NamedTuple

from trailrank.core.atomic_files import write_atomically
from trailrank.ingest.readers.delimited import DELIMITERS, split_line
from trailrank.ingest.readers.rows import RejectedRow, SourceFile

LINES_PER_LOOKUP = 2000
MAX_NAME_PREFIX_LENGTH = 50

ErasedIdFinder = Callable[[list[str]], Collection[str]]
"""Returns the strings in a list that are the id of an erased user, or of one of their searches."""

_CELL_BOUNDARY_PATTERN = re.compile(r'[,\t;|"]')
_TOKEN_BOUNDARY_PATTERN = re.compile(r'[,\t;|" :{}\[\]]')
_JSON_STRING_PATTERN = re.compile(r'"(?:[^"\\]|\\.)*+"')


class _OpenRejectsFile(NamedTuple):
    source: SourceFile
    file: IO[str]


class _CheckedLine(NamedTuple):
    text: str
    has_erased_id: bool


class RejectedRowWriter:
    """Writes one file in `output_directory` for each source file, replacing the one from an earlier load.

    The rows of one source must be written consecutively.
    """

    def __init__(self, output_directory: Path) -> None:
        self.paths: list[Path] = []
        self._output_directory = output_directory
        self._current: _OpenRejectsFile | None = None

    def write_row(self, row: RejectedRow) -> None:
        if self._current is None or self._current.source is not row.source:
            self.close()
            self._current = self._create_file(row.source)
        # A row takes exactly one line, so that `purge_rejected_rows` can remove it without parsing the file.
        line = re.sub("[\r\n]+", " ", row.original_text.rstrip("\r\n"))
        self._current.file.write(line + "\n")

    def close(self) -> None:
        if self._current is None:
            return
        source, file = self._current
        self._current = None
        with file:
            file.write(source.rejects_format.footer)

    def _create_file(self, source: SourceFile) -> _OpenRejectsFile:
        # The hash distinguishes source files that have the same name in different directories.
        path_hash = blake2b(bytes(source.path.resolve()), digest_size=3).hexdigest()
        name = f"{source.path.name[:MAX_NAME_PREFIX_LENGTH]}-{path_hash}{source.rejects_format.suffix}"
        path = self._output_directory / name
        self._output_directory.mkdir(parents=True, exist_ok=True)
        self.paths.append(path)
        file = _open_verbatim(path, "w")
        file.write(source.rejects_format.header)
        return _OpenRejectsFile(source, file)


def purge_rejected_rows(paths: Iterable[Path], find_erased_ids: ErasedIdFinder) -> None:
    """Remove each line of the files at `paths` that contains the id of an erased user or of one of their searches."""
    for path in paths:
        # A load may still be appending to the file, so it is replaced only if a line has to be removed.
        if not any(line.has_erased_id for line in _check_lines(path, find_erased_ids)):
            continue
        modified_time = path.stat().st_mtime
        with write_atomically(path) as temp_path, _open_verbatim(temp_path, "w") as file:
            file.writelines(line.text for line in _check_lines(path, find_erased_ids) if not line.has_erased_id)
        # Retention deletes these files by age, which a purge must not reset.
        os.utime(path, (modified_time, modified_time))


def _open_verbatim(path: Path, mode: str) -> IO[Any]:
    """Open a text file so that bytes that are not UTF-8 are preserved."""
    return path.open(mode, encoding="utf-8", errors="surrogateescape", newline="\n")


def _check_lines(path: Path, find_erased_ids: ErasedIdFinder) -> Iterator[_CheckedLine]:
    with _open_verbatim(path, "r") as file:
        for lines in batched(file, LINES_PER_LOOKUP):
            ids_by_line = [_extract_possible_ids(line) for line in lines]
            erased_ids = set(find_erased_ids(list(set[str]().union(*ids_by_line))))
            for line, possible_ids in zip(lines, ids_by_line, strict=True):
                yield _CheckedLine(line, has_erased_id=not erased_ids.isdisjoint(possible_ids))


def _extract_possible_ids(line: str) -> set[str]:
    """Return every token of `line` under every supported syntax: the row is invalid, so any of them may be an id."""
    tokens = [*_CELL_BOUNDARY_PATTERN.split(line), *_TOKEN_BOUNDARY_PATTERN.split(line)]
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            tokens.extend(split_line(line, delimiter))
    for json_string in _JSON_STRING_PATTERN.findall(line):
        with suppress(ValueError):
            tokens.append(json.loads(json_string))
    return {token for token in map(str.strip, tokens) if token and token.isprintable()}
