"""Functions that the tests of the document index share."""

import json
import secrets

import httpx

from trailrank.retrieval.protocol import IndexQuery


def search_ids(index, query, limit=10, **options):
    """Return the ids of the hits for `query`. `options` are further fields of `IndexQuery`."""
    return [candidate.document.id for candidate in index.search(IndexQuery(query, limit, **options))]


def generate_index_name():
    return secrets.token_hex(6)


def open_admin_client(server):
    """Return an HTTP client with all privileges on the search `server`."""
    return httpx.Client(base_url=server.url, trust_env=False, timeout=60)


def create_external_index(server, index_name, definition, sources):
    """Create an index as a user would: from the request body `definition`, with one document for each of `sources`."""
    bulk_body = "".join(f'{{"index": {{}}}}\n{json.dumps(source)}\n' for source in sources)
    with open_admin_client(server) as admin:
        admin.put(f"/{index_name}", json=definition).raise_for_status()
        response = admin.post(
            f"/{index_name}/_bulk?refresh", content=bulk_body, headers={"content-type": "application/x-ndjson"}
        )
    assert not response.json()["errors"], response.text
