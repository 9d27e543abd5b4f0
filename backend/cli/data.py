"""The commands that import, erase and export data: `index`, `ingest`, `forget` and `export`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from trailrank.backend.cli.log_options import (
    DateOrderOption,
    FormatOption,
    MapOption,
    configure_polars_allocator,
    parse_column_mapping,
    parse_log_column_mapping,
)
from trailrank.backend.cli.options import (
    DataOption,
    JsonOption,
    initialize_command,
    initialize_command_on_stores,
    parse_time_option,
)
from trailrank.backend.cli.output import print_stats
from trailrank.core.errors import InputError
from trailrank.core.validation import parse_id
from trailrank.ingest.options import ReadOptions

INPUT_FILES = Argument(exists=True, dir_okay=False, help="Files in CSV, TSV, JSON Lines, Parquet or Excel format.")


def index_documents(
    files: Annotated[list[Path], INPUT_FILES],
    column_pairs: MapOption = None,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """Add or replace documents in the index.

    Each row has an id, a title, an optional body, and any other columns to filter on.
    """
    from trailrank.backend.jobs.ingest import index_rows
    from trailrank.ingest.formats.catalog import COLUMNS, read_catalog
    from trailrank.ingest.readers.rows import SourceFile

    column_mapping = parse_column_mapping(column_pairs, COLUMNS.field_names)
    settings = initialize_command(data=data_directory)
    catalogs = [read_catalog(SourceFile(path), column_mapping) for path in files]
    counts = index_rows(settings, *catalogs)
    print_stats(counts.summary, as_json)
    counts.raise_on_failure()


def ingest_logs(
    files: Annotated[list[Path] | None, INPUT_FILES] = None,
    log_format: FormatOption = None,
    column_pairs: MapOption = None,
    date_order: DateOrderOption = None,
    ubi_url: Annotated[
        str | None, Option("--ubi-url", metavar="URL", help="Read the UBI query and event indexes on this server.")
    ] = None,
    start_time: Annotated[
        str | None,
        Option(
            "--start",
            metavar="TIME",
            help="The start time of a file that has no timestamps, or the earliest time to read from the UBI indexes.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Validate the logs and print statistics, without writing anything.")
    ] = False,
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """Load search logs into the session graph.

    A plain click log has the columns timestamp, user_id, query and doc_id.
    """
    if not files and not ubi_url:
        raise BadParameter("Pass at least one file, or --ubi-url.")
    configure_polars_allocator()
    from trailrank.backend.jobs.dry_run import preview_ingest
    from trailrank.backend.jobs.ingest import ingest_rows
    from trailrank.ingest.formats.detection import read_log
    from trailrank.ingest.formats.ubi import read_ubi_indexes
    from trailrank.ingest.readers.rows import SourceFile

    settings = initialize_command(data=data_directory)
    read_options = ReadOptions(
        format=log_format,
        timezone=settings.timezone,
        date_order=date_order,
        column_mapping=parse_log_column_mapping(column_pairs),
        start_ms=parse_time_option(start_time, settings),
    )
    logs = [read_log(SourceFile(path), read_options) for path in files or ()]
    if ubi_url:
        logs.append(read_ubi_indexes(ubi_url, read_options))

    if dry_run:
        counts, log_stats = preview_ingest(settings, *logs)
        print_stats({**counts.summary, **log_stats}, as_json)
    else:
        counts = ingest_rows(settings, *logs)
        print_stats(counts.summary, as_json)
    counts.raise_on_failure()


def erase_user(
    user_id: Annotated[str, Argument(metavar="user", help="The id of the user to erase.")],
    as_json: JsonOption = False,
    data_directory: DataOption = None,
) -> None:
    """Erase a user's searches and clicks.

    Ingesting old logs again does not restore them.
    """
    from trailrank.backend.services.connection import connect_services

    try:
        user_id = parse_id(user_id, "USER")
    except InputError as error:
        raise BadParameter(str(error)) from None
    with connect_services(initialize_command_on_stores(data=data_directory)) as services:
        response = services.erasure.erase_user(user_id)
    print_stats(response.model_dump(), as_json)


def export_graph(
    output_file: Annotated[
        Path, Argument(metavar="file", dir_okay=False, help="The output file. Its name must end in .parquet.")
    ],
    data_directory: DataOption = None,
) -> None:
    """Export the graph to a Parquet file that `ingest` can restore."""
    from trailrank.backend.services.connection import connect_services
    from trailrank.ingest.formats.export import is_export, write_export
    from trailrank.ingest.readers.tabular import PARQUET_SUFFIXES

    if output_file.suffix.lower() not in PARQUET_SUFFIXES:
        raise BadParameter(f"The name of the output file {output_file} must end in .parquet.")
    if output_file.exists() and not is_export(output_file):
        raise InputError(f"{output_file} exists and is not an earlier export; use another file name.")
    with connect_services(initialize_command_on_stores(data=data_directory)) as services:
        write_export(services.events.export_tables(), output_file)
    print(f"Exported the graph to {output_file}.", file=sys.stderr)
