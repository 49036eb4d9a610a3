"""A waitlist's timer message wakes its jobs on time, with no tick."""

from stoker import App, rate_limit
from stoker.testing import harness
from tests.support.meddling import deliver, receive


def test_a_worker_with_a_slow_clock_does_not_count_on_a_timer_that_has_fired():
    app, ran = App(), []

    @app.job(middleware=[rate_limit("api", 1, per=30)])
    def post(n: int) -> None:
        ran.append(n)

    with harness(app) as jobs:
        clock, queue = jobs.stack.clock, jobs.stack.queues.queues["default"]

        def deliver_next():
            clock.time = max(clock.time, queue.first().visible)
            deliver(jobs, receive(jobs))

        post.dispatch(0), post.dispatch(1)
        deliver_next(), deliver_next(), deliver_next()  # The two jobs, and the timer.
        clock.time -= 1
        post.dispatch(2)
        while queue.messages:
            deliver_next()
        assert ran == [0, 1, 2]
