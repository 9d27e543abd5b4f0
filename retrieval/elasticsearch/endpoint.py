"""The address, credentials and certificate authority of a search server."""

import os
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

DEFAULT_PORTS = {"http": 9200, "https": 443}


@dataclass(frozen=True)
class Endpoint:
    """Connection parameters in one normalized form, so that every HTTP client interprets them identically."""

    url: str
    """The scheme, host, port and path prefix, without credentials or a trailing slash."""
    headers: dict[str, str] = field(repr=False)
    """The `authorization` header, if there are credentials."""
    ca_file: str | None
    """The certificates to trust. It is None for plain HTTP, and for the default certificate authorities."""

    @classmethod
    def from_url(cls, url: str, api_key: str | None = None, ca_file: Path | None = None) -> Self:
        """Parse `url`, whose scheme and port are optional. Credentials in `url` take precedence over `api_key`.

        Raises `ValueError` if `url` is malformed. Its message may quote a password, so do not show it.
        """
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname:
            raise ValueError("The URL needs a host, and http or https as its scheme.")
        is_ipv6 = ":" in parts.hostname
        host = f"[{parts.hostname}]" if is_ipv6 else parts.hostname
        port = parts.port or DEFAULT_PORTS[parts.scheme]

        headers = {}
        if parts.username or parts.password:
            credentials = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            headers["authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
        elif api_key:
            headers["authorization"] = f"ApiKey {api_key}"

        return cls(
            url=f"{parts.scheme}://{host}:{port}{parts.path.rstrip('/')}",
            headers=headers,
            ca_file=_resolve_ca_file(ca_file) if parts.scheme == "https" else None,
        )


def _resolve_ca_file(ca_file: Path | None) -> str | None:
    if ca_file:
        return str(ca_file)
    return os.environ.get("SSL_CERT_FILE") or None
