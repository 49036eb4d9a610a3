"""SQLAlchemy on a real PostgreSQL, with no call to `install`."""

import asyncio
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from stoker.backends.memory import MemoryStack
from stoker.integrations.sqlalchemy import install
from stoker.model.events import Trouble
from stoker.testing import Harness
from stoker.testing.driver import START
from tests.integrations.support import running_statements

STALL = "insert into notes select 'late' from pg_sleep(60)"


def insert(note):
    return f"insert into notes values ('{note}')"


def notes(database):
    return sorted(note for (note,) in database.query("select * from notes"))


@pytest.fixture
def database(postgres, jobs):
    postgres.query("create table notes (note text)")
    yield postgres
    assert not jobs.events(Trouble)


@pytest.fixture
def engine(database):
    engine = create_engine(database.url("postgresql+psycopg"))
    yield engine
    engine.dispose()


@pytest.fixture(params=["psycopg", "async psycopg", "async asyncpg"])
def shop(request, app, jobs, database):
    """Jobs on a module-level engine: `run` has a session of its own, and `shared` has not."""
    url = database.url(f"postgresql+{request.param.split()[-1]}")
    if request.param == "psycopg":
        engine = create_engine(url)
        session = Session(engine)

        def run(statement: str) -> None:
            with Session(engine) as own, own.begin():
                own.execute(text(statement))

        def shared(statement: str, commit: bool) -> None:
            session.execute(text(statement))
            if commit:
                session.commit()
    else:
        engine = create_async_engine(url)
        session = AsyncSession(engine)

        async def run(statement: str) -> None:
            async with AsyncSession(engine) as own, own.begin():
                await own.execute(text(statement))

        async def shared(statement: str, commit: bool) -> None:
            await session.execute(text(statement))
            if commit:
                await session.commit()

    yield SimpleNamespace(
        run=app.job(run), shared=app.job(shared), hurried=app.job(run, name="hurried", timeout=1)
    )
    app.job(lambda: engine.dispose(), name="dispose").dispatch()
    jobs.drain()


def test_a_dropped_connection_costs_no_attempt(jobs, database, shop):
    for note in "abc":
        shop.run.dispatch(insert(note))
        jobs.drain()
        assert database.drop_connections() == 1
    assert notes(database) == ["a", "b", "c"]


def test_a_timed_out_statement_is_cancelled(jobs, database, shop):
    shop.hurried.dispatch(STALL)
    shop.run.dispatch(insert("next"))
    jobs.drain()
    jobs.assert_failed(shop.hurried, error="ran past its timeout")
    assert running_statements(database) == []
    assert notes(database) == ["next"]


@pytest.mark.parametrize(
    "left", [insert("uncommitted"), "select 1 / 0", "select pg_terminate_backend(pg_backend_pid())"]
)
def test_a_transaction_that_a_job_leaves_open_is_rolled_back(jobs, database, shop, left):
    shop.shared.dispatch(left, commit=False)
    shop.shared.dispatch(insert("next"), commit=True)
    jobs.drain()
    assert notes(database) == ["next"]


def test_a_core_connections_transaction_is_rolled_back_too(app, jobs, database, engine):
    with engine.connect() as connection:
        app.job(lambda: connection.execute(text(insert("uncommitted"))), name="a").dispatch()
        app.job(lambda: connection.commit(), name="b").dispatch()
        jobs.drain()
    jobs.assert_nothing_failed()
    assert notes(database) == []


def test_a_worker_also_ends_a_transaction_that_began_at_import(app, database, engine):
    session = Session(engine)
    session.execute(text("select 1"))
    stack = MemoryStack(app._registry.queues, START.timestamp())
    with (
        app._connection.connected(stack.backend) as worker,
        ExitStack() as exits,
    ):
        app.job(lambda: session.execute(text(insert("uncommitted"))), name="a").dispatch()
        app.job(lambda: session.commit(), name="b").dispatch()
        jobs = Harness(worker, stack, exits)
        jobs.drain()
    assert len(jobs.succeeded()) == 2, jobs.events()
    assert notes(database) == []


def test_a_tests_own_transaction_is_left_alone(app, jobs, engine):
    with engine.connect() as connection:
        connection.execute(text(insert("fixture")))
        session = Session(connection)
        app.job(lambda: session.execute(text(insert("job"))), name="write").dispatch()
        jobs.drain()
        assert connection.scalars(text("select * from notes")).all() == ["fixture", "job"]


def test_a_statement_in_a_thread_of_an_async_job_is_cancelled(app, jobs, database, engine):
    def stall():
        with engine.begin() as connection:
            connection.execute(text(STALL))

    app.job(lambda: asyncio.to_thread(stall), name="job", timeout=1).dispatch()
    jobs.drain()
    jobs.assert_failed("job", error="ran past its timeout")
    assert running_statements(database) == []


def test_a_sqlite_statement_is_interrupted(app, jobs):
    count = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3e7)"
    finished = []

    @app.job(timeout=0.3)
    def job() -> None:
        with create_engine("sqlite://").connect() as connection:
            connection.connection.dbapi_connection.create_function("finish", 1, finished.append)
            connection.execute(text(f"{count} select finish(max(i)) from n"))

    job.dispatch()
    jobs.drain()
    jobs.assert_failed(job, error="ran past its timeout")
    assert not finished


def test_a_statement_is_cancelled_even_if_the_job_imported_the_library(database):
    program = f"""
        from stoker import App
        from stoker.testing import harness

        app = App()

        @app.job(timeout=600)
        def job():
            import signal
            from sqlalchemy import create_engine, text

            with create_engine({database.url("postgresql+psycopg")!r}).begin() as connection:
                signal.setitimer(signal.ITIMER_REAL, 0.5)  # However long the imports took.
                connection.execute(text({STALL!r}))

        with harness(app) as jobs:
            job_id = job.dispatch()
            jobs.drain()
            assert jobs.job(job_id).fault.cause == "timeout"
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True, timeout=120)
    assert running_statements(database) == []


def test_an_async_job_that_leaves_a_reading_session_open_still_dispatches(app, jobs, database, run):
    engine = create_async_engine(database.url("postgresql+asyncpg"))
    session, child = AsyncSession(engine), app.job(lambda: None, name="child")
    install(app, session)

    async def parent():
        await session.execute(text("select 1"))
        await child.dispatch_async()

    run(parent, lambda: engine.dispose())
    jobs.assert_succeeded(child, times=1)


def test_an_app_that_uses_only_core_does_not_import_the_orm():
    program = """
        import sys
        from sqlalchemy import create_engine, text
        from stoker import App
        from stoker.testing import harness

        app, engine = App(), create_engine("sqlite://")

        @app.job
        def job():
            with engine.connect() as connection:
                connection.execute(text("select 1"))

        with harness(app) as jobs:
            job.dispatch()
            jobs.drain()
            jobs.assert_succeeded(job)
        assert "stoker.integrations.sqlalchemy.connections" in sys.modules
        assert "sqlalchemy.orm" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True, timeout=120)
