"""Searches, interactions and the other data that cannot be derived, as polars tables.

Column names are stored, both as node properties and as columns of an export file.
"""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import polars as pl
from polars import col

from trailrank.core.records import Event, Interaction, PartialSearch, Search
from trailrank.core.sessions import LoggedSearch
from trailrank.cypher.database import Schema
from trailrank.cypher.edge_types import LIST_SEPARATOR
from trailrank.cypher.graph_rules import build_visitor_id_expression

SEARCH_SCHEMA = {
    "id": pl.String,
    # True if a `Search` record set `time`. Otherwise `time` is that of the search's earliest event, or 0.
    "dated": pl.Boolean,
    "time": pl.Int64,
    "query": pl.String,
    "user": pl.String,
    "session": pl.String,
    "shown": pl.String,
    "variant": pl.String,
    "model_version": pl.String,
    # The last three columns come from `PartialSearch` records.
    "event_user": pl.String,
    "event_session": pl.String,
    "impressions": pl.String,
}
INTERACTION_SCHEMA = {
    "search_id": pl.String,
    "doc_id": pl.String,
    "type": pl.String,
    "time": pl.Int64,
    "position": pl.Int64,
}
INTERACTION_KEY = ["search_id", "doc_id", "type"]
TITLE_SCHEMA = {"id": pl.String, "title": pl.String}
ERASURE_SCHEMA = {"id": pl.String, "until": pl.Int64}
"""A tombstone: the hash of an erased user or search id, and the time up to which its searches are excluded."""
RETENTION_SCHEMA = {"watermark": pl.Int64, "erasure_keys": pl.String}
FACT_OVERRIDE_SCHEMA = {"fact": pl.String, "ruling": pl.String}
"""The id of a knowledge-graph fact, and whether it was manually "added" or "removed"."""
ROW_INDEX_SCHEMA = {"row": pl.UInt32}
"""The index, within its batch, of the input row that a record came from."""

LARGE_TABLE_ROWS = 500_000
"""A table with more rows is compacted and compressed to save memory."""

_POSITION_WIDTH = 7
"""An impression is stored as its position, zero-padded to this width so that it sorts as text, and its document id."""
_RECORD_NAMES = ("searches", "interactions", "titles", "erasures", "rules", "rulings")
"""The stored value of the `record` column for each field of `EventTables`, in field order."""


