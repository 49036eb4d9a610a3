"""A unique job's claim un-parks it, and its success is finalized before its key is deleted."""

from unittest.mock import patch

import pytest

from stoker import StackError
from tests.support.engines import find_jobs
from tests.support.meddling import deliver, outage, receive


@pytest.fixture
def runs():
    return []


@pytest.fixture
def sync(app, runs):
    return app.job(lambda: runs.append("ran"), name="sync", unique="all")


def keys_left(jobs):
    return [key for key in jobs.stack.store.records if key.startswith("unique:")]


def test_a_job_in_its_queue_is_listed_as_waiting_and_not_counted_as_parked(jobs, sync):
    job_id = sync.dispatch()

    assert [row.id for row in find_jobs(jobs, state="waiting")] == [job_id]
    assert find_jobs(jobs, state="running") == []
    assert jobs.engine.admin.jobs.count_parked() == ({}, True)


def test_a_tick_unparks_a_job_in_a_backlog_without_sending_it_again(jobs, sync):
    job_id = sync.dispatch()

    jobs.engine.scheduler.maintain()

    assert jobs.engine.admin.jobs.get(job_id).parked is None
    assert jobs.stack.queues.depth("default").waiting == 1


def test_a_job_whose_send_failed_is_sent_by_a_tick(jobs, sync, runs):
    with outage(jobs, "queues.send"):
        sync.dispatch()

    jobs.finish()

    assert runs == ["ran"]


def test_a_job_that_a_pause_holds_is_sent_again(jobs, sync, runs):
    sync.dispatch()
    jobs.engine.admin.queues.pause("default")
    jobs.drain()
    assert runs == []

    jobs.engine.admin.queues.resume("default")
    jobs.finish()

    assert runs == ["ran"]


def test_a_key_that_could_not_be_deleted_is_deleted_by_the_next_delivery(jobs, sync, runs):
    job_id = sync.dispatch()
    with outage(jobs, "store.delete"):
        deliver(jobs, receive(jobs))
    row = jobs.engine.admin.jobs.get(job_id)
    assert (row.state, row.finalized, len(keys_left(jobs))) == ("succeeded", True, 1)

    jobs.finish()

    assert (runs, keys_left(jobs)) == (["ran"], [])


@pytest.fixture
def key_not_deleted(jobs, sync):
    """A success whose key's row is still there, and whose message is visible again."""
    jobs.send({"job": "sync"})
    with outage(jobs, "store.delete"):
        deliver(jobs, receive(jobs))
    jobs.stack.clock.sleep(60)
    assert len(keys_left(jobs)) == 1


def bury(jobs):
    queues = jobs.stack.queues
    queues.dead_letter("default", queues.queues["default"].first())


def test_collecting_a_dead_letter_deletes_the_key_of_its_success(jobs, key_not_deleted, runs):
    bury(jobs)

    jobs.finish()

    assert (runs, keys_left(jobs)) == (["ran"], [])


def test_clearing_a_queue_deletes_the_key_of_a_success(jobs, key_not_deleted):
    assert list(jobs.engine.admin.queues.clear("default")) == []

    assert (jobs.stack.queues.depth("default").waiting, keys_left(jobs)) == (0, [])


def test_parking_a_job_that_has_just_succeeded_deletes_its_key(jobs, key_not_deleted):
    executor = jobs.engine._executor

    executor.deferrals.park(executor.decoder.open(receive(jobs)), held=False)

    assert keys_left(jobs) == []


def test_a_tick_sees_to_the_key_of_a_success_whose_message_was_a_dead_letter(app, jobs, runs):
    @app.job(unique="all")
    def lose_the_message() -> None:
        runs.append("ran")
        bury(jobs)
        with patch.object(jobs.stack.queues, "send", side_effect=StackError("It is down.")):
            jobs.engine.scheduler.maintain()

    lose_the_message.dispatch()
    with outage(jobs, "store.delete"):
        deliver(jobs, receive(jobs))
    assert len(keys_left(jobs)) == 1

    jobs.finish()

    assert (runs, keys_left(jobs)) == (["ran"], [])
