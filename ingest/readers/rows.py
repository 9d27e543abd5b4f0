"""The types that all file readers share, and the loop that parses records and rejects the invalid ones."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trailrank.core.errors import InputError

Row = dict[str, Any]
"""Maps a field name to its value. The table readers omit empty cells."""

type OriginalRecord = str | dict[str, Any] | Callable[[], str]
"""A record as the file has it: its text, an object to write as JSON, or a function that returns the text."""

INVALID_UTF8_MESSAGE = "the row is not UTF-8; save the file as UTF-8"

_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_ROW_DETAILS_PATTERN = re.compile(r""" ['"].*['"](?= )| \(.*\)|;.*""")
"""Matches a quoted value, a remark in parentheses, or the advice after a semicolon."""


class FileError(InputError):
    """The rest of a file cannot be read. Any other `InputError` rejects only one row."""


class RejectsFormat(NamedTuple):
    """The file suffix and the enclosing text that make a file of rejected rows loadable."""

    suffix: str = ".jsonl"
    header: str = ""
    footer: str = ""


@dataclass
class SourceFile:
    """An input file, which may be compressed with gzip."""

    path: Path
    is_being_written: bool = False
    """Whether another process may still append to the file. If so, a last line without a line break is skipped."""
    is_truncated: bool = field(default=False, init=False)
    """Whether `read_lines` skipped such a line."""
    rejects_format: RejectsFormat = field(default=RejectsFormat(), init=False)
    """How to write this file's rejected rows. A reader sets it unless they are JSON Lines."""

    @property
    def format_suffix(self) -> str:
        """The lowercase suffix before any `.gz`: `.csv` for `log.CSV.gz`."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def open_binary(self) -> gzip.GzipFile | io.BufferedReader:
        if self.path.suffix.lower() == ".gz":
            return gzip.open(self.path, "rb")
        return self.path.open("rb")

    def read_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line, with its line break, after its 1-based line number.

        Bytes that are not UTF-8 become surrogates, so that only their row is rejected: see `has_invalid_utf8`.
        """
        with io.TextIOWrapper(self.open_binary(), encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            for line_number, line in enumerate(file, 1):
                if self.is_being_written and not line.endswith(("\r", "\n")):
                    self.is_truncated = True
                    return
                yield line_number, line


@dataclass(slots=True)
class RawRecord[ContentT]:
    """One record of a file, decoded but not yet interpreted as a document or as events."""

    line_number: int
    content: ContentT | InputError
    """The decoded record, or the error that prevented decoding it."""
    original: OriginalRecord

    def format_original(self) -> str:
        if isinstance(self.original, str):
            return self.original
        if isinstance(self.original, dict):
            return json.dumps(self.original, ensure_ascii=False, default=str)
        return self.original()


class RejectedRow(NamedTuple):
    source: SourceFile
    line_number: int
    message: str
    original_text: str

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line_number}: {self.message}"

    @property
    def reason(self) -> str:
        """`message` without the values of this row, so that rows can be counted by reason."""
        return _ROW_DETAILS_PATTERN.sub("", self.message)


def parse_records[ContentT, ResultT](
    source: SourceFile, records: Iterable[RawRecord[ContentT]], parse: Callable[[ContentT], ResultT]
) -> Iterator[ResultT | RejectedRow]:
    """Yield the result of `parse` for each record that is not blank.

    A record that could not be decoded, or for which `parse` raises `InputError`, yields a `RejectedRow`.
    Raises `FileError` if the rest of `source` cannot be read.
    """
    line_number = 0
    try:
        for record in records:
            line_number = record.line_number
            try:
                if isinstance(record.content, InputError):
                    raise record.content
                if record.content != {}:
                    yield parse(record.content)
            except FileError:
                raise
            except InputError as error:
                yield RejectedRow(source, line_number, str(error), record.format_original())
    except EOFError, zlib.error:
        raise FileError(
            f"{source.path} is cut short or damaged after line {line_number}; load it again when it is complete."
        ) from None
    except OSError as error:
        raise FileError(f"{source.path} cannot be read: {error.strerror or error}.") from error


def has_invalid_utf8(text: str) -> bool:
    """Return whether `text`, from `SourceFile.read_lines`, had bytes that are not UTF-8."""
    return not text.isascii() and _SURROGATE_PATTERN.search(text) is not None
