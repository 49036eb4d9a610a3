"""Dispatch from a web server: threads, forks, event loops and a network that fails."""

import asyncio
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from botocore.exceptions import ReadTimeoutError
from fastapi import FastAPI

from stoker import DispatchError, context
from stoker.backends import aws
from tests.support.dispatching import work
from tests.support.engines import engine_of
from tests.support.local import local_stack

PRODUCER = """
import os, stoker
app = stoker.App()
def send(value):
    app.call("note", value=value).dispatch()
"""


def run_producer(app, code):
    with local_stack(app) as services:
        command = [sys.executable, "-c", PRODUCER + code]
        done = subprocess.run(command, env=services.environment(), capture_output=True, timeout=120)
        assert (done.returncode, done.stderr.decode()) == (0, "")
        work(app)


def test_threads_dispatch_at_once_from_a_cold_start(app, note):
    with local_stack(app), ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(note.dispatch, range(16)))
        work(app)
    assert (len(ids), sorted(note.seen)) == (16, list(range(16)))


def test_forked_children_have_their_own_connections_ids_and_transactions(app, note):
    code = """
send("before")
client = lambda: app._connection.engine._backend.queues._sqs
inherited = client()
with app.after_commit():
    for _ in range(2):
        if not os.fork():
            send("child")
            os._exit(client() is inherited)
    assert [os.wait()[1], os.wait()[1]] == [0, 0]
    send("after")
"""
    run_producer(app, code)
    assert sorted(note.seen) == ["after", "before", "child", "child"]


def test_a_script_that_never_closes_the_session_it_read_from_loses_nothing(app, note):
    code = """
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session
from stoker.integrations.sqlalchemy import install
install(app)
session = Session(create_engine("sqlite://"))
send(session.scalar(text("select 'single'")))
app.dispatch_many(app.call("note", value="bulk") for _ in range(11))
"""
    run_producer(app, code)
    assert sorted(note.seen) == ["bulk"] * 11 + ["single"]


@pytest.mark.parametrize(
    ("options", "operation"),
    [
        ({}, "sqs.SendMessageBatch"),
        ({"queue": "orders.fifo"}, "sqs.SendMessageBatch"),
        ({"delay": 1_000}, "dynamodb.PutItem"),
    ],
)
def test_the_sdks_retry_of_a_send_that_landed_makes_one_job(app, note, options, operation):
    attempts = []

    def retry_once(**request):
        attempts.append(request["attempts"])
        return 0 if len(attempts) == 1 else None

    with local_stack(app) as services:
        client = services.stack.client(operation.partition(".")[0])
        client.meta.events.register_first(f"needs-retry.{operation}", retry_once)
        note.using(**options).dispatch(1)
        assert attempts == [1, 2]
        services.clock.skip(1_000)
        engine_of(app).scheduler.maintain()
        work(app, options.get("queue", "default"))
    assert note.seen == [1]


def test_a_server_that_never_answers_costs_a_few_short_tries(app, note, monkeypatch):
    client = aws.Stack("local", "http://127.0.0.1:9").client("sqs")
    assert (client.meta.config.connect_timeout, client.meta.config.read_timeout) == (2, 5)

    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        stack = aws.Stack("local", f"http://127.0.0.1:{silent.getsockname()[1]}")
        impatient, tries = stack.client("sqs", 0.05), []
        impatient.meta.events.register("before-send", lambda **request: tries.append(1))
        monkeypatch.setattr(stack, "client", lambda service: impatient)
        monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
        with app._connection.connected(aws.connect(stack)), pytest.raises(DispatchError) as raised:
            note.dispatch(1)
    assert isinstance(raised.value.__cause__.__cause__, ReadTimeoutError)
    assert (len(tries), raised.value.unsent) == (3, [note.bind(1)])


def test_fastapi_serves_other_requests_while_a_send_is_stuck(jobs, note):
    web, stuck, freed = FastAPI(), threading.Event(), threading.Event()
    send = jobs.stack.queues.send

    def slow_send(queue, entries):
        stuck.set()
        assert freed.wait(30)
        return send(queue, entries)

    @web.post("/orders/{order_id}")
    async def order(order_id: int):
        with context(request_id="r-1"):
            return await note.dispatch_async(order_id)

    @web.get("/health")
    async def health():
        return "ok"

    async def visit():
        transport = httpx.ASGITransport(web)
        async with httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
            ordering = asyncio.create_task(client.post("/orders/7"))
            await asyncio.to_thread(stuck.wait, 30)
            assert (await client.get("/health")).json() == "ok"
            assert not ordering.done()
            freed.set()
            return (await ordering).json()

    jobs.stack.queues.send = slow_send
    job_id = asyncio.run(visit())
    jobs.drain()
    [ran] = jobs.ran()
    assert (ran.id, ran.args, ran.context) == (job_id, {"value": 7}, {"request_id": "r-1"})
