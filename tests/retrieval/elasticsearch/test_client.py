"""`SearchServerClient` against real servers, with each of its two drivers."""

import json
import socket
import ssl
import subprocess
import sys
import time
from contextlib import closing

import httpx
import pytest

from tests.conftest import require_programs
from tests.retrieval.elasticsearch.proxy import run_proxy
from tests.retrieval.helpers import create_external_index, generate_index_name
from tests.support.servers import PASSWORD, find_free_port
from trailrank.core.errors import AuthenticationError, InputError, UnavailableError
from trailrank.retrieval.elasticsearch import client as client_module
from trailrank.retrieval.elasticsearch.client import SearchServerClient
from trailrank.retrieval.elasticsearch.driver import RequestPolicy
from trailrank.retrieval.elasticsearch.endpoint import Endpoint

SETTING = "TRAILRANK_INDEX_URL"
DOCUMENT_COUNT = 3
MATCH_ALL_BODY = {"query": {"match_all": {}}}
ACTIONS = [{"_id": str(number), "_source": {"rank": number}} for number in range(DOCUMENT_COUNT)]
PRINT_IMPORTED_LIBRARIES_SCRIPT = """
import sys

from trailrank.retrieval.elasticsearch.client import SearchServerClient

SearchServerClient(sys.argv[1], "URL")
print(*sys.modules.keys() & {"elasticsearch", "opensearchpy"})
"""


@pytest.fixture(scope="module")
def index_name(search_server):
    """The name of an index of `DOCUMENT_COUNT` documents, which tests must not modify."""
    name = generate_index_name()
    create_external_index(search_server, name, {}, [action["_source"] for action in ACTIONS])
    return name


@pytest.fixture
def client(proxy):
    with open_client(proxy.url) as proxied_client:
        proxy.requests.clear()
        yield proxied_client


