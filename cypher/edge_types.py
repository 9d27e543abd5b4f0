"""The edge types that are derived from searches and interactions, and can be rebuilt from them."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from trailrank.core.context import MAX_CLICK_NEIGHBORS, MAX_CLICK_TIMES, MAX_RECENT_SEARCHES, MAX_SESSION_TURNS
from trailrank.core.text import split_words

LIST_SEPARATOR = "\n"
"""Joins a list into one string property, which both databases read and write faster than a list property.

No id or query contains this character.
"""
MAX_TRANSFER_NEIGHBORS = 3
MAX_QUERIES_PER_DOCUMENT = 5
MAX_WORDS_PER_QUERY = 8


@dataclass(frozen=True, eq=False)
class EdgeType:
    """The edges `(:source_label)-[:name]->(:target_label)`, and what their end nodes store about them."""

    source_label: str
    name: str
    target_label: str
    weight_property: Literal["count", "time"]
    """The only property of the edge."""
    max_neighbors: int = 0
    """The length of the top-neighbor list on each source node, or 0 if there is no such list."""
    max_reverse_neighbors: int = 0
    """The length of the top-neighbor list on each target node, or 0 if there is no such list."""
    total_property: str = ""
    """The property of each target node that holds the sum of its edges' counts, or the number of its timed edges."""

    @property
    def is_counted(self) -> bool:
        """Whether the weight counts visitor-days. Otherwise one search creates the edge, and its time is the weight."""
        return self.weight_property == "count"


SEARCHED = EdgeType("User", "SEARCHED", "Search", "time", max_neighbors=MAX_RECENT_SEARCHES)
INCLUDES = EdgeType("Session", "INCLUDES", "Search", "time", max_neighbors=MAX_SESSION_TURNS)
ASKED = EdgeType("Search", "ASKED", "Query", "time", total_property="searches")
CHOSE = EdgeType("Search", "CHOSE", "Document", "time", max_reverse_neighbors=MAX_CLICK_TIMES)
"""Starts at a visitor's last search of a day that has an interaction with the document."""
QUERY_CLICK = EdgeType(
    "Query",
    "CLICKED",
    "Document",
    "count",
    max_neighbors=MAX_CLICK_NEIGHBORS,
    max_reverse_neighbors=MAX_QUERIES_PER_DOCUMENT,
    total_property="clicks",
)
WORD_CLICK = EdgeType("Word", "CLICKED", "Document", "count", max_neighbors=MAX_CLICK_NEIGHBORS)
USER_CLICK = EdgeType("User", "CLICKED", "Document", "count", max_neighbors=MAX_CLICK_NEIGHBORS)
USER_QUERY_CLICK = EdgeType("Habit", "CLICKED", "Document", "count", max_neighbors=MAX_CLICK_NEIGHBORS)
"""Starts at a user-query pair, whose stored label is `Habit`."""
QUERY_TRANSFER = EdgeType(
    "Query",
    "TRANSFER_TO",
    "Query",
    "count",
    max_neighbors=MAX_TRANSFER_NEIGHBORS,
    max_reverse_neighbors=MAX_TRANSFER_NEIGHBORS,
)
"""Joins consecutive queries of a session."""
DOCUMENT_TRANSFER = EdgeType(
    "Document",
    "TRANSFER_TO",
    "Document",
    "count",
    max_neighbors=MAX_TRANSFER_NEIGHBORS,
    max_reverse_neighbors=MAX_TRANSFER_NEIGHBORS,
)
"""Joins co-clicked documents. A pair has one edge, which starts at the lower id."""

EDGE_TYPES = (
    SEARCHED,
    INCLUDES,
    ASKED,
    CHOSE,
    QUERY_CLICK,
    WORD_CLICK,
    USER_CLICK,
    USER_QUERY_CLICK,
    QUERY_TRANSFER,
    DOCUMENT_TRANSFER,
)


def build_user_query_id[Text: (str, pl.Expr)](user: Text, query: Text) -> Text:
    """Return the node id of a user-query pair, from two strings or from two columns."""
    return user + "\t" + query


def select_query_words(query: str) -> list[str]:
    """Return the words of `query` that get `WORD_CLICK` edges: the longest, which are the most specific."""
    distinct_words = dict.fromkeys(split_words(query))
    return sorted(distinct_words, key=len, reverse=True)[:MAX_WORDS_PER_QUERY]
