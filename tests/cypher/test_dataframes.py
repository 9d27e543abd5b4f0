import polars as pl

from trailrank.cypher import dataframes


def test_map_partitions_keeps_each_key_in_one_partition(monkeypatch):
    monkeypatch.setattr(dataframes, "ROWS_PER_PARTITION", 10)
    table = pl.DataFrame({"key": [index % 20 for index in range(100)]})

    counts = dataframes.map_partitions(table, "key", lambda partition: partition.group_by("key").len())

    assert sorted(counts.rows()) == [(key, 5) for key in range(20)]
