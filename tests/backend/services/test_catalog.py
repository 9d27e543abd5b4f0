import pytest

from trailrank.core.records import Document


@pytest.fixture
def sofa_id(demo_client):
    """The id of a document that was put through the API. Its `score` field collides with a field of a hit."""
    response = demo_client.put("/v1/documents/a/1", json={"title": "Leather sofa", "color": "red", "score": 5})
    assert response.status_code == 200
    return "a/1"


def test_put_document_is_found_by_meaning_with_its_fields(demo_client, sofa_id):
    hits = demo_client.search("couch", filters={"color": "red"})["hits"]
    assert [(hit["id"], hit["color"]) for hit in hits] == [(sofa_id, "red")]


def test_deleted_document_is_not_served_despite_its_clicks(demo_client, sofa_id):
    response = demo_client.search("couch", filters={"color": "red"})
    demo_client.click(response, sofa_id)
    assert demo_client.delete(f"/v1/documents/{sofa_id}").status_code == 200
    assert sofa_id not in demo_client.search_ids("couch", session_id=response["session_id"])


def test_add_documents_without_replace_skips_indexed_ids(demo_client):
    documents = [Document("w07", "Another title"), Document("new", "Bookshelf")]
    assert demo_client.services.catalog.add_documents(documents, replace=False) == ["new"]
