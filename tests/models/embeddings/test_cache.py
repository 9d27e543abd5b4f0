import numpy as np
import pytest

from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.models.embeddings import cache as cache_module
from trailrank.models.embeddings.cache import EmbeddingCache
from trailrank.models.embeddings.documents import EMBEDDING_ROW_COLUMN, FACET_COLUMNS

SOFA = Document("sofa", "Leather sofa")
SOFA_COPY = Document("sofa-copy", "Leather sofa")
PAN = Document("pan", "Frying pan")
DOCUMENTS = [SOFA, SOFA_COPY, PAN]
UNINDEXED_DOCUMENTS = [Document(str(index), f"Corner sofa {index}") for index in range(3)]
CHANGED_SOFA = Document("sofa", "Frying pan")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return EmbeddingCache(Settings().models, tmp_path_factory.mktemp("embeddings")).encoder


@pytest.fixture
def open_cache(encoder, tmp_path, monkeypatch):
    """A function that opens the cache in `tmp_path`, without loading the encoder's weights again."""
    monkeypatch.setattr(cache_module, "BiEncoder", lambda *_: encoder)
    return lambda: EmbeddingCache(Settings().models, tmp_path)


@pytest.fixture
def cache(open_cache):
    cache = open_cache()
    cache.documents.add(DOCUMENTS)
    return cache


def find_similar_doc_ids(cache, query):
    return list(cache.find_neighbors(query).documents)


def get_facet_codes(cache, **fields):
    cache.documents.add([Document("product", "Product", fields=fields)])
    category_code, brand_code, price_band_code = cache.documents.get_codes_by_id(["product"])[0, FACET_COLUMNS]
    return {"category": category_code, "brand": brand_code, "price": price_band_code}


def test_find_neighbors_returns_only_similar_documents(cache):
    assert find_similar_doc_ids(cache, "couch") == ["sofa", "sofa-copy"]


def test_find_neighbors_returns_cosines(cache):
    assert cache.find_neighbors("frying pan").documents == {"pan": pytest.approx(1, abs=0.01)}


def test_find_neighbors_searches_past_the_queries_that_the_filter_rejects(cache):
    cache.queries.add([f"red sofa {index}" for index in range(200)] + ["settee couch", "tax return"])
    neighbors = cache.find_neighbors("red sofa", lambda query: not query.startswith("red"))
    assert list(neighbors.queries) == ["settee couch"]


def test_find_neighbors_caches_its_query(cache):
    cache.find_neighbors("red sofa")
    assert "red sofa" in cache.find_neighbors("a red sofa").queries


def test_evict_runtime_added_keeps_the_newest_queries(cache):
    cache.queries.add(["settee couch", "red sofa", "a red sofa"])
    cache.queries.evict_runtime_added(max_count=1)
    assert list(cache.find_neighbors("red sofa").queries) == ["a red sofa"]


def test_stored_embedding_matches_the_encoder_output(cache):
    rows = cache.documents.get_codes_by_id(["pan"])[:, EMBEDDING_ROW_COLUMN]
    np.testing.assert_allclose(cache.documents.index[rows], cache.encoder.encode(["Frying pan"]), atol=0.005)


def test_unknown_document_has_a_zero_embedding(cache):
    rows = cache.documents.get_codes_by_id(["unknown"])[:, EMBEDDING_ROW_COLUMN]
    np.testing.assert_array_equal(cache.documents.index[rows], np.zeros((1, cache.encoder.dimension)))


def test_get_codes_by_content_encodes_up_to_the_character_limit(cache):
    codes = cache.documents.get_codes_by_content(UNINDEXED_DOCUMENTS, max_encoded_characters=30)
    assert (codes[:, EMBEDDING_ROW_COLUMN] > 0).tolist() == [True, True, False]


def test_find_neighbors_omits_unindexed_documents(cache):
    cache.documents.get_codes_by_content(UNINDEXED_DOCUMENTS, max_encoded_characters=30)
    assert find_similar_doc_ids(cache, "corner sofa") == ["sofa", "sofa-copy"]


def test_drop_unreferenced_removes_the_embeddings_of_unindexed_documents(cache):
    cache.documents.get_codes_by_content(UNINDEXED_DOCUMENTS, max_encoded_characters=30)
    cache.documents.drop_unreferenced(max_count=1)
    codes = cache.documents.get_codes_by_content(UNINDEXED_DOCUMENTS, max_encoded_characters=0)
    assert not codes[:, EMBEDDING_ROW_COLUMN].any()


def test_facet_codes_are_nonzero_for_present_fields(cache):
    assert all(get_facet_codes(cache, Category="sofas", brand="A", price=100).values())


def test_facet_codes_are_zero_for_missing_or_invalid_fields(cache):
    codes = get_facet_codes(cache, category="pans", price="on request")
    assert codes["category"] != 0
    assert codes["brand"] == 0
    assert codes["price"] == 0


def test_facet_codes_ignore_the_case_of_field_names(cache):
    assert get_facet_codes(cache, Category="sofas") == get_facet_codes(cache, category="sofas")


def test_facet_codes_are_equal_for_similar_prices(cache):
    assert get_facet_codes(cache, price=100) == get_facet_codes(cache, price="104.50")


@pytest.mark.parametrize(("facet", "values"), [("category", ("sofas", "pans")), ("brand", ("A", "B"))])
def test_facet_codes_differ_for_different_values(cache, facet, values):
    first_code, second_code = (get_facet_codes(cache, **{facet: value})[facet] for value in values)
    assert first_code != second_code


@pytest.fixture
def reopened_cache(cache, open_cache):
    """A cache that was saved after `SOFA` became `CHANGED_SOFA` and `SOFA_COPY` was removed."""
    cache.documents.add([CHANGED_SOFA])
    cache.documents.retain({"sofa", "pan"})
    cache.documents.save()
    return open_cache()


def test_reopened_cache_reflects_changed_and_removed_documents(reopened_cache):
    assert find_similar_doc_ids(reopened_cache, "couch") == []
    assert find_similar_doc_ids(reopened_cache, "frying pan") == ["pan", "sofa"]


def test_reopened_cache_reports_only_missing_documents_as_outdated(reopened_cache):
    assert reopened_cache.documents.find_outdated([CHANGED_SOFA, SOFA_COPY, PAN]) == [SOFA_COPY]


def test_reopened_cache_accepts_new_documents(reopened_cache):
    reopened_cache.documents.add([SOFA_COPY])
    assert find_similar_doc_ids(reopened_cache, "couch") == ["sofa-copy"]


def test_cache_with_a_damaged_file_reports_all_documents_as_outdated(cache, open_cache, tmp_path):
    cache.documents.save()
    path = tmp_path / "documents.safetensors"
    path.write_bytes(path.read_bytes()[:100])
    assert open_cache().documents.find_outdated(DOCUMENTS) == DOCUMENTS
