"""A reverse proxy on loopback that records the requests to a real search server, and can inject faults."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

FORWARDED_REQUEST_HEADERS = ("accept", "authorization", "content-type", "user-agent")
FORWARDED_RESPONSE_HEADERS = ("content-type", "x-elastic-product")


class RecordingProxy(ThreadingHTTPServer):
    """Forwards the requests below `path_prefix` to `server_url`.

    A test may replace `interceptor` with a function that takes an `httpx.Request` and returns an
    `httpx.Response`. That function can call `forward_request` to reach the server.
    """

    def __init__(self, server_url, path_prefix="", tls_context=None):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        upstream_url = httpx.URL(server_url)
        # The proxy's URL carries the server's credentials, so that it is the client that has to send them.
        scheme = "https" if tls_context else "http"
        self.url = str(upstream_url.copy_with(scheme=scheme, port=self.server_port, path=path_prefix))
        self.upstream_origin = f"http://{upstream_url.host}:{upstream_url.port}"
        self.path_prefix = path_prefix
        self.requests = []
        self.interceptor = self.forward_request
        self._upstream = httpx.Client(trust_env=False, timeout=60)

    def forward_request(self, request):
        return self._upstream.send(request)

    def server_close(self):
        super().server_close()
        self._upstream.close()


class _ProxyHandler(BaseHTTPRequestHandler):
    def _handle_request(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not self.path.startswith(f"{proxy.path_prefix}/"):
            self.send_error(404)
            return
        headers = {name: self.headers[name] for name in FORWARDED_REQUEST_HEADERS if name in self.headers}
        url = proxy.upstream_origin + self.path.removeprefix(proxy.path_prefix)
        request = httpx.Request(self.command, url, headers=headers, content=body)
        proxy.requests.append(request)

        response = proxy.interceptor(request)
        self.send_response(response.status_code)
        for name in FORWARDED_RESPONSE_HEADERS:
            if name in response.headers:
                self.send_header(name, response.headers[name])
        self.send_header("content-length", str(len(response.content)))
        self.end_headers()
        self.wfile.write(response.content)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _handle_request  # noqa: N815 (`http.server` requires these names)

    def log_message(self, *_):
        """Suppress the access log."""


@contextmanager
def run_proxy(server_url, **options):
    with RecordingProxy(server_url, **options) as proxy:
        thread = threading.Thread(target=proxy.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            thread.join()
