from tests.support.api_client import get_hit_ids, open_api_client
from trailrank.core.records import Document
from trailrank.core.settings import Settings

DOCUMENTS = [Document("lamp", "Desk lamp"), Document("red", "Red desk lamp with a long arm"), Document("pan", "Pan")]


def test_local_backend_without_an_encoder_degrades_only_dense_retrieval(tmp_path):
    settings = Settings(data=tmp_path, encoder=str(tmp_path / "missing"), deadline_ms=60_000)
    with open_api_client(settings, DOCUMENTS) as api_client:
        response = api_client.search("desk lamp", ranker="fast")
    assert get_hit_ids(response) == ["lamp", "red"]
    assert response["degraded"] == ["vectors"]
