import json

from pydantic_core import to_json

from trailrank.backend.inference.protocol import ScoreRequest
from trailrank.core.context import Candidate, Context
from trailrank.core.records import Document


def test_score_request_json_keeps_the_released_field_names():
    request = ScoreRequest.model_construct(
        version=None,
        model_names=["text"],
        context=Context("lamp"),
        candidates=[Candidate(Document("lamp", "Desk lamp"))],
        timeout_seconds=1.0,
    )
    body = json.loads(to_json(request))
    assert body.keys() == {"version", "names", "context", "candidates", "seconds"}
    assert body["context"].keys() >= {"steps", "habit_clicks"}
