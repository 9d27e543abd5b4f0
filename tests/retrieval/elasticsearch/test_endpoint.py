from base64 import b64encode
from pathlib import Path

import pytest

from trailrank.retrieval.elasticsearch.endpoint import Endpoint


@pytest.mark.parametrize(
    ("url", "expected_url"),
    [
        ("localhost:9201", "http://localhost:9201"),
        ("http://localhost", "http://localhost:9200"),
        ("https://localhost/", "https://localhost:443"),
        ("http://user:secret@[::1]:9200/search/", "http://[::1]:9200/search"),
    ],
)
def test_from_url_normalizes_url(url, expected_url):
    assert Endpoint.from_url(url).url == expected_url


def test_from_url_decodes_percent_encoded_credentials():
    endpoint = Endpoint.from_url("http://user:p%40ss%2F%C3%A9@localhost")
    assert endpoint.headers == {"authorization": f"Basic {b64encode('user:p@ss/é'.encode()).decode()}"}


def test_from_url_prefers_url_credentials_to_api_key():
    endpoint = Endpoint.from_url("http://user:secret@localhost", api_key="key")
    assert endpoint.headers["authorization"].startswith("Basic ")


def test_from_url_ignores_ca_file_for_plain_http():
    assert Endpoint.from_url("http://localhost", ca_file=Path("ca.pem")).ca_file is None


def test_from_url_takes_default_ca_file_from_environment(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "system.pem")
    assert Endpoint.from_url("https://localhost").ca_file == "system.pem"


def test_repr_omits_credentials():
    assert "secret" not in repr(Endpoint.from_url("http://localhost", api_key="secret"))
