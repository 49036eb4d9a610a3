"""What only Django's side of the outbox does. test_outbox.py covers the rest."""

from contextlib import suppress

import django
import pytest
from django.db import DatabaseError, connections, transaction
from django.db.transaction import atomic
from django.test.utils import CaptureQueriesContext
from sqlalchemy import make_url

from stoker import App
from stoker.integrations.django import install
from stoker.outbox.sweeps import finish_sweeps
from tests.integrations.support import configure_django
from tests.support.dispatching import work

configure_django()


@pytest.fixture
def app(sqlite_url):
    return App(backend=sqlite_url)


@pytest.fixture
def database(app, database_url, monkeypatch):
    """The alias "shop", which on PostgreSQL has a pool of one connection if Django has pools."""
    url = make_url(database_url)
    settings = connections.settings["default"] | {"NAME": url.database}
    if url.host:
        pool = {"pool": {"min_size": 1, "max_size": 1}} if django.VERSION >= (5, 1) else {}
        server = {"HOST": url.host, "PORT": url.port, "USER": url.username, "OPTIONS": pool}
        settings |= {"ENGINE": "django.db.backends.postgresql", **server}
    monkeypatch.setitem(connections.settings, "shop", settings)
    install(app, "shop")
    connection = connections["shop"]
    connection.cursor().execute("create table orders (id integer)")
    connection.outbox = "stoker.outbox" if url.host else "stoker_outbox"
    yield connection
    finish_sweeps()
    connection.close()
    getattr(connection, "close_pool", bool)()
    del connections["shop"]


def sql(database, statement):
    with database.cursor() as cursor:
        cursor.execute(statement.replace("OUTBOX", database.outbox))
        return [row[0] for row in cursor.fetchall()] if cursor.description else None


def test_one_row_has_what_no_savepoint_dropped_and_no_query_log_shows_it(app, database, note):
    rows = []
    with CaptureQueriesContext(database) as log, atomic("shop"):
        sql(database, "insert into orders values (1)")
        note.dispatch("s3cret")
        with suppress(KeyError), atomic("shop"):
            note.dispatch("dropped")
            raise KeyError
        transaction.on_commit(lambda: rows.extend(sql(database, "select body from OUTBOX")), "shop")
    work(app)
    assert [("s3cret" in row, "dropped" in row) for row in rows] == [(True, False)]
    assert (note.seen, sql(database, "select id from OUTBOX")) == (["s3cret"], [])
    assert "s3cret" not in str(log.captured_queries)


def test_a_block_that_only_read_needs_no_table(app, database, note):
    with atomic("shop"), atomic("shop"):
        sql(database, "select * from orders")
        note.dispatch(1)
    work(app)
    assert note.seen == [1]
    with pytest.raises(DatabaseError, match="outbox"):
        sql(database, "select * from OUTBOX")


def test_a_failed_write_rolls_the_block_back(app, database, note):
    app._connection.outbox.databases()[0].migrate()
    sql(database, "alter table OUTBOX rename column body to other")
    with pytest.raises(DatabaseError), atomic("shop"):  # noqa: PT012
        sql(database, "insert into orders values (1)")
        note.dispatch(1)
    work(app)
    assert not database.in_atomic_block
    assert (note.seen, sql(database, "select * from orders")) == ([], [])


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_another_vendor_sends_after_the_commit_and_warns_once(app, database, note, caplog):
    database.vendor = "oracle"
    for number in (1, 2):
        with atomic("shop"):
            sql(database, "insert into orders values (1)")
            note.dispatch(number)
    work(app)
    assert (note.seen, caplog.text.count("no outbox for oracle")) == ([1, 2], 1)
