import asyncio
import gc
import threading
from contextlib import suppress
from contextvars import Context

import pytest
from sqlalchemy import create_engine, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker
from sqlalchemy.pool import NullPool

from stoker import App, ConfigError, DispatchError
from stoker.events import JobDispatched
from stoker.integrations.sqlalchemy import install
from tests.support.dispatching import requests_to


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[str] = mapped_column(default="new")


@pytest.fixture
def app():
    return App(queues=["default", "high", "orders.fifo"])


@pytest.fixture
def database(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db", poolclass=NullPool)
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        connection.execute(text("insert into orders values (1, 'new')"))
    return engine


@pytest.fixture
def Session(app, database):
    sessions = sessionmaker(database)
    install(app, sessions)
    return sessions


@pytest.fixture
def AsyncSession(app, database):
    url = database.url.set(drivername="sqlite+aiosqlite")
    sessions = async_sessionmaker(create_async_engine(url, poolclass=NullPool))
    install(app, sessions)
    return sessions


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.name == "stoker.transactions"]


def test_every_kind_of_dispatch_waits_for_the_commit(app, Session, note, sent):
    with Session.begin():
        note.dispatch(1)
        app.dispatch_many(note.bind(n) for n in (2, 3))
        app.chain(note.bind(4)).dispatch()
        app.batch([note.bind(5)]).dispatch()
        asyncio.run(note.dispatch_async(6))
        assert sent() == []
    assert sent() == [1, 2, 3, 4, 5, 6]


def test_the_data_is_visible_when_the_job_is_sent(app, jobs, database, Session, note):
    found = []

    @app.on(JobDispatched)
    def look(event):
        with database.connect() as connection:
            found.append(connection.scalar(select(Order.id).where(Order.id == 2)))

    with Session.begin() as session:
        note.dispatch(2)
        session.add(Order(id=2))
    assert found == [2]


def test_outside_a_transaction_nothing_waits(Session, note, sent):
    with Session():
        note.dispatch(1)
        assert sent() == [1]


def test_a_rollback_or_an_exception_drops_without_a_warning(Session, note, sent, caplog):
    with Session() as session:
        session.add(Order())
        note.dispatch(1)
        session.rollback()
        session.commit()
    for opened in (Session.begin, Session):
        with suppress(KeyError), opened() as session:
            session.add(Order())
            note.dispatch(2)
            raise KeyError
    assert sent() == []
    assert warnings(caplog) == []


def test_a_commit_that_fails_drops(Session, note, sent):
    with pytest.raises(IntegrityError), Session.begin() as session:  # noqa: PT012
        session.add(Order(id=1))
        note.dispatch(1)
    assert sent() == []


def test_a_dispatch_that_reports_a_failed_flush_is_sent(Session, note, sent):
    with Session() as session:
        session.add(Order(id=1))
        note.dispatch("dropped")
        try:
            session.flush()
        except IntegrityError:
            note.dispatch("report")
            session.rollback()
    assert sent() == ["report"]


def test_a_savepoint_drops_only_its_own(Session, note, sent):
    with Session.begin() as session:
        note.dispatch(1)
        with session.begin_nested():
            note.dispatch(2)
        with suppress(KeyError), session.begin_nested():
            with session.begin_nested():
                note.dispatch("dropped with the outer savepoint")
            raise KeyError
        with suppress(IntegrityError), session.begin_nested():
            session.add(Order(id=1))
            note.dispatch("dropped by the failed flush")
        session.begin_nested()
        note.dispatch(3)
        assert sent() == []
    assert sent() == [1, 2, 3]


CHANGES = {
    "add": lambda session: session.add(Order()),
    "flush": lambda session: (session.add(Order()), session.flush()),
    "attribute": lambda session: setattr(session.get(Order, 1), "state", "paid"),
    "delete": lambda session: session.delete(session.get(Order, 1)),
    "text": lambda session: session.execute(text("UPDATE orders SET state = 'paid'")),
    "with": lambda s: s.execute(text("with a as (select 1) delete from orders")),
    "driver": lambda session: session.connection().exec_driver_sql("delete from orders"),
    "begin": lambda session: session.begin(),
}
READS = {
    "get": lambda session: session.get(Order, 1),
    "select": lambda session: session.scalars(select(Order)).all(),
    "text": lambda session: session.execute(text("/* why */ -- so\n SELECT 'update'")).all(),
    "with": lambda s: s.execute(text("with a as (select 1) select * from a")).all(),
}


