import pytest
from botocore.exceptions import ClientError

from stoker.backends.aws.log import NAMESPACE, embedded_metrics
from stoker.backends.aws.metrics import CloudWatchMetrics
from stoker.dashboard import charts, create, formats
from stoker.dashboard.metrics import WINDOWS, MetricsCache
from stoker.telemetry.log import line_for
from tests.dashboard.support import TOKEN, Visitor
from tests.support.local import local_stack


def publish(stack, events, at):
    """Do with the events' log lines what CloudWatch Logs does."""
    lines = [line for line in map(line_for, events) if line and line.metrics]
    logged = [line.fields | embedded_metrics(line, stack.name, at, by_job=False) for line in lines]
    data = [
        {
            "MetricName": metric["Name"],
            "Value": fields[metric["Name"]],
            "Timestamp": at,
            "Dimensions": [{"Name": name, "Value": fields[name]} for name in names],
        }
        for fields in logged
        for directive in fields["_aws"]["CloudWatchMetrics"]
        for names in directive["Dimensions"]
        for metric in directive["Metrics"]
    ]
    stack.client("cloudwatch").put_metric_data(Namespace=NAMESPACE, MetricData=data)


def test_the_charts_show_what_workers_logged(shop, jobs):
    @shop.app.job
    def slow(seconds: int) -> None:
        jobs.stack.clock.sleep(seconds)

    for call in (slow.bind(2), slow.bind(8), shop.flaky.bind(), shop.mail.bind()):
        call.dispatch()
    jobs.drain()
    with local_stack(shop.app) as services:
        at = services.clock.now() - 1_200
        publish(services.stack, jobs.stack.telemetry.events, at)
        visitor = Visitor(create(shop.app._connection.engine, services.stack.name, TOKEN))
        whole, mail = visitor.open().text, visitor.open(queue="mail").text
        lately = visitor.open(last="15m").text
    assert "2 succeeded in the last hour" in whole
    assert f"{formats.utc(at, '%H:%M')} UTC: failed 1, retried 1" in whole
    assert "1 failed (33.3%), 1 retried" in whole
    assert "2.5 s mean, 8 s longest" in whole  # By attempt, and not the mean of each queue's mean.
    assert "5.5 s mean, 10 s longest" in whole
    assert "1 failed (100.0%), 0 retried" in mail
    assert "0 succeeded in the last 15 minutes" in lately


def test_cloudwatch_is_asked_once_a_minute_whatever_is_open(jobs, cloudwatch, visitor):
    for _ in range(24):
        visitor.open()
        visitor.open(queue="mail")
        visitor.open("queues")
        jobs.advance(5)
    assert len(cloudwatch.requests) == 2


def test_a_cloudwatch_failure_costs_only_the_charts(cloudwatch, visitor):
    def deny(**request):
        cloudwatch.requests.append(request)
        raise ClientError({"Error": {"Code": "AccessDenied", "Message": "Not allowed"}}, "Get")

    cloudwatch.paginate = deny
    for path in ("", "queues"):
        screen = visitor.open(path)
        assert "AWS answered AccessDenied for the metrics" in screen.text
        assert "default open 0 0 0 0 — — —" in screen.text
    assert len(cloudwatch.requests) == 1


def test_many_queues_stay_within_the_limit_of_a_call(jobs, cloudwatch):
    queues = [f"q{n}" for n in range(60)]
    MetricsCache(CloudWatchMetrics(cloudwatch), queues, jobs.stack.clock).read(WINDOWS["7d"])
    assert [len(request["MetricDataQueries"]) for request in cloudwatch.requests] == [500, 40]


def test_bars_are_stacked_under_a_round_scale():
    chart = charts.bars(range(0, 180, 60), {"failed": [10, 0, 0], "retried": [20, 0, 38]})
    assert chart.scale == ["40", "20", "0"]
    assert chart.layers == {
        "failed": "M0.14 100.00V75.00h.72V100.00z",
        "retried": "M0.14 75.00V25.00h.72V75.00zM2.14 100.00V5.00h.72V100.00z",
    }


def test_a_period_without_attempts_is_a_gap_in_the_line():
    chart = charts.lines(range(0, 240, 60), {"mean": [60, 120, None, 0]})
    assert chart.scale == ["2 min", "1 min", "0"]
    assert chart.layers == {"mean": "M0.5 50.00L1.5 0.00M3.5 100.00"}
    assert chart.dots == {"mean": "M0.5 50.00h0M1.5 0.00h0M3.5 100.00h0"}


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(0, "0 ms"), (0.0042, "4.2 ms"), (0.25, "250 ms"), (1.26, "1.3 s"), (5_400, "1.5 h")],
)
def test_a_duration_is_in_the_unit_that_suits_it(seconds, shown):
    assert formats.duration(seconds) == shown
