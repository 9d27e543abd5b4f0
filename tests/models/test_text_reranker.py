from trailrank.core.context import Context, SessionTurn
from trailrank.models.text_reranker import build_query_text


def test_query_text_includes_only_earlier_queries_that_share_a_word():
    turns = tuple(SessionTurn(query) for query in ["red jaguar", "a brake pad", "a jaguar xk", "jaguar price"])
    assert build_query_text(Context("a jaguar xk", turns=turns)) == "red jaguar jaguar price a jaguar xk"
