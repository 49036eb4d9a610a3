import threading
import unittest
from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import IntegrityError, connection, connections, transaction
from django.db.transaction import atomic

from stoker import App, ConfigError, DispatchError, InvalidCall
from stoker.integrations.django import install
from tests.integrations.support import configure_django
from tests.support.dispatching import examples, requests_to

configure_django()


@pytest.fixture
def app():
    return App(queues=["default", "high", "orders.fifo"])


@pytest.fixture(autouse=True)
def installed(app):
    install(app)


def test_every_kind_of_dispatch_waits_for_the_outermost_commit(app, note, sent):
    with atomic():
        with atomic():
            note.dispatch(1)
            app.dispatch_many(note.bind(n) for n in (2, 3))
            app.chain(note.bind(4)).dispatch()
            app.batch([note.bind(5)]).dispatch()
            async_to_sync(note.dispatch_async)(6)
        assert sent() == []
    assert sent() == [1, 2, 3, 4, 5, 6]
    note.dispatch(7)
    assert sent()[-1] == 7


def test_an_exception_drops_without_a_warning(note, sent, caplog):
    @atomic
    def view():
        note.dispatch(1)
        raise KeyError

    with pytest.raises(KeyError):
        view()
    with atomic():
        pass
    assert sent() == []
    assert not caplog.records


def test_a_savepoint_drops_only_its_own(note, sent):
    with atomic():
        note.dispatch(1)
        with suppress(KeyError), atomic():
            with atomic():
                note.dispatch("dropped")
            raise KeyError
        note.dispatch(2)
    assert sent() == [1, 2]


def test_a_swallowed_error_that_rolls_back_drops_and_warns(note, sent, caplog):
    with atomic():
        note.dispatch(1)
        with suppress(KeyError), atomic(savepoint=False):
            raise KeyError
    assert sent() == []
    assert "Dropped 1 held dispatch" in caplog.text


def test_set_rollback_drops(note, sent):
    with atomic():
        note.dispatch(1)
        transaction.set_rollback(True)
    assert sent() == []


def test_a_commit_that_fails_drops(note, sent):
    cursor = connection.cursor()
    cursor.execute("create table t (id primary key, up references t deferrable initially deferred)")
    with pytest.raises(IntegrityError), atomic():  # noqa: PT012
        cursor.execute("insert into t values (1, 99)")
        note.dispatch(1)
    assert sent() == []


def test_a_commit_hook_that_raises_loses_no_job(note, sent):
    with pytest.raises(ZeroDivisionError), atomic():  # noqa: PT012
        transaction.on_commit(lambda: 1 / 0)
        note.dispatch(1)
    assert sent() == [1]


def test_commit_hooks_may_dispatch_and_open_transactions(note, sent):
    def hook():
        note.dispatch(2)
        with suppress(KeyError), atomic():
            note.dispatch("dropped")
            raise KeyError
        with atomic():
            note.dispatch(3)

    with atomic():
        note.dispatch(1)
        transaction.on_commit(hook)
    assert sent() == [1, 2, 3]


def test_a_send_that_fails_costs_no_other_send_or_hook(jobs, note, sent):
    requests_to(jobs, reject=lambda entry: '"bad"' in entry.body)
    hooks = []
    with pytest.raises(DispatchError) as raised, atomic():  # noqa: PT012
        note.dispatch("bad")
        note.dispatch("good")
        transaction.on_commit(lambda: hooks.append("ran"))
    assert (sent(), hooks, raised.value.unsent) == (["good"], ["ran"], [note.bind("bad")])


def test_with_two_databases_a_dispatch_waits_for_both(note, sent, caplog):
    with atomic():
        with atomic("audit"):
            note.dispatch(1)
        assert sent() == []
    with suppress(KeyError), atomic("audit"):
        with atomic():
            note.dispatch("dropped")
        raise KeyError
    assert sent() == [1]
    assert "another did not" in caplog.text


def test_only_the_named_databases_hold(app, note, sent):
    app._connection.deferrers.clear()
    install(app, "default")
    with atomic("audit"):
        note.dispatch(1)
        assert sent() == [1]
    with pytest.raises(ConfigError, match="Did you mean 'audit'"):
        install(app, "audits")


def test_after_commit_nests_in_both_orders(app, note, sent):
    with app.after_commit():
        with atomic():
            note.dispatch(1)
        with suppress(KeyError), atomic():
            note.dispatch("rolled back")
            raise KeyError
        assert sent() == []
    with atomic():
        with app.after_commit():
            note.dispatch(2)
        with suppress(KeyError), app.after_commit():
            note.dispatch("dropped")
            raise KeyError
        assert sent() == [1]
    assert sent() == [1, 2]


def test_another_thread_has_its_own_transaction(note, sent):
    def request():
        with atomic():
            note.dispatch(1)
        connections.close_all()

    with atomic():
        thread = threading.Thread(target=request)
        thread.start()
        thread.join()
        assert sent() == [1]


def test_with_autocommit_off_a_dispatch_needs_after_commit(app, note, sent):
    transaction.set_autocommit(False)
    try:
        with pytest.raises(InvalidCall, match="after_commit"), atomic():
            note.dispatch("refused")
        with app.after_commit():
            with atomic():
                note.dispatch(1)
            assert sent() == []
            transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert sent() == [1]


def test_the_block_that_a_test_case_never_commits_holds_nothing(note, sent):
    from django.test import TestCase

    class Case(TestCase):
        def test(self):
            note.dispatch(1)
            with atomic():
                note.dispatch(2)
                assert sent() == [1]
            assert sent() == [1, 2]

    result = unittest.TestSuite([Case("test")]).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])


def test_the_manuals_example(app, jobs):
    @app.job
    def ship(order_id: int): ...

    [example] = [code for code in examples("transactions.md", "python") if "django" in code]
    app._connection.deferrers.clear()
    exec(example, {"app": app, "ship": ship})
    jobs.assert_dispatched(ship, times=1)
