"""The behavior that every implementation of `Index` must have."""

import random
from contextlib import closing
from itertools import product
from operator import attrgetter
from typing import get_args

import pytest

from tests.retrieval.helpers import generate_index_name, search_ids
from trailrank.backend.stores import open_index
from trailrank.core.records import Document, ExpansionStrategy
from trailrank.core.settings import Settings
from trailrank.knowledge.expansion import MAX_QUERY_WORDS, Expansion
from trailrank.retrieval.filters import Range
from trailrank.retrieval.protocol import IndexQuery

DOCUMENTS = [
    Document("bank", "www.bankofamerica.com"),
    Document("river", "River maps", "Walking along the banks", {"tags": ["a", "b"], "code": "007", "in_stock": "TRUE"}),
    Document("zh", "中国银行信用卡", fields={"code": 7, "in_stock": False, "maker": {"name": "Acme"}}),
    Document("cafe", "Café crème", fields={"added": "2026-03-04", "code": "7"}),
    Document("empty", ""),
]
DOC_IDS = [document.id for document in DOCUMENTS]
FIRST_CJK_CODE_POINT = 0x4E00


@pytest.fixture(scope="module", params=["tantivy", "opensearch", "elasticsearch"])
def populated_index(request, tmp_path_factory):
    """An index of `DOCUMENTS`, which tests must not modify."""
    url = None if request.param == "tantivy" else request.getfixturevalue(request.param).url
    settings = Settings(data=tmp_path_factory.mktemp("data"), index_url=url, index_name=generate_index_name())
    with closing(open_index(settings)) as index:
        index.upsert(DOCUMENTS)
        yield index


def generate_text(rng, max_word_count):
    """Return random words over a small alphabet, so that many titles share some trigrams with a query."""
    word_count = rng.randint(1, max_word_count)
    return " ".join("".join(rng.choices("abcdef", k=rng.randint(2, 6))) for _ in range(word_count))


def format_with_decimal_comma(price):
    return f"{price:.2f}".replace(".", ",")


@pytest.mark.parametrize(
    ("query", "expected_ids"),
    [
        pytest.param("bank of america", ["bank", "river"], id="part of a word"),
        pytest.param("walks", ["river"], id="stem"),
        pytest.param("银行", ["zh"], id="Chinese word"),
        pytest.param("卡", ["zh"], id="Chinese character"),
        pytest.param("CAFE", ["cafe"], id="case and accents"),
        pytest.param("cafe cremme", ["cafe"], id="misspelling"),
        pytest.param("zzzz", [], id="unknown word"),
        pytest.param("?!", [], id="no word"),
    ],
)
def test_search_matches_words_and_parts_of_words(populated_index, query, expected_ids):
    assert search_ids(populated_index, query) == expected_ids


def test_search_treats_query_syntax_as_text(populated_index):
    assert search_ids(populated_index, 'it\'s title:"river" AND (* TO [')[0] == "river"


def test_search_accepts_thousands_of_words(populated_index):
    query = "river " + " ".join(f"w{number}" for number in range(2000))
    assert search_ids(populated_index, query)[0] == "river"


def test_search_by_doc_ids_scores_matching_and_other_documents(populated_index):
    (best_hit,) = populated_index.search(IndexQuery("river", 1))
    hits = populated_index.search(IndexQuery("river", 5, doc_ids=["zh", "river", "unknown"]))
    assert [(hit.document.id, hit.bm25) for hit in hits] == [("river", best_hit.bm25), ("zh", 0)]


def test_search_by_doc_ids_accepts_query_without_words(populated_index):
    assert search_ids(populated_index, "?!", doc_ids=["zh"]) == ["zh"]


def test_search_omits_excluded_ids(populated_index):
    assert search_ids(populated_index, "bank of america", excluded_ids=["bank"]) == ["river"]


def test_search_skips_hits_before_offset(populated_index):
    assert search_ids(populated_index, "bank of america", offset=1) == ["river"]


