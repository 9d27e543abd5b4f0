"""The stores and thread pools that all live requests of a process share."""

from trailrank.backend.search.event_writer import EventWriter
from trailrank.core.concurrency import BoundedExecutor
from trailrank.cypher.graph_store import GraphStore
from trailrank.knowledge.expansion import QueryExpander
from trailrank.retrieval.protocol import Index

THREADS_PER_EXECUTOR = 64


class SearchResources:
    """Each dependency has its own executor, so one that hangs cannot take the threads of another."""

    def __init__(self, graph: GraphStore, index: Index, expander: QueryExpander, event_writer: EventWriter) -> None:
        self.graph = graph
        self.index = index
        self.expander = expander
        self.event_writer = event_writer
        self.graph_executor = BoundedExecutor("graph", THREADS_PER_EXECUTOR)
        self.index_executor = BoundedExecutor("index", THREADS_PER_EXECUTOR)
        self.encoder_executor = BoundedExecutor("encoder", THREADS_PER_EXECUTOR)

    def close(self) -> None:
        """Stop the executors. The stores stay open."""
        self.graph_executor.close()
        self.index_executor.close()
        self.encoder_executor.close()
