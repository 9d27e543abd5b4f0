from trailrank.core.context import Candidate, Context, DocumentClickStats, SessionTurn
from trailrank.core.records import Document
from trailrank.models.hexa.sequence_branch import build_candidate_text, build_session_text

DOCUMENT = Document("w07", "Leopards of Africa: a field guide to spotted cats")


def test_session_text_drops_the_oldest_turns():
    turns = tuple(SessionTurn(f"query {index}", (DOCUMENT,)) for index in range(9))
    assert build_session_text(Context("jaguar", turns=turns)) == f"jaguar | query 8 > {DOCUMENT.title}"


def test_candidate_text_includes_the_top_queries():
    candidate = Candidate(DOCUMENT, click_stats=DocumentClickStats(9, {"jaguar": 5, "leopards": 4}))
    assert build_candidate_text(candidate) == f"{DOCUMENT.title}: jaguar; leopards"
