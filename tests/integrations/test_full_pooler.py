"""Transactions that hold all of PgBouncer's connections. Asking it for another would deadlock."""

import asyncio
import time

import psycopg
import pytest
from django.db import connections
from django.db.transaction import atomic
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.orm import sessionmaker

from stoker import App
from stoker.backends.database.clock import RECHECK, ServerClock
from stoker.backends.postgres.server import Server
from stoker.integrations import django, sqlalchemy
from stoker.outbox.dialects import POSTGRESQL
from stoker.outbox.sweeps import finish_sweeps
from tests.integrations.support import configure_django
from tests.support.dispatching import work
from tests.support.postgres import USER, Database
from tests.support.servers import HOST, running_pgbouncer

configure_django()
WRITE = "insert into orders values (1)"


@pytest.fixture
def pooled(postgres, postgres_url):
    for statement in ("create table orders (id integer)", *POSTGRESQL.create):
        postgres.query(statement)
    with running_pgbouncer(postgres.port, pool_size=1) as port:
        yield Database(port, postgres.name)
        finish_sweeps()


@pytest.fixture
def app(pooled):
    return App(backend=pooled.url())


@pytest.fixture(autouse=True)
def no_request_fails(monkeypatch):
    """Some failures are tolerated, so they would show only as a slow commit."""
    failures, explain = [], Server._explain
    monkeypatch.setattr(Server, "_explain", lambda *args: failures.append(1) or explain(*args))
    yield
    assert not failures


def dispatch(app, note):
    note.dispatch("plain")
    note.using(delay=600).dispatch("delayed")
    app.chain(note.bind("link")).dispatch()
    app.schedules.put("daily", note.bind("slot"), cron="0 9 * * *")


def check(app, note):
    work(app)
    assert note.seen == ["plain", "link"]
    assert app._connection.engine._backend.queues.depth("default").delayed == 1
    assert app.schedules.get("daily")


def test_django_commits(app, note, pooled, monkeypatch):
    server = {"HOST": HOST, "PORT": pooled.port, "USER": USER, "NAME": pooled.name}
    settings = connections.settings["default"] | server
    settings |= {"ENGINE": "django.db.backends.postgresql", "OPTIONS": {}}
    monkeypatch.setitem(connections.settings, "pooled", settings)
    django.install(app, "pooled")
    try:
        with atomic("pooled"):
            connections["pooled"].cursor().execute(WRITE)
            dispatch(app, note)
    finally:
        finish_sweeps()
        connections["pooled"].close()
        del connections["pooled"]
    check(app, note)


def test_sqlalchemy_commits(app, note, pooled):
    url, unprepared = pooled.url("postgresql+psycopg"), {"prepare_threshold": None}
    Session = sessionmaker(create_engine(url, poolclass=NullPool, connect_args=unprepared))
    sqlalchemy.install(app, Session)
    with Session.begin() as session:
        session.execute(text(WRITE))
        dispatch(app, note)
    check(app, note)


def test_psycopg_commits(app, note, pooled):
    async def request():
        async with await psycopg.AsyncConnection.connect(pooled.url()) as connection:
            await note.bind("async").dispatch_in_async(connection)

    asyncio.run(request())
    with psycopg.connect(pooled.url()) as connection:
        note.bind("sync").dispatch_in(connection)
    work(app)
    assert note.seen == ["async", "sync"]


def test_a_reading_sets_the_clock_unless_it_may_have_been_held_up(monkeypatch):
    local, requests = [1000], []
    monkeypatch.setattr(time, "time", lambda: local[0])
    clock = ServerClock(lambda: requests.append(1) or local[0] + 100)
    for _ in range(2):
        clock.observe(local[0] + 100)
        clock.synchronize()
        assert (clock.now() - local[0], requests) == (100, [])
        local[0] += RECHECK
    clock.observe(local[0] + 90)
    clock.synchronize()
    assert (clock.now() - local[0], requests) == (100, [1, 1])


def test_an_address_is_not_trusted_if_its_user_differs(postgres, postgres_url):
    """A hosted pooler has one host, port and name for all, and picks the database by the user."""
    other = postgres.sibling()
    app = App(backend=other.url())
    app._connection.engine._backend.schema.migrate()
    seen = []
    job = app.job(lambda: seen.append(1), name="job")
    url = other.url("postgresql+psycopg").replace(f"{USER}@", "shop@")
    routed = {"user": USER, "dbname": postgres.name}
    Session = sessionmaker(create_engine(url, poolclass=NullPool, connect_args=routed))
    sqlalchemy.install(app, Session)
    with Session.begin() as session:
        session.execute(text("create table orders (id integer)"))
        job.dispatch()
    finish_sweeps()
    work(app)
    assert seen == [1]
