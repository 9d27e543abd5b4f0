"""Opens each store that `Settings` names, on its server or in the data directory."""

from pathlib import Path
from typing import TYPE_CHECKING

from trailrank.backend.data_directory import DataDirectory
from trailrank.core.errors import InputError
from trailrank.core.settings import Settings
from trailrank.cypher.graph_store import GraphStore, connect_graph
from trailrank.models.bundle import BundleStore
from trailrank.retrieval.factory import create_index
from trailrank.retrieval.protocol import Index

if TYPE_CHECKING:
    from trailrank.models.embeddings.cache import EmbeddingCache


def has_graph(settings: Settings) -> bool:
    """Whether the graph is on a server, or its embedded file exists."""
    return bool(settings.graph_url) or DataDirectory(settings.data).graph_file.exists()


def has_index(settings: Settings) -> bool:
    """Whether the index is on a server, or its embedded directory exists."""
    return bool(settings.index_url) or DataDirectory(settings.data).index_directory.exists()


def check_index_exists(settings: Settings) -> None:
    """Raise `InputError` if opening the index would create an empty one."""
    if not has_index(settings):
        raise _build_missing_store_error("index", DataDirectory(settings.data).index_directory)


def check_stores_exist(settings: Settings) -> None:
    """Raise `InputError` if opening the graph or the index would create an empty one.

    A command that runs in the wrong working directory would otherwise succeed on no data.
    """
    if not has_graph(settings):
        raise _build_missing_store_error("graph", DataDirectory(settings.data).graph_file)
    check_index_exists(settings)


def _build_missing_store_error(store_name: str, path: Path) -> InputError:
    return InputError(
        f"There is no {store_name} at {path.absolute()}; set --data or TRAILRANK_DATA to your data directory,"
        " or create the stores with `trailrank index` and `trailrank ingest`."
    )


def open_graph(settings: Settings, *, may_be_down: bool = False) -> GraphStore:
    """Open the session graph. With `may_be_down`, an unreachable server is logged instead of raising."""
    return connect_graph(settings, DataDirectory(settings.data).graph_file, may_be_down=may_be_down)


def open_index(settings: Settings) -> Index:
    return create_index(settings, DataDirectory(settings.data).index_directory)


def open_bundle_store(settings: Settings) -> BundleStore:
    return BundleStore(DataDirectory(settings.data).bundles_directory)


def open_embedding_cache(settings: Settings) -> EmbeddingCache:
    """Load the encoder and its cached embeddings. This is the only function here that imports torch."""
    from trailrank.models.embeddings.cache import EmbeddingCache

    return EmbeddingCache(settings.models, DataDirectory(settings.data).get_embeddings_directory(settings.encoder))
