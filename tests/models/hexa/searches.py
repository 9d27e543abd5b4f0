"""Candidates and contexts over the demo's catalog, for HEXA's tests."""

from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.core.context import Candidate, Context, DocumentClickStats, RelatedQuery, SessionTurn

CATALOG = {document.id: document for document in load_demo_catalog()}
CANDIDATES = [
    Candidate(CATALOG["w01"], click_stats=DocumentClickStats(9, {"jaguar": 5, "leopards": 4}, {"w07": 2})),
    Candidate(CATALOG["w02"]),
    Candidate(CATALOG["m01"]),
    Candidate(CATALOG["p01"]),
]
TURNS = (
    SessionTurn("leopards", (CATALOG["w07"], CATALOG["w02"])),
    SessionTurn("cars"),
    SessionTurn("leopards", (CATALOG["w01"],)),
)
CONTEXT_WITH_SESSION = Context("jaguar", turns=TURNS)
CONTEXT_WITH_CLICKS = Context(
    "jaguar",
    query_clicks={"w01": 5, "m01": 3, "w02": 2, "m02": 1},
    related=(RelatedQuery("near", "jaguars", 0.9, {"w02": 1}, {}), RelatedQuery("next", "cars", 2, {"m01": 1}, {})),
)
