"""Reads sessions for display, as the console shows them."""

from trailrank.backend.search.event_writer import EventWriter
from trailrank.backend.services.schemas import LatestSessions, SessionEdge, SessionNode, SessionSummary, SessionView
from trailrank.core.session_graph import SessionGraph
from trailrank.core.timestamps import format_timestamp
from trailrank.cypher.graph_store import GraphStore
from trailrank.models.sgr.prompts import serialize_session

MAX_LISTED_SESSIONS = 12


class SessionService:
    def __init__(self, graph: GraphStore, event_writer: EventWriter) -> None:
        self._graph = graph
        self._event_writer = event_writer

    def get_session(self, session_id: str) -> SessionView:
        """Return a session's graph. Raises `NotFoundError` if no session has `session_id`."""
        self._event_writer.flush()
        turns = self._graph.read_session_turns(session_id)
        session_graph = SessionGraph.from_turns(turns)
        query_nodes = [
            SessionNode(id=node.label, type="query", text=node.text) for node in session_graph.queries.values()
        ]
        document_nodes = [
            SessionNode(id=node.label, type="document", text=node.text, doc_id=doc_id)
            for doc_id, node in session_graph.documents.items()
        ]
        edges = [
            SessionEdge(source=source.label, type=kind, target=target.label)
            for source, kind, target in session_graph.edges
        ]
        return SessionView(nodes=query_nodes + document_nodes, edges=edges, symbolic=serialize_session(turns))

    def list_latest_sessions(self) -> LatestSessions:
        """Return the sessions of the latest searches, latest first, each with those queries in time order."""
        self._event_writer.flush()
        summaries: dict[str, SessionSummary] = {}
        for session_id, timestamp_ms, query in self._graph.read_latest_searches():
            if session_id not in summaries:
                summaries[session_id] = SessionSummary(id=session_id, latest=format_timestamp(timestamp_ms), queries=[])
            summaries[session_id].queries.insert(0, query)
        return LatestSessions(sessions=list(summaries.values())[:MAX_LISTED_SESSIONS])
