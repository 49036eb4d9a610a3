"""Jobs that are inserted in the caller's transaction, because the back end is that database."""

import asyncio
import sqlite3
from contextlib import closing
from contextvars import Context

import psycopg
import pytest
from psycopg.rows import dict_row
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.orm import sessionmaker

from stoker import App, ConfigError, InvalidCall
from stoker.admin.jobs import Filter
from stoker.events import JobDispatched
from stoker.integrations.sqlalchemy import install
from stoker.outbox.sweeps import finish_sweeps
from stoker.testing import harness
from tests.support.dispatching import examples, work

on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@pytest.fixture(params=["postgres", "sqlite"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def app(url):
    yield App(["default", "mail", "orders.fifo"], backend=url)
    finish_sweeps()


@pytest.fixture
def connection(url):
    if url.startswith("sqlite"):
        opened = sqlite3.connect(url.removeprefix("sqlite:///"))
        opened.row_factory = lambda *_: "not a tuple"
    else:
        opened = psycopg.connect(url, row_factory=dict_row, cursor_factory=psycopg.RawCursor)
    with closing(opened):
        opened.execute("create table orders (id integer)")
        opened.commit()
        yield opened


def sessions(app, url, **options):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    install(app, Session := sessionmaker(create_engine(url, poolclass=NullPool, **options)))
    return Session


def test_a_plain_call_is_inserted_and_announced_after_the_commit(app, url, connection, note):
    events = []
    app.on(JobDispatched)(events.append)
    with sessions(app, url).begin() as session:
        session.execute(text("insert into orders values (1)"))
        job_id = note.dispatch("100% ? é")
        note.bind("later").using(delay=600).dispatch()
    work(app)
    assert (note.seen, events[0].job_id, len(events)) == (["100% ? é"], job_id, 2)
    with pytest.raises((sqlite3.Error, psycopg.Error), match="outbox"):
        connection.execute(f"select * from stoker{'_' if 'sqlite' in url else '.'}outbox")


def test_a_plain_call_does_not_overtake_one_that_takes_the_outbox(app, url, connection, note):
    large = "x" * 1_100_000
    with sessions(app, url).begin() as session:
        session.execute(text("insert into orders values (1)"))
        app.dispatch_many(note.bind(one).using(queue="orders.fifo") for one in (1, large, 3))
    work(app, "orders.fifo")
    assert note.seen == [1, large, 3]


def test_dispatch_in_follows_the_transaction(app, connection, note):
    note.bind("rolled back").dispatch_in(connection)
    connection.rollback()
    connection.execute("insert into orders values (1)")
    assert note.bind("committed").using(id="a").dispatch_in(connection) == "a"
    connection.commit()
    work(app)
    assert note.seen == ["committed"]


def test_dispatch_in_takes_calls_that_need_a_row(app, connection, note):
    @app.job(consumes="mail")
    def read(text: str):
        note.seen.append(text)

    connection.execute("insert into orders values (1)")
    read.bind("letter").dispatch_in(connection)
    distant = note.bind("distant").using(delay=86_400).dispatch_in(connection)
    connection.commit()
    work(app, "mail")
    work(app)
    assert note.seen == ["letter"]
    assert app._connection.engine.admin.jobs.require(distant).parked


def test_a_unique_call_waits_for_no_other_transaction(app, connection):
    @app.job(unique="once")
    def once():
        runs.append(1)

    runs = []
    once.bind().using(delay=600).dispatch()
    duplicate = once.bind().dispatch_in(connection)
    connection.commit()
    work(app)
    assert (runs, app._connection.engine.admin.jobs.require(duplicate).state) == ([], "skipped")


def test_an_id_that_is_taken_neither_aborts_the_transaction_nor_hides_a_call(app, connection):
    @app.job(unique="once")
    def once(value: int):
        runs.append(value)

    runs = []
    for value in (1, 1, 2):
        once.bind(value).using(id="a").dispatch_in(connection)
    connection.commit()
    work(app)
    assert runs == [1]
    assert len(list(app._connection.engine.admin.jobs.each(Filter(state="failed")))) == 1


def test_a_large_call_is_stored_on_postgresql_and_refused_on_sqlite(app, url, connection, note):
    call = note.bind("x" * 1_100_000)
    if url.startswith("sqlite"):
        with pytest.raises(InvalidCall, match="too many for dispatch_in on SQLite"):
            call.dispatch_in(connection)
    else:
        call.dispatch_in(connection)
        connection.commit()
        work(app)
        assert note.seen == [call.args["value"]]


@on_postgres
def test_an_async_connection(app, url, note):
    async def request():
        async with await psycopg.AsyncConnection.connect(url, row_factory=dict_row) as connection:
            await note.bind("rolled back").dispatch_in_async(connection)
            await connection.rollback()
            await note.bind("committed").dispatch_in_async(connection)
            with pytest.raises(InvalidCall, match="await dispatch_in_async"):
                note.bind(1).dispatch_in(connection)

    asyncio.run(request())
    work(app)
    assert note.seen == ["committed"]


def test_another_database_is_refused(postgres, note):
    others = [sqlite3.connect(":memory:"), psycopg.connect(postgres.sibling().url())]
    for other in others:
        with closing(other), pytest.raises(ConfigError, match="back end's own database"):
            note.bind(1).dispatch_in(other)


@on_postgres
def test_the_manuals_example_under_the_harness_and_without(app, connection, note):
    [example] = [code for code in examples("transactions.md", "python") if "dispatch_in" in code]
    exec(example, names := {"ship": note})
    with psycopg.connect(connection.info.dsn) as plain:
        with harness(app) as jobs:
            names["place_order"](plain, 1)
            jobs.assert_dispatched(note.bind(1))
        names["place_order"](plain, 2)
    work(app)
    assert note.seen == [2]


@on_sqlite
def test_a_transaction_item_is_only_for_aws(note):
    with pytest.raises(ConfigError, match="back end is not AWS"):
        note.bind(1).transaction_item()


@on_postgres
def test_two_snapshots_that_dispatch_one_unique_key_both_commit(app, url, connection):
    @app.job(unique="once")
    def once():
        runs.append(1)

    runs, Session = [], sessions(app, url, isolation_level="REPEATABLE READ")

    def begin(session):
        session.execute(text("insert into orders values (1)"))
        once.dispatch()

    with Session() as first, Session() as second:
        for session in (first, second):
            Context().run(begin, session)
        first.commit()
        second.commit()
    work(app)
    assert (runs, len(connection.execute("select * from orders").fetchall())) == ([1], 2)
