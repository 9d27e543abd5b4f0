"""Prometheus metrics and JSON logs. Neither contains a key or an id; queries are logged only with `log_queries`."""

import json
import logging
import sys
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus

import prometheus_client as prometheus
from fastapi import Response

from trailrank.backend.search.request_state import RequestState

METRIC_NAMESPACE = "trailrank"
LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 10)

log = logging.getLogger(__name__)


class Telemetry:
    """One server's metrics registry and request log."""

    def __init__(self, log_queries: bool = False) -> None:
        self._log_queries = log_queries
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._request_seconds = self._create_histogram("request_seconds", "Request latency.", ["route", "status"])
        self.stage_seconds = self._create_histogram("stage_seconds", "Time spent waiting for a stage.", ["stage"])
        self._degraded_counter = prometheus.Counter(
            "degraded", "Responses that skipped a stage.", ["stage"], METRIC_NAMESPACE, registry=self._registry
        )

    def add_gauge(self, name: str, description: str, get_value: Callable[[], float]) -> None:
        """Register a gauge that calls `get_value` at every scrape."""
        gauge = prometheus.Gauge(name, description, namespace=METRIC_NAMESPACE, registry=self._registry)
        gauge.set_function(get_value)

    def record_request(self, route: str, status_code: int, elapsed_seconds: float) -> None:
        self._request_seconds.labels(route, status_code).observe(elapsed_seconds)
        if status_code >= HTTPStatus.BAD_REQUEST:
            log.warning("Request failed.", extra={"fields": {"route": route, "status": status_code}})

    def record_search(self, state: RequestState) -> None:
        """Record the stage latencies and the skipped stages of a completed search."""
        for stage, seconds in state.timings.items():
            self.stage_seconds.labels(stage).observe(seconds)
        for stage in state.degraded:
            self._degraded_counter.labels(stage).inc()

        fields = {
            "ranker": state.ranker,
            "variant": state.search.variant,
            "model_version": state.bundle_info.version,
            "degraded": state.degraded,
            "ms": {stage: round(1000 * seconds, 1) for stage, seconds in state.timings.items()},
        }
        if self._log_queries:
            fields["query"] = state.search.query
        log.info("Search completed.", extra={"fields": fields})

    def render_metrics(self) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    def _create_histogram(self, name: str, description: str, label_names: list[str]) -> prometheus.Histogram:
        return prometheus.Histogram(
            name, description, label_names, METRIC_NAMESPACE, registry=self._registry, buckets=LATENCY_BUCKETS_SECONDS
        )


def configure_json_logging() -> None:
    """Log one JSON object per line. On a terminal, keep plain text instead and omit the per-request messages."""
    if sys.stderr.isatty():
        log.setLevel(logging.ERROR)
        return
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.getLogger("trailrank").handlers = []
    logging.getLogger().handlers = [handler]
    logging.captureWarnings(True)


class JsonFormatter(logging.Formatter):
    """Formats a record as a JSON object, which includes the items passed in `extra={"fields": ...}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        _, error, _ = record.exc_info or (None, None, None)
        if error is not None:
            # The exception's message is omitted, because it may quote a visitor's query.
            entry["error"] = type(error).__name__
            entry["stack"] = "".join(traceback.format_tb(error.__traceback__))
        return json.dumps(entry | getattr(record, "fields", {}))
