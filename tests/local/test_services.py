import json
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from stoker.backends.base import Outgoing, Record
from stoker.local.functions import queue_arn
from stoker.local.services import BUCKET, Services
from stoker.model.errors import ConfigError


@pytest.fixture
def services():
    with Services(["default", "orders.fifo"]) as services:
        yield services


def bodies(services, queue="default", hide=60):
    return [d.body for d in services.backend().queues.receive(queue, most=10, wait=0, hide=hide)]


def test_each_stack_starts_empty():
    for _ in range(2):
        with Services(["default"]) as services:
            ports = services.backend()
            assert ports.store.put(Record(key="a", version=ports.token(), data="{}"), None)
            ports.queues.send("default", [Outgoing(body="one")])
            assert bodies(services, hide=0) == ["one"]


def test_a_conditional_write_has_one_winner(services):
    store = services.backend().store
    with ThreadPoolExecutor(8) as pool:
        for key in "abcdefgh":
            records = [Record(key=key, version=str(n), data="{}") for n in range(8)]
            assert sum(pool.map(store.put, records, [None] * 8)) == 1


def test_a_long_poll_holds_nobody_up_and_gets_what_is_sent_meanwhile(services):
    queues = services.backend().queues
    with ThreadPoolExecutor(1) as pool:
        poll = pool.submit(queues.receive, "default", most=1, wait=20, hide=30)
        for _ in range(5):
            assert queues.depth("default").waiting == 0
        queues.send("default", [Outgoing(body="late")])
        assert [delivery.body for delivery in poll.result()] == ["late"]


def test_the_queues_go_by_the_stacks_clock(services):
    services.backend().queues.send("default", [Outgoing(body="later", delay=600)])
    assert bodies(services) == []
    services.clock.skip(600)
    assert bodies(services) == ["later"]


def test_a_fifo_group_keeps_its_order_when_a_whole_batch_comes_back(services):
    entries = [Outgoing(body=body, group="g", deduplication=body) for body in "abc"]
    services.backend().queues.send("orders.fifo", entries)
    assert bodies(services, "orders.fifo") == ["a", "b", "c"]
    assert bodies(services, "orders.fifo") == []
    services.clock.skip(61)
    assert bodies(services, "orders.fifo") == ["a", "b", "c"]


def test_a_message_received_a_hundred_times_is_a_dead_letter_that_names_its_queue(services):
    queues = services.backend().queues
    queues.send("default", [Outgoing(body="poison")])
    assert sum(len(queues.receive("default", most=1, wait=0, hide=0)) for _ in range(101)) == 100
    [dead] = queues.receive("dead", most=1, wait=0, hide=30)
    assert (dead.body, dead.dead_letter_of) == ("poison", "default")


def test_the_bucket_is_found_by_its_tag(services):
    blobs = services.backend().blobs
    blobs.put("key", b"payload")
    assert (blobs.bucket, blobs.get("key", most=100)) == (BUCKET, b"payload")


def test_sns_eventbridge_and_s3_deliver_to_the_queues(services):
    sns, events, s3 = (services.stack.client(name, 60) for name in ("sns", "events", "s3"))
    arn = queue_arn("default")
    topic = sns.create_topic(Name="news")["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn)
    sns.publish(TopicArn=topic, Message="by topic")
    events.put_rule(Name="all", EventPattern='{"source": ["shop"]}')
    events.put_targets(Rule="all", Targets=[{"Id": "1", "Arn": arn}])
    events.put_events(Entries=[{"Source": "shop", "DetailType": "job", "Detail": '{"n": 1}'}])
    s3.create_bucket(Bucket="uploads")
    notify = {"QueueConfigurations": [{"QueueArn": arn, "Events": ["s3:ObjectCreated:*"]}]}
    s3.put_bucket_notification_configuration(Bucket="uploads", NotificationConfiguration=notify)
    s3.put_object(Bucket="uploads", Key="cat.png", Body=b"")
    by_topic, by_rule, _test_event, upload = map(json.loads, bodies(services))
    assert by_topic["Message"] == "by topic"
    assert by_rule["detail"] == {"n": 1}
    assert upload["Records"][0]["s3"]["object"]["key"] == "cat.png"


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        (f"/{BUCKET}", {}, 200),
        (f"/{BUCKET}", {"Host": "localhost:1"}, 200),
        (f"/{BUCKET}", {"Host": "rebound.example"}, 403),
        (f"/{BUCKET}", {"Origin": "https://page.example"}, 403),
        (f"/{BUCKET}", {"Sec-Fetch-Site": "cross-site"}, 403),
        ("/moto-api/data.json", {}, 403),
        ("/%6Doto-api/data.json", {}, 403),
    ],
)
def test_web_pages_and_the_admin_api_are_refused(services, path, headers, status):
    connection = HTTPConnection("127.0.0.1", services.port)
    connection.request("GET", path, headers=headers)
    assert connection.getresponse().status == status
    connection.close()


def test_a_port_that_is_taken_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(ConfigError, match=f"Port {port} .* is taken"), Services(port=port):
            pass
