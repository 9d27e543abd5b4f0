"""The options for reading input files, which `index`, `ingest` and `nightly` share."""

import os
from collections.abc import Sequence
from typing import Annotated

from typer import BadParameter, Option

from trailrank.ingest.options import DateOrder, LogFormat

FormatOption = Annotated[
    LogFormat | None, Option("--format", help="The log format. By default it is detected for each file.")
]
MapOption = Annotated[
    list[str] | None,
    Option("--map", metavar="FIELD=COLUMN", help="Read FIELD from the column COLUMN of your files. Repeatable."),
]
DateOrderOption = Annotated[
    DateOrder | None,
    Option("--date-order", help="The order in dates such as 03/04/2026, if a file's own dates leave it ambiguous."),
]


def configure_polars_allocator() -> None:
    """Make polars' allocator release freed memory quickly, which lowers the peak of a large ingest by a tenth.

    Call this before polars is imported, because it reads the variable only then.
    """
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:50,muzzy_decay_ms:0")


def parse_column_mapping(pairs: list[str] | None, field_names: Sequence[str]) -> dict[str, str]:
    """Parse the `FIELD=COLUMN` values of `--map`, where each field must be one of `field_names`."""
    column_mapping = {}
    for pair in pairs or ():
        field_name, _, column = pair.partition("=")
        field_name = field_name.strip()
        column = column.strip()
        if field_name not in field_names or not column:
            raise BadParameter(f"Write --map as FIELD=COLUMN, where FIELD is one of {', '.join(field_names)}.")
        column_mapping[field_name] = column
    return column_mapping


def parse_log_column_mapping(pairs: list[str] | None) -> dict[str, str]:
    """Parse `--map` for the fields of the log formats that accept a column mapping."""
    from trailrank.ingest.formats import click_log, metarank

    field_names = dict.fromkeys([*click_log.COLUMNS.field_names, *metarank.FIELDS.field_names])
    return parse_column_mapping(pairs, list(field_names))
