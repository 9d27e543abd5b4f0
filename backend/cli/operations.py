"""The commands that maintain and inspect a deployment: `nightly`, `doctor` and `stats`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from trailrank.backend.cli.log_options import (
    DateOrderOption,
    FormatOption,
    MapOption,
    configure_polars_allocator,
    parse_log_column_mapping,
)
from trailrank.backend.cli.options import (
    DEFAULT_MODELS,
    BudgetOption,
    DataOption,
    JsonOption,
    ModelsOption,
    initialize_command,
    initialize_command_on_stores,
    parse_duration_seconds,
    parse_models_option,
)
from trailrank.backend.cli.output import print_json, print_lines, print_stats
from trailrank.core.errors import InputError
from trailrank.ingest.options import ReadOptions


def run_nightly_job(
    log_directory: Annotated[
        Path, Argument(metavar="DIR", exists=True, file_okay=False, help="The directory that receives the log files.")
    ],
    budget: BudgetOption = "30m",
    models: ModelsOption = DEFAULT_MODELS,
    log_format: FormatOption = None,
    column_pairs: MapOption = None,
    date_order: DateOrderOption = None,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """Ingest new logs, apply retention, and retrain.

    The new bundle becomes active if its MRR@10 is no worse than the active bundle's.
    """
    configure_polars_allocator()
    from trailrank.backend.jobs.nightly import run_nightly

    settings = initialize_command(data=data_directory)
    read_options = ReadOptions(
        format=log_format,
        timezone=settings.timezone,
        date_order=date_order,
        column_mapping=parse_log_column_mapping(column_pairs),
    )
    budget_seconds = parse_duration_seconds(budget)
    report = run_nightly(settings, log_directory, read_options, budget_seconds, parse_models_option(models))
    print(report.model_dump_json() if as_json else report.format_table())
    if report.problems:
        raise InputError(" ".join(report.problems))


def check_deployment(as_json: JsonOption = False, data_directory: DataOption = None) -> None:
    """Check the stores, models and settings, and report what to fix.

    The exit status is 1 if any check finds a problem.
    """
    from trailrank.backend.jobs.doctor import run_checks

    results = list(run_checks(initialize_command(data=data_directory)))
    if as_json:
        print_json([result._asdict() for result in results])
    else:
        print_lines(f"{result.status:8}{result.part:11}{result.message}" for result in results)
    if any(result.status == "problem" for result in results):
        raise Exit(1)


def show_stats(as_json: JsonOption = False, data_directory: DataOption = None) -> None:
    """Show counts of the stored data, and how recent it is."""
    from trailrank.backend.services.connection import connect_services

    with connect_services(initialize_command_on_stores(data=data_directory)) as services:
        stats = services.stats.get_stats()
    if as_json:
        print_json(stats.model_dump())
    else:
        # Each experiment variant gets a line of its own.
        print_stats(stats.model_dump(exclude={"variants"}) | stats.variants, as_json=False)
