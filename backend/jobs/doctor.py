"""`trailrank doctor`: exercises each component as a search would, and reports what to fix.

Each check returns a success message, raises `_AdviceError`, or raises another error to report a problem.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import Literal, NamedTuple

from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.inference.remote import RemoteBackend
from trailrank.backend.jobs.nightly_report import read_nightly_report
from trailrank.backend.services.connection import connect_services
from trailrank.backend.services.schemas import Stats
from trailrank.backend.stores import open_bundle_store, open_embedding_cache, open_graph, open_index
from trailrank.core.errors import InputError, TrailrankError
from trailrank.core.settings import Settings
from trailrank.core.timestamps import DAY_MS, format_timestamp, get_current_time_ms
from trailrank.cypher.drivers.ladybug import MIN_FREE_BYTES
from trailrank.retrieval.protocol import IndexQuery

DOCUMENT_SAMPLE_SIZE = 200
MAX_TITLE_QUERIES = 20
MAX_TITLE_QUERY_LENGTH = 200
MAX_UNINDEXED_CLICK_FRACTION = 0.5
MAX_NIGHTLY_REPORT_AGE_MS = 2 * DAY_MS


class CheckResult(NamedTuple):
    """The outcome of one check. The field names are the keys of `doctor --json`."""

    part: str
    status: Literal["ok", "advice", "problem"]
    message: str


class _AdviceError(Exception):
    """A finding that does not prevent searching."""


def run_checks(settings: Settings) -> Iterator[CheckResult]:
    checks: dict[str, Callable[[Settings], str]] = {
        "folder": _check_data_directory,
        "index": _check_index,
        "graph": _check_graph,
        "bundle": _check_active_bundle,
        "models": _check_model_server if settings.model_url else _check_local_models,
        "keys": _check_keys,
        "nightly": _check_nightly_job,
    }
    if settings.extract_facts:
        checks["extraction"] = _check_fact_extractor

    for component, run_check in checks.items():
        try:
            yield CheckResult(component, "ok", run_check(settings))
        except _AdviceError as advice:
            yield CheckResult(component, "advice", str(advice))
        except (TrailrankError, OSError) as error:
            yield CheckResult(component, "problem", str(error))


def _check_data_directory(settings: Settings) -> str:
    DataDirectory(settings.data).create()
    free_bytes = shutil.disk_usage(settings.data).free
    if free_bytes < 2 * MIN_FREE_BYTES:
        raise InputError(f"The data directory {settings.data} has only {free_bytes // 2**20} MB free; free disk space.")
    return f"The data directory {settings.data} has {free_bytes // 2**30} GB free."


def _check_index(settings: Settings) -> str:
    with closing(open_index(settings)) as index:
        document_count = index.count_documents()
        if not document_count:
            raise InputError("The index is empty; run `trailrank index`, or set TRAILRANK_INDEX_NAME to your index.")

        documents = list(islice(index.scan(), DOCUMENT_SAMPLE_SIZE))
        distinct_ids = {document.id for document in documents}
        if len(distinct_ids) < min(document_count, DOCUMENT_SAMPLE_SIZE):
            raise InputError(f"The field {settings.id_field} is missing or not unique; set TRAILRANK_ID_FIELD.")

        titles = [document.title for document in documents if document.title]
        if not titles:
            raise InputError(f"The documents have no field {settings.title_field}; set TRAILRANK_TITLE_FIELD.")
        title_queries = [IndexQuery(title[:MAX_TITLE_QUERY_LENGTH], 1) for title in titles[:MAX_TITLE_QUERIES]]
        if not any(index.search(query) for query in title_queries):
            raise InputError("Searching for document titles returns no hits; check the query template and its filters.")

        if index.external:
            return f"The index has {document_count} documents. It is external, so trailrank only reads it."
        return f"The index has {document_count} documents."


def _check_graph(settings: Settings) -> str:
    if settings.graph_url:
        # Connect to Neo4j alone first, so that an unavailable index is not reported as a failure of the graph.
        open_graph(settings).close()
    try:
        with connect_services(settings) as services:
            return _check_graph_stats(services.stats.get_stats())
    except TrailrankError as error:
        if settings.graph_url:
            raise _AdviceError(
                f"Neo4j responds, but its contents were not checked against the index. {error}"
            ) from error
        raise


def _check_graph_stats(stats: Stats) -> str:
    if not stats.searches:
        raise _AdviceError("The graph has no searches yet; run `trailrank ingest`.")
    if stats.clicks and stats.unindexed_events > MAX_UNINDEXED_CLICK_FRACTION * stats.clicks:
        raise InputError(
            f"{stats.unindexed_events} events refer to documents that are not in the index; "
            "use the same ids in the logs and the index."
        )
    return f"The graph has {stats.searches} searches and {stats.clicks} clicks, the latest at {stats.latest_search}."


def _check_active_bundle(settings: Settings) -> str:
    bundle_store = open_bundle_store(settings)
    version = bundle_store.get_active_version()
    if not version:
        raise _AdviceError("The data directory has no active bundle; run `trailrank train`.")
    encoder = bundle_store.open_bundle(version).manifest.encoder
    if encoder != settings.encoder:
        raise InputError(
            f"The bundle {version} was trained on embeddings from {encoder}, not {settings.encoder}; "
            "set TRAILRANK_ENCODER accordingly, or train again."
        )
    return f"The bundle {version} is active, and its checksums match."


def _check_local_models(settings: Settings) -> str:
    from trailrank.models.device import resolve_device
    from trailrank.models.loaded_bundle import WARM_UP_REQUEST, LoadedBundle

    bundle_store = open_bundle_store(settings)
    version = bundle_store.get_active_version()
    bundle = bundle_store.open_bundle(version) if version else None
    loaded_bundle = LoadedBundle(settings.models, bundle, open_embedding_cache(settings))
    model_names = sorted(loaded_bundle.get_required_models(loaded_bundle.cascades))
    loaded_bundle.score(model_names, *WARM_UP_REQUEST)

    device, dtype = resolve_device(settings.models)
    dtype_name = str(dtype).removeprefix("torch.")
    return f"The encoder and the models {', '.join(model_names)} run on {device} in {dtype_name}."


def _check_model_server(settings: Settings) -> str:
    with closing(RemoteBackend(settings)) as backend:
        backend.refresh_bundle_info()
    served_version = backend.bundle_info.version
    active_version = open_bundle_store(settings).get_active_version()
    if active_version is not None and active_version != served_version:
        raise InputError(
            f"The model server has not loaded the active bundle {active_version}; "
            "give it the same data directory, and check its log."
        )
    return f"The model server responds, and has loaded {served_version or 'no bundle'}."


def _check_keys(settings: Settings) -> str:
    if not settings.has_keys:
        raise _AdviceError("No API key is set, so the server accepts requests only from this machine.")
    if settings.search_key == settings.admin_key:
        raise InputError("search_key equals admin_key, so it exposes visitors' histories; use two different keys.")
    return "The API keys are set."


def _check_nightly_job(settings: Settings) -> str:
    report = read_nightly_report(DataDirectory(settings.data))
    if not report:
        raise _AdviceError("The nightly job has never run; trailrank.crontab has an entry for cron.")
    if report.problems:
        raise InputError(f"The nightly job of {report.started} failed: {report.problems[0]}")
    # ISO 8601 timestamps in UTC sort chronologically as strings.
    if report.started < format_timestamp(get_current_time_ms() - MAX_NIGHTLY_REPORT_AGE_MS):
        raise _AdviceError(f"The nightly job last ran at {report.started}; check cron.")
    if not report.ended:
        return f"The nightly job of {report.started} is still running, or was killed."
    return f"The nightly job ran at {report.started}."


def _check_fact_extractor(settings: Settings) -> str:
    from trailrank.knowledge.extraction.extractor import FactExtractor

    FactExtractor(settings.spacy_model)
    return f"The spaCy model {settings.spacy_model} loads."
