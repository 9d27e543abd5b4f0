"""Chooses the implementation of the document index."""

from pathlib import Path

from trailrank.core.settings import Settings
from trailrank.retrieval.protocol import Index


def create_index(settings: Settings, embedded_directory: Path) -> Index:
    """Open the index on the server at `settings.index_url`, or in `embedded_directory` if that URL is not set."""
    # The implementations are slow to import, so only the one in use is imported.
    if settings.index_url:
        from trailrank.retrieval.elasticsearch.index import ServerIndex

        return ServerIndex(settings)

    from trailrank.retrieval.embedded.index import EmbeddedIndex

    return EmbeddedIndex(embedded_directory)
