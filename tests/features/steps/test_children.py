"""A replay does not run a job's children again, and does not lose any."""

from collections import Counter
from contextlib import suppress

import pytest

from stoker import steps
from stoker.model.times import DAY, HOUR


def test_children_outside_any_step_are_sent_once_and_keep_their_ids(app, jobs, note):
    ids = []

    @app.job(resumable=True)
    def parent() -> None:
        ids.append([note.dispatch("same"), note.dispatch("same")])
        app.dispatch_many([note.bind("same"), note.bind("bulk")])
        app.chain(note.bind("link 1"), note.bind("link 2")).dispatch()
        app.batch([note.bind("member")], then=note.bind("then")).dispatch()
        note.using(id="chosen", delay=len(ids)).dispatch("chosen")
        steps.sleep("nap", HOUR)

    parent.dispatch()
    jobs.finish()
    assert ids[0] == ids[1]
    once = ["bulk", "chosen", "link 1", "link 2", "member", "then"]
    assert sorted(note.seen) == sorted([*once, "same", "same", "same"])
    assert app.status("chosen").state == "succeeded"
    jobs.assert_nothing_failed()


def test_two_jobs_have_different_children(app, jobs, note):
    parent = app.job(lambda: note.dispatch("same"), name="parent", resumable=True)
    app.dispatch_many([parent.bind(), parent.bind()])
    jobs.finish()
    assert note.seen == ["same", "same"]


def test_a_step_that_is_repeated_sends_once_and_a_new_step_always_sends(app, jobs, note):
    names = ["first"]

    @app.job(resumable=True)
    def parent() -> None:
        for name in names:
            steps.step(name, note.dispatch, "same")
        note.dispatch("same")
        steps.sleep("nap", HOUR)

    parent.dispatch()
    jobs.crash_at("first")
    jobs.advance(HOUR / 2)
    assert len(note.seen) == 2
    names.insert(0, "added")
    jobs.finish()
    assert len(note.seen) == 3


@pytest.mark.parametrize("dies_at", range(1, 14))
@pytest.mark.parametrize("shape", ["nested", "opened together", "in a step"])
def test_each_item_of_a_loop_sends_its_own_child_once(app, jobs, note, shape, dies_at):
    items = []

    def loop(position, size, body=None):
        while position.value < size:
            jobs.spend(2)
            note.dispatch("same")
            items.append(None)
            if len(items) == dies_at:
                raise KeyboardInterrupt
            if body:
                body(position.value)
            position.advance(position.value + 1)

    @app.job(resumable=True, timeout=16)
    def parent() -> None:
        note.dispatch("same")
        first = steps.cursor("first", 0)
        if shape == "nested":
            loop(first, 3, lambda n: loop(steps.cursor(f"inner {n}", 0), 3))
        elif shape == "opened together":
            second = steps.cursor("second", 0)
            loop(first, 6), loop(second, 6)
        else:
            steps.step("all", loop, first, 12)
        note.dispatch("same")
        steps.sleep("nap", HOUR)

    parent.dispatch()
    with suppress(KeyboardInterrupt):
        jobs.finish()
    jobs.finish()
    jobs.assert_succeeded(parent)
    assert len(note.seen) == 1 + 12 + 1


def test_a_job_that_outlives_its_childrens_records_does_not_send_them_again(app, jobs, note):
    @app.job(resumable=True)
    def parent() -> None:
        app.dispatch_many(note.bind(n) for n in range(300))
        app.chain(note.bind("link")).dispatch()
        months = steps.cursor("months", 0)
        while months.value < 4:
            note.dispatch("reminder")
            steps.sleep(f"month {months.value}", 120 * DAY)
            months.advance(months.value + 1)

    parent.dispatch()
    jobs.finish(within=1_000 * DAY)
    jobs.assert_succeeded(parent)
    assert Counter(note.seen) == Counter([*range(300), "link", *["reminder"] * 4])


