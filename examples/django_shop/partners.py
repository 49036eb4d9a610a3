"""A stand-in for the carrier and the accounting system, for development and tests.

Run it with `python partners.py`.
"""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    """A request that the server received."""

    path: str
    headers: dict[str, str]
    body: bytes


class Partners(ThreadingHTTPServer):
    """Accepts every request, unless `refusals` holds a status for its path."""

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.refusals: dict[str, list[int]] = {}

    def received(self, path: str) -> list[Request]:
        """The requests for one path, in order."""
        return [request for request in self.requests if request.path == path]


class _Handler(BaseHTTPRequestHandler):
    server: Partners

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(Request(self.path, dict(self.headers), body))
        refusals = self.server.refusals.get(self.path)
        self.send_response(refusals.pop(0) if refusals else 200)
        self.send_header("Retry-After", "120")
        self.end_headers()
        key = self.headers.get("Idempotency-Key", "")
        self.wfile.write(json.dumps({"tracking_number": f"TRK-{key[:8]}"}).encode())


if __name__ == "__main__":
    with Partners(8001) as server, suppress(KeyboardInterrupt):
        server.serve_forever()
