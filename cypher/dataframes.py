"""Controls how polars executes queries: which engine it uses, and how much memory a large table takes."""

from collections.abc import Callable
from functools import cache

import polars as pl

ROWS_PER_PARTITION = 200_000


@cache
def use_in_memory_engine() -> None:
    """Make the in-memory engine the default of this process, which also applies to eager `DataFrame` methods.

    Most writes have a few rows, for which the streaming engine takes far longer to start than to run. It does not
    lower the peak memory of a large load either.
    """
    pl.Config.set_engine_affinity("in-memory")


def collect_plan(plan: pl.LazyFrame) -> pl.DataFrame:
    """Execute `plan` with the in-memory engine, whatever the default engine is."""
    return plan.collect(engine="in-memory")


def map_partitions(
    table: pl.DataFrame, key_column: str, transform: Callable[[pl.LazyFrame], pl.LazyFrame]
) -> pl.DataFrame:
    """Apply `transform` to one hash partition of `table` at a time, and concatenate the results.

    Sorting and grouping need several times the memory of their input, which partitioning bounds. Rows with the same
    value in `key_column` are in the same partition.
    """
    partition_count = 1 + len(table) // ROWS_PER_PARTITION
    if partition_count == 1:
        return collect_plan(transform(table.lazy()))
    partition_ids = table[key_column].hash() % partition_count
    partitions = (table.filter(partition_ids == partition_id) for partition_id in range(partition_count))
    return pl.concat(collect_plan(transform(partition.lazy())) for partition in partitions)
