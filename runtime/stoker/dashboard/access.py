"""Access control: only a browser on this machine that has the token may use the dashboard.

A browser sends a host's cookies to every port on that host. So the pages are under a path derived
from the token, and the cookie is bound to that path. Another local server never receives the
cookie, and an address from a screenshot or the browser's history is useless without it.
"""

import hmac
import re

from flask import Flask, Response, abort, redirect, request, session
from flask.typing import ResponseReturnValue

from stoker.model.errors import ConfigError

TOKEN_LENGTH = 16

# Any port, so that an SSH tunnel works.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_USE_PRINTED_ADDRESS = "Open the address that the command printed when it started, token and all."


class Access:
    """Admits a browser that presents the token, and refuses every other request."""

    def __init__(self, token: str) -> None:
        if len(token) < TOKEN_LENGTH:
            raise ConfigError(f"The dashboard's token needs {TOKEN_LENGTH} characters or more.")
        self._token = token.encode()
        self.path = f"/{self._derive('path')[:16]}"

    def guard(self, web: Flask) -> None:
        """Install the checks, the session cookie and the security headers on a Flask app."""
        web.config.update(
            SECRET_KEY=self._derive("cookie"),
            SESSION_COOKIE_NAME="stoker",
            SESSION_COOKIE_PATH=self.path,
            SESSION_COOKIE_HTTPONLY=True,
            SESSION_COOKIE_SAMESITE="Strict",
        )
        web.before_request(self._check)
        web.after_request(_add_security_headers)
        web.add_url_rule("/", "enter", self._enter, provide_automatic_options=False)

    def _check(self) -> None:
        if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
            abort(403, "The dashboard answers only at 127.0.0.1 or localhost.")
        if _is_cross_site():
            abort(403, "This request came from another site. Paste the address into a new tab.")
        if request.endpoint not in ("enter", "static") and not is_admitted():
            abort(403, _USE_PRINTED_ADDRESS)

    def _enter(self) -> ResponseReturnValue:
        if not hmac.compare_digest(request.args.get("token", "").encode(), self._token):
            abort(403, _USE_PRINTED_ADDRESS)
        session["admitted"] = True
        return redirect(f"{self.path}/", 303)

    def _derive(self, purpose: str) -> str:
        return hmac.digest(self._token, purpose.encode(), "sha256").hex()


def is_admitted() -> bool:
    """Whether this request's browser has presented the token."""
    return "admitted" in session


def _is_cross_site() -> bool:
    """Another port of this host is "same-site" to a browser, and is refused too."""
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return True
    if request.origin is None:
        return request.method not in ("GET", "HEAD")
    return request.origin != f"http://{request.host}"


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