@pytest.mark.parametrize(
    ("filters", "expected_ids"),
    [
        ({"in_stock": True}, {"river"}),
        ({"in_stock": "false"}, {"zh"}),
        ({"tags": "b"}, {"river"}),
        ({"tags": []}, set()),
        ({"code": "007"}, {"river"}),
        ({"code": ["7", "8"]}, {"zh", "cafe"}),
        ({"code": "7", "in_stock": False}, {"zh"}),
        ({"maker.name": "Acme"}, {"zh"}),
        ({"added": Range(gte="2026-03-01")}, {"cafe"}),
        ({"added": Range(lte="2026-03-01")}, set()),
        ({"no such field": 1}, set()),
    ],
)
def test_filters_select_documents_by_field_value(populated_index, filters, expected_ids):
    assert set(search_ids(populated_index, "x", doc_ids=DOC_IDS, filters=filters)) == expected_ids


def test_filters_restrict_text_matches(populated_index):
    assert search_ids(populated_index, "bank of america", filters={"in_stock": True}) == ["river"]


def test_scan_returns_complete_documents(populated_index):
    assert sorted(populated_index.scan(), key=attrgetter("id")) == sorted(DOCUMENTS, key=attrgetter("id"))


def test_search_returns_long_body_untruncated(index):
    document = Document("long", "Long", "word " * 50_000)
    index.upsert([document])
    (hit,) = index.search(IndexQuery("word", 1))
    assert hit.document == document


def test_delete_removes_only_the_given_document(index):
    index.upsert([Document("kettle", "Kettle"), Document("teapot", "Teapot")])
    index.delete("kettle")
    index.delete("never indexed")
    assert list(index.scan()) == [Document("teapot", "Teapot")]


def test_upsert_replaces_document_with_last_duplicate(index):
    index.upsert(DOCUMENTS)
    index.upsert([Document("bank", "Teapot"), Document("bank", "Kettle")])
    assert search_ids(index, "america") == []
    assert search_ids(index, "teapot") == []
    assert search_ids(index, "kettle") == ["bank"]
    assert index.count_documents() == len(DOCUMENTS)


def test_search_without_offset_scores_like_first_page(index):
    rng = random.Random(0)
    index.upsert([Document(str(number), generate_text(rng, 5), generate_text(rng, 9)) for number in range(1500)])
    for _ in range(60):
        query = generate_text(rng, rng.choice([1, 3, 30]))
        top_scores = [hit.bm25 for hit in index.search(IndexQuery(query, 8))]
        first_page_scores = [hit.bm25 for hit in index.search(IndexQuery(query, 8, offset=0))]
        assert top_scores == pytest.approx(first_page_scores, rel=1e-5), query


def test_range_filter_compares_formatted_numbers_numerically(index):
    rng = random.Random(0)
    prices = {f"d{number}": round(rng.choice([-1, 0, 1]) * 10 ** rng.uniform(-2, 6), 2) for number in range(80)}
    formatters = [float, "{:.2f}".format, "{:,.2f}".format, "{:.9E}".format, format_with_decimal_comma]
    index.upsert(
        [Document(doc_id, "x", fields={"price": rng.choice(formatters)(price)}) for doc_id, price in prices.items()]
    )
    for _ in range(20):
        lower, upper = sorted(rng.sample(list(prices.values()), 2))
        hit_ids = search_ids(index, "x", 100, filters={"price": Range(gte=lower, lte=upper)})
        assert set(hit_ids) == {doc_id for doc_id, price in prices.items() if lower <= price <= upper}


def test_longest_query_with_largest_expansion_fits_clause_limit(index):
    query_words = ["".join(letters) for letters in product("abcdefg", repeat=3)][:249]
    code_points = range(FIRST_CJK_CODE_POINT, FIRST_CJK_CODE_POINT + 60, 2)
    expansion_terms = {chr(code_point) + chr(code_point + 1): 0.1 for code_point in code_points}
    index.upsert([Document("all", " ".join([*query_words, *expansion_terms]))])
    for strategy in get_args(ExpansionStrategy):
        expansion = Expansion(strategy=strategy, words=query_words[:MAX_QUERY_WORDS], terms=expansion_terms)
        index_query = expansion.apply_to(IndexQuery(" ".join(query_words), 1))
        assert len(index.search(index_query)) == 1, strategy
