"""trailrank's export: one Parquet file with everything in the graph that cannot be derived."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import polars as pl

from trailrank.core.atomic_files import write_atomically
from trailrank.cypher.event_tables import EventTables
from trailrank.ingest.batching import ROWS_PER_CHUNK
from trailrank.ingest.readers.rows import FileError, SourceFile
from trailrank.ingest.readers.tabular import PARQUET_SUFFIXES

FORMAT_VERSION = 1

_VERSION_METADATA_KEY = "trailrank_format"


def write_export(chunks: Iterable[EventTables], path: Path) -> None:
    """Write `chunks` to `path` atomically. Only its owner can read the file, because it holds visitors' queries."""
    from pyarrow import parquet

    empty_table = EventTables().to_flat_table().drop("row")
    schema = empty_table.to_arrow().schema.with_metadata({_VERSION_METADATA_KEY: str(FORMAT_VERSION)})
    with write_atomically(path) as temp_path:
        temp_path.touch(mode=0o600)
        with temp_path.open("wb") as file, parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            for chunk in chunks:
                writer.write_table(chunk.to_flat_table().select(empty_table.columns).to_arrow())


def is_export(path: Path) -> bool:
    """Return whether `write_export` wrote the file at `path`, in any format version."""
    try:
        with path.open("rb") as file:
            return _VERSION_METADATA_KEY in pl.read_parquet_metadata(file)
    except OSError, pl.exceptions.PolarsError:
        return False


def is_export_source(source: SourceFile) -> bool:
    return source.format_suffix in PARQUET_SUFFIXES and is_export(source.path)


def read_export(path: Path) -> Iterator[EventTables]:
    """Yield the export at `path` in chunks of at most `ROWS_PER_CHUNK` rows, each with row indices from 0."""
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            _check_format_version(path, file.schema_arrow.metadata or {})
            for record_batch in file.iter_batches(ROWS_PER_CHUNK):
                yield EventTables.from_flat_table(pl.DataFrame(record_batch).with_row_index("row"))
    except (ArrowException, OSError) as error:
        raise FileError(f"{path} is not a complete Parquet file: {error}") from error


def _check_format_version(path: Path, metadata: Mapping[bytes, bytes]) -> None:
    version = metadata.get(_VERSION_METADATA_KEY.encode())
    if not version:
        raise FileError(f"{path} was not written by `trailrank export`.")
    if int(version) != FORMAT_VERSION:
        raise FileError(
            f"{path} is in format {int(version)}, but this trailrank reads format {FORMAT_VERSION}; upgrade trailrank."
        )
