"""The JSON Lines of CARS (Ahmad, Chang and Wang, SIGIR 2019), in both of its layouts: one session per line."""

from collections.abc import Iterator
from hashlib import blake2b

from pydantic import AliasChoices, BaseModel, Field, StrictBool, ValidationError

from trailrank.core.errors import InputError
from trailrank.core.records import Document, LogEntry
from trailrank.core.validation import parse_id
from trailrank.ingest.formats.research import RankedClick, ResultPage, build_session_entries, iter_session_start_times
from trailrank.ingest.readers.json_lines import read_json_records
from trailrank.ingest.readers.rows import RejectedRow, Row, SourceFile, parse_records


class _CarsResult(BaseModel, coerce_numbers_to_str=True):
    doc_id: str | None = Field(default=None, validation_alias=AliasChoices("docid", "id"))
    title: str | None = None
    content: str | None = None
    label: StrictBool | int | None = None


class _CarsQuery(BaseModel, coerce_numbers_to_str=True):
    text: str
    # If a query has `clicks`, that key lists every result, and `candidates` lists suggested queries.
    results: list[_CarsResult] = Field(validation_alias=AliasChoices("clicks", "candidates"))


class _CarsSession(BaseModel, coerce_numbers_to_str=True):
    session_id: str
    queries: list[_CarsQuery] = Field(validation_alias="query")


def read_cars(source: SourceFile, start_ms: int | None) -> Iterator[list[LogEntry] | RejectedRow]:
    """Yield the entries of each session. The format has no timestamps, so the first session starts at `start_ms`."""
    start_times = iter_session_start_times(start_ms)
    return parse_records(source, read_json_records(source), lambda record: _parse_session(record, next(start_times)))


def _parse_session(record: Row, start_ms: int) -> list[LogEntry]:
    try:
        session = _CarsSession.model_validate(record)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{field_path}: {first_error['msg']}") from None
    pages = [_build_page(query) for query in session.queries]
    if pages and _has_graded_last_query(session):
        pages[-1].clicks.clear()
    return build_session_entries(session.session_id, "", start_ms, pages)


def _build_page(query: _CarsQuery) -> ResultPage:
    documents_by_rank = {rank: _build_document(result) for rank, result in enumerate(query.results, 1)}
    clicks = [RankedClick(rank) for rank, result in enumerate(query.results, 1) if result.label]
    return ResultPage(query.text, documents_by_rank, clicks)


def _has_graded_last_query(session: _CarsSession) -> bool:
    """Return whether the labels of the last query are relevance grades, as in Tiangong-ST's test sessions.

    Grades are integers, and clicks are usually Booleans. If every label of the session is the integer 0 or 1, they
    are clicks too.
    """
    if not all(_has_integer_label(result) for result in session.queries[-1].results):
        return False
    session_results = [result for query in session.queries for result in query.results]
    return not all(_has_integer_label(result) and result.label in (0, 1) for result in session_results)


def _has_integer_label(result: _CarsResult) -> bool:
    return isinstance(result.label, int) and not isinstance(result.label, bool)


def _build_document(result: _CarsResult) -> Document:
    """Return the document of `result`. If it has no id, a hash of its title is used."""
    title = " ".join((result.title or "").split())
    doc_id = result.doc_id
    if doc_id is None:
        doc_id = blake2b(title.encode(), digest_size=8).hexdigest()
    return Document(parse_id(doc_id, "docid"), title, result.content or "")
