"""Measures the time and the peak memory of every command and route, on both kinds of stores and at several scales.

usage: make benchmark ARGS="DIRECTORY [--stores embedded servers] [--scales 1 10] [--only PATTERN]"

DIRECTORY receives the synthetic datasets, their stores and the results. Neo4j and OpenSearch are started as in the
tests. `--only` runs the rows whose names match PATTERN, on the data that an earlier run left in the stores.

All scales are served at the same time and their requests are interleaved, so that a route's times are comparable across
scales. Both kinds of stores share a dataset's embeddings, so only the first `train` on it includes encoding them.
"""

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import Any, NamedTuple, get_args

import httpx
from commands import CommandLines, list_commands_after_serving, list_commands_before_serving
from deployments import Deployment, StoreKind, open_deployment, run_server
from routes import RouteCase, TimedResponse, list_route_cases
from timing import Measurement, measure_command, read_and_reset_peak_gigabytes
from typer.main import get_command

from trailrank.backend.cli.main import app

MAX_SECONDS_PER_ROUTE_CASE = 10
"""For each deployment. A slow case stops after this time, before it reaches its maximum number of requests."""
REQUEST_TIMEOUT_SECONDS = 600

type Results = dict[str, dict[str, Measurement]]
"""The measurements by deployment name and row name."""


class ResultRow(NamedTuple):
    deployment: Deployment
    name: str
    measurement: Measurement


def measure_interfaces(deployments: Sequence[Deployment], name_pattern: str) -> Iterator[ResultRow]:
    """Run the commands and requests whose row names match the regular expression `name_pattern`."""
    yield from measure_commands(list_commands_before_serving, deployments, name_pattern)
    yield from measure_model_server(deployments, name_pattern)
    yield from measure_routes(deployments, name_pattern)
    yield from measure_commands(list_commands_after_serving, deployments, name_pattern)


def measure_commands(
    list_commands: Callable[[Deployment], CommandLines], deployments: Sequence[Deployment], name_pattern: str
) -> Iterator[ResultRow]:
    for deployment in deployments:
        for name, arguments in list_commands(deployment).items():
            if re.search(name_pattern, name):
                with chdir(deployment.working_directory):
                    measurement = measure_command(*arguments, environment=deployment.environment)
                yield ResultRow(deployment, name, measurement)


def measure_model_server(deployments: Sequence[Deployment], name_pattern: str) -> Iterator[ResultRow]:
    name = "model-server, until ready"
    if not re.search(name_pattern, name):
        return
    for deployment in deployments:
        with run_server(deployment, "model-server") as server:
            yield ResultRow(deployment, name, server.startup)


def measure_routes(deployments: Sequence[Deployment], name_pattern: str) -> Iterator[ResultRow]:
    with ExitStack() as stack:
        clients: list[httpx.Client] = []
        cases_per_deployment: list[list[RouteCase]] = []
        for deployment in deployments:
            client = stack.enter_context(httpx.Client(timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False))
            clients.append(client)
            cases_per_deployment.append(list_route_cases(deployment.dataset, client))
        # Each group holds the same case for every deployment.
        case_groups = zip(*cases_per_deployment, strict=True)
        selected_groups = [cases for cases in case_groups if re.search(name_pattern, cases[0].name)]
        if not selected_groups and not re.search(name_pattern, "serve"):
            return

        server_pids: list[int] = []
        for deployment, client in zip(deployments, clients, strict=True):
            server = stack.enter_context(run_server(deployment, "serve"))
            client.base_url = server.url
            server_pids.append(server.pid)
            yield ResultRow(deployment, "serve, until ready", server.startup)
        check_route_coverage(clients[0], cases_per_deployment[0])

        for cases in selected_groups:
            responses_per_deployment = send_interleaved_requests(cases, clients)
            for deployment, pid, responses in zip(deployments, server_pids, responses_per_deployment, strict=True):
                yield ResultRow(deployment, cases[0].name, summarize_responses(responses, pid))


def check_route_coverage(client: httpx.Client, cases: Sequence[RouteCase]) -> None:
    """Exit if the server's OpenAPI schema has a route that none of `cases` requests."""
    methods_by_path = client.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in methods_by_path.items() for method in methods}
    untimed_routes = routes - {case.route for case in cases}
    if untimed_routes:
        raise SystemExit(f"These routes are not timed: {', '.join(sorted(untimed_routes))}; add them to routes.py.")


