"""Translates exceptions into JSON error responses."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from trailrank.core.errors import BusyError, InputError, NotFoundError, TrailrankError

MAX_VALIDATION_ERRORS = 20
MAX_FIELD_NAME_LENGTH = 100
MAX_VALIDATION_MESSAGE_LENGTH = 300
MAX_ERROR_MESSAGE_LENGTH = 1000


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        details = [_format_validation_error(detail) for detail in error.errors()[:MAX_VALIDATION_ERRORS]]
        return JSONResponse({"detail": details}, HTTPStatus.UNPROCESSABLE_CONTENT)

    @app.exception_handler(OSError)
    async def handle_os_error(_: Request, error: OSError) -> JSONResponse:
        message = f"A file operation failed on the server: {error.strerror}."
        return JSONResponse({"detail": message}, HTTPStatus.SERVICE_UNAVAILABLE)

    @app.exception_handler(TrailrankError)
    async def handle_trailrank_error(_: Request, error: TrailrankError) -> JSONResponse:
        message = _sanitize_text(str(error), MAX_ERROR_MESSAGE_LENGTH)
        if isinstance(error, InputError):
            location = ["body", error.field] if error.field else ["body"]
            detail = {"loc": location, "msg": message, "type": "value_error"}
            return JSONResponse({"detail": [detail]}, HTTPStatus.UNPROCESSABLE_CONTENT)
        if isinstance(error, BusyError):
            return JSONResponse({"detail": message}, HTTPStatus.TOO_MANY_REQUESTS, headers={"Retry-After": "1"})
        if isinstance(error, NotFoundError):
            return JSONResponse({"detail": message}, HTTPStatus.NOT_FOUND)
        return JSONResponse({"detail": message}, HTTPStatus.SERVICE_UNAVAILABLE)


def _format_validation_error(detail: dict[str, Any]) -> dict[str, Any]:
    """Return pydantic's error `detail` without the input, which may be very large or invalid Unicode."""
    location = [_sanitize_text(key, MAX_FIELD_NAME_LENGTH) if isinstance(key, str) else key for key in detail["loc"]]
    if detail["type"].startswith("union_tag"):
        # pydantic locates an unknown event type at the event itself, not at its discriminator field.
        location.append("type")
    message = _sanitize_text(detail["msg"], MAX_VALIDATION_MESSAGE_LENGTH)
    return {"loc": location, "msg": message, "type": detail["type"]}


def _sanitize_text(text: str, max_length: int) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode, and truncate `text` to `max_length`."""
    return text.encode(errors="replace").decode()[:max_length]
