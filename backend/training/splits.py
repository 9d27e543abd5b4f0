"""The temporal split of the log: training searches, later validation searches, and the latest withheld for testing."""

import logging
from collections import deque
from collections.abc import Container, Iterable
from typing import NamedTuple

from trailrank.backend.training.config import TrainingConfig
from trailrank.core.errors import TooFewSearchesError
from trailrank.core.sessions import LoggedSearch

MIN_SEARCH_COUNT = 50
MIN_SESSION_COUNT = 5
HOLDOUT_FRACTION = 0.1
"""The size of the validation split, and of the test split, up to their maximums."""
MAX_VALIDATION_COUNT = 4000
MAX_TEST_COUNT = 1000

log = logging.getLogger(__name__)


class DataSplits(NamedTuple):
    """Searches in time order, without their interactions."""

    training: list[LoggedSearch]
    validation: list[LoggedSearch]


def split_by_time(history: Iterable[LoggedSearch], indexed_ids: Container[str], config: TrainingConfig) -> DataSplits:
    """Split the searches of `history` that have a click on an indexed document.

    With `config.until_ms`, the test split is everything from that time on. Raises `TooFewSearchesError`.
    """
    latest_searches = deque[LoggedSearch](maxlen=config.max_searches + MAX_VALIDATION_COUNT + MAX_TEST_COUNT)
    search_count = 0
    for logged in history:
        if config.until_ms is not None and logged.search.time >= config.until_ms:
            break
        if any(interaction.doc_id in indexed_ids for interaction in logged.interactions):
            latest_searches.append(logged._replace(interactions=()))
            search_count += 1
    session_count = len({logged.session_id for logged in latest_searches})
    if search_count < MIN_SEARCH_COUNT or session_count < MIN_SESSION_COUNT:
        raise TooFewSearchesError(
            f"Training needs at least {MIN_SEARCH_COUNT} searches with a click on an indexed document, in"
            f" {MIN_SESSION_COUNT} sessions, and found {search_count} in {session_count};"
            " run `trailrank index` and `trailrank ingest` first."
        )

    holdout_count = round(HOLDOUT_FRACTION * search_count)
    searches = list(latest_searches)
    if config.until_ms is None:
        searches = searches[: -min(holdout_count, MAX_TEST_COUNT)]
    validation_count = min(holdout_count, MAX_VALIDATION_COUNT)
    training = searches[:-validation_count][-config.max_searches :]
    shown_count = sum(1 for logged in training if logged.search.shown)
    log.info(
        "Training on %d searches. Negatives come from retrieved candidates for %d, and from shown lists for %d.",
        len(training),
        len(training) - shown_count,
        shown_count,
    )
    return DataSplits(training, searches[-validation_count:])
