"""Authentication and authorization: API keys, or same-origin checks when no key is configured."""

import ipaddress
import secrets
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from fastapi.security import HTTPBearer

from trailrank.core.settings import Settings

CONSOLE_PATH = "/console"
PUBLIC_PATHS = ("/healthz", "/readyz", "/metrics", "/docs", "/openapi.json")
"""The paths that need no key, apart from the console's static files."""

BEARER_SCHEME = HTTPBearer(auto_error=False)
"""Declares the security scheme in the OpenAPI document. It checks nothing; `Authenticator` does."""


class Authenticator:
    """Checks a request's bearer token against the search key, the admin key and the local key.

    If neither the search key nor the admin key is set, every same-origin request to a loopback host is an admin's.
    """

    def __init__(self, settings: Settings) -> None:
        self.has_keys = settings.has_keys
        self.local_key = secrets.token_urlsafe(32)
        """The key in `server.json`, which gives admin rights to commands that can read the data directory."""
        self._admin_keys = [self.local_key]
        if settings.admin_key:
            self._admin_keys.append(settings.admin_key.get_secret_value())
        self._all_keys = list(self._admin_keys)
        if settings.search_key:
            self._all_keys.append(settings.search_key.get_secret_value())

    def authenticate_request(self, request: Request) -> None:
        """Raise `HTTPException` unless `request` may reach a route. Runs for every request, before its body is read."""
        path = request.scope["path"]
        is_console_page = path == "/" or path.startswith(f"{CONSOLE_PATH}/")
        if not self.has_keys:
            if _is_cross_origin(request, allow_links=is_console_page or path == "/docs"):
                raise HTTPException(
                    HTTPStatus.FORBIDDEN, "No API key is set, so only same-origin requests to loopback are accepted."
                )
            return
        if is_console_page or path in PUBLIC_PATHS:
            return
        if not _has_bearer_token(request, self._all_keys):
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED,
                "Send an API key as `Authorization: Bearer KEY`.",
                headers={"WWW-Authenticate": "Bearer"},
            )

    # These two are coroutines so that FastAPI does not run them in its thread pool as dependencies.
    async def require_admin_key(self, request: Request) -> None:
        if self.has_keys and not _has_bearer_token(request, self._admin_keys):
            raise HTTPException(HTTPStatus.FORBIDDEN, "This request requires the admin key.")

    async def require_local_key(self, request: Request) -> None:
        if not _has_bearer_token(request, [self.local_key]):
            raise HTTPException(HTTPStatus.FORBIDDEN, "This route is reserved for the trailrank command line.")


def is_loopback(host: str | None) -> bool:
    if host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _has_bearer_token(request: Request, valid_keys: list[str]) -> bool:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return False
    return any(secrets.compare_digest(token.encode(), key.encode()) for key in valid_keys)


def _is_cross_origin(request: Request, allow_links: bool) -> bool:
    """Return whether a page of another site sent `request`. With `allow_links`, following a link does not count.

    A browser reveals such a page in `Origin` or `Sec-Fetch-Site`. After DNS rebinding, only `Host` reveals it.
    """
    host = request.headers.get("host", "")
    try:
        hostname = urlsplit(f"//{host}").hostname
    except ValueError:
        return True
    if not is_loopback(hostname):
        return True

    server_origin = f"http://{host}"
    if request.headers.get("origin", server_origin) != server_origin:
        return True
    fetch_site = request.headers.get("sec-fetch-site", "none")
    return not allow_links and fetch_site not in ("none", "same-origin")
