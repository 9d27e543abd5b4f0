"""Erasure of users and retention: deletion from the graph, then a purge of everything else that holds user data."""

import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.search.event_writer import EventWriter
from trailrank.backend.services.inference_runtime import InferenceRuntime
from trailrank.backend.services.operations import remote_operation
from trailrank.backend.services.schemas import ErasureResponse
from trailrank.core.atomic_files import TEMP_FILE_PATTERN
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings
from trailrank.cypher.graph_store import GraphStore
from trailrank.cypher.retention import RetentionPolicy
from trailrank.ingest import deletion
from trailrank.ingest.rejected_rows import ErasedIdFinder, purge_rejected_rows

DeletedQueryFinder = Callable[[list[str]], Collection[str]]
"""Returns those of some queries that have been deleted from the graph."""


@dataclass(frozen=True)
class PurgeScope:
    """What a purge must remove."""

    is_full: bool
    """True for the scheduled purge, which may rewrite large files. False for the quick one in `erase_user`."""
    has_erasures: bool
    """Whether a user has been erased since the last full purge. If not, data was deleted by retention alone."""
    erased_queries: Sequence[str]
    """In a quick purge, the queries that only the erased user had issued."""
    find_erased_ids: ErasedIdFinder
    find_deleted_queries: DeletedQueryFinder


Purge = Callable[[PurgeScope], None]


class ErasureService:
    def __init__(self, graph: GraphStore, event_writer: EventWriter, data_directory: DataDirectory) -> None:
        self._data_directory = data_directory
        self._graph = graph
        self._event_writer = event_writer
        self._purges: list[Purge] = []

    def register_purge(self, purge: Purge) -> None:
        """Call `purge` in each `erase_user` and `purge_deleted_data`, in order of registration."""
        self._purges.append(purge)

    @remote_operation
    def erase_user(self, user_id: str) -> ErasureResponse:
        self._event_writer.flush()
        search_count, erased_queries = deletion.erase_user(self._graph, user_id)
        self._run_purges(
            PurgeScope(
                is_full=False,
                has_erasures=True,
                erased_queries=erased_queries,
                find_erased_ids=self.find_erased_ids,
                find_deleted_queries=set(erased_queries).intersection,
            )
        )
        return ErasureResponse(searches=search_count)

    @remote_operation
    def find_erased_ids(self, ids: list[str]) -> set[str]:
        """Return those of `ids` that identify an erased user or a search by an erased user."""
        policy = RetentionPolicy(self._graph.reader)
        return {*policy.find_erased_ids("user", ids), *policy.find_erased_ids("search", ids)}

    @remote_operation
    def expire_searches(self, watermark_ms: int) -> int:
        """Delete the searches before `watermark_ms`, and return their number."""
        return deletion.expire_searches(self._graph, watermark_ms)

    @remote_operation
    def purge_deleted_data(self, always: bool) -> bool:
        """Remove the remaining bytes of deleted data from all files, and return whether that was done.

        Without `always`, it is done only if a user has been erased since the last call.
        """
        metadata = RetentionPolicy(self._graph.reader).metadata
        has_erasures = metadata.last_erasure > metadata.last_scrub
        if not (has_erasures or always):
            return False
        self._run_purges(
            PurgeScope(
                is_full=True,
                has_erasures=has_erasures,
                erased_queries=(),
                find_erased_ids=self.find_erased_ids,
                find_deleted_queries=self._graph.find_unknown_queries,
            )
        )
        self._graph.purge_deleted_data()
        self._graph.run_transaction(
            lambda runner: RetentionPolicy(runner).update_metadata(last_scrub=metadata.last_erasure)
        )
        return True

    def _run_purges(self, scope: PurgeScope) -> None:
        # A purge rewrites files, so a concurrent one would restore what this one removes.
        with self._data_directory.create_erasure_lock():
            for purge in self._purges:
                purge(scope)


def list_purges(settings: Settings, runtime: InferenceRuntime) -> list[Purge]:
    """Return one purge for each holder of user data outside the graph."""
    data_directory = DataDirectory(settings.data)
    return [
        partial(_purge_inference_caches, runtime),
        partial(_purge_reject_files, data_directory),
        partial(_purge_report_files, data_directory),
        partial(_purge_training_files, settings),
        partial(_purge_embedding_files, settings),
    ]


def purge_training_runs(settings: Settings) -> None:
    """Delete the directories of interrupted training runs. A run in progress deletes its own when it ends."""
    data_directory = DataDirectory(settings.data)
    for run_name in data_directory.list_training_runs():
        with suppress(InputError), data_directory.lock_training_run(run_name):
            shutil.rmtree(data_directory.get_training_directory(run_name))


def purge_query_embeddings(settings: Settings, find_deleted_queries: DeletedQueryFinder, reindex: bool) -> None:
    """Remove deleted queries from the embedding files.

    A removed vector's values remain in the nearest-neighbor index, unless `reindex` rebuilds it.
    """
    data_directory = DataDirectory(settings.data)
    for temp_path in data_directory.list_query_embedding_temp_files():
        temp_path.unlink()
    for path in data_directory.list_query_embedding_files():
        # The import is slow, so it waits until there is a file to purge.
        from trailrank.models.embeddings.vector_index import VectorIndex

        vector_index = VectorIndex(path, None)
        deleted_queries = find_deleted_queries(list(vector_index.keys))
        vector_index.remove(deleted_queries)
        if reindex:
            vector_index.rebuild()
        if deleted_queries or reindex:
            vector_index.save()


def _purge_inference_caches(runtime: InferenceRuntime, scope: PurgeScope) -> None:
    if not scope.is_full:
        runtime.backend.erase_queries(scope.erased_queries)


def _purge_reject_files(data_directory: DataDirectory, scope: PurgeScope) -> None:
    if not scope.has_erasures:
        return
    for temp_path in data_directory.rejects_directory.glob(TEMP_FILE_PATTERN):
        temp_path.unlink()
    purge_rejected_rows(sorted(data_directory.rejects_directory.glob("*")), scope.find_erased_ids)


def _purge_report_files(data_directory: DataDirectory, scope: PurgeScope) -> None:
    """Delete each report's runs and qrels, which name individual searches. Its summary is kept."""
    if not scope.has_erasures:
        return
    for report_directory in data_directory.list_report_directories():
        for run_file in report_directory.runs_directory.glob("*"):
            run_file.unlink()
        report_directory.qrels_file.unlink(missing_ok=True)


def _purge_training_files(settings: Settings, scope: PurgeScope) -> None:
    if scope.has_erasures:
        purge_training_runs(settings)


def _purge_embedding_files(settings: Settings, scope: PurgeScope) -> None:
    if scope.is_full or scope.erased_queries:
        purge_query_embeddings(settings, scope.find_deleted_queries, reindex=scope.is_full and scope.has_erasures)
