"""What a job does to the app's own Powertools metrics stays with that job."""

from datetime import UTC, datetime, timedelta

import pytest
from aws_lambda_powertools.metrics import EphemeralMetrics, Metrics

AN_HOUR_AGO = (datetime.now(UTC) - timedelta(hours=1)).replace(microsecond=0)


@pytest.fixture(params=[Metrics, EphemeralMetrics])
def metrics(request):
    metrics = request.param(namespace="Shop")
    metrics.set_default_dimensions(stage="live")
    yield metrics
    metrics.default_dimensions.clear()
    metrics.clear_metrics()


@pytest.mark.parametrize(
    "leave",
    [
        lambda metrics: metrics.add_metric("left", "Count", 1),
        lambda metrics: metrics.add_dimension("left", "behind"),
        lambda metrics: metrics.add_dimensions(left="behind"),
        lambda metrics: metrics.add_metadata("left", "behind"),
        lambda metrics: metrics.set_timestamp(AN_HOUR_AGO),
    ],
    ids=["metric", "dimension", "set of dimensions", "metadata", "timestamp"],
)
def test_nothing_that_a_job_leaves_in_metrics_reaches_the_next(app, jobs, metrics, leave):
    documents = []

    @app.job
    def careless() -> None:
        leave(metrics)

    @app.job
    def measure() -> None:
        metrics.add_metric("Sales", "Count", 1)
        documents.append(metrics.serialize_metric_set())

    first = careless.dispatch()
    measure.dispatch()
    jobs.drain()
    [document] = documents
    assert jobs.job(first).state == "succeeded"
    assert set(document) == {"_aws", "Sales", "stage"}
    assert document["_aws"]["Timestamp"] > AN_HOUR_AGO.timestamp() * 1000
