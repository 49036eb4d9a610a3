"""What a job's row keeps of a traceback while the job waits for another try."""

import pytest

from stoker import Retry
from tests.support.meddling import deliver, receive

WHOLE = "Traceback (most recent call last):"


def connect():
    raise ConnectionError("dropped")


def tracebacks(app, jobs, retry, attempts):
    job_id = app.job(connect, retry=retry).dispatch()
    for _ in range(attempts):
        deliver(jobs, receive(jobs))
        fault = jobs.engine.admin.jobs.get(job_id).fault
        assert str(fault) == "ConnectionError: dropped"
        yield fault.traceback
        jobs.stack.clock.sleep(5)


def test_the_first_failure_keeps_the_apps_last_frame_and_later_ones_all(app, jobs):
    first, second = tracebacks(app, jobs, Retry(tries=3, backoff=1), 2)

    assert first == f'File "{__file__}", line {connect.__code__.co_firstlineno + 1}, in connect\n'
    assert second.startswith(WHOLE)


@pytest.mark.parametrize("retry", [Retry(tries=1), Retry(backoff=1, within=3_600)])
def test_a_first_failure_that_may_be_the_last_keeps_all(app, jobs, retry):
    [first] = tracebacks(app, jobs, retry, 1)

    assert first.startswith(WHOLE)
