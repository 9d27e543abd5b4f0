"""The filters that a request may put on document fields."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

MAX_FILTERS = 50
MAX_FILTER_VALUES = 1000

_Text = Annotated[str, Field(max_length=10_000)]
Value = bool | int | FiniteFloat | _Text

_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
# The comma in "1,234" is ambiguous, so neither of these patterns matches it and it remains text.
_DECIMAL_COMMA_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]{3})*,[0-9]{1,2}")
_THOUSANDS_COMMA_NUMBER = re.compile(r"-?[0-9]+(,[0-9]{3})+\.[0-9]+")


class Range(BaseModel):
    """An inclusive range. Numbers are compared numerically; other strings, such as ISO dates, lexicographically."""

    model_config = ConfigDict(extra="forbid")

    gte: int | FiniteFloat | _Text | None = None
    lte: int | FiniteFloat | _Text | None = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        bounds = [bound for bound in (self.gte, self.lte) if bound is not None]
        numeric_bounds = [bound for bound in bounds if parse_number(bound) is not None]
        if not bounds or 0 < len(numeric_bounds) < len(bounds):
            raise ValueError("give gte, lte or both, as two numbers or two strings")
        return self


FilterValue = Value | list[Value] | Range
Filters = Mapping[str, FilterValue]
RequestFilters = Annotated[
    dict[_Text, Value | Annotated[list[Value], Field(max_length=MAX_FILTER_VALUES)] | Range],
    Field(max_length=MAX_FILTERS),
]
"""`Filters` with the size limits that apply to an API request."""


def parse_number(value: Any) -> float | None:
    """Return `value` as a float, or None if it is not numeric. Accepts "1234.5", "1,234.5" and "1.234,5"."""
    if isinstance(value, float):
        return value
    text = str(value)
    if _DECIMAL_COMMA_NUMBER.fullmatch(text):
        return float(text.replace(".", "").replace(",", "."))
    if _PLAIN_NUMBER.fullmatch(text) or _THOUSANDS_COMMA_NUMBER.fullmatch(text):
        return float(text.replace(",", ""))
    return None
