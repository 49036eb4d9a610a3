"""The options of `stoker work`."""

from collections.abc import Callable

from msgspec import Struct

from stoker.backends.base import LONGEST_WAIT
from stoker.engine import EngineOptions
from stoker.model.retry import Policy, Retry


class Settings(Struct, frozen=True, kw_only=True):
    """The options that apply to each worker process."""

    queues: tuple[str, ...]
    stop_when_empty: bool = False
    max_jobs: int | None = None
    max_time: float | None = None
    memory: int | None = None
    sleep: float = LONGEST_WAIT
    force: bool = False
    timeout: float | None = None
    tries: int | None = None
    """0 sets no limit."""
    backoff: tuple[float, ...] = ()

    def engine_options(self, defaults: Policy, is_stopping: Callable[[], object]) -> EngineOptions:
        """The options of this worker's engine, given the app's defaults."""
        defaults = defaults.overridden(self.timeout, None)
        if self.tries is not None:
            defaults = defaults.overridden(None, Retry(tries=self.tries or None))
        if self.backoff:
            defaults = defaults.overridden(None, Retry(backoff=self.backoff))
        return EngineOptions(
            defaults=defaults, ignore_maintenance=self.force, is_stopping=is_stopping
        )
