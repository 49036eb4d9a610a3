"""A dispatch on PostgreSQL gives up on a locked table, with or without PgBouncer."""

import asyncio
from contextlib import closing, contextmanager

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from stoker import App, StackError
from stoker.backends.postgres import connection as connections
from stoker.integrations.sqlalchemy import install
from stoker.model.times import DAY
from tests.support.dispatching import work
from tests.support.postgres import Database
from tests.workers.supervised import Line


@pytest.fixture(params=["direct", "pgbouncer"])
def database(request, postgres, postgres_url):
    port = postgres.port if request.param == "direct" else request.getfixturevalue("pooler")
    return Database(port, postgres.name)


@pytest.fixture
def app(database):
    return App(backend=database.url())


@pytest.fixture
def locked(postgres, monkeypatch):
    @contextmanager
    def locked(table, limit=0.2):
        with psycopg.connect(postgres.url()) as migration, monkeypatch.context() as patch:
            # Without a limit, the dispatch then succeeds and the test fails instead of hanging.
            migration.execute("set idle_in_transaction_session_timeout = '60s'")
            migration.execute(f"lock table stoker.{table}")
            patch.setattr(connections, "LONGEST_WAIT", limit)
            yield

    return locked


@pytest.mark.parametrize(
    ("table", "value", "delay"),
    [("messages", 1, 0), ("records", 1, DAY), ("blobs", "x" * 2**21, 0), ("migrations", 1, 0)],
    ids=["plain", "stored", "large", "connecting"],
)
def test_a_dispatch_fails_in_one_sentence_and_sends_nothing(
    app, note, locked, postgres, table, value, delay
):
    with locked(table), pytest.raises(StackError, match=r"^[^\n]*no answer in 0.2 s.*a lock on"):
        note.using(delay=delay).dispatch(value)
    note.dispatch("after")
    work(app)
    assert note.seen == ["after"]
    assert postgres.query("select from stoker.records where expires is null") == []


def test_a_dispatch_gives_up_on_a_server_that_has_stalled(postgres, postgres_url, monkeypatch):
    with closing(Line(postgres.port)) as line:
        job = App(backend=Database(line.port, postgres.name).url()).job(lambda: None, name="job")
        job.dispatch()
        monkeypatch.setattr(connections, "LONGEST_WAIT", 0.2)
        monkeypatch.setattr(connections, "CANCEL_WAIT", 0.2)
        line.up.clear()
        with pytest.raises(StackError, match="no answer"):
            job.dispatch()


@pytest.mark.parametrize(("table", "delay"), [("messages", 0), ("records", DAY)])
@pytest.mark.parametrize("own", ["0", "150ms"])
def test_a_callers_transaction_is_limited_and_keeps_its_setting(
    note, database, locked, table, delay, own
):
    call = note.using(delay=delay).bind(1)
    with psycopg.connect(database.url(), prepare_threshold=None) as connection:
        connection.execute(f"set local lock_timeout = '{own}'")
        call.dispatch_in(connection)
        assert connection.execute("show lock_timeout").fetchone() == (own,)
        connection.rollback()
        connection.execute(f"set local lock_timeout = '{own}'")
        limit = 0.2 if own == "0" else 3600
        with locked(table, limit), pytest.raises(StackError, match="waiting for a lock"):
            call.dispatch_in(connection)
        connection.rollback()
        assert connection.execute("show lock_timeout").fetchone() == ("0",)


def test_an_async_callers_transaction_is_limited(note, database, locked):
    async def request():
        async with await psycopg.AsyncConnection.connect(database.url()) as connection:
            await note.bind(1).dispatch_in_async(connection)

    asyncio.run(request())
    with locked("messages"), pytest.raises(StackError, match="waiting for a lock"):
        asyncio.run(request())


@pytest.mark.parametrize("database", ["direct"], indirect=True)
@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_a_sessions_commit_fails_and_rolls_back(app, note, database, locked, driver):
    database.query("create table orders (id integer)")
    url = database.url(f"postgresql+{driver}")
    if driver == "asyncpg":
        Session = async_sessionmaker(create_async_engine(url, poolclass=NullPool))
    else:
        Session = sessionmaker(create_engine(url, poolclass=NullPool))
    install(app, Session)

    def place(session):
        session.execute(text("insert into orders values (1)"))
        note.dispatch(1)
        session.commit()

    async def request():
        if driver == "asyncpg":
            async with Session() as session:
                await session.run_sync(place)
        else:
            with Session() as session:
                place(session)

    asyncio.run(request())
    with locked("messages"), pytest.raises(StackError, match="waiting for a lock"):
        asyncio.run(request())
    work(app)
    assert (note.seen, database.query("select * from orders")) == ([1], [(1,)])
