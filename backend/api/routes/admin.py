"""The routes that require the admin key: documents, sessions, user erasure and statistics."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Path

from trailrank.backend.api.auth import BEARER_SCHEME, Authenticator
from trailrank.backend.services.local import LocalServices
from trailrank.backend.services.schemas import ErasureResponse, LatestSessions, SessionView, Stats
from trailrank.core.errors import InputError
from trailrank.core.validation import parse_id
from trailrank.ingest.formats.catalog import parse_document

PathId = Annotated[str, Path(alias="id")]
DocumentFields = Annotated[dict[str, Any], Body(examples=[{"title": "Kettle"}])]


def create_admin_router(services: LocalServices, authenticator: Authenticator) -> APIRouter:
    dependencies = [Depends(BEARER_SCHEME), Depends(authenticator.require_admin_key)]
    router = APIRouter(prefix="/v1", tags=["admin key"], dependencies=dependencies)

    @router.put("/documents/{id:path}", name="put_document", summary="Add or replace a document")
    def put_document(doc_id: PathId, fields: DocumentFields) -> dict[str, str]:
        """Indexes a document with a `title`, an optional `body`, and any other fields to filter on."""
        if "title" not in fields:
            raise InputError("title is missing", "title")
        fields.setdefault("id", doc_id)
        if parse_id(fields["id"], "id") != parse_id(doc_id, "id"):
            raise InputError("id differs between the path and the body", "id")
        document = parse_document(fields)
        services.catalog.add_documents([document])
        return {"id": document.id}

    @router.delete("/documents/{id:path}", name="delete_document", summary="Delete a document")
    def delete_document(doc_id: PathId) -> dict[str, str]:
        """Removes the document from the index, with the facts extracted from it. Its logged clicks remain."""
        doc_id = parse_id(doc_id, "id")
        services.catalog.delete_document(doc_id)
        return {"id": doc_id}

    @router.get("/sessions", name="latest_sessions", summary="List the latest sessions")
    def list_latest_sessions() -> LatestSessions:
        """Returns the most recently active sessions with their queries, newest first."""
        return services.sessions.list_latest_sessions()

    @router.get("/sessions/{id:path}", name="session", summary="Get a session graph")
    def get_session(session_id: PathId) -> SessionView:
        """Returns the session's nodes and edges. `symbolic` is its latest part, serialized as in the LLM's prompt."""
        return services.sessions.get_session(parse_id(session_id, "id"))

    @router.delete("/users/{id:path}", name="forget", summary="Erase a user")
    def erase_user(user_id: PathId) -> ErasureResponse:
        """Deletes the user's searches and clicks. Ingesting old logs again does not restore them."""
        return services.erasure.erase_user(parse_id(user_id, "id"))

    @router.get("/stats", name="stats", summary="Get statistics")
    def get_stats() -> Stats:
        """Returns counts of the stored data, the active bundle's version, and each variant's click-through rate."""
        return services.stats.get_stats()

    return router
