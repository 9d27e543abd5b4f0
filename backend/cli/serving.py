"""The commands that run searches: `demo`, `search`, `serve` and `model-server`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from trailrank.backend.cli.options import (
    DataOption,
    JsonOption,
    build_request,
    initialize_command,
    initialize_command_on_index,
)
from trailrank.backend.cli.output import print_json, print_lines
from trailrank.models.specs import list_served_rankers

if TYPE_CHECKING:
    from trailrank.backend.search.schemas import SearchResponse

    ServedRanker = str
else:
    # Typer takes an option's choices from its `Literal` type, which a type checker cannot evaluate from a call.
    ServedRanker = Literal[list_served_rankers()]

EXPLANATION_INDENT = " " * 14

HostOption = Annotated[
    str, Option("--host", help="The address to listen on. Any address other than loopback requires API keys.")
]
PortOption = Annotated[int, Option("--port", min=0, max=65535, help="The TCP port to listen on.")]


def run_demo(
    serve: Annotated[bool, Option("--serve/--no-serve", help="Serve the demo's API and console afterward.")] = True,
    port: PortOption = 8000,
) -> None:
    """Train on simulated logs, and rank one query in two sessions."""
    from trailrank.backend.demo import runner

    runner.run_demo(initialize_command(), port if serve else None)


def run_search(
    query: Annotated[str, Argument(metavar="text", help="The query.")],
    user_id: Annotated[str | None, Option("--user", help="The id of the user whose history is used.")] = None,
    session_id: Annotated[str | None, Option("--session", help="The id of the session to continue.")] = None,
    ranker: Annotated[ServedRanker, Option("--ranker", help="The ranker that orders the hits.")] = "auto",
    size: Annotated[int, Option("--size", help="The number of hits to return.")] = 10,
    expand: Annotated[
        bool | None,
        Option("--expand/--no-expand", help="Expand the query with related terms. The default is the expand setting."),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show each hit's score contributions and candidate sources.")
    ] = False,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """Run one search.

    It is stored in the graph like a search through the API.
    """
    from trailrank.backend.search.schemas import SearchRequest
    from trailrank.backend.services.connection import connect_services

    request = build_request(
        SearchRequest,
        query=query,
        user_id=user_id,
        session_id=session_id,
        ranker=ranker,
        size=size,
        expand=expand,
        explain=explain,
    )
    with connect_services(initialize_command_on_index(data=data_directory)) as services:
        response = services.ranking.search(request)
    if as_json:
        print_json(response.model_dump())
        return
    print_lines(_format_search_response(response))
    if not response.hits:
        print("No results.", file=sys.stderr)
    if response.degraded:
        print(f"Skipped stages: {', '.join(response.degraded)}.", file=sys.stderr)


def run_api_server(host: HostOption = "127.0.0.1", port: PortOption = 8000, data_directory: DataOption = None) -> None:
    """Serve the REST API and the web console."""
    from trailrank.backend.api.app import serve_api

    serve_api(initialize_command(data=data_directory), host, port)


def run_model_server(
    host: HostOption = "127.0.0.1", port: PortOption = 8001, data_directory: DataOption = None
) -> None:
    """Serve model inference to API servers.

    Set TRAILRANK_MODEL_URL to this server's URL on each of them.
    """
    from trailrank.backend.api.model_server import serve_models

    serve_models(initialize_command(data=data_directory), host, port)


def _format_search_response(response: SearchResponse) -> list[str]:
    lines = []
    for rank, hit in enumerate(response.hits, start=1):
        lines.append(f"{rank:3}  {hit.score:7.3f}  {hit.title}  [{hit.id}]")
        if hit.explain:
            contributions = ", ".join(f"{model} {score:+.2f}" for model, score in hit.explain.contributions.items())
            sources = ", ".join(hit.explain.sources)
            lines.append(
                f"{EXPLANATION_INDENT}{contributions}; first stage {hit.explain.first_stage_rank}; from {sources}"
            )
    if response.explain and response.explain.added_terms:
        lines.append(f"Expansion terms: {', '.join(response.explain.added_terms)}")
    return lines