def send_interleaved_requests(cases: Sequence[RouteCase], clients: Sequence[httpx.Client]) -> list[list[TimedResponse]]:
    """Send each of `cases` through the client at the same index, in rounds, and return the responses of each."""
    responses_per_client: list[list[TimedResponse]] = [[] for _ in clients]
    deadline = time.perf_counter() + MAX_SECONDS_PER_ROUTE_CASE * len(clients)
    for _ in range(cases[0].max_request_count):
        for case, client, responses in zip(cases, clients, responses_per_client, strict=True):
            responses.append(case.time_request(client))
        if time.perf_counter() >= deadline:
            break
    return responses_per_client


def summarize_responses(responses: Sequence[TimedResponse], server_pid: int) -> Measurement:
    """Return the median time of `responses`, and the server's peak memory since its previous measurement."""
    durations = [response.seconds for response in responses]
    degraded_count = sum(1 for response in responses if response.is_degraded)
    note = f"slowest of {len(durations)}: {format_duration(max(durations))}; {degraded_count} degraded"
    return Measurement(statistics.median(durations), read_and_reset_peak_gigabytes(server_pid), note)


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f} s"
    return f"{seconds:.0f} s"


def format_cell(measurement: Measurement | None) -> str:
    if measurement is None:
        return ""
    return f"{format_duration(measurement.seconds)}, {measurement.peak_gigabytes:.1f} GB"


def format_markdown_table(results: Results) -> str:
    """Return a table with one column for each deployment."""
    header = ["", *results]
    rows = [header, ["---"] * len(header)]
    for name in list_row_names(results):
        measurement_cells = [format_cell(column.get(name)) for column in results.values()]
        rows.append([name, *measurement_cells])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def print_row(row: ResultRow) -> None:
    measurement = row.measurement
    duration = format_duration(measurement.seconds)
    memory = f"{measurement.peak_gigabytes:6.2f} GB"
    print(f"{row.deployment.name:20} {row.name:62}{duration:>8}{memory}  {measurement.note}")


def list_row_names(results: Results) -> list[str]:
    """Return the distinct row names, in the order of their first measurement."""
    return list(dict.fromkeys(name for column in results.values() for name in column))


def iter_command_names(command: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the full name of every command in the tree `command`, such as "models list"."""
    subcommands = getattr(command, "commands", {})
    if not subcommands:
        yield " ".join(path)
    for name, subcommand in subcommands.items():
        yield from iter_command_names(subcommand, (*path, name))


def list_untimed_commands(results: Results) -> list[str]:
    timed_commands = {name.partition(",")[0] for name in list_row_names(results)}
    return sorted(set(iter_command_names(get_command(app))) - timed_commands)


def load_results(results_file: Path) -> Results:
    """Return the results of earlier runs, if there are any."""
    results: Results = {}
    if results_file.exists():
        for deployment_name, column in json.loads(results_file.read_text()).items():
            results[deployment_name] = {name: Measurement(*fields) for name, fields in column.items()}
    return results


def run_benchmark(
    output_directory: Path, store_kinds: Sequence[StoreKind], scales: Sequence[float], name_pattern: str
) -> None:
    results_file = output_directory / "figures.json"
    results = load_results(results_file)
    for store_kind in store_kinds:
        with ExitStack() as stack:
            deployments = [
                stack.enter_context(open_deployment(output_directory, store_kind, scale, exist_ok=bool(name_pattern)))
                for scale in scales
            ]
            for row in measure_interfaces(deployments, name_pattern):
                print_row(row)
                results.setdefault(row.deployment.name, {})[row.name] = row.measurement
                # A full run takes hours, so every row is saved at once.
                results_file.write_text(json.dumps(results))
    (output_directory / "figures.md").write_text(format_markdown_table(results))
    print("Not timed:", ", ".join(list_untimed_commands(results)))


def main() -> None:
    store_kinds = get_args(StoreKind)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--stores", nargs="+", choices=store_kinds, default=store_kinds)
    parser.add_argument("--scales", nargs="+", type=float, default=[1, 10])
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    run_benchmark(arguments.directory.resolve(), arguments.stores, arguments.scales, arguments.only)


if __name__ == "__main__":
    main()
