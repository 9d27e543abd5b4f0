"""Unit-length embeddings by string key: an int8 matrix for lookups, and an HNSW index for nearest-neighbor search."""

import json
import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from usearch.index import Index as HnswIndex

from trailrank.core.atomic_files import write_atomically

if TYPE_CHECKING:
    from trailrank.models.encoders.bi_encoder import BiEncoder

MIN_SIMILARITY = 0.35
"""A nearest neighbor with a lower cosine is treated as unrelated, and omitted."""

_MISSING_ROW = 0
_INT8_MAX = 127
_MIN_GROWTH_ROWS = 1024
_MIN_PARALLEL_INSERT_ROWS = 100
_REBUILD_BATCH_ROWS = 10_000
_ALL_CORES = 0
"""The value of usearch's `threads` parameter that uses every core."""

RowIndices = NDArray[np.int32]
Embeddings = NDArray[np.float32]

log = logging.getLogger(__name__)


class VectorIndex:
    """Embeddings that are loaded from `path` and saved to it. It is not thread-safe.

    Row 0 is all zeros and represents every missing key. If `encoder` is `None`, no embedding can be added.
    """

    def __init__(self, path: Path, encoder: BiEncoder | None) -> None:
        self._path = path
        self._encoder = encoder
        self._quantized_embeddings = np.zeros((1, encoder.dimension if encoder else 1), dtype=np.int8)
        self._scales = np.zeros((1, 1), dtype=np.float32)
        self._hnsw_index = self._create_hnsw_index()
        self._keys_by_row: list[str | None] = [None]
        self.metadata: dict[str, Any] = {}
        """The owner's data, which is saved with the embeddings as JSON."""
        self._file_mtime_ns = self._read_file_mtime_ns()
        if path.exists():
            self._load_file()
        self._rows_by_key = {key: row for row, key in enumerate(self._keys_by_row) if key is not None}
        self._free_rows = [row for row, key in enumerate(self._keys_by_row) if key is None and row != _MISSING_ROW]

    @property
    def keys(self) -> Collection[str]:
        return self._rows_by_key

    def get_rows(self, keys: Iterable[str]) -> RowIndices:
        return np.array([self._rows_by_key.get(key, _MISSING_ROW) for key in keys], dtype=np.int32)

    def __getitem__(self, rows: RowIndices | int) -> Embeddings:
        """Return the dequantized embeddings of `rows`."""
        return self._quantized_embeddings[rows] * self._scales[rows]

    def find_nearest(self, embedding: Embeddings, limit: int) -> dict[str, float]:
        """Return up to `limit` keys with their cosines to `embedding`, by descending cosine and then by key."""
        if not self._rows_by_key:
            return {}
        matches = self._hnsw_index.search(embedding, limit, threads=1)
        cosines_by_key: dict[str, float] = {}
        for row, cosine in zip(matches.keys.tolist(), (1 - matches.distances).tolist(), strict=True):
            key = self._keys_by_row[row]
            if key is not None and cosine >= MIN_SIMILARITY:
                cosines_by_key[key] = cosine
        sorted_keys = sorted(cosines_by_key, key=lambda key: (-cosines_by_key[key], key))
        return {key: cosines_by_key[key] for key in sorted_keys}

    def add(self, texts_by_key: Mapping[str, str]) -> None:
        """Encode and store the texts whose keys are not yet in the index."""
        new_keys = [key for key in texts_by_key if key not in self._rows_by_key]
        if not new_keys:
            return
        assert self._encoder, "The index was opened without an encoder."
        embeddings = self._encoder.encode([texts_by_key[key] for key in new_keys])
        rows = np.array([self._allocate_row(key) for key in new_keys])
        self._scales[rows] = np.abs(embeddings).max(axis=1, keepdims=True) / _INT8_MAX
        self._quantized_embeddings[rows] = np.rint(embeddings / self._scales[rows])
        thread_count = 1 if len(rows) < _MIN_PARALLEL_INSERT_ROWS else _ALL_CORES
        self._hnsw_index.add(rows, embeddings, threads=thread_count)

    def remove(self, keys: Iterable[str]) -> None:
        """Remove those of `keys` that are in the index."""
        # `keys` is copied first, because it may be a generator over `self.keys`.
        for key in list(keys):
            row = self._rows_by_key.pop(key, None)
            if row is not None:
                self._hnsw_index.remove(row)
                self._keys_by_row[row] = None
                self._quantized_embeddings[row] = 0
                self._free_rows.append(row)

    def rebuild(self) -> None:
        """Build a new HNSW index, to purge removed embeddings: it retains their values until their slots are reused."""
        self._hnsw_index = self._create_hnsw_index()
        rows = self.get_rows(self.keys)
        for start in range(0, len(rows), _REBUILD_BATCH_ROWS):
            batch_rows = rows[start : start + _REBUILD_BATCH_ROWS]
            self._hnsw_index.add(batch_rows, self[batch_rows])

    def save(self) -> None:
        row_count = len(self._keys_by_row)
        keys_and_metadata = json.dumps({"keys": self._keys_by_row, "notes": self.metadata})
        tensors = {
            "index": np.frombuffer(self._hnsw_index.save(), dtype=np.uint8),
            "texts": np.frombuffer(keys_and_metadata.encode(), dtype=np.uint8),
            "bytes": self._quantized_embeddings[:row_count],
            "scales": self._scales[:row_count],
        }
        with write_atomically(self._path) as temp_path:
            save_file(tensors, temp_path)
        self._file_mtime_ns = self._read_file_mtime_ns()

    def has_newer_file(self) -> bool:
        """Return whether another process has written the file since this object loaded or saved it."""
        return self._read_file_mtime_ns() != self._file_mtime_ns

    def _load_file(self) -> None:
        try:
            tensors = load_file(self._path)
        except SafetensorError:
            log.warning("%s is damaged, so its texts will be encoded again.", self._path)
            return
        keys_and_metadata = json.loads(tensors["texts"].tobytes())
        self._keys_by_row = keys_and_metadata["keys"]
        self.metadata = keys_and_metadata["notes"]
        self._quantized_embeddings = tensors["bytes"]
        self._scales = tensors["scales"]
        # The file's dimension may differ from the one that the constructor assumed without an encoder.
        self._hnsw_index = self._create_hnsw_index()
        self._hnsw_index.load(tensors["index"].tobytes())

    def _read_file_mtime_ns(self) -> int:
        return self._path.stat().st_mtime_ns if self._path.exists() else 0

    def _create_hnsw_index(self) -> Any:
        _, dimension = self._quantized_embeddings.shape
        return HnswIndex(ndim=dimension, metric="cos", dtype="i8", expansion_add=64)

    def _allocate_row(self, key: str) -> int:
        if self._free_rows:
            row = self._free_rows.pop()
            self._keys_by_row[row] = key
        else:
            row = len(self._keys_by_row)
            self._keys_by_row.append(key)
        self._rows_by_key[key] = row
        if row == len(self._quantized_embeddings):
            self._grow_matrices()
        return row

    def _grow_matrices(self) -> None:
        added_row_count = max(len(self._quantized_embeddings) // 4, _MIN_GROWTH_ROWS)
        padding = ((0, added_row_count), (0, 0))
        self._quantized_embeddings = np.pad(self._quantized_embeddings, padding)
        self._scales = np.pad(self._scales, padding)
