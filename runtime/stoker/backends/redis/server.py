"""Connecting to Redis, refusing a server that would lose jobs, and explaining its errors."""

from contextlib import suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlencode

import msgspec
import redis
from redis import exceptions

from stoker.backends.database.pool import Pool
from stoker.backends.location import Location
from stoker.model.errors import ConfigError, StackError

VERSION = 1
"""The version of the keys' layout. A server with no `version` key has the first."""
ACCEPT_LOSS = "accept_data_loss"

_OPERATIONS = (files(__package__) / "operations.lua").read_text()
_pack = msgspec.msgpack.Encoder().encode
_DEFAULTS: dict[str, Any] = {"socket_connect_timeout": 5, "socket_timeout": 10}
_ADVICE: dict[type[Exception], str] = {
    exceptions.AuthenticationError: "check the user and the password in the URL",
    exceptions.NoPermissionError: "allow this user all commands on the keys that start with stoker",
    exceptions.OutOfMemoryError: "raise maxmemory, or lower the app's retention",
    exceptions.ReadOnlyError: "use the URL of the primary server",
    exceptions.BusyLoadingError: "wait until it has started",
    exceptions.ConnectionError: "check that the server is running, and its host and port",
    exceptions.TimeoutError: "check that the server is running, and its host and port",
}


class Script:
    """`operations.lua`, with flags that say when the server may run it."""

    def __init__(self, flags: str) -> None:
        self.source = f"#!lua flags={flags}\n{_OPERATIONS}"
        self.digest = sha1(self.source.encode(), usedforsecurity=False).hexdigest().encode()


# A full server refuses new jobs, but must let workers finish the ones that it has.
_WHEN_ROOM, _ALWAYS = Script("no-cluster"), Script("no-cluster,allow-oom")


