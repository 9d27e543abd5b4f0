import pytest

from trailrank.backend.training.config import TrainingConfig
from trailrank.backend.training.splits import split_by_time
from trailrank.core.errors import TooFewSearchesError
from trailrank.core.records import Interaction, Search
from trailrank.core.sessions import LoggedSearch


def build_log(search_count, searches_per_session=2):
    """Return searches whose time is their index, each with a click on the document `d`."""
    return [
        LoggedSearch(
            Search(str(index), index, "query"),
            (Interaction(str(index), "d", "click", index),),
            f"session {index // searches_per_session}",
        )
        for index in range(search_count)
    ]


@pytest.mark.parametrize(
    ("options", "expected_training", "expected_validation"),
    [
        ({}, range(161), range(161, 181)),
        ({"max_searches": 7}, range(154, 161), range(161, 181)),
        ({"until_ms": 100}, range(90), range(90, 100)),
    ],
)
def test_split_by_time_puts_validation_between_training_and_test(options, expected_training, expected_validation):
    log = build_log(201)
    splits = split_by_time(log, {"d"}, TrainingConfig(1, **options))
    assert splits.training == [log[index]._replace(interactions=()) for index in expected_training]
    assert splits.validation == [log[index]._replace(interactions=()) for index in expected_validation]


def test_split_by_time_rejects_a_single_session():
    with pytest.raises(TooFewSearchesError, match=r"at least 50 searches .* in 5 sessions, and found 80 in 1"):
        split_by_time(build_log(80, searches_per_session=80), {"d"}, TrainingConfig(1))
