"""The documents as the neural rankers read them: a text embedding, and hash codes of the id and the facets."""

import math
from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from trailrank.core.records import Document
from trailrank.models.embeddings.vector_index import Embeddings, VectorIndex

MAX_EMBEDDED_TEXT_LENGTH = 1000
FACET_CODES = 2048
"""The number of distinct facet codes. Code 0 means that the document lacks the facet."""

DocumentCodes = NDArray[np.int32]
"""One row for each document: its embedding's row, a hash of its id, and its category, brand and price band codes."""
EMBEDDING_ROW_COLUMN = 0
ID_HASH_COLUMN = 1
FACET_COLUMNS = slice(2, 5)
_COLUMN_COUNT = 5


class _DocumentEntry(NamedTuple):
    """The cached data of one document. It is saved as a JSON array, so the field order is part of the file format."""

    text_hash: str
    category_code: int = 0
    brand_code: int = 0
    price_band_code: int = 0


_MISSING_ENTRY = _DocumentEntry("")


class DocumentEmbeddings:
    """A `VectorIndex` whose keys are text hashes, and an entry for each indexed document.

    Documents with the same text share one embedding, and a changed text gets a new one. An embedding that no entry
    refers to is "unreferenced": its document was changed or removed, or was only supplied in a request.
    """

    def __init__(self, index: VectorIndex) -> None:
        self.index = index
        self._entries = {doc_id: _DocumentEntry(*values) for doc_id, values in index.metadata.items()}
        index.metadata = self._entries  # The index saves the entries with the embeddings.
        self._doc_ids_by_text_hash: dict[str, set[str]] = {}
        for doc_id, entry in self._entries.items():
            self._doc_ids_by_text_hash.setdefault(entry.text_hash, set()).add(doc_id)
        self._has_unsaved_changes = False

    def find_nearest(self, embedding: Embeddings, limit: int) -> dict[str, float]:
        """Return the ids of up to `limit` indexed documents that are nearest to `embedding`, with their cosines."""
        neighbors = [
            (doc_id, cosine)
            for text_hash, cosine in self.index.find_nearest(embedding, limit).items()
            for doc_id in sorted(self._doc_ids_by_text_hash.get(text_hash, ()))
        ]
        return dict(neighbors[:limit])

    def get_codes_by_id(self, doc_ids: Sequence[str]) -> DocumentCodes:
        """Return the codes of indexed documents. An unknown id gets embedding row 0 and no facets."""
        return self._build_codes(doc_ids, [self._entries.get(doc_id, _MISSING_ENTRY) for doc_id in doc_ids])

    def get_codes_by_content(self, documents: Sequence[Document], max_encoded_characters: int) -> DocumentCodes:
        """Return the codes of `documents`, which may be new, changed or not indexed at all.

        Texts without an embedding are encoded in order, until their total length would exceed
        `max_encoded_characters`. The remaining ones get embedding row 0.
        """
        entries = [_build_entry(document) for document in documents]
        stored_hashes = self.index.keys
        missing_texts = {
            entry.text_hash: _get_embedded_text(document)
            for entry, document in zip(entries, documents, strict=True)
            if entry.text_hash not in stored_hashes
        }
        self.index.add(_select_texts_within_budget(missing_texts, max_encoded_characters))
        return self._build_codes([document.id for document in documents], entries)

    def find_outdated(self, documents: Iterable[Document]) -> list[Document]:
        """Return the `documents` that are new, or whose text or facets have changed."""
        return [document for document in documents if self._entries.get(document.id) != _build_entry(document)]

    def add(self, documents: Sequence[Document]) -> None:
        """Add or update `documents`. For a duplicate id, the last document takes precedence."""
        documents_by_id = {document.id: document for document in documents}
        entries = {doc_id: _build_entry(document) for doc_id, document in documents_by_id.items()}
        texts = {entry.text_hash: _get_embedded_text(documents_by_id[doc_id]) for doc_id, entry in entries.items()}
        self.index.add(texts)
        for doc_id, entry in entries.items():
            self._remove_entry(doc_id)
            self._entries[doc_id] = entry
            self._doc_ids_by_text_hash.setdefault(entry.text_hash, set()).add(doc_id)
            self._has_unsaved_changes = True

    def retain(self, doc_ids: Collection[str]) -> None:
        """Remove every document whose id is not in `doc_ids`, and every unreferenced embedding."""
        removed_ids = [doc_id for doc_id in self._entries if doc_id not in doc_ids]
        for doc_id in removed_ids:
            self._remove_entry(doc_id)
        self.drop_unreferenced(max_count=0)

    def drop_unreferenced(self, max_count: int) -> None:
        """Remove all unreferenced embeddings if there are more than `max_count` of them."""
        referenced_hashes = self._doc_ids_by_text_hash
        if len(self.index.keys) - len(referenced_hashes) > max_count:
            self.index.remove(text_hash for text_hash in self.index.keys if text_hash not in referenced_hashes)
            self._has_unsaved_changes = True

    def save(self) -> None:
        """Write the entries and their embeddings to disk, if they have changed."""
        if self._has_unsaved_changes:
            self.drop_unreferenced(max_count=0)
            self.index.save()
            self._has_unsaved_changes = False

    def _build_codes(self, doc_ids: Sequence[str], entries: Sequence[_DocumentEntry]) -> DocumentCodes:
        codes = np.empty((len(doc_ids), _COLUMN_COUNT), dtype=np.int32)
        if doc_ids:
            codes[:, EMBEDDING_ROW_COLUMN] = self.index.get_rows(entry.text_hash for entry in entries)
            # The shift makes the unsigned hash fit in an int32.
            codes[:, ID_HASH_COLUMN] = [crc32(doc_id.encode()) >> 1 for doc_id in doc_ids]
            codes[:, FACET_COLUMNS] = [
                (entry.category_code, entry.brand_code, entry.price_band_code) for entry in entries
            ]
        return codes

    def _remove_entry(self, doc_id: str) -> None:
        entry = self._entries.pop(doc_id, None)
        if entry is None:
            return
        doc_ids = self._doc_ids_by_text_hash[entry.text_hash]
        doc_ids.remove(doc_id)
        if not doc_ids:
            del self._doc_ids_by_text_hash[entry.text_hash]
        self._has_unsaved_changes = True


