"""Choosing a back end from the settings, and connecting to it."""

import os
import re
from importlib import import_module
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from msgspec import Struct

from stoker.backends import aws
from stoker.backends.base import Backend
from stoker.model.errors import ConfigError

AWS = "aws"
VARIABLE = "STOKER_BACKEND"

_KINDS = {
    **dict.fromkeys(("postgresql", "postgres", "postgis", "pgsql", "psql"), "postgres"),
    **dict.fromkeys(("redis", "rediss", "valkey", "valkeys", "unix"), "redis"),
    "sqlite": "sqlite",
}
_DRIVERS = {"postgres": "psycopg", "redis": "redis"}
_URL = re.compile(r"([a-z]+)(?:\+\w+)?://(.*)", re.IGNORECASE)
_SERVER = re.compile(r"(?:[^@/?#]*@)?(?P<host>[^@/?#]*)(?P<path>/[^@?#]*)?(?:\?[^@#]*)?")
_HOSTS = re.compile(r"(?:(?:\[[^\]]*\]|[^:,\[]*+)(?::\d{1,5})?(?:,|$))*+")
_STACK = re.compile(r"[a-z][a-z0-9_-]{0,39}")


class Location(Struct, frozen=True):
    """Where an app's jobs are kept. `str` describes it without any password."""

    url: str | None
    """None for AWS."""
    stack: str = ""
    retention: float | None = None
    """How long finished jobs are kept. None for the back end's default."""

    @classmethod
    def choose(
        cls, url: str | None, stack: str | None = None, retention: float | None = None
    ) -> "Location":
        """Validate a back end's URL and a stack's name, which defaults to `STOKER_STACK`."""
        url, stack = (url or "").strip(), (stack or os.environ.get("STOKER_STACK", "")).strip()
        if url.lower() in ("", AWS):
            return cls(None, stack, retention)
        if stack and not _STACK.fullmatch(stack.lower()):
            raise ConfigError(
                f"{stack!r} is not a valid stack name. Use up to 40 letters, digits and hyphens."
            )
        return cls(_normalize(url), stack.lower(), retention)

    @property
    def is_aws(self) -> bool:
        """Whether the back end is AWS."""
        return self.url is None

    @property
    def kind(self) -> str:
        """The name of the back end's package."""
        return _KINDS[self.url.partition(":")[0]] if self.url else AWS

    @property
    def identity(self) -> str:
        """Tells back ends apart. It omits the host, which two machines may spell differently."""
        database = self.public_url.partition("://")[2].partition("/")[2]
        if self.kind == "redis":
            options = dict(parse_qsl((self.url or "").partition("?")[2]))
            database = options.get("db") or database or "0"
        return f"{self.kind}:{database}:{self.stack}"

    @property
    def public_url(self) -> str:
        """The URL without its user, password and options."""
        scheme, _, rest = (self.url or "").partition("://")
        server = None if scheme == "sqlite" else _SERVER.fullmatch(rest)
        place = server["host"] + (server["path"] or "") if server else rest.partition("?")[0]
        return f"{scheme}://{place}"

    @property
    def namespace(self) -> str:
        """The name of the schema, or the prefix of the tables or keys, that the stack has."""
        return f"stoker_{self.stack.replace('-', '_')}" if self.stack else "stoker"

    def needs_migration(self) -> str:
        """The error for a database whose tables are missing or outdated."""
        return f"Stoker's tables are missing or outdated in {self}: run `stoker migrate`."

    def connect(self) -> Backend:
        """The back end. No request is made until it is used."""
        if self.is_aws:
            if not self.stack:
                raise ConfigError(
                    "Set STOKER_STACK to the name of your stack, or to 'local' for `stoker dev`, "
                    f"or set {VARIABLE} to a database's URL."
                )
            return aws.connect(aws.Stack(self.stack), self.retention)
        try:
            package = import_module(f"stoker.backends.{self.kind}")
        except ImportError:
            if self.kind not in _DRIVERS:
                raise
            raise ConfigError(
                f"The back end {self.public_url} needs the {_DRIVERS[self.kind]} package: "
                f"install the extra stoker[{self.kind}]."
            ) from None
        backend: Backend = package.connect(self)
        return backend

    def __str__(self) -> str:
        if self.is_aws:
            return f"the stack {self.stack}"
        return f"the stack {self.stack} on {self.public_url}" if self.stack else self.public_url

    def __repr__(self) -> str:
        return f"<Location {self}>"


def configured_url(in_code: str | None) -> str | None:
    """The back end that the environment names, or else the one that the app does."""
    return os.environ.get(VARIABLE, "").strip() or in_code


def _normalize(url: str) -> str:
    """No error here quotes the URL, since a malformed one can have its password anywhere."""
    match = _URL.fullmatch(url)
    if not match or (scheme := match[1].lower()) not in _KINDS:
        raise ConfigError(
            "The back end must be aws, or a URL such as postgresql://user@host/database, "
            "sqlite:///jobs.db or redis://host/0."
        )
    if scheme == "sqlite":
        return _sqlite_url(match[2])
    if _KINDS[scheme] == "redis" and url[len(scheme)] == "+":  # It would connect without TLS.
        raise ConfigError(
            "A Redis URL must begin with redis://, rediss:// for TLS, or unix://. "
            "Sentinel is not supported."
        )
    server = _SERVER.fullmatch(match[2])
    if not (server and _HOSTS.fullmatch(server["host"])):
        raise ConfigError(
            f"The back end's URL is not valid: write {scheme}://USER:PASSWORD@HOST:PORT/DATABASE, "
            "and percent-encode any @, /, ? or # in the password."
        )
    scheme = "postgresql" if _KINDS[scheme] == "postgres" else scheme.replace("valkey", "redis")
    return f"{scheme}://{match[2]}"


def _sqlite_url(rest: str) -> str:
    path, separator, options = rest.partition("?")
    if not path.startswith("/") or path in ("/", "/:memory:"):
        raise ConfigError(
            "A SQLite back end must be a file that its processes share: write sqlite:///jobs.db "
            "for a relative path, or sqlite:////var/jobs.db for an absolute one."
        )
    # Made absolute now, since a job can change the working directory.
    file = Path(unquote(path[1:])).expanduser().resolve()
    return f"sqlite:///{file.as_uri().removeprefix('file://')}{separator}{options}"
