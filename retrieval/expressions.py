"""Boolean filter expressions. They describe a set of documents independently of the search engine."""

from collections.abc import Iterable
from dataclasses import dataclass

from trailrank.retrieval.filters import Filters, FilterValue

ALL_TEXT_FIELDS = "text"
"""The field name that represents the title and the body together."""


@dataclass(frozen=True)
class Phrase:
    """Matches documents whose `field` contains the words of `text` consecutively."""

    field: str
    text: str


@dataclass(frozen=True)
class FieldFilter:
    """Matches documents whose `field` equals `value`, equals an item of a list, or lies within a range."""

    field: str
    value: FilterValue


@dataclass(frozen=True)
class IdFilter:
    """Matches the documents whose id is in `ids`."""

    ids: tuple[str, ...]


@dataclass(frozen=True)
class AtLeast:
    """Matches documents that match `count` or more of `operands`."""

    count: int
    operands: tuple[FilterExpression, ...]


@dataclass(frozen=True)
class Not:
    """Matches documents that do not match `operand`."""

    operand: FilterExpression


FilterExpression = Phrase | FieldFilter | IdFilter | AtLeast | Not

MATCH_ALL = AtLeast(0, ())
MATCH_NONE = Not(MATCH_ALL)


def all_of(*operands: FilterExpression) -> FilterExpression:
    """Return the conjunction of `operands`, without duplicates and without `MATCH_ALL`."""
    # A `FieldFilter` that holds a list or a range is not hashable, so a set cannot remove the duplicates.
    distinct_operands: list[FilterExpression] = []
    for operand in operands:
        if operand != MATCH_ALL and operand not in distinct_operands:
            distinct_operands.append(operand)
    return at_least(len(distinct_operands), tuple(distinct_operands))


def any_of(operands: Iterable[FilterExpression]) -> FilterExpression:
    """Return the disjunction of `operands`, which is `MATCH_NONE` if there are none."""
    return at_least(1, tuple(operands))


def at_least(count: int, operands: tuple[FilterExpression, ...]) -> FilterExpression:
    """Return `AtLeast(count, operands)`, simplified if it is unsatisfiable or has a single required operand."""
    if count > len(operands):
        return MATCH_NONE
    if count == 1 and len(operands) == 1:
        return operands[0]
    return AtLeast(count, operands)


def parse_filters(filters: Filters) -> FilterExpression:
    """Return the expression that requires every entry of a request's `filters`."""
    return all_of(*(FieldFilter(field, value) for field, value in filters.items()))
