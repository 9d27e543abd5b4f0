"""A client of the REST API of a deployment that runs in the test's process."""

import secrets
import threading
from contextlib import contextmanager

import neo4j
import torch
import uvicorn
from fastapi.testclient import TestClient

from tests.support import servers
from trailrank.backend.api.app import create_app
from trailrank.backend.api.auth import Authenticator
from trailrank.backend.api.server import get_listener_url, open_listener
from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.backend.services.connection import open_local_services
from trailrank.backend.stores import open_bundle_store
from trailrank.core.settings import Settings
from trailrank.models.bundle import ADAPTER_DIRECTORY, Manifest
from trailrank.models.fusion.cascade import PRIOR_WEIGHTS, UNTRAINED_CASCADES, Cascade, Weight
from trailrank.models.sgr.config import SgrConfig
from trailrank.models.sgr.lora_model import LoraModel

DOCUMENTS_PER_BATCH = 32
"""`add_documents` waits for the embeddings of a batch of up to this many documents."""


class ApiClient(TestClient):
    services = None
    """The services behind the API, if the client comes from `create_api_client`."""

    def search(self, query, route="search", **options):
        """Post to `/v1/search`, or to another `route`, and return the body of the successful response."""
        return self._post_json(f"/v1/{route}", {"query": query, **options})

    def search_ids(self, query, **options):
        """Search, and return the ids of the hits."""
        return get_hit_ids(self.search(query, **options))

    def click(self, search_response, doc_id):
        event = {"type": "click", "search_id": search_response["search_id"], "doc_id": doc_id}
        return self._post_json("/v1/events", {"events": [event]})

    def get_stats(self):
        return self.get("/v1/stats").json()

    def _post_json(self, path, body):
        response = self.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()


def get_hit_ids(search_response):
    return [hit["id"] for hit in search_response["hits"]]


def create_api_client(services):
    """Return a client of the API over `services`. It sends the admin key, if one is set."""
    admin_key = services.settings.admin_key
    headers = {"authorization": f"Bearer {admin_key.get_secret_value()}"} if admin_key else {}
    app = create_app(services, Authenticator(services.settings))
    api_client = ApiClient(app, base_url="http://127.0.0.1", headers=headers)
    api_client.services = services
    return api_client


@contextmanager
def open_api_client(settings, documents):
    """Open the stores, start the models, index `documents`, and yield a client."""
    with open_local_services(settings) as services:
        services.ranking.start_models(watch=True)
        for start in range(0, len(documents), DOCUMENTS_PER_BATCH):
            services.catalog.add_documents(documents[start : start + DOCUMENTS_PER_BATCH])
        with create_api_client(services) as api_client:
            yield api_client


@contextmanager
def open_demo_api_client(request):
    """Yield a client of a new deployment with the demo's catalog and an untrained bundle.

    `request` is that of a fixture with the parameters "embedded" and "servers". The fixture may have module scope.
    """
    options = {
        "data": request.getfixturevalue("tmp_path_factory").mktemp("data"),
        "llm": request.getfixturevalue("tiny_llm"),
        "deadline_ms": 60_000,
    }
    if request.param == "servers":
        graph_url = request.getfixturevalue("neo4j_server").url
        with neo4j.GraphDatabase.driver(graph_url, auth=("neo4j", servers.PASSWORD)) as driver:
            driver.execute_query("MATCH (n) DETACH DELETE n")
        options |= {
            "graph_url": graph_url,
            "graph_password": servers.PASSWORD,
            "index_url": request.getfixturevalue("opensearch").url,
            "index_name": secrets.token_hex(6),
        }
    settings = Settings(**options)
    publish_untrained_bundle(settings)
    with open_api_client(settings, load_demo_catalog()) as api_client:
        yield api_client


@contextmanager
def serve_on_socket(api_client):
    """Serve the client's application on a loopback port, for clients that need a socket, and yield its URL."""
    with open_listener("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(api_client.app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield get_listener_url(listener)
        finally:
            server.should_exit = True
            thread.join()


def publish_untrained_bundle(settings, weight=0.1, seen_until=0, name=None):
    """Publish a bundle whose only model is a newly initialized SGR adapter, which has `weight` in `auto`."""
    sgr_cascades = {
        "sgr": Cascade(first_stage={"sgr": Weight()}),
        "auto": Cascade(first_stage=PRIOR_WEIGHTS, second_stage={"sgr": Weight(weight, weight)}),
    }
    manifest = Manifest(
        models=["sgr"],
        llm=settings.llm,
        encoder=settings.encoder,
        cross_encoder=settings.cross_encoder,
        cascades=UNTRAINED_CASCADES | sgr_cascades,
        sgr_config=SgrConfig(),
        trained_until=0,
        seen_until=seen_until,
    )
    staging_directory = settings.data / "staging"
    model = LoraModel(settings.llm, torch.device("cpu"), torch.float32, SgrConfig())
    model.save(staging_directory / ADAPTER_DIRECTORY)
    return open_bundle_store(settings).publish(staging_directory, manifest, name)
