"""An edit or a death at each request of a tick neither loses nor doubles a stored slot."""

from collections import Counter
from itertools import count

import pytest

from stoker import App, Retry, current_attempt
from stoker.model.times import MINUTE
from stoker.testing import harness
from tests.support.meddling import deliver, dying_at, intercepting, receive

EDITS = {
    "call": lambda app, task: app.schedules.put("one", task.bind("new"), every=60),
    "timetable": lambda app, task: app.schedules.put("one", task.bind("new"), cron="* * * * *"),
    "delete and put": lambda app, task: (
        app.schedules.delete("one"),
        app.schedules.put("one", task.bind("new"), every=60),
    ),
}


def play(disturb, overlap):
    """Disturb the first tick. Returns how often each minute ran, or None if nothing happened."""
    app, ran = App(), Counter()
    task = app.job(lambda text: ran.update([current_attempt().slot.minute]), name="task")
    with harness(app) as jobs:
        app.schedules.put("one", task.bind("old"), every=60, overlap=overlap)
        if not disturb(app, jobs, task):
            return None
        jobs.advance(3 * MINUTE - (jobs.now.minute * MINUTE + jobs.now.second), ticks=True)
    return ran


@pytest.mark.parametrize("overlap", [True, False])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("dies", [True, False], ids=["after a death", "during the tick"])
def test_each_slot_runs_once(edit, dies, overlap):
    def disturb(app, jobs, task):
        requests, happened = count(), []

        def edit_in_time(*_):
            if next(requests) == request:
                happened.append(edit(app, task))

        with dying_at(jobs, request) if dies else intercepting(jobs, edit_in_time) as died:
            jobs.tick()
        if died:
            edit(app, task)
        return died or happened

    for request in count():
        if (ran := play(disturb, overlap)) is None:
            break
        # Without overlap, a late slot that is sent just before the next one makes that one skip.
        assert ran == {1: 1, 2: 1, 3: 1} or (not overlap and ran == {1: 1, 3: 1}), request
    assert request > 10


def test_a_worker_that_claims_a_slot_before_it_is_unparked_runs_it_once_and_alone(app, jobs):
    tries, delivered = [], []

    @app.job(retry=Retry(backoff=90, jitter=0))
    def flaky() -> None:
        tries.append(current_attempt().slot.minute)
        if len(tries) == 1:
            raise ConnectionError

    def work(*_):
        if not delivered and jobs.stack.queues.depth("default").waiting:
            delivered.append(receive(jobs))
            deliver(jobs, delivered[0])

    app.schedules.put("one", flaky.bind(), every=60, overlap=False)
    with intercepting(jobs, work):
        jobs.tick()
    assert tries == [1]
    jobs.advance(120, ticks=True)
    assert tries == [1, 1, 3]
