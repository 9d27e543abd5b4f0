"""The `knowledge` commands: related terms, query expansion, recommendations and facts."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option, Typer

from trailrank.backend.cli.options import (
    DataOption,
    JsonOption,
    build_request,
    initialize_command,
    initialize_command_on_index,
)
from trailrank.backend.cli.output import print_json, print_lines, print_stats
from trailrank.backend.terminal import show_progress
from trailrank.core.records import IS_A, Document, ExpansionStrategy

if TYPE_CHECKING:
    from pydantic import BaseModel

    from trailrank.backend.services.knowledge import KnowledgeService

app = Typer(help="Query the knowledge graphs built from the catalog.", no_args_is_help=True, rich_markup_mode=None)

QueryArgument = Annotated[str, Argument(help="The query.")]
LimitOption = Annotated[int, Option("--limit", help="The maximum number of results.")]
CategoryFieldOption = Annotated[str, Option("--field", help="The document field that holds the category.")]
MinOccurrencesOption = Annotated[
    int, Option("--min-occurrences", help="The minimum number of matching documents that must contain a term.")
]
SubjectArgument = Annotated[str, Argument(help="The fact's subject term.")]
RelationArgument = Annotated[str, Argument(help=f"The fact's relation. Query expansion follows {IS_A} and same_as.")]
ObjectArgument = Annotated[str, Argument(metavar="object", help="The fact's object term.")]


@app.command("related")
def list_related_terms(
    query: QueryArgument,
    via: Annotated[
        str | None,
        Option("--via", help='A relationship that the terms must have to the query, such as "substitute for".'),
    ] = None,
    field: Annotated[
        str, Option("--field", help="The field to take terms from: title, body, text (both), or any other field.")
    ] = "text",
    limit: LimitOption = 10,
    min_occurrences: MinOccurrencesOption = 2,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """List the terms most related to a query."""
    from trailrank.knowledge.schemas import RelatedRequest

    request = build_request(
        RelatedRequest, query=query, via=via, field=field, limit=limit, min_occurrences=min_occurrences
    )
    with _connect_knowledge_service(data_directory) as knowledge:
        response = knowledge.find_related_terms(request)
    _print_response(response, _format_scores(response.terms), as_json)


@app.command("classify")
def classify_query(
    query: QueryArgument,
    field: CategoryFieldOption,
    limit: LimitOption = 3,
    min_occurrences: MinOccurrencesOption = 2,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """List the categories most related to a query."""
    list_related_terms(
        query, field=field, limit=limit, min_occurrences=min_occurrences, as_json=as_json, data_directory=data_directory
    )


@app.command("senses")
def list_senses(
    query: QueryArgument,
    field: CategoryFieldOption,
    limit: LimitOption = 3,
    min_occurrences: MinOccurrencesOption = 2,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """Disambiguate a query: list its related terms in each category."""
    from trailrank.knowledge.schemas import ClassifyRequest

    request = build_request(ClassifyRequest, query=query, field=field, limit=limit, min_occurrences=min_occurrences)
    with _connect_knowledge_service(data_directory) as knowledge:
        response = knowledge.find_senses(request)
    scores = {f"{sense.category}: {', '.join(sense.terms)}": sense.relatedness for sense in response.senses}
    _print_response(response, _format_scores(scores), as_json)


@app.command("expand")
def expand_query(
    query: QueryArgument,
    strategy: Annotated[
        ExpansionStrategy, Option("--strategy", help="How the expansion terms are combined with the query.")
    ] = "simple",
    session_id: Annotated[
        str | None, Option("--session", help="The id of a session whose earlier searches steer the expansion.")
    ] = None,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """List the terms that `search --expand` adds to a query."""
    from trailrank.backend.services.schemas import ExpandRequest

    request = build_request(ExpandRequest, query=query, strategy=strategy, session_id=session_id)
    with _connect_knowledge_service(data_directory) as knowledge:
        response = knowledge.expand_query(request)
    _print_response(response, _format_scores(response.terms), as_json)


@app.command("recommend")
def recommend_documents(
    doc_id: Annotated[str | None, Argument(help="The id of the source document.")] = None,
    text: Annotated[str | None, Option("--text", help="A text to use instead of a source document.")] = None,
    topic: Annotated[
        str | None, Option("--topic", help="Use only the source's terms that are related to this query.")
    ] = None,
    limit: LimitOption = 10,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """List the documents most similar in content to a document or text."""
    from trailrank.knowledge.schemas import RecommendRequest

    request = build_request(RecommendRequest, doc_id=doc_id, text=text, topic=topic, limit=limit)
    with _connect_knowledge_service(data_directory) as knowledge:
        response = knowledge.recommend_documents(request)
    scores = {f"{document.title}  [{document.id}]": document.score for document in response.documents}
    _print_response(response, _format_scores(scores), as_json)


@app.command("traverse")
def traverse_graph(
    request_json: Annotated[
        str, Argument(metavar="request", help="A traversal request in JSON, or only its list of levels.")
    ],
    data_directory: DataOption = None,
) -> None:
    """Traverse the semantic knowledge graph, and print JSON."""
    from trailrank.knowledge.schemas import TraverseRequest

    try:
        parsed_json = json.loads(request_json)
    except ValueError as error:
        raise BadParameter(f"The request is not valid JSON: {error}.") from None
    fields = parsed_json if isinstance(parsed_json, dict) else {"levels": parsed_json}
    request = build_request(TraverseRequest, **fields)
    with _connect_knowledge_service(data_directory) as knowledge:
        response = knowledge.traverse_graph(request)
    print_json(response.model_dump())


@app.command("extract")
def extract_facts(
    text: Annotated[str | None, Option("--text", help="Print the facts in this text, and store nothing.")] = None,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """Extract facts from new and changed documents."""
    if text is not None:
        _print_text_facts(text, initialize_command(data=data_directory).spacy_model, as_json)
        return
    from trailrank.backend.jobs import fact_extraction

    settings = initialize_command_on_index(data=data_directory)
    with show_progress() as report_progress:
        counts = fact_extraction.extract_facts(settings, report_progress)
    print_stats(counts, as_json)


@app.command("facts")
def list_facts(
    term: Annotated[str, Argument(help="The term to look up.")],
    relation: Annotated[str | None, Option("--relation", help="List only the facts with this relation.")] = None,
    limit: LimitOption = 20,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """List the facts about a term, with their document counts."""
    from trailrank.backend.services.schemas import FactsRequest

    request = build_request(FactsRequest, term=term, relation=relation, limit=limit)
    with _connect_knowledge_service(data_directory) as knowledge:
        response = knowledge.find_facts(request)
    lines = []
    for fact in response.facts:
        support = "manual" if fact.by_hand else fact.documents
        lines.append(f"{support:>7}  {fact.subject} | {fact.relation} | {fact.object}")
    _print_response(response, lines, as_json)


@app.command("add")
def add_fact(
    subject: SubjectArgument, relation: RelationArgument, object_term: ObjectArgument, data_directory: DataOption = None
) -> None:
    """Add a fact manually."""
    from trailrank.backend.services.schemas import FactTriple

    fact = build_request(FactTriple, subject=subject, relation=relation, object=object_term)
    with _connect_knowledge_service(data_directory) as knowledge:
        knowledge.set_fact_override(fact, "added")


@app.command("remove")
def remove_fact(
    subject: SubjectArgument, relation: RelationArgument, object_term: ObjectArgument, data_directory: DataOption = None
) -> None:
    """Remove a fact.

    Later extractions do not restore it.
    """
    from trailrank.backend.services.schemas import FactTriple

    fact = build_request(FactTriple, subject=subject, relation=relation, object=object_term)
    with _connect_knowledge_service(data_directory) as knowledge:
        knowledge.set_fact_override(fact, "removed")


@contextmanager
def _connect_knowledge_service(data_directory: Path | None) -> Iterator[KnowledgeService]:
    from trailrank.backend.services.connection import connect_services

    with connect_services(initialize_command_on_index(data=data_directory)) as services:
        yield services.knowledge


def _print_text_facts(text: str, spacy_model: str, as_json: bool) -> None:
    from trailrank.knowledge.extraction.extractor import FactExtractor

    (extraction,) = FactExtractor(spacy_model).extract([Document(id="", title="", body=text)])
    triples = [statement.triple for statement in extraction.statements]
    if as_json:
        print_json(triples)
    else:
        print_lines(" | ".join(triple) for triple in triples)


def _format_scores(scores_by_label: Mapping[str, float]) -> list[str]:
    return [f"{score:7.3f}  {label}" for label, score in scores_by_label.items()]


def _print_response(response: BaseModel, lines: list[str], as_json: bool) -> None:
    """Print `response` as JSON, or else `lines`, which are its text form."""
    if as_json:
        print_json(response.model_dump())
    elif lines:
        print_lines(lines)
    else:
        print("No results.", file=sys.stderr)