def test_the_journal_does_not_grow_with_a_loops_children(app, jobs, note):
    @app.job(resumable=True)
    def parent() -> None:
        rows = steps.cursor("rows", 0)
        while rows.value < 200:
            jobs.spend(1)
            note.dispatch(rows.value)
            rows.advance(rows.value + 1)
        steps.wait_for("never")

    job_id = parent.dispatch()
    jobs.finish()
    assert sorted(note.seen) == list(range(200))
    assert len(jobs.stack.store.records[f"journal:{job_id}"].data) < 600


def test_a_child_that_a_deploy_renames_keeps_its_id(app, jobs):
    ran, names = [], ["old", "new"]

    @app.job(resumable=True)
    def parent() -> None:
        app.call(names.pop(0)).using(delay=2 * HOUR).dispatch()
        steps.sleep("nap", HOUR)

    parent.dispatch()
    jobs.drain()
    app.job(lambda: ran.append(1), name="new", aliases=["old"])
    jobs.finish()
    assert (names, ran) == ([], [1])


def test_a_transaction_item_gets_a_new_id_in_each_run(app, jobs, note):
    keys = []

    @app.job(resumable=True)
    def parent() -> None:
        keys.append(note.bind(1).transaction_item()["Put"].key)
        steps.sleep("nap", HOUR)

    parent.dispatch()
    jobs.finish()
    assert len(set(keys)) == 2


def test_a_dispatch_between_a_cursor_and_its_loop_is_refused_before_it_can_repeat(app, jobs, note):
    is_mended = False

    @app.job(resumable=True, timeout=10)
    def parent() -> None:
        if is_mended:
            note.dispatch("begun")
        rows = steps.cursor("rows", 0)
        if not is_mended:
            note.dispatch("begun")
        for row in range(rows.value, 6):
            jobs.spend(3)
            rows.advance(row + 1)

    job_id = parent.dispatch()
    jobs.finish()
    jobs.assert_failed(parent, error="between the cursor 'rows' and its loop")
    is_mended = True
    jobs.retry(job_id)
    jobs.finish()
    assert (app.status(job_id).state, note.seen) == ("succeeded", ["begun"])


@pytest.mark.parametrize("place", ["before the cursor", "in a step", "after reading the cursor"])
def test_a_dispatch_after_reading_a_cursor_belongs_to_its_position(app, jobs, note, place):
    starts = []

    @app.job(resumable=True, timeout=10)
    def parent() -> None:
        if place == "before the cursor":
            note.dispatch("begun")
        rows = steps.cursor("rows", 0)
        starts.append(rows.value)
        if place == "in a step":
            steps.step("announce", note.dispatch, "begun")
        if place == "after reading the cursor":
            note.dispatch("begun")
        for row in range(starts[-1], 5):
            jobs.spend(3)
            rows.advance(row + 1)

    parent.dispatch()
    jobs.finish()
    jobs.assert_succeeded(parent)
    assert starts == [0, 2, 4]
    assert len(note.seen) == (3 if place == "after reading the cursor" else 1)


def test_a_loop_may_dispatch_the_same_call_for_only_the_first_item_of_each_run(app, jobs, note):
    """It makes the same calls, in the same order, as a dispatch after reading the cursor."""

    @app.job(resumable=True, timeout=10)
    def parent() -> None:
        rows = steps.cursor("rows", 0)
        for row in range(rows.value, 5):
            if row % 2 == 0:
                note.dispatch("flush")
            jobs.spend(3)
            rows.advance(row + 1)

    parent.dispatch()
    jobs.finish()
    assert (len(jobs.ran(parent)), note.seen) == (3, ["flush"] * 3)


def test_cursors_of_one_loop_may_advance_in_any_order(app, jobs, note):
    @app.job(resumable=True)
    def parent() -> None:
        rows, total = steps.cursor("rows", 0), steps.cursor("total", 0)
        for row in range(rows.value, 3):
            note.dispatch(row)
            total.advance(total.value + 10)
            rows.advance(row + 1)
        note.dispatch("done")
        steps.sleep("nap", HOUR)

    parent.dispatch()
    jobs.finish()
    jobs.assert_succeeded(parent)
    assert Counter(note.seen) == Counter([0, 1, 2, "done"])
