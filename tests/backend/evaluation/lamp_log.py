"""A minimal search log, in which every search has the query "lamp" and shows the same three documents."""

from tests.support.random_logs import START_MS
from trailrank.backend.evaluation.config import EvaluationConfig
from trailrank.backend.services.connection import open_local_services
from trailrank.core.records import Document, Interaction, Search
from trailrank.core.timestamps import DAY_MS

RUG = "rug"
DESK_LAMP = "desk lamp"
FLOOR_LAMP = "<b>floor</b> lamp"
SHOWN_IDS = (RUG, DESK_LAMP, FLOOR_LAMP)

RERANK_CONFIG = EvaluationConfig(protocol="rerank", rankers=("logged", "bm25", "clicks", "p-click"))


def store_lamp_log(settings, user_clicks):
    """Index the documents, and store one search a day for each (user id, clicked document id or `None`) pair.

    The search at index N has the id "s N" and the session id "visitN". Each document's title equals its id.
    """
    events = []
    for index, (user_id, clicked_id) in enumerate(user_clicks):
        search = Search(f"s {index}", START_MS + index * DAY_MS, "lamp", user_id, f"visit{index}", SHOWN_IDS)
        events.append(search)
        if clicked_id is not None:
            events.append(Interaction(search.id, clicked_id, "click", search.time))
    with open_local_services(settings) as services:
        services.catalog.add_documents([Document(id=doc_id, title=doc_id) for doc_id in SHOWN_IDS])
        services.events.store_events(events)
