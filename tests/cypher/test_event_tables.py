import polars as pl

from trailrank.core.records import Interaction, Search
from trailrank.cypher import event_tables
from trailrank.cypher.event_tables import CompressedEventTables, EventTables

SEARCH = Search("s1", 1000, "lamp", "ann", shown=("a", "b"))
LOG_ROWS = [
    [SEARCH, Interaction("s1", "a", "click", 1001)],
    [SEARCH, Interaction("s1", "b", "click", 1002)],
]


def test_from_events_stores_a_search_once_if_consecutive_rows_repeat_it():
    tables = EventTables.from_events(LOG_ROWS, first_row=7)

    assert tables.searches["row"].to_list() == [7]
    assert tables.interactions["row"].to_list() == [7, 8]


def test_to_flat_table_uses_the_record_names_of_the_export_format():
    one_row_per_table = EventTables._make(table.clear(1) for table in EventTables())

    record_names = one_row_per_table.to_flat_table()["record"].to_list()

    assert record_names == ["searches", "interactions", "titles", "erasures", "rules", "rulings"]


def test_compressed_event_tables_restore_large_tables_unchanged(monkeypatch):
    monkeypatch.setattr(event_tables, "LARGE_TABLE_ROWS", 1)
    tables = EventTables.from_events(LOG_ROWS)

    restored_tables = CompressedEventTables(tables).decompress()

    assert list(map(pl.DataFrame.rows, restored_tables)) == list(map(pl.DataFrame.rows, tables))
