"""Sets up the deployments that `all_interfaces.py` measures: a synthetic dataset on embedded stores or on servers."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from synthetic_dataset import SyntheticDataset
from timing import Measurement, read_and_reset_peak_gigabytes

from tests.support import cli, servers
from trailrank.backend.data_directory import DataDirectory
from trailrank.core.settings import Settings

StoreKind = Literal["embedded", "servers"]

NEO4J_PAGE_CACHE_SIZE = "3g"


class Deployment(NamedTuple):
    name: str
    dataset: SyntheticDataset
    working_directory: Path
    """The directory in which commands run. It holds the data directory, and the files of any database server."""
    environment: dict[str, str]

    @property
    def data_directory(self) -> DataDirectory:
        return DataDirectory(self.working_directory / Settings().data)


class RunningServer(NamedTuple):
    url: str
    pid: int
    startup: Measurement
    """The time and the peak memory until the server was ready."""


@contextmanager
def open_deployment(
    output_directory: Path, store_kind: StoreKind, scale: float, exist_ok: bool
) -> Iterator[Deployment]:
    """Generate the dataset if it is missing, and run the deployment's database servers during the block.

    Without `exist_ok`, raises `FileExistsError` if an earlier run has created the deployment.
    """
    dataset = SyntheticDataset(output_directory / f"dataset-{scale:g}", scale)
    if not dataset.directory.exists():
        dataset.write_files()
    working_directory = output_directory / f"{store_kind}-{scale:g}"
    working_directory.mkdir(exist_ok=exist_ok)

    environment = {"TRAILRANK_SPACY_MODEL": servers.install_spacy_model()}
    with ExitStack() as stack:
        if store_kind == "servers":
            environment |= stack.enter_context(_run_database_servers(working_directory))
        deployment = Deployment(f"{store_kind}, scale {scale:g}", dataset, working_directory, environment)
        _link_embedding_cache(deployment.data_directory, output_directory / f"embeddings-{scale:g}")
        yield deployment


@contextmanager
def run_server(deployment: Deployment, command_name: str) -> Iterator[RunningServer]:
    """Run `trailrank serve` or `trailrank model-server` during the block."""
    start_time = time.perf_counter()
    with ExitStack() as stack:
        with chdir(deployment.working_directory):
            server = stack.enter_context(cli.create_server(command_name, **deployment.environment))
        pid = server.popen.pid
        startup = Measurement(time.perf_counter() - start_time, read_and_reset_peak_gigabytes(pid))
        yield RunningServer(server.url or "", pid, startup)
        # Leaving `stack` would kill the server before it closes the stores.
        server.popen.terminate()
        server.popen.wait()


@contextmanager
def _run_database_servers(working_directory: Path) -> Iterator[dict[str, str]]:
    """Run Neo4j and OpenSearch, and yield the environment variables that connect trailrank to them."""
    # The tests' options disable the JVM's optimizing compiler.
    servers.JAVA_OPTIONS.clear()
    index_directory = working_directory / "opensearch"
    index_directory.mkdir(exist_ok=True)
    with (
        servers.run_neo4j(NEO4J_PAGE_CACHE_SIZE, working_directory / "neo4j") as neo4j,
        servers.run_opensearch(index_directory) as opensearch,
    ):
        yield {
            "TRAILRANK_GRAPH_URL": neo4j.url or "",
            "TRAILRANK_GRAPH_PASSWORD": servers.PASSWORD,
            "TRAILRANK_INDEX_URL": opensearch.url or "",
        }


def _link_embedding_cache(data_directory: DataDirectory, shared_directory: Path) -> None:
    """Keep the embeddings in `shared_directory`, so that the deployments of one dataset encode each text once."""
    link = data_directory.get_embeddings_directory(Settings().encoder).parent
    if not link.exists():
        shared_directory.mkdir(exist_ok=True)
        data_directory.create()
        link.symlink_to(shared_directory)