@pytest.mark.parametrize("use", [*CHANGES.values(), *READS.values()], ids=[*CHANGES, *READS])
def test_a_transaction_that_began_by_itself_holds_until_its_commit(Session, note, sent, use):
    with Session() as session:
        use(session)
        note.dispatch(1)
        assert sent() == []
        session.commit()
        assert sent() == [1]


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("first", ["change", "dispatch"])
def test_closing_without_a_commit_drops_and_warns(Session, note, sent, caplog, change, first):
    with Session() as session:
        if first == "change" or change is CHANGES["begin"]:
            change(session)
            note.dispatch("s3cret")
        else:
            session.get(Order, 1)
            note.dispatch("s3cret")
            change(session)
    assert sent() == []
    assert warnings(caplog) == [
        "Dropped 1 held dispatch(es): a session was closed without a commit."
    ]


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_closing_a_session_that_only_read_sends(Session, note, sent, read):
    with Session() as session:
        read(session)
        note.dispatch(1)
    assert sent() == [1]


def test_rolling_back_a_session_that_only_read_drops_and_warns(Session, note, sent, caplog):
    with Session() as session:
        session.get(Order, 1)
        note.dispatch(1)
        session.rollback()
    assert sent() == []
    assert "only read" in warnings(caplog)[0]


def test_reloading_an_attribute_after_the_commit_holds_nothing(Session, note, sent):
    with Session() as session:
        session.add(order := Order(id=2))
        session.commit()
        note.dispatch(order.id)
        assert session.in_transaction()
        assert sent() == [2]
        order.state = "paid"
        note.dispatch("held again")
        assert sent() == [2]


def test_closing_sends_when_the_database_has_committed_by_itself(app, database, note, sent):
    Session = sessionmaker(database.execution_options(isolation_level="AUTOCOMMIT"))
    install(app, Session)
    with Session() as session:
        session.execute(text("update orders set state = 'paid'"))
        note.dispatch(1)
    assert sent() == [1]


@pytest.mark.parametrize(("use", "expected"), [(READS["get"], [1]), (CHANGES["text"], [])])
def test_a_session_that_is_never_closed_counts_as_closed(
    Session, note, sent, caplog, use, expected
):
    use(session := Session())
    note.dispatch(1)
    del session
    gc.collect()
    for thread in threading.enumerate():
        if thread.name == "stoker-abandoned":
            thread.join()
    assert sent() == expected
    assert len(warnings(caplog)) == 1 - len(expected)
    note.dispatch(2)
    assert sent() == [*expected, 2]


def test_a_session_that_outlives_its_job_does_not_keep_what_the_job_dispatched(
    app, jobs, Session, note
):
    with Session() as session:

        @app.job
        def parent(n: int):
            session.get(Order, 1, populate_existing=True)
            note.dispatch(n)

        parent.dispatch(1)
        parent.dispatch(2)
        jobs.drain()
        assert note.seen == [1, 2]


def test_a_job_resource_that_commits_sends_only_for_the_attempt_that_succeeds(
    app, jobs, Session, note
):
    @app.resource()
    def db():
        with Session.begin() as session:
            yield session

    tries = iter([1, 2])

    @app.job
    def parent():
        db.get().add(Order())
        note.dispatch(number := next(tries))
        assert number == 2

    parent.dispatch()
    jobs.finish()
    assert note.seen == [2]


def test_with_two_sessions_a_dispatch_waits_for_both(Session, note, sent):
    with Session.begin():
        with Session.begin():
            note.dispatch(1)
        assert sent() == []
    assert sent() == [1]


def test_one_of_two_sessions_failing_after_the_other_committed_warns(Session, note, sent, caplog):
    with suppress(KeyError), Session.begin():
        with Session.begin() as inner:
            inner.add(Order())
            note.dispatch(1)
        raise KeyError
    assert sent() == []
    assert "another did not" in warnings(caplog)[0]


def test_a_second_session_that_reads_and_closes_changes_nothing(Session, note, sent):
    with Session.begin():
        with Session() as reader:
            reader.get(Order, 1)
            note.dispatch(1)
        assert sent() == []
    assert sent() == [1]


