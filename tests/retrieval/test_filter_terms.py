import pytest

from trailrank.core.records import Document
from trailrank.retrieval.filter_terms import decode_text_term, encode_document_terms, encode_filter


def test_encoding_matches_existing_indexes():
    document = Document("a", "", fields={"price": -1.5, "new": "TRUE"})
    assert encode_document_terms(document) == [
        "95051b15d6ed629at74727565",
        "c2af199c3cb05db1t2d312e35",
        "c2af199c3cb05db1n4007ffffffffffff",
        "77a412f59908d2dct74727565",
        "ee19384b32f2fdd9t61",
        "8b340982acd28268t",
    ]


def test_number_terms_sort_numerically():
    terms = encode_filter("price", [-1e6, -2.5, -0.01, 0, 0.01, 2.5, 10, 1e6])
    assert terms == sorted(terms)


@pytest.mark.parametrize("value", ["Home & garden", "größe", "x" * 64])
def test_decode_text_term_returns_encoded_value(value):
    (term,) = encode_filter("category", value)
    assert decode_text_term(term) == value


def test_decode_text_term_returns_none_for_truncated_value():
    (term,) = encode_filter("category", "x" * 65)
    assert decode_text_term(term) is None
