import asyncio
import threading
from contextlib import suppress

import pytest

from stoker import DispatchError, context
from stoker.events import JobDispatched
from tests.support.dispatching import requests_to, waiting


def test_every_kind_of_dispatch_waits_for_a_clean_exit(app, jobs, note, sent):
    with app.after_commit():
        job_id = note.dispatch(1)
        assert app.dispatch_many(note.bind(n) for n in (2, 3)) == 2
        app.chain(note.bind(4)).dispatch()
        app.batch([note.bind(5)]).dispatch()
        asyncio.run(note.dispatch_async(6))
        assert not waiting(jobs)
    assert sent() == [1, 2, 3, 4, 5, 6]
    assert jobs.dispatched()[0].id == job_id


def test_an_exception_leaves_no_message_and_no_unique_lock(app, jobs):
    @app.job(unique="{n}")
    def once(n: int): ...

    with suppress(KeyError), app.after_commit():
        once.dispatch(1)
        raise KeyError
    assert not waiting(jobs)
    assert not jobs.stack.store.records
    once.dispatch(1)
    jobs.drain()
    jobs.assert_ran(once, times=1)


def test_an_inner_block_waits_for_the_outer_and_fails_alone(app, note, sent):
    with app.after_commit():
        note.dispatch(1)
        with app.after_commit():
            note.dispatch(2)
        with suppress(KeyError), app.after_commit():
            note.dispatch("dropped")
            raise KeyError
        note.dispatch(3)
        assert sent() == []
    assert sent() == [1, 2, 3]


def test_the_outer_block_drops_what_an_inner_one_let_go(app, note, sent, caplog):
    with suppress(KeyError), app.after_commit():
        with app.after_commit():
            note.dispatch(1)
        raise KeyError
    assert sent() == []
    assert not caplog.records


def test_a_send_that_fails_costs_no_other_and_can_be_repeated(app, jobs, note, sent):
    broken = ['"bad"']
    requests_to(jobs, reject=lambda entry: any(text in entry.body for text in broken))
    with pytest.raises(DispatchError, match="1 of 3") as raised, app.after_commit():
        ids = [note.dispatch(value) for value in ("a", "bad", "c")]
    assert sent() == ["a", "c"]
    broken.clear()
    assert [call.dispatch() for call in raised.value.unsent] == [ids[1]]


def test_the_context_is_that_of_the_dispatch_and_not_of_the_commit(app, jobs, note):
    with app.after_commit(), context(tenant="acme"):
        note.dispatch(1)
        app.dispatch_many([note.bind(2)])
    assert [record.context for record in jobs.dispatched()] == [{"tenant": "acme"}] * 2


def test_another_thread_is_not_held(app, note, sent):
    with app.after_commit():
        thread = threading.Thread(target=note.dispatch, args=[1])
        thread.start()
        thread.join()
        assert sent() == [1]


def test_a_task_that_outlives_the_block_sends_at_once(app, note, sent):
    async def request():
        with app.after_commit():
            late = asyncio.create_task(note.dispatch_async(1))
        await late

    asyncio.run(request())
    assert sent() == [1]


def test_async_with_sends_from_a_thread_and_drops_on_an_exception(app, jobs):
    job, senders = app.job(lambda: None, name="job"), []
    app.on(JobDispatched)(lambda event: senders.append(threading.current_thread()))

    async def request(fails):
        async with app.after_commit():
            await job.dispatch_async()
            assert not senders
            if fails:
                raise KeyError

    with pytest.raises(KeyError):
        asyncio.run(request(fails=True))
    asyncio.run(request(fails=False))
    assert [sender is threading.main_thread() for sender in senders] == [False]
