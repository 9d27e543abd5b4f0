import pytest
from pydantic import ValidationError

from trailrank.retrieval.filters import Range, parse_number


@pytest.mark.parametrize("value", [1234.5, "1234.5", "1,234.5", "1.234,5", "1234,50", "1.2345E3"])
def test_parse_number_accepts_common_formats(value):
    assert parse_number(value) == 1234.5


@pytest.mark.parametrize("value", ["1,234", "2026-03-04", "nan", "", True, None])
def test_parse_number_returns_none_for_ambiguous_or_non_numeric_value(value):
    assert parse_number(value) is None


@pytest.mark.parametrize("bounds", [{}, {"gte": 1, "lte": "z"}], ids=["no bound", "mixed types"])
def test_range_rejects_incomparable_bounds(bounds):
    with pytest.raises(ValidationError, match="gte, lte or both"):
        Range(**bounds)
