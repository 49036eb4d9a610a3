"""The outbox through SQLAlchemy, on real databases. test_outbox_crashes.py kills its producers."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal
from uuid import uuid4

import pytest
from sqlalchemy import NullPool, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from stoker import App, ConfigError, DispatchError, StackError, context
from stoker.integrations.sqlalchemy import install
from stoker.outbox import entries, sweeps
from stoker.outbox.relay import Relay
from stoker.scheduling.slots import STATE
from stoker.scheduling.stored.rows import InUseRow, ScheduleEdit
from stoker.testing import harness
from tests.support.dispatching import work
from tests.support.servers import running_redis

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


class Shop:
    """An app, its database, and a back end that can be taken down."""

    def __init__(self, app, url, monkeypatch):
        self.app, self.engine = app, create_engine(url)
        self.Session = sessionmaker(self.engine)
        self.table = "stoker.outbox" if url.startswith("postgres") else "stoker_outbox"
        self.is_down, self.rejects, self.troubles = False, None, []
        Base.metadata.create_all(self.engine)
        install(app, self.Session)
        stoker = app._connection.engine
        queues = type(stoker._backend.queues)
        real_send = queues.send

        def send(this, queue, batch):
            if self.is_down or any(self.rejects and self.rejects in one.body for one in batch):
                raise StackError("The back end is down.")
            return real_send(this, queue, batch)

        def put(this, *arguments):
            if self.refuses_writes:
                raise StackError("The back end is down.")
            return real_put(this, *arguments)

        store = type(stoker._backend.store)
        real_put, self.refuses_writes = store.put, False
        monkeypatch.setattr(store, "put", put)
        monkeypatch.setattr(queues, "send", send)
        stoker.executor.trouble = lambda doing, error: self.troubles.append(f"{doing}: {error}")

    def commit(self, *calls, Session=None):
        with (Session or self.Session).begin() as session:
            session.add(Order())
            for call in calls:
                call.dispatch()
        sweeps.finish_sweeps()

    def strand(self, *calls):
        self.is_down = True
        self.commit(*calls)
        self.is_down = False

    @contextmanager
    def stranding_edits(self):
        self.refuses_writes = True
        with self.Session.begin() as session:
            session.add(Order())
            yield
        sweeps.finish_sweeps()
        self.refuses_writes = False

    def sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.execute(text(statement.replace("OUTBOX", self.table)))
            return result.scalars().all() if result.returns_rows else None

    def has_table(self):
        schema, _, name = self.table.rpartition(".")
        return inspect(self.engine).has_table(name, schema or None)

    def rows(self):
        return self.sql("select body from OUTBOX order by created, id")

    def skip(self, seconds):
        self.sql(f"update OUTBOX set due = due - {seconds}, created = created - {seconds}")

    def sweep(self):
        self.app._connection.engine.scheduler.maintain()
        work(self.app)


@pytest.fixture
def app(sqlite_url):
    return App(["default", "orders.fifo"], backend=sqlite_url)


@pytest.fixture
def shop(app, note, database_url, monkeypatch):
    shop = Shop(app, database_url, monkeypatch)
    yield shop
    sweeps.finish_sweeps()
    shop.engine.dispose()


def asynchronous(shop, **options):
    driver = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+psycopg"}[shop.engine.name]
    engine = create_async_engine(shop.engine.url.set(drivername=driver), **options)
    install(shop.app, Session := async_sessionmaker(engine))
    return Session


def test_a_commit_sends_at_once_and_leaves_no_row(shop, note):
    shop.commit(note.bind(1), note.bind(2))
    work(shop.app)
    assert (note.seen, shop.rows(), shop.troubles) == ([1, 2], [], [])


def test_a_commit_works_through_an_outage_and_a_sweep_sends_every_kind(app, shop, note):
    odd = "naïve \U0001f525 \x00 %s :x ? '"
    shop.strand(note.bind(odd), app.chain(note.bind(2), note.bind(3)), app.batch([note.bind(4)]))
    assert shop.sql("select count(*) from orders") == [1]
    assert "stays in the outbox" in shop.troubles[0]
    shop.sweep()
    assert note.seen == [], "A new row is left to its producer."
    shop.skip(31)
    shop.sweep()
    assert (note.seen, shop.rows()) == ([odd, 2, 4, 3], [])


@on_sqlite
def test_a_dispatch_is_read_back_as_it_was_stored(app, shop, note):
    @app.job
    def pay(amount: Decimal, share: float): ...

    call = pay.bind(Decimal("1.10"), 0.1).using(delay=1.5, id="a")
    with context(user="é"):
        dispatches = [call.outgoing(), app.chain(note.bind(1).using(delay=0.5), id="b").outgoing()]
    read = entries.decode(entries.encode(dispatches))
    assert read[0].message(0).encode() == dispatches[0].message(0).encode()
    assert read[1] == dispatches[1]


@on_sqlite
def test_version_1_stays_readable(shop, note):
    shop.strand(note.bind(0))
    plan = '{"is": "call", "job": "note", "args": {"value": 7}, "queue": "default"}'
    shop.sql(
        f"""update OUTBOX set version = 1, due = 0, body = '[{{"id": "a", "plan": {plan}}}]'"""
    )
    shop.sweep()
    assert note.seen == [7]


@on_sqlite
def test_a_row_that_is_sent_twice_runs_its_jobs_once(app, shop, note):
    shop.strand(note.bind(1), app.batch([note.bind(2)], then=note.bind(3)))
    shop.sql("create table copy as select * from OUTBOX")
    for _ in range(2):
        shop.skip(60)
        shop.sweep()
        shop.sql("insert into OUTBOX select * from copy")
    assert note.seen == [1, 2, 3]


@on_sqlite
def test_a_large_transaction_takes_several_rows_and_keeps_its_order(shop, note, monkeypatch):
    monkeypatch.setattr(entries, "ROW_DISPATCHES", 2)
    shop.strand(*(note.bind(n).using(queue="orders.fifo") for n in range(5)))
    assert len(shop.rows()) == 3
    shop.skip(60)
    shop.sweep()
    work(shop.app, "orders.fifo")
    assert note.seen == [0, 1, 2, 3, 4]


def scheduled(app):
    return {one.name: one.args["value"] for one in app.schedules.list()}


def test_a_sweep_makes_a_transactions_edits_of_schedules_in_order(app, shop, note):
    app.schedules.put("old", note.bind(0), every=3600)
    with shop.stranding_edits():
        app.schedules.delete("old")
        app.schedules.put("new", note.bind(1), every=3600)
        app.schedules.put("new", note.using(delay=0.5).bind("é"), cron="0 9 * * *")
        app.schedules.put("brief", note.bind(3), every=3600)
        app.schedules.delete("brief")
    assert scheduled(app) == {"old": 0}
    shop.skip(60)
    shop.sweep()
    assert (scheduled(app), shop.rows()) == ({"new": "é"}, [])


@on_sqlite
@pytest.mark.parametrize("in_transaction", [False, True])
@pytest.mark.parametrize(
    ("first", "stranded", "latest"),
    [(1, 2, 3), (1, 2, 1), (1, 2, None), (1, None, 1), (None, 2, None), (None, 2, 3)],
)
def test_a_swept_edit_does_not_undo_a_later_one(
    app, shop, note, first, stranded, latest, in_transaction
):
    def edit(value):
        if value is None:
            app.schedules.delete("digest")
        else:
            app.schedules.put("digest", note.bind(value), every=3600)

    if first:
        edit(first)
    with shop.stranding_edits():
        edit(stranded)
    with shop.Session() as session:
        if in_transaction:
            session.add(Order())
        edit(latest)
        session.commit()
    assert len(shop.rows()) == 1
    shop.skip(60)
    shop.sweep()
    assert (scheduled(app).get("digest"), shop.rows()) == (latest, [])


@on_sqlite
@pytest.mark.parametrize(("slow", "latest"), [(1, None), (None, 2), (1, 2)])
def test_a_slow_producers_edit_does_not_undo_a_later_one(
    app, shop, note, monkeypatch, slow, latest
):
    def commit(value):
        with shop.Session.begin() as session:
            session.add(Order())
            if value is None:
                app.schedules.delete("digest")
            else:
                app.schedules.put("digest", note.bind(value), every=3600)

    def overtaken(*arguments):
        monkeypatch.setattr(Relay, "deliver", deliver)
        with ThreadPoolExecutor() as pool:
            pool.submit(commit, latest).result()
        return deliver(*arguments)

    deliver = Relay.deliver
    monkeypatch.setattr(Relay, "deliver", overtaken)
    commit(slow)
    assert (scheduled(app).get("digest"), shop.rows()) == (latest, [])


@on_sqlite
def test_a_producers_edit_holds_although_another_clock_is_ahead(app, shop, note):
    app.schedules.put("digest", note.bind(1), every=3600)
    stored = app._connection.engine.admin.stored_schedules
    stored.apply(ScheduleEdit("digest", None, at=time.time() + 3600))
    with shop.Session.begin() as session:
        session.add(Order())
        app.schedules.put("digest", note.bind(2), every=3600)
    assert scheduled(app) == {"digest": 2}


@on_sqlite
def test_ticks_find_a_first_schedule_whose_name_was_deleted_before(app, shop, note):
    app.schedules.delete("digest")
    app.schedules.put("digest", note.bind(1), every=3600)
    assert app._connection.engine._backend.store.get(InUseRow.key(STATE)) is not None


def test_savepoints_and_flush_hooks_decide_what_is_saved(shop, note):
    shop.is_down = True
    with shop.Session.begin() as session:
        with suppress(KeyError), session.begin_nested():
            note.dispatch("dropped")
            raise KeyError
        with session.begin_nested():
            note.dispatch("kept")
        event.listen(session, "after_flush", lambda *_: note.dispatch("flushed"))
        session.add(Order())
    [body] = shop.rows()
    assert [one.call.args["value"] for one in entries.decode(body)] == ["kept", "flushed"]


def test_a_transaction_that_only_read_writes_nothing(shop, note):
    with shop.Session.begin() as session, session.begin_nested():
        session.get(Order, 1)
        note.dispatch(1)
    work(shop.app)
    assert (note.seen, shop.has_table()) == ([1], False)


@on_postgres
def test_postgresql_notices_a_select_that_writes(shop, note):
    shop.sql("create function f() returns void as 'insert into orders values (9)' language sql")
    shop.is_down = True
    with shop.Session.begin() as session:
        session.execute(text("select f()"))
        note.dispatch(1)
    assert len(shop.rows()) == 1


@on_sqlite
def test_the_harness_and_outbox_false_need_no_table(app, shop, note):
    with harness(app) as jobs:
        shop.commit(note.bind(1))
        jobs.assert_dispatched(note.bind(1))
    install(app, Session := sessionmaker(shop.engine), outbox=False)
    shop.is_down = True
    with pytest.raises(DispatchError):
        shop.commit(note.bind(2), Session=Session)
    assert not shop.has_table()


@on_sqlite
def test_only_the_last_transaction_saves(app, shop, note):
    with suppress(KeyError), app.after_commit():
        shop.commit(note.bind("dropped"))
        raise KeyError
    assert not shop.has_table()
    install(app, shop.Session)  # A second install is not a second transaction.
    shop.strand(note.bind(1))
    assert len(shop.rows()) == 1


@on_sqlite
def test_a_session_on_two_databases_saves_in_the_one_that_wrote(app, shop, note, tmp_path):
    other = create_engine(f"sqlite:///{tmp_path}/other.db", poolclass=NullPool)
    install(app, Session := sessionmaker(other, binds={Order: shop.engine}))
    shop.is_down = True
    with Session.begin() as session:
        session.execute(text("select 1"))
        session.add(Order())
        note.dispatch(1)
    assert (len(shop.rows()), inspect(other).get_table_names()) == (1, [])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_failed_write_fails_the_transaction(shop, note, is_async):
    shop.commit(note.bind(1))
    shop.sql("alter table OUTBOX rename column body to other")

    async def commit_twice():
        async with asynchronous(shop, pool_size=1)() as session:
            try:
                session.add(Order())
                note.dispatch("s3cret")
                await session.commit()
            finally:
                await session.rollback()
                await session.execute(text("select 1"))
                await session.commit()
                await session.bind.dispose()

    with pytest.raises(DBAPIError) as raised:
        asyncio.run(commit_twice()) if is_async else shop.commit(note.bind("s3cret"))
    work(shop.app)
    assert (note.seen, shop.sql("select count(*) from orders")) == ([1], [1])
    assert "s3cret" not in str(raised.value)


def test_an_async_session_clears_its_row_with_a_pool_of_one(shop, note):
    Session = asynchronous(shop, pool_size=1, max_overflow=0)

    async def request():
        async with Session.begin() as session:
            session.add(Order())
            await note.dispatch_async(1)
        await session.bind.dispose()

    asyncio.run(request())
    work(shop.app)
    assert (note.seen, shop.rows()) == ([1], [])


@on_postgres
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_many_first_commits_create_the_table_together(app, shop, level):
    @app.job(unique="once")
    def once():
        runs.append(1)

    install(app, Session := sessionmaker(shop.engine.execution_options(isolation_level=level)))
    runs, together = [], threading.Barrier(4, timeout=30)

    def request(number):
        with Session.begin() as session:
            session.add(Order(id=number))
            session.flush()
            once.dispatch()
            together.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(request, range(4)))
    work(app)
    assert (runs, shop.rows(), shop.sql("select count(*) from orders")) == ([1], [], [4])


@on_postgres
def test_a_role_that_may_not_create_is_told_to_migrate(app, shop, note):
    role = f"role_{uuid4().hex}"
    shop.sql(f"create role {role} login; grant all on orders, orders_id_seq to {role}")
    limited = create_engine(shop.engine.url.set(username=role), poolclass=NullPool)
    install(app, Session := sessionmaker(limited))
    with pytest.raises(ConfigError, match=r"could not be created.*`stoker migrate`.*denied"):
        shop.commit(note.bind(1), Session=Session)
    app._connection.outbox.databases()[0].migrate()
    with pytest.raises(ConfigError, match="GRANT USAGE"):
        shop.commit(note.bind(2), Session=Session)
    assert shop.sql("select count(*) from orders") == [0]
    shop.sql(f"grant usage on schema stoker to {role}; grant all on OUTBOX to {role}")
    shop.commit(note.bind(3), Session=Session)
    work(app)
    assert note.seen == [3]


def test_rows_that_cannot_be_sent_are_kept_and_block_no_other(shop, note):
    for value in ("unreadable", "newer", "foreign"):
        shop.strand(note.bind(value))
    shop.strand(note.bind("stuck").using(queue="orders.fifo"), note.bind("beside it"))
    shop.strand(note.bind("behind it"))
    shop.sql("update OUTBOX set version = 2 where body like '%newer%'")
    shop.sql("update OUTBOX set target = 'a laptop' where body like '%foreign%'")
    shop.sql("update OUTBOX set body = '[\"s3cret\"]' where body like '%unreadable%'")
    shop.skip(700)
    shop.rejects, shop.troubles[:] = "stuck", []
    shop.sweep()
    assert note.seen == ["beside it", "behind it"]
    assert len(shop.rows()) == 4
    assert "beside it" not in "".join(shop.rows())
    report = "\n".join(shop.troubles)
    assert "does not hold a list of dispatches" in report
    assert "1 unsent row(s) for 'a laptop'. The oldest has waited 11 minutes" in report
    assert "3 unsent row(s)" in report
    assert "s3cret" not in report


@on_sqlite
def test_a_refusal_is_raised_and_kept(app, shop, note):
    app.chain(note.bind(1), id="taken").dispatch()
    with pytest.raises(DispatchError, match="belongs to a chain"):
        shop.commit(app.chain(note.bind(2), id="taken"), note.bind(3))
    work(app)
    assert (note.seen, len(shop.rows())) == ([1, 3], 1)


def test_sweeps_at_the_same_time_share_the_rows(app, shop):
    @app.job(track=False)
    def count(number: int):
        runs.append(number)

    runs = []
    for number in range(60):
        shop.strand(count.bind(number))
    shop.skip(60)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: app._connection.engine.scheduler.maintain(), range(3)))
    work(app)
    assert sorted(runs) == list(range(60))


@on_sqlite
def test_a_producer_sweeps_at_most_once_a_minute(app, shop, note):
    shop.strand(note.bind("stranded"))
    shop.skip(60)
    shop.commit(note.bind(1))
    assert len(shop.rows()) == 1
    swept = app._connection.outbox._swept
    swept.update({name: at - 60 for name, at in swept.items()})
    shop.commit(note.bind(2))
    work(app)
    assert note.seen == [1, 2, "stranded"]


@on_sqlite
def test_a_database_that_never_answers_does_not_stop_the_tick(app, shop, note, caplog, monkeypatch):
    shop.strand(note.bind(1))
    shop.skip(60)
    monkeypatch.setattr(sweeps, "PATIENCE", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql+psycopg://app:s3cret@127.0.0.1:{silent.getsockname()[1]}/shop"
        install(app, sessionmaker(create_engine(url)))
        app._connection.engine.scheduler.tick()
        assert "no answer" in caplog.text
    monkeypatch.setattr(sweeps, "PATIENCE", 60)
    sweeps.finish_sweeps()
    work(app)
    assert note.seen == [1]
    assert "s3cret" not in caplog.text


@on_sqlite
def test_installing_every_session_finds_the_engines_of_modules(app, shop, monkeypatch):
    from sqlalchemy.orm import Session

    from stoker.integrations.sqlalchemy.databases import engines_of

    assert shop.engine not in engines_of(Session)
    monkeypatch.setattr(entries, "Sessions", shop.Session, raising=False)
    assert shop.engine in engines_of(Session)
    with pytest.raises(ConfigError, match="list of SQLAlchemy engines"):
        install(app, shop.Session, engines=shop.engine)


@on_sqlite
def test_a_commit_works_while_the_server_is_dead(database_url, monkeypatch):
    with running_redis() as server:
        app, ran = App(backend=server.url), []
        job = app.job(lambda: ran.append(1), name="job")
        shop = Shop(app, database_url, monkeypatch)
        server.kill()
        shop.commit(job.bind(), app.chain(job.bind()))
        server.start()
        shop.skip(60)
        shop.sweep()
        assert ran == [1, 1]
    assert shop.rows() == []
    shop.engine.dispose()