def _get_embedded_text(document: Document) -> str:
    return document.text[:MAX_EMBEDDED_TEXT_LENGTH]


def _select_texts_within_budget(texts: dict[str, str], max_characters: int) -> dict[str, str]:
    """Return the leading non-empty `texts` whose total length is at most `max_characters`."""
    selected_texts = {}
    character_count = 0
    for text_hash, text in texts.items():
        character_count += len(text)
        if character_count > max_characters:
            break
        if text:
            selected_texts[text_hash] = text
    return selected_texts


def _build_entry(document: Document) -> _DocumentEntry:
    text_hash = blake2b(_get_embedded_text(document).encode(), digest_size=8).hexdigest()
    if not document.fields:
        return _DocumentEntry(text_hash)
    fields = {name.casefold(): value for name, value in document.fields.items()}
    return _DocumentEntry(
        text_hash,
        category_code=_hash_facet("category", fields.get("category")),
        brand_code=_hash_facet("brand", fields.get("brand")),
        price_band_code=_hash_facet("band", _compute_price_band(fields.get("price"))),
    )


def _compute_price_band(price: object) -> int | None:
    """Return the logarithmic bucket of `price`, with two for each doubling, or `None` if it is no positive number."""
    try:
        return round(2 * math.log2(float(str(price))))
    except ValueError, OverflowError:
        return None


def _hash_facet(facet_name: str, value: object) -> int:
    """Return the code of a facet's `value`. Trained weights are indexed by it, so the hash input must not change."""
    if value in (None, ""):
        return 0
    return 1 + crc32(f"{facet_name} {value}".encode()) % (FACET_CODES - 1)
