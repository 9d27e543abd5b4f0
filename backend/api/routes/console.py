"""Serves the web console's static files, and the reports that it displays."""

from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field
from pydantic_core import from_json
from starlette.staticfiles import StaticFiles

from trailrank.backend.api.auth import BEARER_SCHEME, CONSOLE_PATH, Authenticator
from trailrank.backend.data_directory import DataDirectory
from trailrank.backend.jobs.nightly_report import NightlyReport, read_nightly_report
from trailrank.core.settings import Settings

STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
# Cytoscape.js injects an inline style sheet. Scripts may come only from this server's files.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
)


class ReportsResponse(BaseModel):
    evaluation: dict[str, Any] | None = Field(description="The `report.json` of the latest evaluation.")
    nightly: NightlyReport | None = Field(description="The report of the latest nightly job.")


class _ConsoleFiles(StaticFiles):
    """Static files with a content security policy, which browsers revalidate on every use."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["content-security-policy"] = CONTENT_SECURITY_POLICY
        response.headers["cache-control"] = "no-cache"
        return response


def add_console(app: FastAPI, settings: Settings, authenticator: Authenticator) -> None:
    data_directory = DataDirectory(settings.data)
    app.mount(CONSOLE_PATH, _ConsoleFiles(directory=STATIC_DIRECTORY, html=True))

    @app.get("/", include_in_schema=False)
    async def redirect_to_console() -> RedirectResponse:
        # The URL is relative so that it also works behind a proxy that adds a path prefix.
        return RedirectResponse(f"{CONSOLE_PATH.removeprefix('/')}/")

    @app.get(
        "/v1/reports",
        name="reports",
        summary="Get the latest reports",
        tags=["admin key"],
        dependencies=[Depends(BEARER_SCHEME), Depends(authenticator.require_admin_key)],
    )
    def get_reports() -> ReportsResponse:
        """Returns the latest evaluation report in the data directory, and the latest nightly job's report."""
        return ReportsResponse(
            evaluation=_read_latest_evaluation(data_directory), nightly=read_nightly_report(data_directory)
        )


def _read_latest_evaluation(data_directory: DataDirectory) -> dict[str, Any] | None:
    for report_directory in reversed(data_directory.list_report_directories()):
        if report_directory.summary_file.exists():
            return from_json(report_directory.summary_file.read_bytes())
    return None
