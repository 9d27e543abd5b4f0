import gc
import os
import secrets
import shutil
from contextlib import closing

import neo4j
import pytest
import torch

from tests.support import servers
from tests.support.tiny_llm import save_tiny_llm
from trailrank.backend.cli.main import GC_THRESHOLD
from trailrank.backend.demo.simulation import load_demo_catalog
from trailrank.backend.stores import open_embedding_cache, open_graph, open_index
from trailrank.core.settings import Settings
from trailrank.models.featurizer import Featurizer

SERVER_FIXTURES = {"neo4j_server", "opensearch", "elasticsearch"}
SERVER_PARAMETERS = {"neo4j", "opensearch", "elasticsearch", "servers"}


def pytest_configure():
    # The tests must never reach the stores that the developer's own settings name.
    for name in list(os.environ):
        if name.upper().startswith("TRAILRANK_"):
            del os.environ[name]
    Settings.model_config["toml_file"] = None
    # Tests that run in this process get the command's threshold. At the default one, torch's objects are scanned often.
    gc.set_threshold(GC_THRESHOLD)
    if "PYTEST_XDIST_WORKER" in os.environ:
        # Each worker has one core, and more threads would spin while they wait for it.
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run every test that needs a server on one worker, and any other test on the same worker as its module."""
    for item in items:
        parameters = map(str, item.callspec.params.values()) if hasattr(item, "callspec") else ()
        if SERVER_FIXTURES.intersection(item.fixturenames) or SERVER_PARAMETERS.intersection(parameters):
            item.add_marker(pytest.mark.servers)
            item.add_marker(pytest.mark.xdist_group("servers"))
        else:
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


@pytest.fixture(autouse=True)
def _change_to_temp_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def require_programs(*programs):
    """Skip the test if one of `programs` is not installed, or fail it in CI."""
    missing_programs = [program for program in programs if not shutil.which(program)]
    if not missing_programs:
        return
    message = f"needs {' and '.join(missing_programs)}"
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


@pytest.fixture(scope="session")
def neo4j_server():
    require_programs("java", "mvn")
    with servers.run_neo4j() as server:
        yield server


@pytest.fixture(scope="session")
def opensearch():
    require_programs("micromamba")
    with servers.run_opensearch() as server:
        yield server


@pytest.fixture(scope="session")
def elasticsearch():
    require_programs("micromamba", "mvn")
    with servers.run_elasticsearch() as server:
        yield server


@pytest.fixture(scope="session")
def spacy_model():
    require_programs("micromamba")
    return servers.install_spacy_model()


@pytest.fixture
def empty_neo4j(neo4j_server):
    """Delete the server's graph, and return the settings that connect to it."""
    with neo4j.GraphDatabase.driver(neo4j_server.url, auth=("neo4j", servers.PASSWORD)) as driver:
        driver.execute_query("MATCH (n) DETACH DELETE n")
    return {"graph_url": neo4j_server.url, "graph_password": servers.PASSWORD}


@pytest.fixture(params=["ladybug", "neo4j"])
def graph_settings(request, tmp_path):
    server_settings = request.getfixturevalue("empty_neo4j") if request.param == "neo4j" else {}
    return Settings(data=tmp_path / "data", **server_settings)


@pytest.fixture
def graph(graph_settings):
    with closing(open_graph(graph_settings)) as graph_store:
        yield graph_store


@pytest.fixture(params=["tantivy", "opensearch", "elasticsearch"])
def index(request, tmp_path):
    url = None if request.param == "tantivy" else request.getfixturevalue(request.param).url
    settings = Settings(data=tmp_path, index_url=url, index_name=secrets.token_hex(6))
    with closing(open_index(settings)) as document_index:
        yield document_index


@pytest.fixture(params=["embedded", "servers"])
def settings(request, tmp_path, tiny_llm):
    """Return the settings of an empty deployment, on the embedded stores and on Neo4j with OpenSearch."""
    server_settings = {}
    if request.param == "servers":
        server_settings = {
            **request.getfixturevalue("empty_neo4j"),
            "index_url": request.getfixturevalue("opensearch").url,
            "index_name": secrets.token_hex(6),
        }
    return Settings(data=tmp_path / "data", llm=tiny_llm, deadline_ms=60_000, **server_settings)


@pytest.fixture(scope="session")
def tiny_llm(tmp_path_factory):
    return save_tiny_llm(tmp_path_factory.mktemp("llm"))


@pytest.fixture(scope="session")
def featurizer(tmp_path_factory):
    """Return a featurizer whose embedding cache holds the demo's catalog."""
    embeddings = open_embedding_cache(Settings(data=tmp_path_factory.mktemp("embeddings")))
    embeddings.documents.add(load_demo_catalog())
    embeddings.queries.add(["jaguar", "jaguars", "leopards", "brake pads", "python", "cars"])
    return Featurizer(embeddings, [])
