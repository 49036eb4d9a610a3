"""Who may use the dashboard: a browser on this machine that has been given the token.

A browser sends a host's cookies to every port on it. So the pages lie under a path that only the
token reveals, and the cookie is bound to that path: another local server is never sent the cookie,
and an address from a screenshot or the history is of no use without it.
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
_OPEN_THE_LINK = "Open the address that the command printed when it started, token and all."


class Access:
    def __init__(self, token: str) -> None:
        if len(token) < TOKEN_LENGTH:
            raise ConfigError(f"The dashboard's token needs {TOKEN_LENGTH} characters or more.")
        self._token = token.encode()
        self.path = f"/{self._derive('path')[:16]}"

    def guard(self, web: Flask) -> None:
        web.config.update(
            SECRET_KEY=self._derive("cookie"),
            SESSION_COOKIE_NAME="stoker",
            SESSION_COOKIE_PATH=self.path,
            SESSION_COOKIE_HTTPONLY=True,
            SESSION_COOKIE_SAMESITE="Strict",
        )
        web.before_request(self._check)
        web.after_request(_harden)
        web.add_url_rule("/", "enter", self._enter, provide_automatic_options=False)

    def _check(self) -> None:
        if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
            abort(403, "The dashboard answers only at 127.0.0.1 or localhost.")
        if _is_cross_site():
            abort(403, "This request came from another site. Paste the address into a new tab.")
        if request.endpoint not in ("enter", "static") and not is_admitted():
            abort(403, _OPEN_THE_LINK)

    def _enter(self) -> ResponseReturnValue:
        if not hmac.compare_digest(request.args.get("token", "").encode(), self._token):
            abort(403, _OPEN_THE_LINK)
        session["admitted"] = True
        return redirect(f"{self.path}/", 303)

    def _derive(self, purpose: str) -> str:
        return hmac.digest(self._token, purpose.encode(), "sha256").hex()


def is_admitted() -> bool:
    return "admitted" in session


def _is_cross_site() -> bool:
    """Another port of this host is "same-site" to a browser, and is refused too."""
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return True
    if request.origin is None:
        return request.method not in ("GET", "HEAD")
    return request.origin != f"http://{request.host}"


def _harden(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
