"""Other AWS services as producers. moto's own SNS, EventBridge, S3 and DynamoDB do the work."""

import json
from dataclasses import dataclass
from typing import NewType

import pytest
from botocore.exceptions import ClientError

from stoker import ConfigError, InvalidCall
from stoker.admin.jobs import Filter
from stoker.backends.base import Depth
from stoker.local.functions import queue_arn
from tests.support.dispatching import work
from tests.support.engines import admin_of, engine_of, queues_of
from tests.support.local import local_stack

MESSAGE = json.dumps({"job": "note", "args": {"value": "hello"}})


@dataclass
class Object:
    key: str
    size: int


@dataclass
class Entity:
    object: Object


@dataclass
class Record:
    event_name: str
    s3: Entity


@dataclass
class Notification:
    records: list[Record]


@pytest.fixture
def services(app):
    with local_stack(app) as running:
        yield running


def consumer(app, hint):
    def consume(body):
        seen.append(body)

    seen = []
    consume.__annotations__["body"] = hint
    return app.job(consume, consumes="uploads"), seen


@pytest.mark.parametrize("raw", ["true", "false"])
def test_a_topic_runs_the_job_once_for_each_queue(app, services, note, raw):
    sns = services.stack.client("sns", 30)
    topic = sns.create_topic(Name="orders")["TopicArn"]
    for queue in ("default", "high"):
        attributes = {"RawMessageDelivery": raw}
        sns.subscribe(
            TopicArn=topic, Protocol="sqs", Endpoint=queue_arn(queue), Attributes=attributes
        )
    sns.publish(TopicArn=topic, Message=MESSAGE)
    work(app, "default")
    work(app, "high")
    assert note.seen == ["hello", "hello"]


def test_an_eventbridge_rule_runs_the_job(app, services, note):
    events = services.stack.client("events", 30)
    events.put_rule(Name="jobs", EventPattern='{"source": ["shop"]}')
    events.put_targets(Rule="jobs", Targets=[{"Id": "1", "Arn": queue_arn("default")}])
    events.put_events(Entries=[{"Source": "shop", "DetailType": "job", "Detail": MESSAGE}])
    work(app)
    assert note.seen == ["hello"]


def test_a_bucket_notifies_its_consumer_and_its_test_event_is_ignored(app, services):
    _, seen = consumer(app, Notification)
    s3 = services.stack.client("s3", 30)
    s3.create_bucket(Bucket="scans")
    rule = {"QueueArn": queue_arn("uploads"), "Events": ["s3:ObjectCreated:*"]}
    s3.put_bucket_notification_configuration(
        Bucket="scans", NotificationConfiguration={"QueueConfigurations": [rule]}
    )
    s3.put_object(Bucket="scans", Key="a.pdf", Body=b"123")
    assert queues_of(app).depth("uploads").waiting == 2
    work(app, "uploads")
    assert seen == [Notification([Record("ObjectCreated:Put", Entity(Object("a.pdf", 3)))])]
    assert queues_of(app).depth("uploads") == Depth(0, 0, 0)
    assert list(admin_of(app).jobs.each(Filter(state="failed"))) == []


@pytest.mark.parametrize("commits", [True, False])
def test_a_transaction_item_runs_if_and_only_if_it_commits(app, services, note, commits):
    dynamodb = services.stack.client("dynamodb", 30)
    dynamodb.create_table(
        TableName="orders",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    condition = "attribute_not_exists(id)" if commits else "attribute_exists(id)"
    order = {"TableName": "orders", "Item": {"id": {"S": "7"}}, "ConditionExpression": condition}
    values = ["small", "large" * 100_000]
    items = [{"Put": order}, *(note.bind(value).transaction_item() for value in values)]
    if commits:
        dynamodb.transact_write_items(TransactItems=items)
    else:
        with pytest.raises(ClientError, match="TransactionCanceled"):
            dynamodb.transact_write_items(TransactItems=items)
    work(app)
    assert note.seen == []
    for _ in range(2):
        engine_of(app).scheduler.tick()
        services.clock.skip(60)
        work(app)
    assert sorted(note.seen, key=len) == (values if commits else [])


def test_a_transaction_item_keeps_its_options(jobs, note):
    jobs.commit(note.using(delay=3_600, queue="high").bind(1).transaction_item())
    jobs.advance(3_599)
    jobs.assert_not_ran()
    jobs.finish()
    assert [record.queue for record in jobs.ran()] == ["high"]


@pytest.mark.parametrize(
    ("hint", "body", "expected"),
    [
        (str, "plain text\r\n", "plain text\r\n"),
        (str, MESSAGE, MESSAGE),
        (NewType("Csv", str) | None, "a,b", "a,b"),
        (bytes, "é", "é".encode()),
        (dict, MESSAGE, json.loads(MESSAGE)),
        (list[int], "\ufeff[1, 2]", [1, 2]),
        (Object, '{"Key": "a", "size": "3", "added_later": 1}', Object("a", 3)),
    ],
)
def test_a_consumer_takes_any_body_as_data(app, jobs, note, hint, body, expected):
    _, seen = consumer(app, hint)
    jobs.send(body, queue="uploads")
    jobs.drain()
    assert (seen, note.seen) == ([expected], [])


def test_a_body_that_does_not_fit_fails_and_stays_data_when_retried(app, jobs, note):
    consume, _ = consumer(app, Object)
    job_id = jobs.send(MESSAGE, queue="uploads")
    jobs.drain()
    jobs.retry(job_id)
    jobs.drain()
    jobs.assert_failed(consume, error="key", times=2)
    assert (jobs.engine.admin.jobs.body(jobs.job(job_id)), note.seen) == (MESSAGE, [])


def test_a_consumer_can_be_dispatched_and_no_other_job_may_use_its_queue(app, jobs, note):
    consume, seen = consumer(app, Object)
    consume.dispatch(Object("a", 1))
    jobs.drain()
    assert seen == [Object("a", 1)]
    with pytest.raises(InvalidCall, match="consumes 'uploads'"):
        note.using(queue="uploads").dispatch(1)
    with pytest.raises(ConfigError, match="consumes 'uploads'"):
        app.job(lambda: None, name="intruder", queue="uploads")
