"""Decides which searches the graph excludes: those older than the watermark, and those of erased users.

An erasure is stored as tombstones, which are `Erasure` nodes that hold keyed hashes of the user's id and of the ids of
the user's searches. Each graph generates its own hash key, and also adopts the keys of any export that it loads.
"""

import secrets
from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import polars as pl
from polars import col

from trailrank.core.timestamps import get_current_time_ms
from trailrank.cypher.event_tables import ERASURE_SCHEMA
from trailrank.cypher.query_runner import QueryRunner

IdKind = Literal["user", "search"]
"""These strings are inputs of the stored hashes, so they cannot change."""

END_OF_TIME_MS = 2**62
"""A timestamp that is later than any event."""

_STORE_NODE_ID = "trailrank"
_EXCLUDED_SCHEMA = {"id": pl.String, "is_erased": pl.Boolean}


class StoreMetadata(NamedTuple):
    """The properties of the single `Store` node, under their stored names. Times are in milliseconds."""

    format: int
    session_gap: int
    watermark: int
    """Searches before this time have expired. It is 0 if none has."""
    erasure_keys: str
    """The hash keys of the tombstones, separated by spaces. New tombstones use the first."""
    last_erasure: int
    last_scrub: int
    """The value that `last_erasure` had when deleted data was last purged from the files."""


def read_store_metadata(runner: QueryRunner) -> StoreMetadata:
    (metadata,) = runner.fetch_rows(StoreMetadata, "store_metadata")
    return metadata


class RetentionPolicy:
    """The watermark and the tombstones of an initialized graph. `metadata` is read once, on construction."""

    def __init__(self, runner: QueryRunner) -> None:
        self._store_runner = runner.bind_placeholders(label="Store")
        self._tombstone_runner = runner.bind_placeholders(label="Erasure")
        self.metadata = read_store_metadata(runner)

    def update_metadata(self, **changes: Any) -> None:
        """Store `changes`, whose names are fields of `StoreMetadata`."""
        self._store_runner.run_batch("update_nodes", pl.DataFrame([{"id": _STORE_NODE_ID, **changes}]))
        self.metadata = self.metadata._replace(**changes)

    def find_excluded_searches(self, searches: pl.DataFrame) -> pl.DataFrame:
        """Return the `id` of each of `searches` that must not be stored. `is_erased` is false if it only expired."""
        if not self.metadata.watermark and not self.metadata.erasure_keys:
            return pl.DataFrame(schema=_EXCLUDED_SCHEMA)
        is_erased = self._build_erased_predicate(searches)
        # A time of 0 is unknown, not expired.
        is_expired = col("time").is_between(1, self.metadata.watermark - 1)
        return searches.filter(is_erased | is_expired).select("id", is_erased=is_erased)

    def find_erased_ids(self, kind: IdKind, ids: Collection[str]) -> dict[str, int]:
        """Return those of `ids` that have a tombstone, each with the time up to which it is erased."""
        erased_until: dict[str, int] = {}
        for hash_key in self.metadata.erasure_keys.split():
            hashed_ids = pl.DataFrame(
                {"plain_id": ids, "id": _hash_ids(hash_key, kind, ids)}, {"plain_id": pl.String, "id": pl.String}
            )
            tombstones = self._tombstone_runner.run_batch("nodes_by_id", hashed_ids.select("id"), ERASURE_SCHEMA)
            matches = hashed_ids.join(tombstones, on="id")
            for plain_id, until_ms in zip(matches["plain_id"], matches["until"], strict=True):
                erased_until[plain_id] = max(until_ms, erased_until.get(plain_id, 0))
        return erased_until

    def add_user_tombstone(self, user: str, until_ms: int) -> None:
        """Exclude the searches that `user` made up to `until_ms`."""
        self._add_tombstones("user", [user], until_ms)

    def add_search_tombstones(self, excluded_searches: pl.DataFrame, deletes_stored_searches: bool) -> None:
        """Permanently exclude the erased searches in a result of `find_excluded_searches`.

        An interaction may name only its search, so the user's tombstone alone would not exclude it. If
        `deletes_stored_searches` is true, `last_erasure` is advanced, so that the next purge runs.
        """
        search_ids = excluded_searches.filter("is_erased")["id"].to_list()
        if not search_ids:
            return
        self._add_tombstones("search", search_ids, END_OF_TIME_MS)
        if deletes_stored_searches:
            self.update_metadata(last_erasure=get_current_time_ms())

    def merge_exported_policy(self, retention: pl.DataFrame, tombstones: pl.DataFrame) -> None:
        """Adopt the watermark, the hash keys and the tombstones of another graph's export."""
        for watermark_ms, exported_keys in retention.select("watermark", "erasure_keys").rows():
            hash_keys = dict.fromkeys([*self.metadata.erasure_keys.split(), *exported_keys.split()])
            self.update_metadata(watermark=max(watermark_ms, self.metadata.watermark), erasure_keys=" ".join(hash_keys))
        self._upsert_tombstones(tombstones.select(*ERASURE_SCHEMA))

    def _build_erased_predicate(self, searches: pl.DataFrame) -> pl.Expr:
        if not self.metadata.erasure_keys:
            return pl.lit(False)
        users = pl.concat([searches["user"], searches["event_user"]]).unique()
        erased_users = self.find_erased_ids("user", users)
        erased_search_ids = self.find_erased_ids("search", searches["id"])
        erased_until = pl.max_horizontal(
            col(user_column).replace_strict(erased_users, default=-1, return_dtype=pl.Int64)
            for user_column in ("user", "event_user")
        )
        return (col("time") <= erased_until) | col("id").is_in(list(erased_search_ids))

    def _add_tombstones(self, kind: IdKind, ids: Collection[str], until_ms: int) -> None:
        if not self.metadata.erasure_keys:
            self.update_metadata(erasure_keys=secrets.token_hex(16))
        hash_key = self.metadata.erasure_keys.split()[0]
        self._upsert_tombstones(pl.DataFrame({"id": _hash_ids(hash_key, kind, ids), "until": until_ms}, ERASURE_SCHEMA))

    def _upsert_tombstones(self, tombstones: pl.DataFrame) -> None:
        """Store `tombstones`. Of several with the same id, the one with the latest `until` takes precedence."""
        tombstones = tombstones.group_by("id").max()
        stored_tombstones = self._tombstone_runner.run_batch("nodes_by_id", tombstones.select("id"), ERASURE_SCHEMA)
        tombstones = tombstones.join(stored_tombstones, on="id", how="left", suffix="_stored")
        extended_tombstones = tombstones.filter(col("until") > col("until_stored"))
        new_tombstones = tombstones.filter(col("until_stored").is_null())
        self._tombstone_runner.run_batch("update_nodes", extended_tombstones.select(*ERASURE_SCHEMA))
        self._tombstone_runner.run_batch("add_nodes", new_tombstones.select(*ERASURE_SCHEMA))


def _hash_ids(hash_key: str, kind: IdKind, ids: Iterable[str]) -> list[str]:
    key_bytes = hash_key.encode()
    kind_bytes = kind.encode()
    return [
        blake2b(plain_id.encode(), digest_size=16, key=key_bytes, person=kind_bytes).hexdigest() for plain_id in ids
    ]
