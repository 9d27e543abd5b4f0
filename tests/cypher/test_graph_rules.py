"""The columnar form of each graph rule agrees with its scalar form."""

import random

import polars as pl
import pytest

from tests.support.random_logs import SESSION_GAP_MS, generate_events, sort_searches
from trailrank.core.sessions import assign_session_id, get_visitor_id
from trailrank.cypher.event_tables import EventTables, select_complete_searches
from trailrank.cypher.graph_rules import (
    assign_session_ids,
    build_visitor_day_expression,
    build_visitor_id_expression,
    get_visitor_day,
    select_top_k,
    select_top_k_per_node,
)


@pytest.fixture(scope="module")
def searches():
    return sort_searches(generate_events(seed=0, search_count=300))


@pytest.fixture(scope="module")
def search_table(searches):
    """The same searches in the same order, with a `visitor` column."""
    return select_complete_searches(EventTables.from_events([searches]).searches)


def test_visitor_id_expression_matches_get_visitor_id(searches, search_table):
    expression = build_visitor_id_expression(pl.col("id"), pl.col("user"), pl.col("session"))

    visitor_ids = search_table.select(expression).to_series().to_list()

    assert visitor_ids == [get_visitor_id(search) for search in searches]


def test_assign_session_ids_matches_assign_session_id(searches, search_table):
    expected_session_ids = {}
    previous_search_by_visitor = {}
    for search in searches:
        visitor_id = get_visitor_id(search)
        session_id = assign_session_id(search, previous_search_by_visitor.get(visitor_id), SESSION_GAP_MS)
        expected_session_ids[search.id] = session_id
        previous_search_by_visitor[visitor_id] = (search.time, session_id)

    table = assign_session_ids(search_table.with_columns(session_id=pl.lit(None, pl.String)), SESSION_GAP_MS)

    assert dict(table.select("id", "session_id").rows()) == expected_session_ids


def test_visitor_day_expression_groups_searches_like_get_visitor_day(searches, search_table):
    table = search_table.with_columns(scalar_key=pl.Series([get_visitor_day(search) for search in searches]))

    table = table.sort("visitor", "time").with_columns(columnar_key=build_visitor_day_expression())

    key_pair_count = table.n_unique(["scalar_key", "columnar_key"])
    assert table["scalar_key"].n_unique() == key_pair_count
    assert table["columnar_key"].n_unique() == key_pair_count
    assert key_pair_count < len(searches)


def test_select_top_k_per_node_matches_select_top_k():
    rng = random.Random(0)
    # There are only three distinct weights, so most of the order is decided by ties.
    weights_by_node = {}
    for neighbor_count in (1, 5, 30):
        weights_by_node[f"node{neighbor_count}"] = {f"d{index}": rng.randint(1, 3) for index in range(neighbor_count)}
    rows = []
    for node_id, weights in weights_by_node.items():
        rows += [{"id": node_id, "neighbor": neighbor, "weight": weight} for neighbor, weight in weights.items()]

    top_lists = select_top_k_per_node(pl.LazyFrame(rows), limit=5).collect()

    assert len(top_lists) == len(weights_by_node)
    for node_id, neighbors, weights in top_lists.rows():
        expected = select_top_k(weights_by_node[node_id], limit=5)
        assert list(zip(neighbors, weights, strict=True)) == list(expected.items())
