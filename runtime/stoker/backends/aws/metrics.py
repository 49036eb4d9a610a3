"""Reading from CloudWatch the metrics that log lines have published."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from stoker.backends.aws.log import NAMESPACE
from stoker.backends.aws.stack import Stack
from stoker.backends.base import Measure, Points
from stoker.model.times import to_datetime

QUERIES_PER_REQUEST = 500
_STATISTICS = {"sum": "Sum", "count": "SampleCount", "max": "Maximum"}


class CloudWatchMetrics:
    """The `Metrics` of the AWS back end. Each measure of each queue that it reads is billed."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    def read(self, queues: Sequence[str], measures: Sequence[Measure], starts: range) -> Points:
        """Call `GetMetricData` as few times as its quota allows."""
        asked = {f"m{n}": pair for n, pair in enumerate(product(queues, measures))}
        queries = [self._query(name, *pair, starts.step) for name, pair in asked.items()]
        period = {"StartTime": to_datetime(starts.start), "EndTime": to_datetime(starts.stop)}
        with self._stack.calling("the metrics"):
            paginator = self._stack.client("cloudwatch").get_paginator("get_metric_data")
            return {
                (*asked[result["Id"]], int(at.timestamp())): value
                for first in range(0, len(queries), QUERIES_PER_REQUEST)
                for page in paginator.paginate(
                    MetricDataQueries=queries[first : first + QUERIES_PER_REQUEST], **period
                )
                for result in page["MetricDataResults"]
                for at, value in zip(result["Timestamps"], result["Values"], strict=True)
            }

    def _query(self, name: str, queue: str, measure: Measure, period: int) -> dict[str, Any]:
        metric, statistic = measure[0], _STATISTICS[measure[1]]
        dimensions = [
            {"Name": "stack", "Value": self._stack.name},
            {"Name": "queue", "Value": queue},
        ]
        source = {"Namespace": NAMESPACE, "MetricName": metric, "Dimensions": dimensions}
        return {"Id": name, "MetricStat": {"Metric": source, "Period": period, "Stat": statistic}}
