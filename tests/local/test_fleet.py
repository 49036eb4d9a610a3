import json
import os
import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta
from math import inf

import pytest

from stoker.backends.base import Outgoing
from stoker.local import mapping
from stoker.local.container import ContainerConfig, Crashed, Printed
from stoker.local.fleet import Fleet
from stoker.local.functions import Function, Functions
from stoker.local.metrics import Metrics
from stoker.local.services import Services
from stoker.model.events import JobStarted, JobSucceeded
from tests.local.helpers import ROOT, UNRULY, is_alive, message
from tests.support.local import eventually


@pytest.fixture
def services(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("stoker.local.fleet.CONCURRENCY", 1)
    with Services() as services:
        yield services


def send(services, queue, body):
    services.backend().queues.send(queue, [Outgoing(body=body)])


def heard(news, kind):
    return [item for item in news if isinstance(item, kind)]


def test_a_busy_queue_starves_no_other_and_a_killed_job_comes_again(
    services, tmp_path, monkeypatch
):
    monkeypatch.setattr("stoker.local.fleet.TICK_SECOND", inf)
    news, pids = [], tmp_path / "pids"
    with closing(Fleet(ContainerConfig(services, Functions(UNRULY), news.append))):
        send(services, "other", message("hang", "stuck", pids=str(pids)))
        worker, helper = map(int, eventually(lambda: pids.exists() and pids.read_text()).split())
        send(services, "default", message("echo", "quick"))
        assert eventually(lambda: heard(news, JobSucceeded))[0].job_id == "quick"

        pids.unlink()
        os.kill(worker, signal.SIGKILL)
        assert eventually(lambda: heard(news, Crashed))[0].during.job_id == "stuck"
        eventually(lambda: not is_alive(helper))
        services.clock.skip(1_000)
        eventually(lambda: any(start.attempt == 2 for start in heard(news, JobStarted)))
        last = map(int, eventually(lambda: pids.exists() and pids.read_text()).split())
    for pid in last:
        eventually(lambda pid=pid: not is_alive(pid))


def test_each_minute_has_a_tick(services):
    news = []
    with closing(Fleet(ContainerConfig(services, Functions(UNRULY), news.append, True))):
        for count in (1, 2):
            services.clock.skip((50 - services.clock.now()) % 60)
            eventually(lambda count=count: len(heard(news, JobSucceeded)) >= count)
    first, second = (success.job_id for success in heard(news, JobSucceeded)[:2])
    slots = [datetime.fromisoformat(id.removeprefix("each-minute@")) for id in (first, second)]
    assert slots[1] - slots[0] == timedelta(minutes=1)
    assert any('"Succeeded":1' in line.text for line in heard(news, Printed))


@pytest.mark.parametrize(
    ("answer", "deleted"),
    [
        (None, "ab"),
        ({"batchItemFailures": []}, "ab"),
        ({"batchItemFailures": [{"itemIdentifier": "a"}]}, "b"),
        ({"batchItemFailures": [{"itemIdentifier": "unknown"}]}, ""),
        ({"batchItemFailures": [{"id": "a"}]}, ""),
    ],
)
def test_only_records_that_are_not_reported_back_are_deleted(answer, deleted):
    records = [{"messageId": id} for id in "ab"]
    assert "".join(r["messageId"] for r in mapping.acknowledged(records, answer)) == deleted


def test_the_template_gives_each_queue_its_function(monkeypatch):
    monkeypatch.chdir(ROOT)
    functions = Functions.of("functions.app:app")
    assert functions.worker("orders.fifo") == Function("Worker", 120, "functions.worker.handler")
    assert functions.worker("long").timeout == 900
    assert functions.scheduler == Function("Scheduler", 180, "functions.scheduler.handler")
    assert Functions.of(UNRULY).worker("default") == Function("Worker", 120, None)


@pytest.mark.parametrize("text", [None, "", "kind: Template"])
def test_without_a_sam_template_the_default_functions_run(tmp_path, monkeypatch, text):
    (tmp_path / "pyproject.toml").write_text('[tool.stoker]\napp = "shop:app"\n')
    if text is not None:
        (tmp_path / "template.yaml").write_text(text)
    monkeypatch.chdir(tmp_path)
    assert Functions.of("shop").worker("default") == Function("Worker", 900)


def test_metrics_in_log_lines_reach_cloudwatch_and_the_oldest_minutes_give_way(
    services, monkeypatch
):
    start = datetime(2027, 1, 4, 9, tzinfo=UTC)
    directive = {"Namespace": "Shop", "Dimensions": [["queue"]], "Metrics": [{"Name": "RunTime"}]}
    monkeypatch.setattr("stoker.local.metrics.MAX_POINTS", 2)
    metrics = Metrics()
    for second, value in [(0, 1), (60, 2), (61, [3, 4]), (120, 5), (121, "no number")]:
        at = int(start.timestamp() + second) * 1000
        header = {"Timestamp": at, "CloudWatchMetrics": [directive]}
        metrics.read(json.dumps({"_aws": header, "queue": "high", "RunTime": value}))
    dimensions = [{"Name": "queue", "Value": "high"}]
    metric = {"Namespace": "Shop", "MetricName": "RunTime", "Dimensions": dimensions}
    queries = [
        {"Id": stat.lower(), "MetricStat": {"Metric": metric, "Period": 60, "Stat": stat}}
        for stat in ("Sum", "SampleCount", "Maximum")
    ]
    answer = services.stack.client("cloudwatch", 60).get_metric_data(
        MetricDataQueries=queries,
        StartTime=start,
        EndTime=start + timedelta(minutes=5),
        ScanBy="TimestampAscending",
    )
    assert [result["Values"] for result in answer["MetricDataResults"]] == [[9, 5], [3, 1], [4, 5]]
