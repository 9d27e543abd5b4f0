"""Log messages and progress on standard error: a progress bar on a terminal, log lines otherwise."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PROGRESS_LOG_INTERVAL_SECONDS = 20
PROGRESS_BAR_TOTAL = 1.0001
"""Slightly above 1, because rich stops the elapsed-time column for good once a task reaches its total."""

ProgressCallback = Callable[[str, float | None], None]
"""Receives a description of the current step and its completed fraction, from 0 to 1, or `None` if unknown."""

log = logging.getLogger(__name__)


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for every record, because a progress bar replaces it to print above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def configure_logging() -> None:
    """Write trailrank's log messages of level INFO and above to standard error, as plain text."""
    logger = logging.getLogger("trailrank")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)


def strip_control_characters(text: str) -> str:
    """Replace control characters with spaces, so that a terminal cannot interpret untrusted `text`."""
    return re.sub("[\x00-\x1f\x7f-\x9f]", " ", text)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar, or logs periodically if standard error is not a terminal."""
    # Imported here because `trailrank --help` imports this module and must start quickly.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _create_progress_logger()
        return

    description_column = TextColumn("{task.description}", markup=False)
    with Progress(description_column, BarColumn(), TimeElapsedColumn(), console=console, transient=True) as progress:
        task_id = progress.add_task("Starting", total=None)

        def update_bar(description: str, fraction: float | None) -> None:
            total = None if fraction is None else PROGRESS_BAR_TOTAL
            progress.update(task_id, description=description, completed=fraction, total=total)

        yield update_bar


def _create_progress_logger() -> ProgressCallback:
    last_log_time = time.monotonic()

    def log_progress(description: str, fraction: float | None) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time < PROGRESS_LOG_INTERVAL_SECONDS:
            return
        last_log_time = time.monotonic()
        percentage = "" if fraction is None else f" ({fraction:.0%})"
        log.info("%s%s", description, percentage)

    return log_progress
