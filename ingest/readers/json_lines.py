"""Reads JSON Lines: one JSON object per line."""

import json
from collections.abc import Iterator

from trailrank.core.errors import InputError
from trailrank.ingest.readers.rows import INVALID_UTF8_MESSAGE, RawRecord, Row, SourceFile

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_json_records(source: SourceFile) -> Iterator[RawRecord[Row]]:
    """Yield a record for each line of `source`, regardless of its suffix. A blank line is an empty object."""
    for line_number, line in source.read_lines():
        yield RawRecord(line_number, _decode_object(line), line)


def _decode_object(line: str) -> Row | InputError:
    if not line.strip():
        return {}
    try:
        value = json.loads(line)
        if not line.isascii() or "\\u" in line:
            # Encoding fails on a lone surrogate, which comes from an invalid byte or from an escape such as \ud800.
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return InputError(INVALID_UTF8_MESSAGE)
    except (ValueError, RecursionError) as error:
        return InputError(f"the line is not JSON ({getattr(error, 'msg', error)})")
    if not isinstance(value, dict):
        return InputError("the line is not a JSON object; write one object per line")
    return value
