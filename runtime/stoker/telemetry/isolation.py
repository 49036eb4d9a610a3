"""Keeping one job's changes to Powertools' loggers and metrics from reaching the next job.

Powertools is slow to import, so nothing here touches it until the app has imported it.
"""

import logging
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, partial, wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from msgspec import Struct

_PACKAGE = "aws_lambda_powertools"
_FORMATTER = f"{_PACKAGE}.logging.formatter"
_SHARED = ("_metrics", "_dimensions", "_metadata", "_default_dimensions")
_WRITERS = ("add_metric", "add_dimension", "add_dimensions", "add_metadata", "set_timestamp")

LogFormats = dict[Any, dict[str, Any]]
"""The keys that each formatter has."""

_written = WeakSet[Any]()
_on_import: ContextVar[Callable[[], None] | None] = ContextVar("stoker.on_import", default=None)


class Isolation:
    """Gives the app's Powertools loggers each job's keys, and undoes the job's changes."""

    def __init__(self) -> None:
        self._metrics: _MetricState | None = None
        self._depth = 0

    def scope(self, keys: Mapping[str, Any]) -> "IsolatedScope":
        """Run an attempt, or a listener if there are no keys. Enter it in a copied context."""
        return IsolatedScope(self, keys)

    def begin(self, keys: Mapping[str, Any]) -> LogFormats:
        """Start a scope, and return what `end` is to restore."""
        if keys:
            _once_imported(partial(self._start_job, keys, not self._depth))
        self._depth += 1
        if _FORMATTER not in sys.modules:
            return {}
        return {formatter: dict(formatter.log_format) for formatter in _formatters()}

    def end(self, before: LogFormats) -> None:
        """Undo what has been done since `begin`."""
        self._depth -= 1
        if self._metrics:
            self._metrics.end_job()
        for formatter in _formatters() if _FORMATTER in sys.modules else ():
            if formatter in before:
                formatter.log_format = before[formatter]
            else:
                _reset(formatter)

    def _start_job(self, keys: Mapping[str, Any], is_outermost: bool) -> None:
        # These go in a context variable, so they end with the attempt's context.
        sys.modules[_FORMATTER].set_context_keys(**keys)
        if not self._metrics:
            self._metrics = _MetricState()
        elif is_outermost:
            self._metrics.reset()


class IsolatedScope(Struct):
    """`Isolation.begin` and `end` as a context manager."""

    isolation: Isolation
    keys: Mapping[str, Any]
    before: LogFormats = {}

    def __enter__(self) -> None:
        self.before = self.isolation.begin(self.keys)

    def __exit__(self, *exception: object) -> None:
        self.isolation.end(self.before)


def _formatters() -> list[Any]:
    """Every Powertools formatter in use."""
    if not (kind := getattr(sys.modules.get(_FORMATTER), "LambdaPowertoolsFormatter", None)):
        return []
    references = _watch_formatters(kind).valuerefs()  # A copy, as another thread may add one.
    return [formatter for reference in references if (formatter := reference())]


@cache
def _watch_formatters(kind: type) -> WeakValueDictionary[int, Any]:
    """Find the formatters that exist, and note each later one, which any logger can gain."""
    formatters = WeakValueDictionary[int, Any]()

    def note(formatter: Any) -> None:
        formatters[id(formatter)] = formatter

    for logger in [logging.root, *logging.Logger.manager.loggerDict.values()]:
        for handler in getattr(logger, "handlers", ()):
            if isinstance(handler.formatter, kind):
                note(handler.formatter)
    _after_each_call(kind, ("__init__", "append_keys"), note)
    return formatters


def _reset(formatter: Any) -> None:
    """Leave a formatter that a job created with only the keys that it was created with."""
    service = formatter.log_format.get("service")
    formatter.clear_state()
    formatter.log_format.setdefault("service", service)


class _MetricState:
    """Undoes what a job has left in the app's own Powertools metrics."""

    def __init__(self) -> None:
        from aws_lambda_powertools import Metrics

        _watch_providers()
        self._shared = {name: getattr(Metrics, name, {}) for name in _SHARED}
        self._at_start = {name: dict(values) for name, values in self._shared.items()}
        self._at_start["_metrics"] = {}
        self._left: list[Any] = []
        _written.clear()

    def end_job(self) -> None:
        self._left = list(_written)

    def reset(self) -> None:
        """Call this before a job, not after, so a handler under `log_metrics` sees the job's."""
        for provider in self._left:
            provider.clear_metrics()
            provider.timestamp = None  # Up to Powertools 3.42.0, clearing keeps it.
        _written.clear()
        for name, values in self._shared.items():
            values.clear()
            values.update(self._at_start[name])


@cache
def _watch_providers() -> None:
    """Each provider has state of its own, and Powertools keeps no list of them."""
    from aws_lambda_powertools.metrics.provider.cloudwatch_emf.cloudwatch import (
        AmazonCloudWatchEMFProvider as Provider,
    )

    _after_each_call(Provider, _WRITERS, _written.add)


def _after_each_call(kind: type, names: Iterable[str], note: Callable[[Any], None]) -> None:
    """Patch those of the named methods that a class has, to pass their instance to `note`."""

    def noted(method: Callable[..., object]) -> Callable[..., object]:
        @wraps(method)
        def call(instance: Any, /, *args: Any, **kwargs: Any) -> object:
            result = method(instance, *args, **kwargs)
            note(instance)
            return result

        return call

    for name in names:
        if hasattr(kind, name):
            setattr(kind, name, noted(getattr(kind, name)))


def _once_imported(action: Callable[[], None]) -> None:
    """Act now if Powertools is imported, or else as soon as this context imports it."""
    if _PACKAGE in sys.modules and hasattr(sys.modules[_PACKAGE], "Metrics"):
        action()
        return
    _on_import.set(action)
    if _ImportHook not in sys.meta_path:
        sys.meta_path.insert(0, _ImportHook)


class _ImportHook:
    """Notices when a job is the first to import Powertools, so its lines have the job's keys."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _PACKAGE or not (action := _on_import.get()):
            return None
        if (spec := PathFinder.find_spec(name, path)) and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                action()

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
