"""Times the `trailrank ingest` command against the bare store, which writes the same nodes and edges precomputed.

usage: python benchmarks/ingest.py LOG [--times N] [--then M]

LOG is a click log in CSV with ISO timestamps. The first load takes N copies of it, each with different users and with a
fifth of its queries changed. With --then, the first M rows of one more copy are then loaded into that graph. The graph
is embedded, unless TRAILRANK_GRAPH_URL names an empty Neo4j database, which this script fills.
"""

import argparse
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import polars as pl
from polars import col
from timing import Measurement, measure_command

from trailrank.backend.jobs.ingest import iter_batch_sizes
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.stores import open_graph
from trailrank.core.settings import Settings
from trailrank.cypher.database import Schema
from trailrank.cypher.graph_store import GraphStore
from trailrank.cypher.query_runner import QueryRunner
from trailrank.ingest.batching import BatchReader
from trailrank.ingest.formats.detection import read_log
from trailrank.ingest.options import ReadOptions
from trailrank.ingest.readers.rows import SourceFile

SEARCH_KEY_COLUMNS = ("timestamp", "user_id", "query")
CHANGED_QUERY_DIVISOR = 5
"""One in this many distinct queries is changed in each copy of the log."""


class RecordedWrite(NamedTuple):
    """The arguments of a call of `QueryRunner.run_batch` that modifies the graph."""

    placeholders: Mapping[str, str]
    query_name: str
    rows: pl.DataFrame


class WriteTimer:
    """Runs transactions on `graph`, and accumulates in `seconds` the time of their writes alone."""

    def __init__(self, graph: GraphStore) -> None:
        self.seconds = 0.0
        self._reader = graph.reader
        self._run_real_transaction = graph.run_transaction

    def run_transaction[T](self, transaction: Callable[[QueryRunner], T], event_count: int = 0) -> T:
        """Replace `GraphStore.run_transaction`: compute the writes of `transaction` first, and then time them."""
        result, writes = self._record_writes(transaction)

        def apply_writes(runner: QueryRunner) -> None:
            for write in writes:
                runner.bind_placeholders(**write.placeholders).run_batch(write.query_name, write.rows)

        start_time = time.perf_counter()
        self._run_real_transaction(apply_writes, event_count)
        self.seconds += time.perf_counter() - start_time
        return result

    def _record_writes[T](self, transaction: Callable[[QueryRunner], T]) -> tuple[T, list[RecordedWrite]]:
        """Run the reads of `transaction`, and return its result with the writes that it would have made."""
        writes: list[RecordedWrite] = []
        run_real_batch = QueryRunner.run_batch

        def run_or_record_batch(
            runner: QueryRunner, query_name: str, rows: pl.DataFrame, result_schema: Schema | None = None
        ) -> pl.DataFrame:
            # Only a read has a result.
            if result_schema:
                return run_real_batch(runner, query_name, rows, result_schema)
            writes.append(RecordedWrite(runner._placeholders, query_name, rows))
            return pl.DataFrame()

        with patch.object(QueryRunner, "run_batch", run_or_record_batch):
            return transaction(self._reader), writes


def time_bare_store(log_file: Path, settings: Settings) -> float:
    """Load `log_file`, and return the seconds that the graph database spent on the writes."""
    with open_local_services(settings) as services:
        # The entire file is parsed first, so that parsing does not compete with the store.
        reader = BatchReader(on_rejected=print, on_progress=lambda _: None)
        rows = read_log(SourceFile(log_file), ReadOptions())
        batches = list(reader.read_log_batches([rows], iter_batch_sizes(services)))

        timer = WriteTimer(services.graph)
        with patch.object(services.graph, "run_transaction", timer.run_transaction):
            for batch in batches:
                services.events.store_batch(batch.tables)
    return timer.seconds


def create_log_copy(log: pl.DataFrame, copy_index: int) -> pl.DataFrame:
    """Return `log` with user ids that no other copy has. Except in copy 0, a fifth of the queries are unique too."""
    log = log.with_columns(col("user_id") + f"-{copy_index}")
    if copy_index == 0:
        return log
    is_changed = col("query").hash(seed=copy_index) % CHANGED_QUERY_DIVISOR == 0
    return log.with_columns(query=pl.when(is_changed).then(col("query") + f" v{copy_index}").otherwise(col("query")))


def count_events(log: pl.DataFrame) -> int:
    search_count = log.n_unique(SEARCH_KEY_COLUMNS)
    click_count = log.drop_nulls("doc_id").n_unique([*SEARCH_KEY_COLUMNS, "doc_id"])
    return search_count + click_count


def create_documents(settings: Settings, log: pl.DataFrame) -> None:
    """Add the documents of `log` to an empty graph, as `trailrank index` would. Each has its id as its title."""
    with closing(open_graph(settings)) as graph:
        search_count = graph.read_stats().get("searches")
        if search_count:
            raise SystemExit(f"The graph has {search_count} searches; set TRAILRANK_GRAPH_URL to an empty database.")
        graph.set_titles({doc_id: doc_id for doc_id in log["doc_id"].drop_nulls()})


def print_result(label: str, event_count: int, measurement: Measurement, bare_store_seconds: float | None) -> None:
    seconds = measurement.seconds
    line = (
        f"{label}: {event_count:,} events in {seconds:.1f} s, {event_count / seconds:,.0f} a second,"
        f" {measurement.peak_gigabytes:.2f} GB"
    )
    if bare_store_seconds:
        line += (
            f"; the bare store {event_count / bare_store_seconds:,.0f} a second,"
            f" {seconds / bare_store_seconds:.1f} times trailrank's"
        )
    print(line, flush=True)


def run_benchmark(log: pl.DataFrame, copy_count: int, incremental_row_count: int, temp_directory: Path) -> None:
    log_file = temp_directory / "log.csv"
    settings = Settings(data=temp_directory / "trailrank")
    create_documents(settings, log)

    first_log = pl.concat(create_log_copy(log, copy_index) for copy_index in range(copy_count)).sort("timestamp")
    first_log.write_csv(log_file)
    measurement = measure_command("ingest", log_file, "--data", settings.data)
    bare_store_seconds = None
    # The baseline of the first load needs a second empty graph, which only the embedded store can provide.
    if not settings.graph_url:
        baseline_settings = Settings(data=temp_directory / "baseline")
        create_documents(baseline_settings, log)
        bare_store_seconds = time_bare_store(log_file, baseline_settings)
    print_result("First load", count_events(first_log), measurement, bare_store_seconds)

    if incremental_row_count:
        # Both sides load into the same graph, so each gets a different copy of these rows.
        incremental_log = log.head(incremental_row_count)
        create_log_copy(incremental_log, copy_count).write_csv(log_file)
        measurement = measure_command("ingest", log_file, "--data", settings.data)
        create_log_copy(incremental_log, copy_count + 1).write_csv(log_file)
        label = f"Into {first_log.n_unique(SEARCH_KEY_COLUMNS):,} searches"
        print_result(label, count_events(incremental_log), measurement, time_bare_store(log_file, settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--then", type=int, default=0)
    arguments = parser.parse_args()
    log = pl.read_csv(arguments.log, infer_schema=False)
    with TemporaryDirectory() as temp_directory:
        run_benchmark(log, arguments.times, arguments.then, Path(temp_directory))


if __name__ == "__main__":
    main()
