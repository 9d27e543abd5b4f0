"""The `trailrank` entry point and its table of commands."""

import gc
import io
import os
import signal
import sys
from types import FrameType

import typer

from trailrank.backend.cli import data, knowledge, models, operations, serving, training
from trailrank.core.errors import TrailrankError

GC_THRESHOLD = 50_000
"""Far above Python's default, because ingestion allocates millions of short-lived tuples and almost no cycles."""

app = typer.Typer(
    help="Session-aware search that is trained on your own logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(serving.run_demo)
app.command("index")(data.index_documents)
app.command("ingest")(data.ingest_logs)
app.command("train")(training.train_models)
app.command("evaluate")(training.evaluate_rankers)
app.command("nightly")(operations.run_nightly_job)
app.command("search")(serving.run_search)
app.command("serve")(serving.run_api_server)
app.command("model-server")(serving.run_model_server)
app.command("doctor")(operations.check_deployment)
app.command("stats")(operations.show_stats)
app.command("forget")(data.erase_user)
app.command("export")(data.export_graph)
app.command("reproduce")(training.reproduce_paper_results)
app.add_typer(knowledge.app, name="knowledge")
app.add_typer(models.app, name="models")


def main() -> None:
    # The stores, reports and exports hold visitors' queries, also inside a directory that other users can read.
    os.umask(0o077)
    signal.signal(signal.SIGTERM, _exit_on_signal)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    gc.set_threshold(GC_THRESHOLD)
    # numpy multiplies only small matrices here, and idle OpenBLAS threads would spin on cores that the stores need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app()
    except (TrailrankError, OSError) as error:
        sys.exit(f"trailrank: {error}")


def _exit_on_signal(signal_number: int, _: FrameType | None) -> None:
    """Raise `SystemExit`, so that context managers exit and buffered searches are written."""
    sys.exit(128 + signal_number)
