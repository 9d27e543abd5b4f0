"""What `ServerIndex` does beyond the `Index` protocol."""

from contextlib import closing

import pytest

from tests.retrieval.helpers import create_external_index, generate_index_name, open_admin_client, search_ids
from trailrank.core.errors import InputError
from trailrank.core.records import Document
from trailrank.core.settings import Settings
from trailrank.retrieval.elasticsearch.index import ServerIndex
from trailrank.retrieval.elasticsearch.managed_schema import FORMAT_KEY, FORMAT_VERSION


def test_pagination_ends_at_max_result_window(opensearch):
    settings = Settings(index_url=opensearch.url, index_name=generate_index_name())
    with closing(ServerIndex(settings)) as index:
        index.upsert([Document(str(number), "Kettle") for number in range(9)])
    with open_admin_client(opensearch) as admin:
        admin.put(f"/{settings.index_name}/_settings", json={"max_result_window": 5}).raise_for_status()

    with closing(ServerIndex(settings)) as index:
        page_sizes = [len(search_ids(index, "kettle", 3, offset=offset)) for offset in (0, 3, 6)]
    assert page_sizes == [3, 2, 0]


def test_index_opens_when_another_replica_creates_it_first(proxy):
    def create_index_twice(request):
        if request.method == "PUT":
            proxy.forward_request(request).raise_for_status()
        return proxy.forward_request(request)

    proxy.interceptor = create_index_twice
    with closing(ServerIndex(Settings(index_url=proxy.url, index_name=generate_index_name()))) as index:
        assert index.count_documents() == 0


def test_invalid_index_name_is_rejected_with_reason_of_server(search_server):
    with pytest.raises(InputError, match=r"cannot be created.*must be lowercase"):
        ServerIndex(Settings(index_url=search_server.url, index_name="Products"))


def test_index_of_newer_format_is_rejected(opensearch):
    index_name = generate_index_name()
    definition = {"mappings": {"_meta": {FORMAT_KEY: FORMAT_VERSION + 1}}}
    create_external_index(opensearch, index_name, definition, [{}])
    with pytest.raises(InputError, match="another version of trailrank"):
        ServerIndex(Settings(index_url=opensearch.url, index_name=index_name))
