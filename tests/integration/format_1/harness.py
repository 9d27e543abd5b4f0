"""Access to the fixtures that release 0.1.0 (commit 5b5f731) wrote.

Never regenerate them: a test that fails against them reports a breaking change. The script that recorded them runs
only with that release installed, and is in the history of this directory as `generate.py`.
"""

import base64
import json
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parent
EXPORT_PATH = FIXTURE_DIRECTORY / "export.parquet"
ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


def read_fixture_json(file_name):
    return json.loads((FIXTURE_DIRECTORY / file_name).read_text("utf-8"))


def extract_deployment(directory):
    """Extract `trailrank.toml`, the input files, the pretrained models and `trailrank-data` into `directory`."""
    for path in FIXTURE_DIRECTORY.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory)
    return directory


def send_request(client, request):
    """Return the JSON response to `request`, which holds the arguments of `httpx.Client.request`."""
    response = client.request(**request)
    assert response.status_code == 200, response.text
    return response.json()


def send_api_request(client, request):
    """Like `send_request`, but wait until the search is stored, so that later responses do not depend on timing."""
    response = send_request(client, request)
    send_request(client, {"method": "POST", "url": "/v1/events", "json": {"events": []}})
    return response


def decode_cursor(cursor):
    return json.loads(base64.urlsafe_b64decode(cursor))


@contextmanager
def serve_model_stub(handle_request):
    """Yield the URL of a model server that responds with `handle_request(path, body)`, or with 503 if that is None."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            response = handle_request(self.path, body)
            content = json.dumps(response).encode()
            self.send_response(503 if response is None else 200)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            """Suppress the access log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
