import pytest


def test_run_query_rejects_a_missing_parameter(graph):
    with pytest.raises(TypeError, match=r"session_events\.cypher takes the parameters \['session_id'\]"):
        graph.reader.run_query("session_events")
