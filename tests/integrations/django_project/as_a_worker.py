"""Jobs that commit, as in a worker. test_django.py runs this under pytest-django."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.db import connections, transaction

from stoker import App
from stoker.events import JobSucceeded
from stoker.model.events import Trouble
from stoker.testing import harness
from tests.integrations.django_project.jobs import (
    app,
    stall,
    stall_async,
    texts,
    write,
    write_async,
)
from tests.integrations.django_project.settings import HAS_POOLS
from tests.integrations.support import running_statements
from tests.support.postgres import Database

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")
both_kinds = pytest.mark.parametrize("job", [write, write_async], ids=["sync", "async"])


@app.job
def write_on_its_own_loop(text: str, alias: str) -> None:
    asyncio.run(write_async(text, alias))


@app.job
def leave_atomic_open() -> None:
    transaction.atomic("kept").__enter__()
    write("uncommitted", "kept")


@pytest.fixture
def database(jobs):
    settings = connections["default"].settings_dict
    yield Database(int(settings["PORT"]), settings["NAME"])
    asyncio.run(sync_to_async(connections.close_all)())
    connections.close_all()
    if HAS_POOLS:
        connections["pooled"].close_pool()
    assert not jobs.events(Trouble)


def sessions(database):
    others = "datname = current_database() and pid <> pg_backend_pid()"
    return database.query(f"select pid from pg_stat_activity where {others}")


@pytest.mark.parametrize("alias", ["default", "kept"])
@pytest.mark.parametrize("job", [write, write_async, write_on_its_own_loop], ids=repr)
def test_a_dropped_connection_costs_no_attempt(jobs, database, job, alias):
    for text in "abc":
        job.dispatch(text, alias)
        jobs.drain()
        database.drop_connections()
    assert texts() == ["a", "b", "c"]


@pytest.mark.skipif(not HAS_POOLS, reason="Django has pools from 5.1")
@both_kinds
def test_a_dropped_pool_costs_one_attempt(jobs, database, job):
    connections["pooled"].pool.open(wait=True)
    assert database.drop_connections() >= 4
    for text in "abc":
        job.dispatch(text, "pooled")
    jobs.drain()
    assert texts() == ["b", "c"]


@both_kinds
def test_conn_max_age_decides_whether_a_connection_is_kept(jobs, database, job):
    def backend_after(text):
        job.dispatch(text, "kept")
        jobs.drain()
        return set(sessions(database))

    job.dispatch("a")
    jobs.drain()
    assert connections["default"].connection is None
    assert asyncio.run(sync_to_async(lambda: connections["default"].connection)()) is None
    first, second = backend_after("b"), backend_after("c")
    assert second
    assert second <= first


@pytest.mark.parametrize(("alias", "atomic"), [("kept", False), ("kept", True), ("pooled", False)])
@pytest.mark.parametrize(("slow", "job"), [(stall, write), (stall_async, write_async)], ids=repr)
def test_a_timed_out_statement_is_cancelled(jobs, database, slow, job, alias, atomic):
    slow.dispatch(alias, atomic)
    job.dispatch("next", alias)
    jobs.drain()
    jobs.assert_failed(slow, error="ran past its timeout")
    assert running_statements(database) == []
    assert texts() == ["next"]


def test_an_atomic_block_that_a_job_leaves_open_is_rolled_back(jobs, database):
    leave_atomic_open.dispatch()
    write.dispatch("next", "kept")
    jobs.drain()
    assert texts() == ["next"]


def test_a_schedules_when_and_a_listener_survive_a_dropped_connection(database):
    shop, heard = App(), []
    shop.on(JobSucceeded)(lambda event: heard.append(texts()))
    chore = shop.job(lambda: None, name="chore")
    shop.schedule("chore", chore.bind(), every=60, when=lambda: texts() == [])
    with harness(shop) as jobs:
        for _ in range(3):
            jobs.advance(60, ticks=True)
            database.drop_connections()
        assert not jobs.events(Trouble)
    assert heard == [[], [], []]
