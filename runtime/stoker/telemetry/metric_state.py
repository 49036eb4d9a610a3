"""Undoing what a job has left in the app's own Powertools metrics."""

from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any
from weakref import WeakSet

_SHARED = ("_metrics", "_dimensions", "_metadata", "_default_dimensions")
_WRITERS = ("add_metric", "add_dimension", "add_dimensions", "add_metadata", "set_timestamp")

_written = WeakSet[Any]()


class MetricState:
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
        """Before a job and not after it, so a handler under `log_metrics` still finds the job's."""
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

    after_each_call(Provider, _WRITERS, _written.add)


def after_each_call(kind: type, names: Iterable[str], note: Callable[[Any], None]) -> None:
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