@pytest.fixture(scope="module")
def certificate_file(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, followed by its private key."""
    require_programs("openssl")
    path = tmp_path_factory.mktemp("tls") / "certificate.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", path, "-out", path]
    command += ["-subj", "/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture
def tls_proxy(search_server, certificate_file):
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate_file)
    with run_proxy(search_server.url, tls_context=tls_context) as proxy:
        yield proxy


@pytest.fixture
def short_timeouts(monkeypatch):
    for policy_name in ("INTERACTIVE_POLICY", "SCROLL_POLICY"):
        max_retries = getattr(client_module, policy_name).max_retries
        monkeypatch.setattr(client_module, policy_name, RequestPolicy(timeout_seconds=0.5, max_retries=max_retries))


@pytest.fixture
def short_backoff(monkeypatch):
    monkeypatch.setattr(client_module, "BULK_INITIAL_BACKOFF_SECONDS", 0.01)


def open_client(url, **options):
    return closing(SearchServerClient(url, SETTING, **options))


def count_hits(client, index_name):
    return client.search(index_name, MATCH_ALL_BODY)["hits"]["total"]["value"]


def get_reader_url(server):
    return server.url.replace("tests:", "reader:")


def create_error_response(status):
    return httpx.Response(status, json={"error": {"type": "injected_failure"}, "status": status})


def fail_first_request(proxy, status):
    def intercept_request(request):
        return create_error_response(status) if len(proxy.requests) == 1 else proxy.forward_request(request)

    proxy.interceptor = intercept_request


@pytest.mark.parametrize(
    ("server_name", "expected_library"), [("opensearch", "opensearchpy"), ("elasticsearch", "elasticsearch")]
)
def test_client_imports_only_library_of_detected_product(request, server_name, expected_library):
    command = [sys.executable, "-c", PRINT_IMPORTED_LIBRARIES_SCRIPT, request.getfixturevalue(server_name).url]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.split() == [expected_library]


def test_client_detects_elasticsearch_with_only_index_privileges(elasticsearch):
    with run_proxy(get_reader_url(elasticsearch)) as proxy, open_client(proxy.url) as client:
        assert client.describe_indexes("missing") == {}
    assert proxy.requests[-1].headers["user-agent"].startswith("elasticsearch-py/")


def test_client_works_when_proxy_removes_product_header(proxy, index_name):
    def remove_product_header(request):
        response = proxy.forward_request(request)
        response.headers.pop("x-elastic-product", None)
        return response

    proxy.interceptor = remove_product_header
    with open_client(proxy.url) as client:
        assert count_hits(client, index_name) == DOCUMENT_COUNT


def test_client_sends_only_unversioned_media_types(client, proxy):
    """Elasticsearch 8 rejects the `compatible-with=9` media types that the client library sends by default."""
    index_name = generate_index_name()
    client.create_index(index_name, {})
    client.describe_indexes(index_name)
    client.bulk_write(index_name, ACTIONS)
    client.search(index_name, MATCH_ALL_BODY)
    client.multi_search(index_name, [MATCH_ALL_BODY])
    assert len(list(client.scan(index_name, MATCH_ALL_BODY))) == DOCUMENT_COUNT
    for request in proxy.requests:
        assert request.headers.get("accept") in (None, "application/json")
        assert request.headers.get("content-type") in (None, "application/json", "application/x-ndjson")


def test_client_keeps_path_prefix_of_url(search_server, index_name):
    with run_proxy(search_server.url, path_prefix="/search") as proxy, open_client(proxy.url) as client:
        assert count_hits(client, index_name) == DOCUMENT_COUNT


def test_client_authenticates_with_api_key(search_server, proxy, index_name):
    """The test servers cannot issue API keys, so the proxy exchanges this one for the server's own credentials."""
    server_headers = Endpoint.from_url(search_server.url).headers

    def exchange_api_key(request):
        if request.headers.pop("authorization", None) != "ApiKey encoded-key":
            return create_error_response(401)
        request.headers.update(server_headers)
        return proxy.forward_request(request)

    proxy.interceptor = exchange_api_key
    anonymous_url = proxy.url.replace(f"tests:{PASSWORD}@", "")
    with open_client(anonymous_url, api_key="encoded-key") as client:
        assert count_hits(client, index_name) == DOCUMENT_COUNT


def test_client_trusts_private_certificate_authority(tls_proxy, certificate_file, index_name):
    with open_client(tls_proxy.url, authority=certificate_file) as client:
        assert count_hits(client, index_name) == DOCUMENT_COUNT


def test_client_rejects_untrusted_certificate(tls_proxy):
    with pytest.raises(UnavailableError, match="SSLCertVerificationError"):
        SearchServerClient(tls_proxy.url, SETTING)


def test_wrong_password_raises_authentication_error_without_password(elasticsearch):
    url = elasticsearch.url.replace(PASSWORD, "secret")
    with open_client(url) as client, pytest.raises(AuthenticationError, match=SETTING) as raised:
        client.describe_indexes("missing")
    assert "secret" not in str(raised.value)


def test_missing_privilege_raises_authentication_error(elasticsearch):
    with open_client(get_reader_url(elasticsearch)) as client, pytest.raises(AuthenticationError, match="privilege"):
        client.create_index(generate_index_name(), {})


@pytest.mark.parametrize("url", ["http://user:secret@127.0.0.1:port", "http://user:secret@", "ftp://127.0.0.1"])
def test_malformed_url_raises_input_error_without_password(url):
    with pytest.raises(InputError, match=f"{SETTING} is not a URL") as raised:
        SearchServerClient(url, SETTING)
    assert "secret" not in str(raised.value)


@pytest.mark.usefixtures("short_timeouts")
def test_product_detection_times_out_on_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        with pytest.raises(UnavailableError, match="Timeout"):
            SearchServerClient(f"http://127.0.0.1:{port}", SETTING)


def test_unreachable_server_raises_unavailable_error_without_password():
    with pytest.raises(UnavailableError, match=SETTING) as raised:
        SearchServerClient(f"http://user:secret@127.0.0.1:{find_free_port()}", SETTING)
    assert "secret" not in str(raised.value)


def test_search_on_stopped_server_raises_without_logging(search_server, index_name, caplog):
    with run_proxy(search_server.url) as proxy:
        client = SearchServerClient(proxy.url, SETTING)
    with closing(client), pytest.raises(UnavailableError, match=f"{SETTING} \\(ConnectionError\\)"):
        count_hits(client, index_name)
    assert caplog.records == []


def test_search_succeeds_again_after_outage(client, proxy, index_name):
    proxy.interceptor = lambda _: create_error_response(503)
    with pytest.raises(UnavailableError, match="503 injected_failure"):
        count_hits(client, index_name)
    proxy.interceptor = proxy.forward_request
    assert count_hits(client, index_name) == DOCUMENT_COUNT


def test_search_retries_gateway_error(client, proxy, index_name):
    fail_first_request(proxy, 502)
    assert count_hits(client, index_name) == DOCUMENT_COUNT


def test_search_does_not_retry_overloaded_server(client, proxy, index_name):
    fail_first_request(proxy, 429)
    with pytest.raises(UnavailableError, match="429"):
        count_hits(client, index_name)


def test_scan_does_not_retry_failed_request(client, proxy, index_name):
    fail_first_request(proxy, 502)
    with pytest.raises(UnavailableError, match="502"):
        list(client.scan(index_name, MATCH_ALL_BODY))


@pytest.mark.parametrize("method_name", ["search", "scan"])
def test_slow_request_times_out_without_retry(short_timeouts, client, proxy, index_name, method_name):
    def delay_response(request):
        time.sleep(1)
        return proxy.forward_request(request)

    proxy.interceptor = delay_response
    with pytest.raises(UnavailableError, match="ConnectionTimeout"):
        list(getattr(client, method_name)(index_name, MATCH_ALL_BODY))
    assert len(proxy.requests) == 1


def test_search_raises_input_error_with_reason_of_server(client, index_name):
    with pytest.raises(InputError, match="cheap"):
        client.search(index_name, {"query": {"term": {"rank": "cheap"}}})


def test_multi_search_raises_input_error_with_reason_of_server(client, index_name):
    with pytest.raises(InputError, match="cheap"):
        client.multi_search(index_name, [MATCH_ALL_BODY, {"query": {"term": {"rank": "cheap"}}}])


@pytest.mark.usefixtures("short_backoff")
def test_bulk_write_resends_only_documents_rejected_with_429(client, proxy):
    def reject_first_document_once(request):
        if len(proxy.requests) > 1:
            return proxy.forward_request(request)
        _action_line, _source_line, remaining_lines = request.content.split(b"\n", maxsplit=2)
        del request.headers["content-length"]
        response = proxy.forward_request(
            httpx.Request(request.method, request.url, headers=request.headers, content=remaining_lines)
        )
        items = [{"index": {"_id": "0", "status": 429, "error": "rejected"}}, *response.json()["items"]]
        return httpx.Response(200, headers=response.headers, json={"errors": True, "items": items})

    proxy.interceptor = reject_first_document_once
    index_name = generate_index_name()
    client.bulk_write(index_name, ACTIONS)
    _, retry = proxy.requests
    assert [json.loads(line) for line in retry.content.splitlines()] == [{"index": {"_id": "0"}}, {"rank": 0}]
    assert count_hits(client, index_name) == DOCUMENT_COUNT


@pytest.mark.usefixtures("short_backoff")
def test_bulk_write_resends_request_rejected_with_429(client, proxy):
    fail_first_request(proxy, 429)
    index_name = generate_index_name()
    client.bulk_write(index_name, ACTIONS)
    assert count_hits(client, index_name) == DOCUMENT_COUNT


def test_bulk_write_raises_for_invalid_document(client, index_name):
    with pytest.raises(UnavailableError, match=r"rejected 1 documents\. The first is invalid"):
        client.bulk_write(index_name, [{"_id": "invalid", "_source": {"rank": "cheap"}}])