class Server:
    """A server's connections and the version of its keys."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self.prefix = f"{location.namespace}:"
        url, _, query = (location.url or "").partition("?")
        options = dict(parse_qsl(query))
        self._accepts_loss = _is_true(options.pop(ACCEPT_LOSS, "false"))
        self._factory = _factory(url, options)
        self._pool = Pool(
            self._connect,
            lambda connection: connection.disconnect(),
            errors=exceptions.RedisError,
            explain=self._explain,
            is_disconnect=lambda _, error: isinstance(error, exceptions.ConnectionError),
        )

    def command(self, *words: object) -> Any:
        """Run one command."""
        return self._pool.run(_command, *words)

    def run(
        self, operation: str, *arguments: object, data: bytes = b"", grows: bool = False
    ) -> Any:
        """Run one of `operations.lua`. One that `grows` the backlog is refused when it is full."""
        words = b"0", self.prefix.encode(), operation.encode(), _pack(arguments), data
        return self._pool.run(_evaluate, _WHEN_ROOM if grows else _ALWAYS, words)

    def time(self) -> float:
        """The server's time."""
        seconds, microseconds = self.command("TIME")
        return int(seconds) + int(microseconds) / 1e6

    def script(self) -> str:
        """Redis needs no SQL."""
        return ""

    def migrate(self) -> tuple[int, int]:
        """Check the server, and record the version of the layout."""
        is_new = self.command("SETNX", f"{self.prefix}version", VERSION)
        return 0 if is_new else VERSION, VERSION

    def queue_names(self) -> list[str]:
        """The queues that have messages."""
        # A pattern has no alternatives. This one covers `inbox`, `received` and `waiting`.
        pattern = f"{self.prefix}[irw][nea][bci]*"
        names, cursor = set(), None
        while cursor != b"0":
            cursor, keys = self.command("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 10_000)
            for key in keys:
                kind, _, queue = key.decode().removeprefix(self.prefix).partition(":")
                if kind in ("waiting", "received") or (
                    kind == "inbox" and self.command("XLEN", key)
                ):
                    names.add(queue)
        return sorted(names)

    def _connect(self) -> Any:
        connection = self._factory.connection_class(**self._factory.connection_kwargs)
        try:
            if problem := self._problem(connection):
                raise StackError(f"Stoker cannot use {self._location.public_url}: {problem}.")
        except BaseException:
            connection.disconnect()
            raise
        return connection

    def _problem(self, connection: Any) -> str | None:
        if int(_command(connection, "GET", f"{self.prefix}version") or VERSION) > VERSION:
            return "a newer Stoker has migrated its keys, so upgrade this one"
        settings = _settings(connection)
        if int(settings.get("redis_version", "7").partition(".")[0]) < 7:
            return "it needs Redis 7 or later, or Valkey"
        if settings.get("cluster_enabled") == "1":
            return "it needs a single primary server, and not a cluster"
        risks = {}
        if (policy := settings.get("maxmemory_policy", "")).startswith("allkeys"):
            risks[f"its {policy} policy can evict jobs"] = "`maxmemory-policy noeviction`"
        if settings.get("appendonly") == "no":
            risks["a crash would lose its jobs"] = "`appendonly yes`"
        if not risks or self._accepts_loss:
            return None
        return (
            f"{' and '.join(risks)}, so set {' and '.join(risks.values())} on the server, "
            f"or add ?{ACCEPT_LOSS}=true to the URL"
        )

    def _explain(self, error: Exception) -> StackError:
        # An unknown command's error goes on to quote its arguments.
        reason = str(error).partition(", with args")[0].partition(" script: ")[0].rstrip(".")
        advice = next((fix for kind, fix in _ADVICE.items() if isinstance(error, kind)), None)
        if "DB index" in reason:
            advice = "end the URL with a lower database number, such as /0"
        summary = f"Could not use {self._location.public_url} ({reason})"
        return StackError(f"{summary}: {advice}." if advice else f"{summary}.")


def _command(connection: Any, *words: object) -> Any:
    connection.send_command(*words)
    return connection.read_response()


def _evaluate(connection: Any, script: Script, words: tuple[bytes, ...]) -> Any:
    # Written out here, since redis-py takes longer to encode a command than the server to run it.
    parts = [b"*%d\r\n$7\r\nEVALSHA\r\n$40\r\n%b\r\n" % (len(words) + 2, script.digest)]
    for word in words:
        parts += b"$%d\r\n" % len(word), word, b"\r\n"
    try:
        connection.send_packed_command([b"".join(parts)])
        return connection.read_response()
    except exceptions.NoScriptError:
        return _command(connection, "EVAL", script.source, *words)


def _settings(connection: Any) -> dict[str, str]:
    """What the server tells of itself. A managed one may refuse either command."""
    settings: dict[str, str] = {}
    with suppress(exceptions.ResponseError):
        lines = _command(connection, "INFO").decode().splitlines()
        settings |= dict(line.split(":", 1) for line in lines if ":" in line)
    # Not from INFO: a managed server may be durable by other means, and then hides CONFIG.
    with suppress(exceptions.ResponseError):
        for value in _command(connection, "CONFIG", "GET", "appendonly")[1:]:
            settings["appendonly"] = value.decode()
    return settings


def _factory(url: str, options: dict[str, str]) -> redis.ConnectionPool:
    """redis-py's pool, used only to parse the URL."""
    database = url.partition("://")[2].partition("/")[2].strip("/")
    if database and not (database.isdecimal() or url.startswith("unix:")):
        raise ConfigError("A Redis URL must end in a database's number, as in redis://host/0.")
    try:
        pool = redis.ConnectionPool.from_url(f"{url}?{urlencode(options)}", **_DEFAULTS)
        pool.connection_kwargs |= {"protocol": 2, "decode_responses": False}
        pool.connection_class(**pool.connection_kwargs)
    except (TypeError, ValueError, exceptions.RedisError):
        culprit = f"its options ({', '.join(options)})" if options else "its host and port"
        raise ConfigError(f"The Redis URL is not valid: check {culprit}.") from None
    return pool


def _is_true(text: str) -> bool:
    try:
        return msgspec.convert(text, bool, strict=False)
    except msgspec.ValidationError:
        raise ConfigError(f"In a Redis URL, {ACCEPT_LOSS} must be true or false.") from None
