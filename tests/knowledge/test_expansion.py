"""Tests of query expansion, on every kind of index."""

import pytest

from tests.knowledge.sample_data import LEOPARD
from trailrank.core.context import SessionTurn
from trailrank.knowledge.expansion import QueryExpander
from trailrank.retrieval.protocol import IndexQuery

ANIMAL_SESSION = [SessionTurn("leopard", clicks=(LEOPARD,))]
CAR_SESSION = [SessionTurn("rover")]
BLOCKLIST = ["Dealers", "fur"]


def find_narrower_terms(terms):
    return ["leopard"] if "cat" in terms else []


def expand_query(index, query, turns=(), strategy="simple"):
    expander = QueryExpander(index, find_narrower_terms, BLOCKLIST)
    return expander.expand_query(IndexQuery(query), strategy, turns)


def search_with_expansion(index, query, strategy):
    """Return the ids of all documents that match `query` after its expansion."""
    expansion = expand_query(index, query, strategy=strategy)
    hits = index.search(expansion.apply_to(IndexQuery(query, limit=50)))
    return {hit.document.id for hit in hits}


@pytest.mark.parametrize(
    ("turns", "expected_terms"),
    [(ANIMAL_SESSION, {"jungle", "prey"}), (CAR_SESSION, {"engine", "sedan"})],
    ids=["animal", "car"],
)
def test_expand_query_adds_terms_of_session_sense(jaguar_index, turns, expected_terms):
    assert expected_terms <= expand_query(jaguar_index, "jaguar", turns).terms.keys()


def test_expand_query_does_not_mix_senses(jaguar_index):
    animal_terms = expand_query(jaguar_index, "jaguar", ANIMAL_SESSION).terms
    car_terms = expand_query(jaguar_index, "jaguar", CAR_SESSION).terms

    assert animal_terms.keys() & car_terms.keys() <= {"jaguar"}


@pytest.mark.parametrize("turns", [ANIMAL_SESSION, CAR_SESSION], ids=["animal", "car"])
def test_expand_query_adds_no_product_code_or_blocked_term(jaguar_index, turns):
    terms = expand_query(jaguar_index, "jaguar", turns).terms

    assert terms.keys().isdisjoint({"x300", "dealer", "fur"})


@pytest.mark.parametrize("query", ['"jaguar engine"', "X300", "dealer"])
def test_expand_query_skips_quoted_phrase_product_code_and_blocked_term(jaguar_index, query):
    assert expand_query(jaguar_index, query).terms == {}


def test_expand_query_only_boosts_query_with_product_code(jaguar_index):
    assert expand_query(jaguar_index, "engine x300").strategy == "boost"


def test_expand_query_adds_narrower_terms_of_inflected_word(jaguar_index):
    assert "leopard" in expand_query(jaguar_index, "cats").terms


@pytest.mark.parametrize("strategy", ["boost", "required"])
def test_expansion_adds_no_match_under_strict_strategy(jaguar_index, strategy):
    assert search_with_expansion(jaguar_index, "cubs", strategy) == {"cat3", "cat4", "leopard"}


def test_expansion_matches_more_documents_under_looser_strategy(jaguar_index):
    matches = {
        strategy: search_with_expansion(jaguar_index, "cubs", strategy)
        for strategy in ("boost", "precise", "two_terms", "simple")
    }

    assert matches["boost"] <= matches["precise"] <= matches["two_terms"]
    assert matches["boost"] < matches["two_terms"] < matches["simple"]
