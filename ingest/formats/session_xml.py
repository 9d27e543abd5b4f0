"""Sessions in XML, as the TREC Session Track (2011 to 2014) and Tiangong-ST publish them."""

import html
import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser, tostring

from trailrank.core.errors import InputError
from trailrank.core.records import Document, LogEntry
from trailrank.core.validation import parse_id
from trailrank.ingest.formats.fields import quote_value
from trailrank.ingest.formats.research import RankedClick, ResultPage, build_session_entries, iter_session_start_times
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.rows import FileError, RawRecord, RejectedRow, RejectsFormat, SourceFile, parse_records

DOCUMENT_ID_TAGS = ("clueweb12id", "clueweb09id", "docid", "url")
"""The elements that may identify a result, in order of preference."""
MISSING_TITLE = "UNK"
MAX_RELATIVE_TIME_MS = 10**11
"""A larger `starttime` counts from 1970. A smaller one counts from midnight or from the start of the session."""
MAX_READ_BYTES = 64 * 1024
"""A longer line is passed to the XML parser in chunks."""

_ENTITY_PATTERN = re.compile(r"&#?\w+;")
_RANK_PATTERN = re.compile("[0-9]{1,6}")
_START_TIME_PATTERN = re.compile(r"(?:(\d\d?):(\d\d):)?(-?\d{1,10}(?:\.\d*)?)")
"""Matches seconds, optionally preceded by `HH:MM:`."""


def is_xml_file(source: SourceFile) -> bool:
    return source.format_suffix == ".xml"


def read_session_xml(source: SourceFile, options: ReadOptions) -> Iterator[list[LogEntry] | RejectedRow]:
    """Yield the entries of each session. If they have no dates, the first session starts at `options.start_ms`."""
    start_times = iter_session_start_times(options.start_ms)
    source.rejects_format = RejectsFormat(".xml", header="<sessions>\n", footer="</sessions>\n")
    return parse_records(source, _read_sessions(source), lambda session: _parse_session(session, next(start_times)))


def _read_sessions(source: SourceFile) -> Iterator[RawRecord[Element]]:
    """Yield each `<session>` element with the line of its start tag. Only one session is in memory at a time."""
    root = None
    session_line_number = 0
    for line_number, event, element in _read_xml_events(source):
        if root is None:
            root = element
        if element.tag != "session":
            continue
        if event == "start":
            session_line_number = line_number
        else:
            yield RawRecord(session_line_number, element, partial(tostring, element, "unicode"))
            root.clear()
    if not session_line_number:
        raise FileError(f"{source.path} has no <session> element.")


def _read_xml_events(source: SourceFile) -> Iterator[tuple[int, str, Element]]:
    """Yield the line number, the event (`start` or `end`) and the element of each tag in `source`."""
    parser: Any = XMLPullParser(("start", "end"))
    line_number = 1
    try:
        with source.open_binary() as file:
            while chunk := file.readline(MAX_READ_BYTES):
                parser.feed(chunk)
                for event, element in parser.read_events():
                    yield line_number, event, element
                if chunk.endswith(b"\n"):
                    line_number += 1
        parser.close()
    except (ParseError, LookupError, ValueError) as error:
        raise FileError(f"{source.path} is not well-formed XML in UTF-8 ({error}); fix it and load it again.") from None


def _parse_session(session: Element, default_start_ms: int) -> list[LogEntry]:
    searches = [*session.iterfind("interaction"), *session.iterfind("currentquery")]
    search_times_ms = [time_ms for time_ms in map(_parse_start_time, searches) if time_ms is not None]
    first_search_ms = min(search_times_ms, default=0)
    start_ms = first_search_ms if first_search_ms > MAX_RELATIVE_TIME_MS else default_start_ms
    user_text = session.get("userid", "").strip()
    user_id = parse_id(user_text, "userid") if user_text else ""
    pages = [_parse_page(search, first_search_ms) for search in searches]
    return build_session_entries(session.get("num", ""), user_id, start_ms, pages)


def _parse_page(search: Element, first_search_ms: int) -> ResultPage:
    search_ms = _parse_start_time(search)
    documents_by_rank = {}
    for default_rank, result in enumerate(search.iterfind("results/result"), 1):
        rank = _parse_rank(result.get("rank", str(default_rank)))
        documents_by_rank[rank] = _parse_document(result)
    clicks = [_parse_click(click, search_ms) for click in search.iterfind("clicked/click")]
    offset_ms = None if search_ms is None else search_ms - first_search_ms
    return ResultPage(_get_child_text(search, "query"), documents_by_rank, clicks, offset_ms)


def _parse_click(click: Element, search_ms: int | None) -> RankedClick:
    click_ms = _parse_start_time(click)
    rank = _parse_rank(_get_child_text(click, "rank"))
    if search_ms is None or click_ms is None:
        return RankedClick(rank)
    return RankedClick(rank, click_ms - search_ms)


def _parse_document(result: Element) -> Document:
    title = _get_child_text(result, "title")
    if title == MISSING_TITLE:
        title = ""
    return Document(_parse_document_id(result), title, _get_child_text(result, "snippet"))


def _parse_document_id(result: Element) -> str:
    for tag in DOCUMENT_ID_TAGS:
        if doc_id := result.findtext(tag, "").strip():
            return parse_id(doc_id, "a result's id")
    raise InputError(f"a result's id is empty; it needs one of {', '.join(DOCUMENT_ID_TAGS)}")


def _get_child_text(parent: Element, tag: str) -> str:
    """Return the text of the child `tag` with its whitespace collapsed, or an empty string if there is none."""
    # These files often escape their text twice. Only entities with a semicolon are decoded again, because "&copy"
    # without one is more likely part of a URL.
    text = _ENTITY_PATTERN.sub(lambda entity: html.unescape(entity.group()), parent.findtext(tag, ""))
    return " ".join(text.split())


def _parse_rank(text: str) -> int:
    if not _RANK_PATTERN.fullmatch(text.strip()):
        raise InputError(f"rank {quote_value(text)} is not an integer of 1 to 6 digits")
    return int(text)


def _parse_start_time(element: Element) -> int | None:
    """Return the `starttime` attribute in milliseconds, or None if `element` has none."""
    text = element.get("starttime", "").strip()
    if not text:
        return None
    match = _START_TIME_PATTERN.fullmatch(text)
    if not match:
        raise InputError(f"starttime {quote_value(text)} is neither seconds nor HH:MM:SS")
    hours, minutes, seconds = map(float, match.groups(default="0"))
    return round(1000 * (3600 * hours + 60 * minutes + seconds))
