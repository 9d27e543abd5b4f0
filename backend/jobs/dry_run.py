"""The `ingest --dry-run` job, which reports what a load would change and how plausible the log's clicks are."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from polars import col

from trailrank.backend.jobs.ingest import iter_batch_sizes, log_skipped_rows, open_batch_reader
from trailrank.backend.services.connection import connect_services
from trailrank.backend.services.protocol import Services
from trailrank.backend.stores import has_graph, has_index
from trailrank.core.settings import Settings
from trailrank.cypher.event_tables import INTERACTION_KEY, EventTables
from trailrank.ingest.batching import IngestCounts, LogRow

MAX_REPORTED_POSITION = 20
"""Clicks at higher positions are reported as one group."""


def preview_ingest(settings: Settings, *files: Iterable[LogRow]) -> tuple[IngestCounts, dict[str, object]]:
    """Return the row counts that loading `files` would give, and statistics of their rows. Nothing is written."""
    click_stats = _ClickStats()
    # The documents of the log that are in the index, or that an earlier batch would have added to it.
    indexed_ids: set[str] = set()
    with _connect_for_preview(settings) as services, open_batch_reader() as reader:
        for batch in reader.read_log_batches(files, iter_batch_sizes(services)):
            tables = batch.tables.decompress()
            preview = services.events.preview_batch(tables)
            click_stats.add_batch(tables, preview.orphan_search_ids)

            clicked_ids = tables.interactions["doc_id"].unique().to_list()
            indexed_ids |= services.catalog.find_indexed_ids([*clicked_ids, *batch.document_row_ids])
            new_document_count = len(set(batch.document_row_ids) - indexed_ids)
            indexed_ids.update(document.id for document in batch.documents)
            reader.counts.add_batch(batch.row_count, preview.changed_count + new_document_count, preview.excluded_count)
    log_skipped_rows(reader.counts)
    rejected_by_reason = dict(reader.counts.rejected_by_reason.most_common())
    return reader.counts, {"rejected_by_reason": rejected_by_reason, **click_stats.build_summary(indexed_ids)}


@contextmanager
def _connect_for_preview(settings: Settings) -> Iterator[Services]:
    """Connect to the stores. Connecting creates missing embedded stores, so temporary ones are used instead."""
    if has_graph(settings) and has_index(settings):
        with connect_services(settings) as services:
            yield services
        return
    with TemporaryDirectory() as temp_directory:
        temp_settings = settings.model_copy(update={"data": Path(temp_directory)})
        with connect_services(temp_settings) as services:
            yield services


class _ClickStats:
    """Accumulates statistics of a log's clicks over its batches."""

    def __init__(self) -> None:
        self._clicked_ids: set[str] = set()
        self._clicks_by_position: Counter[int] = Counter()
        # Search ids are stored as hashes, which are small enough to keep for an entire log.
        self._search_hashes = pl.Series(dtype=pl.UInt64)
        self._orphan_hashes = pl.Series(dtype=pl.UInt64)

    def add_batch(self, tables: EventTables, orphan_search_ids: Sequence[str]) -> None:
        """Add `tables`. `orphan_search_ids` are the searches that have interactions there but no known query."""
        interactions = tables.interactions.unique(INTERACTION_KEY, keep="first")
        self._clicked_ids.update(interactions["doc_id"].unique())
        positions = interactions.filter(type="click")["position"]
        self._clicks_by_position.update(positions.clip(upper_bound=MAX_REPORTED_POSITION + 1))
        self._search_hashes.append(tables.searches.filter(col("query") != "")["id"].hash())
        orphan_interactions = interactions.filter(col("search_id").is_in(orphan_search_ids))
        self._orphan_hashes.append(orphan_interactions["search_id"].hash())

    def build_summary(self, indexed_ids: set[str]) -> dict[str, object]:
        # An interaction is not an orphan if its search is in another batch of the log.
        is_orphan = ~self._orphan_hashes.is_in(self._search_hashes.implode())
        indexed_fraction = None
        if self._clicked_ids:
            indexed_fraction = round(len(self._clicked_ids & indexed_ids) / len(self._clicked_ids), 4)
        return {
            "orphan_clicks": int(is_orphan.sum()),
            "clicked_ids": len(self._clicked_ids),
            "share_in_index": indexed_fraction,
            "clicks_by_position": {
                _format_position(position): count for position, count in sorted(self._clicks_by_position.items())
            },
        }


def _format_position(position: int) -> str:
    if position == 0:
        return "unknown"
    if position > MAX_REPORTED_POSITION:
        return f"over {MAX_REPORTED_POSITION}"
    return str(position)
