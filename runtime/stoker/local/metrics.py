"""Turning log lines in the embedded metric format into metrics, as CloudWatch does."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from moto.cloudwatch.models import MetricAggregatedDatum, cloudwatch_backends
from moto.core.model_instances import reset_model_data
from msgspec import Struct

from stoker.backends.aws.stack import LOCAL_REGION
from stoker.local.functions import ACCOUNT
from stoker.local.server import MOTO_LOCK
from stoker.model.times import MINUTE, to_datetime

MAX_POINTS = 50_000
"""A point is one metric's minute. This is a day of 34 metrics that are never idle."""


class _Metric(Struct, rename="pascal"):
    name: str
    unit: str = "None"


class _Directive(Struct, rename="pascal"):
    namespace: str
    dimensions: list[list[str]]
    metrics: list[_Metric]


class _Header(Struct, rename="pascal"):
    timestamp: Annotated[int, msgspec.Meta(ge=0, lt=10**14)]
    cloud_watch_metrics: list[_Directive]


class _Key(Struct, frozen=True):
    namespace: str
    name: str
    unit: str
    dimensions: tuple[tuple[str, str], ...]
    minute: int


class Metrics:
    """Stores the latest `MAX_POINTS` one-minute points in moto's CloudWatch."""

    def __init__(self) -> None:
        self._points: OrderedDict[_Key, MetricAggregatedDatum] = OrderedDict()

    def read(self, line: str) -> None:
        """Record a log line's metrics. Lines in any other format are ignored."""
        if '"_aws"' not in line:
            return
        with suppress(msgspec.DecodeError, KeyError, RecursionError), MOTO_LOCK:
            for key, value in list(_samples(msgspec.json.decode(line, type=dict))):
                point = self._points.get(key) or self._new_point(key, value)
                point.min, point.max = min(point.min, value), max(point.max, value)
                point.sum += value
                point.sample_count += 1
            reset_model_data()  # moto also lists every object that it ever made, for its admin API.

    def _new_point(self, key: _Key, value: float) -> MetricAggregatedDatum:
        stored = cloudwatch_backends[ACCOUNT][LOCAL_REGION].metric_data
        if len(self._points) == MAX_POINTS:
            stored.remove(self._points.popitem(last=False)[1])
        dimensions = [{"Name": name, "Value": text} for name, text in key.dimensions]
        when = to_datetime(key.minute).replace(tzinfo=None)
        self._points[key] = point = MetricAggregatedDatum(
            key.namespace, key.name, value, value, 0, 0, dimensions, when, key.unit
        )
        stored.append(point)
        return point


def _samples(fields: dict[str, Any]) -> Iterator[tuple[_Key, float]]:
    header = msgspec.convert(fields["_aws"], _Header)
    minute = header.timestamp // 1000 // MINUTE * MINUTE
    for directive in header.cloud_watch_metrics:
        for names in directive.dimensions:
            dimensions = tuple((name, str(fields[name])) for name in sorted(names))
            for metric in directive.metrics:
                key = _Key(directive.namespace, metric.name, metric.unit, dimensions, minute)
                given = fields[metric.name]
                values = msgspec.convert(given if type(given) is list else [given], list[float])
                yield from ((key, value) for value in values)
