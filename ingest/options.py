"""The options for parsing a log. The CLI imports this module at startup, so it must have no heavy imports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Literal

LogFormat = Literal["clicks", "ubi", "metarank", "export", "aol", "cars", "trec-session", "tiangong"]
"""The values of `--format`. Each has a row in `formats.detection.LOG_FORMATS`."""

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class ReadOptions:
    format: LogFormat | None = None
    """The format of the log, or None to detect it from the file."""
    timezone: tzinfo = UTC
    """The time zone of timestamps that have no UTC offset."""
    date_order: DateOrder | None = None
    """The order of a date such as 03/04/2026, or None to infer it from the file's other dates."""
    column_mapping: Mapping[str, str] = field(default_factory=dict)
    """Maps a field name, such as `query`, to the name of the column that holds it."""
    start_ms: int | None = None
    """The time of the first session in a file without dates, or the earliest record to read from UBI's indexes."""
