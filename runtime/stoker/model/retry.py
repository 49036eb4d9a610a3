"""How often a job is tried, and how long it waits in between."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

from msgspec import Struct, structs

from stoker.model.errors import ConfigError
from stoker.model.names import suggest
from stoker.model.times import Duration, count, seconds

Exceptions = tuple[type[BaseException], ...]


class Policy(Struct, frozen=True):
    """A job's timeout and `Retry`, with every default filled in."""

    timeout: float = 60
    tries: int | None = 3
    backoff: tuple[float, ...] = (10, 60)
    jitter: float = 0
    max_exceptions: int | None = None
    within: float | None = None
    never_on: Exceptions = ()
    discard_on: Exceptions = ()
    on_timeout: bool = True

    def overridden(self, timeout: Duration | None, retry: "Retry | None") -> "Policy":
        """A copy with this timeout, and with the options that `retry` sets."""
        if retry is not None and not isinstance(retry, Retry):
            raise ConfigError(f"retry must be a Retry, such as Retry(tries=5), not {retry!r}.")
        named = dict(retry.named) if retry else {}
        if timeout is not None:
            named["timeout"] = seconds(timeout, "timeout", positive=True)
        return structs.replace(self, **named)

    def wait_after(self, tries: int, chance: float) -> float:
        """The seconds to wait after this many tries. `chance`, from 0 to 1, scales the jitter."""
        return self.backoff[min(max(tries, 1), len(self.backoff)) - 1] + self.jitter * chance


class _Options(TypedDict, total=False):
    tries: int | None
    backoff: Duration | Sequence[Duration]
    jitter: Duration
    max_exceptions: int | None
    within: Duration | None
    never_on: type[BaseException] | Sequence[type[BaseException]]
    discard_on: type[BaseException] | Sequence[type[BaseException]]
    on_timeout: bool


class Retry:
    """Retry settings. A job's `Retry` overrides only the fields that it names."""

    def __init__(self, **options: Unpack[_Options]) -> None:
        self.named = {name: _checked(name, value) for name, value in options.items()}

    def __repr__(self) -> str:
        return f"Retry({', '.join(f'{name}={value!r}' for name, value in self.named.items())})"


def _checked(name: str, value: Any) -> Any:
    several = tuple(value) if isinstance(value, Sequence) else (value,)
    match name:
        case "tries" | "max_exceptions":
            return None if value is None else count(value, name)
        case "within":
            return None if value is None else seconds(value, name, positive=True)
        case "jitter":
            return seconds(value, name)
        case "backoff":
            return tuple(seconds(wait, name) for wait in several) or (0,)
        case "never_on" | "discard_on":
            if not all(isinstance(c, type) and issubclass(c, BaseException) for c in several):
                raise ConfigError(f"{name} must be one or more exception classes, not {value!r}.")
            return several
        case "on_timeout":
            return bool(value)
    raise ConfigError(f"Retry has no option {name!r}.{suggest(name, _Options.__annotations__)}")
