"""The demo catalog and its simulated click log.

Each visitor shops in one aisle, so their earlier clicks determine the sense of an ambiguous query.
"""

import csv
import random
from collections import defaultdict
from importlib.resources import files
from typing import NamedTuple

from trailrank.core.records import Document, Event, Interaction, Search

START_MS = 1_767_225_600_000  # 2026-01-01
SEARCH_INTERVAL_MS = 60_000
VISITOR_INTERVAL_MS = 10 * SEARCH_INTERVAL_MS
AMBIGUOUS_PRODUCTS_PER_VISITOR = 2


class Product(NamedTuple):
    id: str
    title: str
    aisle: str
    price: float
    query: str
    """The query that a visitor issues to find this product."""


def load_demo_catalog() -> list[Document]:
    return [
        Document(product.id, product.title, fields={"aisle": product.aisle, "price": product.price})
        for product in _read_products()
    ]


def simulate_events(visitor_count: int, seed: int = 0) -> list[Event]:
    """Return one session per visitor: an unambiguous query, then ambiguous ones, each with a click in one aisle."""
    rng = random.Random(seed)
    products = _read_products()
    ambiguous_queries = _find_ambiguous_queries(products)
    ambiguous_products = [product for product in products if product.query in ambiguous_queries]
    unambiguous_products = [product for product in products if product.query not in ambiguous_queries]

    events: list[Event] = []
    for visitor_index in range(visitor_count):
        first_product = rng.choice(unambiguous_products)
        aisle_products = [product for product in ambiguous_products if product.aisle == first_product.aisle]
        later_products = rng.sample(aisle_products, AMBIGUOUS_PRODUCTS_PER_VISITOR)
        events += _simulate_session(visitor_index, [first_product, *later_products])
    return events


def _read_products() -> list[Product]:
    lines = files(str(__package__)).joinpath("catalog.csv").read_text("utf-8").splitlines()
    return [
        Product(row["id"], row["title"], row["aisle"], float(row["price"]), row["query"])
        for row in csv.DictReader(lines)
    ]


def _find_ambiguous_queries(products: list[Product]) -> set[str]:
    """Return the queries whose products are in more than one aisle."""
    aisles_by_query: dict[str, set[str]] = defaultdict(set)
    for product in products:
        aisles_by_query[product.query].add(product.aisle)
    return {query for query, aisles in aisles_by_query.items() if len(aisles) > 1}


def _simulate_session(visitor_index: int, products: list[Product]) -> list[Event]:
    """Return a search and a click for each distinct query of `products`."""
    user_id = f"simulated-{visitor_index}"
    products_by_query = {product.query: product for product in products}
    events: list[Event] = []
    for turn_index, product in enumerate(products_by_query.values()):
        search_id = f"{user_id}-{turn_index}"
        timestamp_ms = START_MS + visitor_index * VISITOR_INTERVAL_MS + turn_index * SEARCH_INTERVAL_MS
        events.append(Search(search_id, timestamp_ms, product.query, user=user_id))
        events.append(Interaction(search_id, product.id, "click", timestamp_ms))
    return events