class EventTables(NamedTuple):
    """A batch of source data. A search may have several rows in `searches`, or occur only in `interactions`.

    The last four tables have rows only in an export.
    """

    searches: pl.DataFrame = pl.DataFrame(schema=SEARCH_SCHEMA | ROW_INDEX_SCHEMA)
    interactions: pl.DataFrame = pl.DataFrame(schema=INTERACTION_SCHEMA | ROW_INDEX_SCHEMA)
    titles: pl.DataFrame = pl.DataFrame(schema=TITLE_SCHEMA | ROW_INDEX_SCHEMA)
    erasures: pl.DataFrame = pl.DataFrame(schema=ERASURE_SCHEMA | ROW_INDEX_SCHEMA)
    retention: pl.DataFrame = pl.DataFrame(schema=RETENTION_SCHEMA | ROW_INDEX_SCHEMA)
    fact_overrides: pl.DataFrame = pl.DataFrame(schema=FACT_OVERRIDE_SCHEMA | ROW_INDEX_SCHEMA)

    @classmethod
    def from_events(cls, rows: Iterable[Sequence[Event]], first_row: int = 0) -> Self:
        """Build tables from the events of each input row. The `row` column counts from `first_row`."""
        search_rows = []
        interaction_rows = []
        previous_search = None
        for row_index, events in enumerate(rows, first_row):
            for event in events:
                if isinstance(event, Interaction):
                    interaction_rows.append((*event, row_index))
                elif isinstance(event, PartialSearch):
                    search_rows.append(_encode_partial_search(event, row_index))
                # A click log repeats the search on the row of each of its clicks.
                elif event != previous_search:
                    search_rows.append(_encode_search(event, row_index))
                    previous_search = event
        return cls(
            _build_table(search_rows, SEARCH_SCHEMA | ROW_INDEX_SCHEMA),
            _build_table(interaction_rows, INTERACTION_SCHEMA | ROW_INDEX_SCHEMA),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        # The empty instance supplies the schemas when there are no batches.
        tables_by_field = zip(cls(), *batches, strict=True)
        return cls._make(pl.concat(tables) for tables in tables_by_field)

    @property
    def row_count(self) -> int:
        return sum(len(table) for table in self)

    def to_flat_table(self) -> pl.DataFrame:
        """Combine the tables into one, whose `record` column names the table that each row belongs to."""
        labeled_tables = [
            table.select(pl.lit(record_name).alias("record"), pl.all())
            for record_name, table in zip(_RECORD_NAMES, self, strict=True)
        ]
        return pl.concat(labeled_tables, how="diagonal")

    @classmethod
    def from_flat_table(cls, flat_table: pl.DataFrame) -> Self:
        return cls._make(
            flat_table.filter(record=record_name).select(empty_table.columns)
            for record_name, empty_table in zip(_RECORD_NAMES, cls(), strict=True)
        )

    def to_bytes(self) -> bytes:
        return self.to_flat_table().write_ipc_stream(None, compression="lz4").getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_flat_table(pl.read_ipc_stream(io.BytesIO(data)))


class CompressedEventTables:
    """Event tables that wait to be written.

    A transaction may be retried, so its input stays in memory until it commits. Large tables are held compressed.
    """

    def __init__(self, tables: EventTables) -> None:
        self.row_count = tables.row_count
        self.is_from_export = tables.row_count > len(tables.searches) + len(tables.interactions)
        self._tables = [_compress_if_large(table) for table in tables]

    def decompress(self) -> EventTables:
        return EventTables._make(_decompress_table(table) for table in self._tables)


def compact_table(table: pl.DataFrame) -> pl.DataFrame:
    """Replace each constant string column of a large `table` with a literal, which takes no memory per row.

    Most logs leave most columns empty.
    """
    if len(table) <= LARGE_TABLE_ROWS:
        return table
    string_columns = [column for column in table.iter_columns() if column.dtype == pl.String]
    constant_columns = [column for column in string_columns if (column == column.first()).all()]
    return table.with_columns(pl.lit(column.first()).alias(column.name) for column in constant_columns)


def select_complete_searches(searches: pl.DataFrame) -> pl.DataFrame:
    """Return the rows that have both `query` and `time`, with a `visitor` column added.

    `event_user` overrides `user`. `event_session` is used only where `session` is empty.
    """
    user = _select_non_empty("event_user", fallback_column="user")
    session = _select_non_empty("session", fallback_column="event_session")
    visitor = build_visitor_id_expression(col("id"), user, session)
    return searches.filter(col("time") > 0, col("query") != "").with_columns(
        user=user, session=session, visitor=visitor
    )


def decode_logged_searches(stored_tables: EventTables) -> list[LoggedSearch]:
    """Decode the complete searches of tables that were read from the graph, in order of time and id."""
    interactions_by_search_id: dict[str, list[Interaction]] = defaultdict(list)
    for interaction in map(Interaction._make, stored_tables.interactions.select(*INTERACTION_SCHEMA).iter_rows()):
        interactions_by_search_id[interaction.search_id].append(interaction)

    table = select_complete_searches(stored_tables.searches).sort("time", "id")
    searches = map(
        Search,
        table["id"].to_list(),
        table["time"].to_list(),
        table["query"].to_list(),
        table["user"].to_list(),
        table["session"].to_list(),
        map(_decode_shown, table["shown"].to_list(), table["impressions"].to_list(), strict=True),
        table["variant"].to_list(),
        table["model_version"].to_list(),
        strict=True,
    )
    return [
        LoggedSearch(search, tuple(interactions_by_search_id.get(search.id, ())), session_id)
        for search, session_id in zip(searches, table["session_id"].to_list(), strict=True)
    ]


def _encode_search(search: Search, row_index: int) -> tuple[object, ...]:
    """Return the values of `search` in the column order of `SEARCH_SCHEMA`, followed by `row_index`."""
    return (
        search.id,
        True,  # dated
        search.time,
        search.query,
        search.user,
        search.session,
        LIST_SEPARATOR.join(search.shown),
        search.variant,
        search.model_version,
        "",  # event_user
        "",  # event_session
        "",  # impressions
        row_index,
    )


def _encode_partial_search(partial_search: PartialSearch, row_index: int) -> tuple[object, ...]:
    """Return the values of `partial_search` in the column order of `SEARCH_SCHEMA`, followed by `row_index`."""
    impressions = {f"{position:0{_POSITION_WIDTH}}{doc_id}" for position, doc_id in partial_search.impressions}
    return (
        partial_search.search_id,
        False,  # dated
        partial_search.time,
        partial_search.query,
        partial_search.client,  # user
        "",  # session
        "",  # shown
        "",  # variant
        "",  # model_version
        partial_search.user,  # event_user
        partial_search.session,  # event_session
        LIST_SEPARATOR.join(sorted(impressions)),
        row_index,
    )


def _decode_shown(shown: str, impressions: str) -> tuple[str, ...]:
    """Return the ids of the displayed documents, from `shown` or, if that is empty, from `impressions`."""
    if shown:
        return tuple(shown.split(LIST_SEPARATOR))
    if impressions:
        doc_ids = (impression[_POSITION_WIDTH:] for impression in impressions.split(LIST_SEPARATOR))
        return tuple(dict.fromkeys(doc_ids))
    return ()


def _select_non_empty(column: str, fallback_column: str) -> pl.Expr:
    return pl.when(col(column) != "").then(column).otherwise(fallback_column)


def _build_table(rows: Sequence[Sequence[object]], schema: Schema) -> pl.DataFrame:
    if not rows:
        return pl.DataFrame(schema=schema)
    columns = list(zip(*rows, strict=True))
    return pl.DataFrame(columns, schema, orient="col")


def _compress_if_large(table: pl.DataFrame) -> pl.DataFrame | io.BytesIO:
    if len(table) <= LARGE_TABLE_ROWS:
        return table
    return table.write_ipc(None, compression="lz4")


def _decompress_table(table: pl.DataFrame | io.BytesIO) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame):
        return table
    return compact_table(pl.read_ipc(table.getvalue()))
