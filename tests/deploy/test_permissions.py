"""No emulator judges IAM, so each role's code runs on moto and its calls are held to its policy."""

import json
import time
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from moto.sqs.models import sqs_backends

from stoker import (
    App,
    Debounce,
    Retry,
    concurrency_limit,
    current_attempt,
    rate_limit,
    steps,
    upkeep,
)
from stoker.admin.workers import SupervisorRow
from stoker.backends import aws
from stoker.backends.base import Outgoing
from stoker.cli.root import stoker
from stoker.dashboard.web import create
from stoker.handlers import queue_handler, schedule_handler
from stoker.local import sqs
from stoker.local.functions import ACCOUNT
from stoker.model.times import DAY
from tests.deploy import permissions
from tests.deploy.permissions import POLICIES, TEMPLATE, denied, grants, recording
from tests.support.local import local_stack
from tests.support.operations import InProcess

QUEUES = ("high", "default", "long", "orders.fifo")
BIG = "x" * 1_050_000

app = App(queues=QUEUES)


@app.job
def keep(text: str = "") -> None: ...


@app.job(retry=Retry(tries=2, backoff=1))
def fail(text: str = "") -> None:
    raise RuntimeError


@app.job(unique="one", middleware=[concurrency_limit("gate", 2)])
def only(text: str = "") -> None: ...


@app.job(unique="one")
def alone() -> None: ...


@app.job(debounce=Debounce("last", wait=1))
def last(text: str = "") -> None: ...


@app.job(queue="orders.fifo", middleware=[rate_limit("paced", 1, per=200)])
def paced() -> None: ...


@app.job
def fan_out() -> None:
    # An empty batch ends at once, so whoever sends it also reads its callback and reports it.
    empty = app.batch([], then=keep.bind(BIG))
    app.batch([empty, member.bind()], then=keep.bind()).dispatch()


@app.job
def member() -> None:
    current_attempt().batch.progress()


@app.job(resumable=True, result=True)
def journey() -> str:
    current_attempt().report(1)
    return steps.step("large", str, BIG) + steps.wait_for("review", str)


app.schedule("inline", fan_out.bind(), cron="* * * * *", inline=True)
app.schedule("unique", alone.bind(), cron="* * * * *", inline=True)
app.schedule("queued", keep.bind(), every=60, overlap=False)
upkeep.monitor_queues(app, 1, cron="* * * * *")
upkeep.prune_failed(app, 1, cron="* * * * *")


@pytest.fixture
def services(monkeypatch):
    with local_stack(app) as services:
        monkeypatch.setenv("STOKER_STACK", "local")
        monkeypatch.setenv("AWS_ENDPOINT_URL", services.endpoint)
        yield services


@pytest.fixture
def acting_as(services):
    """Holds the calls made inside to a policy: none is denied, and no action goes unused."""

    @contextmanager
    def acting_as(policy, also=()):
        calls = set()
        with app._connection.connected(services.backend()), recording("local", calls):
            yield
        assert not denied(policy, calls)
        # S3 itself asks for ListBucket, to tell a reader that an object is missing.
        used = {"s3:ListBucket", *also, *(action for action, _ in calls)}
        assert {action for action, _ in grants(policy)} == used

    return acting_as


def produce():
    for queue in QUEUES:
        keep.using(queue=queue, **({"group": "a"} if "fifo" in queue else {})).dispatch()
    app.dispatch_many([keep.bind(BIG), fail.bind(BIG), fail.bind(), fan_out.bind()])
    for _ in range(2):
        only.dispatch(BIG)
        last.dispatch(BIG)
    app.cancel(keep.using(delay=3 * DAY).dispatch(BIG))
    keep.using(delay=1000).dispatch()
    app.chain(keep.bind(BIG), fail.bind(), catch=keep.bind()).dispatch()
    batch = app.batch([keep.bind(BIG), fail.bind()], finally_=keep.bind()).dispatch()
    app.progress(batch)
    fan_out()
    for name in ("stored", "deleted"):
        app.schedules.put(name, keep.bind(), every=60, overlap=False)
    app.schedules.delete("deleted")
    assert app.schedules.get("stored") in app.schedules.list()
    app.cancel_batch(app.batch([keep.bind()]).dispatch())
    return batch


def work(services, names=QUEUES):
    """As Lambda does, whose mapping receives and deletes under the function's role."""
    queues, handle = app._connection.engine._backend.queues, queue_handler(app)
    for _ in range(3):
        for queue in names:
            while found := queues.receive(queue, most=1, wait=0, hide=60):
                record = {
                    "messageId": found[0].message_id,
                    "body": found[0].body,
                    "receiptHandle": found[0].receipt,
                    "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:local-{queue}",
                }
                if not handle({"Records": [record]}, None)["batchItemFailures"]:
                    queues.delete(found[0])
        services.clock.skip(40)


def test_a_producer(acting_as):
    with acting_as("ProducerPolicy"):
        produce()


def test_a_producer_follows_and_signals_a_job(services):
    calls = set()

    def as_producer(action, *arguments):
        with recording("local", calls):
            return action(*arguments)

    with app._connection.connected(services.backend()):
        job_id = as_producer(journey.dispatch)
        for _ in range(2):
            queues, executor = services.backend().queues, app._connection.engine.executor
            [delivery] = queues.receive("default", most=1, wait=0, hide=60)
            executor.execute(delivery)
            queues.delete(delivery)
            if as_producer(app.status, job_id).state == "waiting":
                as_producer(app.signal, job_id, "review", BIG)
        assert as_producer(journey.result, job_id) == 2 * BIG
    assert {"s3:GetObject", "s3:PutObject", "sqs:SendMessage"} <= {action for action, _ in calls}
    assert not denied("ProducerPolicy", calls)


