"""A checkpoint must not outlive a rollback, with or without the library's `install`."""

import pytest
from django.db import connection
from django.db.transaction import atomic
from sqlalchemy import create_engine, select, text
from sqlalchemy.orm import sessionmaker
from sqlalchemy.pool import NullPool

from stoker import steps
from stoker.integrations import django, sqlalchemy
from tests.integrations import test_django_transactions  # noqa: F401  It configures Django.
from tests.integrations.test_sqlalchemy_transactions import Base, Order

REFUSAL = "is inside a transaction, or follows uncommitted writes"
CHECKPOINTS = {
    "step": lambda: steps.step("a", int),
    "cursor": lambda: steps.cursor("a", 0).advance(1),
    "sleep": lambda: steps.sleep("a", 1),
    "wait": lambda: steps.wait_for("a", timeout=1),
}


@pytest.fixture(params=[True, False], ids=["installed", "not installed"])
def is_installed(request):
    return request.param


@pytest.fixture
def sessions(app, tmp_path, is_installed):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db", poolclass=NullPool)
    Base.metadata.create_all(engine)
    made = sessionmaker(engine)
    if is_installed:
        sqlalchemy.install(app, made)
    return made


def run(app, jobs, body):
    job_id = app.job(body, resumable=True).dispatch()
    jobs.finish()
    return app.status(job_id).error, jobs.timeline(job_id)


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_checkpoint_inside_atomic_is_refused(app, jobs, is_installed, kind):
    if is_installed:
        django.install(app)

    def body():
        with atomic():
            CHECKPOINTS[kind]()

    error, timeline = run(app, jobs, body)
    assert REFUSAL in error
    assert timeline == []


def test_a_step_can_hold_a_whole_transaction(app, jobs, is_installed):
    if is_installed:
        django.install(app)

    @atomic
    def query() -> int:
        return connection.cursor().execute("select 7").fetchone()[0]

    def body():
        assert steps.step("a", query) == 7

    assert run(app, jobs, body)[0] is None


@pytest.mark.parametrize(
    "begin",
    [
        lambda session: session.begin(),
        lambda session: session.add(Order(id=1)),
        lambda session: session.execute(text("insert into orders values (1, 'new')")),
    ],
    ids=["explicit", "pending", "executed"],
)
def test_a_step_that_leaves_a_session_uncommitted_is_not_saved(app, jobs, sessions, begin):
    def body():
        with sessions() as session:
            steps.step("a", lambda: begin(session) and None)

    error, timeline = run(app, jobs, body)
    assert REFUSAL in error
    assert timeline == []


def test_reads_and_committed_writes_are_fine(app, jobs, sessions):
    def body():
        with sessions() as session:
            position = steps.cursor("rows", 0)
            for row in range(position.value + 1, 4):
                session.add(Order(id=row))
                session.commit()
                session.scalars(select(Order)).all()
                position.advance(row)

    error, [cursor] = run(app, jobs, body)
    assert (error, cursor.moves) == (None, 3)


def test_what_a_reading_session_holds_is_sent_before_its_step_is_saved(app, jobs, sessions, note):
    def notify(session) -> None:
        session.scalars(select(Order)).all()
        note.dispatch("child")

    def body():
        with sessions() as session:
            steps.step("notify", notify, session)

    jobs.crash_at("notify", saved=True)
    run(app, jobs, body)
    assert note.seen == ["child"]
