"""moto over HTTP: one request at a time, and none from a web page."""

import errno
import os
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.moto_server import werkzeug_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from stoker.model.errors import ConfigError

MOTO_LOCK = threading.Condition()
"""Guards moto's state, which has no locks of its own. Long polls wait on it."""


class MotoApp:
    """The WSGI app. It has no authentication, so it refuses whatever a web page can send."""

    def __init__(self) -> None:
        self.hosts = {"127.0.0.1", "localhost", "host.docker.internal"}
        self._moto = werkzeug_app.DomainDispatcherApplication(werkzeug_app.create_backend_app)
        # For each request, moto would list its own source directory to find the service.
        self._moto.get_backend_for_host = lru_cache(self._moto.get_backend_for_host)  # type: ignore[method-assign]

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Answer one request, holding the lock."""
        request = Request(environ, populate_request=False)
        if refusal := self._refusal(request):
            return Response(f"{refusal}\n", 403)(environ, start_response)
        environ["wsgi.input"] = BytesIO(request.get_data())  # A slow sender must not hold the lock.
        with MOTO_LOCK:
            answer: Iterable[bytes] = self._moto(environ, start_response)
            MOTO_LOCK.notify_all()
        return answer

    def _refusal(self, request: Request) -> str | None:
        headers = request.headers
        if headers.get("Host", "").partition(":")[0].lower() not in self.hosts:
            return f"The local stack answers only to {', '.join(sorted(self.hosts))}."
        if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
            return "The local stack takes no requests from web pages."
        if request.path.startswith("/moto-api"):
            return "The local stack does not serve moto's admin API."
        return None


class _Quiet(werkzeug_app.MotoRequestHandler):
    def log_request(self, *args: Any, **kwargs: Any) -> None:
        pass


@contextmanager
def serving(app: MotoApp, address: str, port: int) -> Iterator[int]:
    """Serve from a thread, and yield the port. Port 0 picks a free one."""
    try:
        listener = socket.create_server((address, port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigError(
                f"Port {port} of {address} is taken, perhaps by another `stoker dev`. "
                "Stop that, or choose another with --port."
            ) from None
        reason = os.strerror(error.errno or 0)
        raise ConfigError(f"Cannot listen on {address}:{port}: {reason}.") from None
    with listener:
        port = listener.getsockname()[1]
        server = make_server(
            address, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno()
        )
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield port
    finally:
        server.shutdown()
        thread.join()