def test_a_session_inside_after_commit(app, Session, note, sent):
    with app.after_commit():
        with Session.begin():
            note.dispatch(1)
        with suppress(KeyError), Session.begin():
            note.dispatch("rolled back")
            raise KeyError
        assert sent() == []
    assert sent() == [1]


def test_after_commit_inside_a_session(app, Session, note, sent):
    with Session.begin():
        with app.after_commit():
            note.dispatch(1)
        with suppress(KeyError), app.after_commit():
            note.dispatch("dropped")
            raise KeyError
        assert sent() == []
    assert sent() == [1]


def test_threads_do_not_see_each_others_transactions(Session, note, sent):
    together = threading.Barrier(2, timeout=30)

    def request(value):
        with suppress(KeyError), Session.begin():
            together.wait()
            note.dispatch(value)
            together.wait()
            {"commits": None}[value]

    threads = [threading.Thread(target=request, args=[v]) for v in ("commits", "raises")]
    with Session.begin():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sent() == ["commits"]


def test_code_joins_a_transaction_begun_elsewhere_by_using_its_session(Session, note, sent):
    """FastAPI runs a plain dependency and its endpoint in separate contexts."""
    session = Session()
    Context().run(session.begin)
    Context().run(lambda: (session.add(Order()), note.dispatch(1)))
    assert sent() == []
    Context().run(session.commit)
    assert sent() == [1]


def test_a_send_that_fails_raises_from_a_commit_that_stands(jobs, Session, note, sent):
    requests_to(jobs, reject=lambda entry: '"bad"' in entry.body)
    with Session() as session:
        with pytest.raises(DispatchError) as raised, session.begin():  # noqa: PT012
            session.add(Order(id=2))
            note.dispatch("bad")
            note.dispatch("good")
        assert raised.value.unsent == [note.bind("bad")]
        assert sent() == ["good"]
        assert session.get(Order, 2)


def test_a_bulk_source_that_commits_loses_nothing(app, Session, note, sent):
    with Session() as session:
        session.add(Order())

        def calls():
            yield note.bind(1)
            session.commit()
            yield note.bind(2)

        app.dispatch_many(calls())
    assert sent() == [1, 2]


def test_only_the_installed_sessions_hold(app, database, Session, note, sent):
    with sessionmaker(database).begin():
        note.dispatch(1)
        assert sent() == [1]


@pytest.mark.parametrize("target", ["every session", "scoped", "one session", "twice"])
def test_what_can_be_installed(app, database, note, sent, target):
    scoped = scoped_session(sessionmaker(database))
    targets = {"every session": [()], "scoped": [(scoped,)], "twice": [(scoped,)] * 2}
    for arguments in targets.get(target) or [(scoped(),)]:
        install(app, *arguments)
    with scoped().begin():
        note.dispatch(1)
        assert sent() == []
    assert sent() == [1]


def test_an_engine_is_refused(app, database):
    with pytest.raises(ConfigError, match="sessionmaker or a session, not Engine"):
        install(app, database)


def test_an_async_session_holds_and_sends_off_the_event_loop(app, AsyncSession, note, sent):
    senders = set()
    app.on(JobDispatched)(lambda event: senders.add(threading.current_thread()))

    async def request():
        async with AsyncSession.begin() as session:
            await asyncio.gather(note.dispatch_async(1), note.dispatch_async(2))
            with suppress(KeyError):
                async with session.begin_nested():
                    note.dispatch("dropped")
                    raise KeyError
            assert sent() == []
        assert sent() == [1, 2]
        async with AsyncSession() as session:
            await session.get(Order, 1)
            await note.dispatch_async(3)
            assert sent() == [1, 2]
        async with AsyncSession() as session:
            session.add(Order())
            await note.dispatch_async("never committed")

    asyncio.run(request())
    assert sent() == [1, 2, 3]
    assert threading.current_thread() not in senders


def test_tasks_do_not_see_each_others_transactions(AsyncSession, note, sent):
    together = asyncio.Barrier(3)

    async def request(value):
        with suppress(KeyError):
            async with AsyncSession.begin():
                await together.wait()
                await note.dispatch_async(value)
                await together.wait()
                {"commits": None}[value]

    async def bystander():
        await together.wait()
        await note.dispatch_async("outside")
        await together.wait()

    async def serve():
        await asyncio.gather(request("commits"), request("raises"), bystander())

    asyncio.run(serve())
    assert sent() == ["outside", "commits"]
