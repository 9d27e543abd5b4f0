"""Pages that extend past the ranked candidates, with a click between the first two."""

import base64
import json

import pytest

from trailrank.core.records import Document

KETTLES = [Document(f"k{index}", f"Kettle {index}", fields={"stock": index % 7 > 1}) for index in range(105)]
OPTIONS = {"filters": {"stock": True}, "size": 20, "user_id": "ann"}


@pytest.fixture(scope="module")
def pages(demo_client):
    demo_client.services.catalog.add_documents(KETTLES)
    responses = [demo_client.search("kettle", **OPTIONS)]
    demo_client.click(responses[0], "k104")
    while responses[-1]["cursor"]:
        responses.append(demo_client.search("kettle", **OPTIONS, cursor=responses[-1]["cursor"]))
    return responses


def list_hits(pages):
    return [hit for page in pages for hit in page["hits"]]


def test_pages_are_full_except_for_the_last(pages):
    assert [len(page["hits"]) for page in pages] == [20, 20, 20, 15]


def test_pages_contain_each_match_once(pages):
    expected_ids = sorted(kettle.id for kettle in KETTLES if kettle.fields["stock"])
    assert sorted(hit["id"] for hit in list_hits(pages)) == expected_ids


def test_scores_decrease_across_pages(pages):
    scores = [hit["score"] for hit in list_hits(pages)]
    assert scores == sorted(scores, reverse=True)


def test_pages_are_logged_as_one_search(demo_client, pages):
    assert len({page["search_id"] for page in pages}) == 1
    assert demo_client.get_stats()["searches"] == 1


def test_cursor_is_rejected_with_different_filters(demo_client, pages):
    response = demo_client.post("/v1/search", json={"query": "kettle", "cursor": pages[0]["cursor"]})
    assert response.status_code == 422


def test_cursor_has_the_json_keys_that_other_replicas_read(pages):
    assert list(json.loads(base64.urlsafe_b64decode(pages[0]["cursor"]))) == [
        "request",
        "search_id",
        "session_id",
        "model_version",
        "variant",
        "degraded",
        "ranked",
        "expansion",
        "offset",
    ]
