"""Matches the column names of a table to the fields that a format expects."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from trailrank.ingest.readers.rows import FileError, has_invalid_utf8

MAX_HEADER_LINE = 20
"""The header must be among this many first lines of a file or sheet. Titles and blank lines may precede it."""


@dataclass(frozen=True)
class ColumnSchema:
    """The fields of a tabular format. A column's name may differ from its field's in case, spaces and hyphens."""

    required: Sequence[str] = ()
    optional: Sequence[str] = ()
    max_omitted_cells: int = 0
    """How many trailing cells a row of delimited text may omit."""
    column_mapping: Mapping[str, str] = field(default_factory=dict)
    """Maps a field name to the name of the column that holds it, as `--map` does."""

    @property
    def field_names(self) -> list[str]:
        return [*self.required, *self.optional]

    def apply_mapping(self, column_mapping: Mapping[str, str]) -> Self:
        """Return a copy with `column_mapping`. Raises `FileError` if one of its keys is not a field."""
        for field_name in column_mapping:
            if field_name not in self.field_names:
                raise FileError(f"--map cannot set {field_name}; the fields are {', '.join(self.field_names)}.")
        return replace(self, column_mapping=column_mapping)

    def resolve_column(self, column_name: str) -> str:
        """Return the field that the column `column_name` holds, or the column's name if it holds none."""
        normalized_name = _normalize_name(column_name)
        for field_name, mapped_column in self.column_mapping.items():
            if normalized_name == _normalize_name(mapped_column):
                return field_name
        if normalized_name in self.column_mapping:
            # The field of this name is mapped to another column.
            return f"original_{normalized_name}"
        if normalized_name in self.field_names:
            return normalized_name
        return column_name.strip()

    def find_missing_fields(self, header: Iterable[str]) -> list[str]:
        """Return the required or mapped fields that no column of `header` holds."""
        present_fields = {self.resolve_column(column_name) for column_name in header}
        expected_fields = dict.fromkeys([*self.required, *self.column_mapping])
        return [field_name for field_name in expected_fields if field_name not in present_fields]

    def resolve_header(self, path: Path, header: Sequence[str]) -> list[str]:
        """Return the field name of each column. Raises `FileError`, which names `path`, if `header` is invalid."""
        if self.find_missing_fields(header):
            raise self.build_missing_columns_error(path, [header])
        field_names = [self.resolve_column(column_name) for column_name in header]
        for field_name in field_names:
            if field_name and field_names.count(field_name) > 1:
                raise FileError(f"{path} has two columns named {field_name}; rename one.")
        if has_invalid_utf8("".join(field_names)):
            raise FileError(f"{path} has a header that is not UTF-8; save the file as UTF-8.")
        return field_names

    def build_missing_columns_error(self, path: Path, candidate_headers: Sequence[Sequence[str]]) -> FileError:
        """Return an error that lists the columns missing from the most complete of `candidate_headers`."""
        missing_fields = min(
            map(self.find_missing_fields, candidate_headers), key=len, default=self.find_missing_fields([])
        )
        missing_columns = [self.column_mapping.get(field_name, field_name) for field_name in missing_fields]
        return FileError(
            f"{path} has no column {', '.join(missing_columns)}; it must have {', '.join(self.required)},"
            f" or use --map {missing_fields[0]}=COLUMN."
        )


def _normalize_name(column_name: str) -> str:
    return re.sub(r"[\s-]+", "_", column_name.strip().lower())
