def test_session_view_has_the_graph_and_its_prompt_text(demo_client):
    demo_client.click(demo_client.search("Leopards", session_id="a/b"), "w07")
    demo_client.search("jaguar", session_id="a/b")
    assert demo_client.get("/v1/sessions/a/b").json() == {
        "nodes": [
            {"id": "q1", "type": "query", "text": "leopards", "doc_id": None},
            {"id": "q2", "type": "query", "text": "jaguar", "doc_id": None},
            {"id": "d1", "type": "document", "text": "Leopards and Cheetahs of Africa", "doc_id": "w07"},
        ],
        "edges": [
            {"source": "q1", "type": "click", "target": "d1"},
            {"source": "q1", "type": "query_transition", "target": "q2"},
        ],
        "symbolic": (
            "(q1, leopards) <click on> (d1, Leopards and Cheetahs of Africa)\n(q1, leopards) <transfer to> (q2, jaguar)"
        ),
    }


def test_unknown_session_is_not_found(demo_client):
    assert demo_client.get("/v1/sessions/unknown").status_code == 404


def test_latest_sessions_start_with_the_latest_and_list_queries_in_time_order(demo_client):
    demo_client.search("java", session_id="latest", ranker="bm25")
    demo_client.search("sql", session_id="latest", ranker="bm25")
    summary = demo_client.get("/v1/sessions").json()["sessions"][0]
    assert summary["id"] == "latest"
    assert summary["queries"] == ["java", "sql"]
