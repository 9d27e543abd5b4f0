import pytest

from tests.retrieval.elasticsearch.proxy import run_proxy


@pytest.fixture(scope="module", params=["opensearch", "elasticsearch"])
def search_server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(search_server):
    with run_proxy(search_server.url) as running_proxy:
        yield running_proxy
