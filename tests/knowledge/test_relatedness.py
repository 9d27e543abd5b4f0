"""Tests of the relatedness formula."""

import math

import pytest

from trailrank.knowledge.relatedness import compute_relatedness


@pytest.mark.parametrize(
    ("foreground_count", "foreground_size", "background_count", "background_size", "expected"),
    [(5, 9, 6, 16, 0.01225), (2, 5, 8, 16, -0.00496), (1, 3, 3, 3, -1)],
)
def test_relatedness_equals_values_published_by_solr(
    foreground_count, foreground_size, background_count, background_size, expected
):
    scores = compute_relatedness([foreground_count], foreground_size, [background_count], background_size)

    assert scores.tolist() == [expected]


def test_relatedness_is_minus_infinity_below_min_popularity():
    scores = compute_relatedness(
        foreground_counts=[2, 2], foreground_size=3, background_counts=[0, 2], background_size=3, min_popularity=0.001
    )

    assert scores.tolist() == [-math.inf, 0]
