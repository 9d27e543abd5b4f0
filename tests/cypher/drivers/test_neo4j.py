import pytest

from trailrank.backend.stores import open_graph
from trailrank.core.errors import AuthenticationError
from trailrank.core.settings import Settings


def test_open_graph_reports_a_wrong_neo4j_password(neo4j_server):
    with pytest.raises(AuthenticationError, match="refused the login"):
        open_graph(Settings(graph_url=neo4j_server.url, graph_password="wrong"))
