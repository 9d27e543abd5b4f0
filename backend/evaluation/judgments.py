"""Relevance labels for logged searches, from their clicks or from a TREC qrels file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from trailrank.core.errors import InputError
from trailrank.core.sessions import LoggedSearch, list_interacted_doc_ids
from trailrank.core.text import normalize_text
from trailrank.ingest.formats.research import FINGERPRINT_SEPARATOR

Grades = dict[str, int]
"""Relevance grades by document id. A document is relevant if its grade is above zero."""

_QRELS_LINE_PATTERN = re.compile(r"(?P<topic>.+?)\s+\S+\s+(?P<doc_id>\S+)\s+(?P<grade>-?\d{1,3})")
_TOPICS_LINE_PATTERN = re.compile(r"(?P<search_key>.+?)\s+(?P<topic>\S+)")


def get_click_grades(logged_search: LoggedSearch) -> Grades:
    """Return grade 1 for each document that the visitor interacted with."""
    return dict.fromkeys(list_interacted_doc_ids(logged_search.interactions), 1)


class Qrels:
    """The graded judgments of a qrels file. Negative grades count as 0, and topics and ids may be percent-encoded.

    A topic is a search id, a session id or a query. With `topics_path`, it is what that file maps one of those to.
    """

    def __init__(self, qrels_path: Path, topics_path: Path | None) -> None:
        self._grades_by_topic = _read_qrels(qrels_path)
        self._topic_by_search_key = _read_topics(topics_path) if topics_path else None

    def get_grades(self, logged_search: LoggedSearch) -> Grades:
        """Return the grades of the first topic that matches the search's id, its session id or its query."""
        for search_key in _list_search_keys(logged_search):
            topic = search_key if self._topic_by_search_key is None else self._topic_by_search_key.get(search_key)
            if topic in self._grades_by_topic:
                return self._grades_by_topic[topic]
        return {}


def _list_search_keys(logged_search: LoggedSearch) -> list[str]:
    """Return the strings that can identify `logged_search` in a qrels or topics file, most specific first."""
    search_keys = []
    for stored_id in (logged_search.search.id, logged_search.session_id):
        # The readers of research formats append a fingerprint to the ids in the source file.
        source_id, _, _ = stored_id.partition(FINGERPRINT_SEPARATOR)
        search_keys.append(normalize_text(stored_id))
        search_keys.append(normalize_text(source_id))
    search_keys.append(logged_search.search.query)
    return search_keys


def _read_qrels(path: Path) -> dict[str, Grades]:
    grades_by_topic: dict[str, Grades] = defaultdict(dict)
    for fields in _parse_lines(path, _QRELS_LINE_PATTERN, "TOPIC 0 DOC_ID GRADE"):
        topic = normalize_text(unquote(fields["topic"]))
        grades_by_topic[topic][unquote(fields["doc_id"])] = max(int(fields["grade"]), 0)
    return grades_by_topic


def _read_topics(path: Path) -> dict[str, str]:
    return {
        normalize_text(fields["search_key"]): normalize_text(fields["topic"])
        for fields in _parse_lines(path, _TOPICS_LINE_PATTERN, "SESSION TOPIC")
    }


def _parse_lines(path: Path, pattern: re.Pattern[str], line_format: str) -> Iterator[dict[str, str]]:
    """Yield the named groups of `pattern` for each non-blank line. `line_format` describes a line in errors."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, start=1):
                if not line.strip():
                    continue
                match = pattern.fullmatch(line.strip())
                if match is None:
                    raise InputError(
                        f"{path}:{line_number}: write each line as {line_format}, delimited by spaces or tabs."
                    )
                yield match.groupdict()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8; save it as UTF-8.") from None
