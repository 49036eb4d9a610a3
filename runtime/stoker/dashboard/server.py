"""The dashboard's HTTP server, which listens on loopback only."""

import os
import socket

from flask import Flask
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from stoker.model.errors import ConfigError

HOST = "127.0.0.1"


class _Silent(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: object) -> None:
        """Log nothing: a request line can hold the token, or an id made from a job's arguments."""


def listen(web: Flask, port: int) -> BaseWSGIServer:
    """Bind a server to a port, or to any free one for 0. It does not serve yet."""
    try:
        bound = socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise ConfigError(f"Cannot listen on port {port} ({cause}): give another --port.") from None
    with bound:
        return make_server(
            HOST, port, web, threaded=True, request_handler=_Silent, fd=bound.fileno()
        )