def test_a_worker(services, acting_as, monkeypatch):
    monkeypatch.setattr("stoker.cli.work.Supervisor", InProcess)
    produce()
    schedule_handler(app, max_sleep=0)({}, None)
    with acting_as("WorkerPolicy"):
        work(services)
        resident = CliRunner().invoke(stoker, ["--app", f"{__name__}:app", "work", "--once"])
        assert resident.exit_code == 0, resident.output
        admin, now = app._connection.engine.admin, services.clock.now()
        assert admin.workers.backlog(["high"]) == {"high": 0}  # What only a supervisor asks for.
        admin.workers.save(SupervisorRow("one", "host", 1, now, now))
        admin.workers.drop("one")


def test_the_scheduler(services, acting_as):
    produce()
    work(services)
    queues = aws.connect(services.stack).queues
    for dead, order in (("dead", {}), ("dead.fifo", {"group": "a", "deduplication": "a"})):
        queues.send(dead, [Outgoing(body=json.dumps({"job": "keep", "id": dead}), **order)])
    app._connection.engine._backend.blobs.put(f"payloads/v1/job:orphan/{'0' * 32}", b"")
    app._connection.engine.admin.queues.down()
    app._connection.engine.admin.queues.up()
    services.clock.skip(1000)
    # The second waits hidden for the limit. No worker takes its timer, so a tick must wake it.
    paced.using(group="first").dispatch()
    paced.using(group="second").dispatch()
    work(services, ["orders.fifo"])
    services.clock.skip(300)

    def next_visible():
        queue = sqs.queue_named(sqs_backends[ACCOUNT]["us-east-1"], "local-orders.fifo")
        messages = queue.model.messages.values()
        return min(it.visible for it in messages if it.entry.group == "second")

    def tick(wait):
        services.clock.skip(wait + 119 - services.clock.now() % 60)
        schedule_handler(app)({}, None)

    assert next_visible() > services.clock.now() + 300
    with acting_as("SchedulerPolicy"):
        tick(0)
        assert next_visible() <= services.clock.now() + 1
        tick(20 * DAY)
    assert app._connection.engine.admin.jobs.require("dead.fifo").state == "failed"


def test_an_operator(services, acting_as):
    batch = produce()
    work(services)
    failed = fail.dispatch(BIG)
    work(services)
    services.clock.skip(time.time() - services.clock.now())  # The command goes by real time.
    waiting = keep.using(delay=DAY).dispatch()
    keep.dispatch(BIG)
    commands = f"""
        failed list; failed show {failed}; jobs list; jobs show {failed}; jobs cancel {waiting} -y
        batches list; batches show {batch}; batches retry {batch}; failed forget {failed} -y
        failed retry all; failed prune --hours 0.001 -y; failed flush -y; send keep text=a
        queues list; queues pause high; queues resume high; down; up; restart
        queues clear default -y; schedule list; schedule pause queued; schedule resume queued
        schedule pause; schedule resume; schedule test stored; schedule delete stored -y
        schedule test inline; schedule test unique; schedule run --max-sleep 0
    """
    # The doctor's calls need a deployed stack, and are checked in test_deploy.py.
    with acting_as("OperatorPolicy", also=permissions.DOCTOR | permissions.NETWORK):
        for command in commands.strip().replace("\n", ";").split(";"):
            result = CliRunner().invoke(stoker, ["--app", f"{__name__}:app", *command.split()])
            assert result.exit_code == 0, f"{command}: {result.output}"
        token = "t" * 16
        browser = create(app._connection.engine, services.stack, token).test_client()
        assert browser.get(f"/?token={token}", follow_redirects=True).status_code == 200


def test_a_call_outside_a_policy_is_denied(services):
    calls = set()
    with recording("local", calls):
        app._connection.engine._backend.queues.receive("high", most=1, wait=0, hide=1)
        app._connection.engine._backend.blobs.put("elsewhere", b"")

    assert denied("ProducerPolicy", calls) == {
        ("sqs:ReceiveMessage", "HighQueue"),
        ("s3:PutObject", "Payloads/elsewhere"),
    }


def test_no_policy_has_a_wildcard_action_or_a_needless_wildcard_resource():
    granted = {grant for policy in POLICIES for grant in grants(policy)}

    assert not [action for action, _ in granted if "*" in action]
    assert {action for action, resource in granted if resource == "*"} == {
        *permissions.NETWORK,
        *(action for action, _ in grants("NetworkPolicy")),  # Which exists only in a VPC.
        "lambda:GetAccountSettings",
        "cloudwatch:GetMetricData",
        "lambda:ListEventSourceMappings",
    }


@pytest.mark.parametrize(
    ("function", "policy"),
    [("Worker", "WorkerPolicy"), ("LongWorker", "WorkerPolicy"), ("Scheduler", "SchedulerPolicy")],
)
def test_each_function_runs_under_its_policy(function, policy):
    role = TEMPLATE.value(TEMPLATE.resources("AWS::Serverless::Function")[function]["Role"])
    *attached, network = TEMPLATE.resources("AWS::IAM::Role")[role]["ManagedPolicyArns"]

    assert list(map(TEMPLATE.value, attached)) == [policy, "JobsPolicy"]
    assert network["Fn::If"][:2] == ["InVpc", {"Ref": "NetworkPolicy"}]
