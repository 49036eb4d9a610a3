import pytest

from stoker import Fail


@pytest.fixture
def ran():
    return []


@pytest.fixture
def step(app, ran):
    @app.job
    def step(name: str) -> None:
        ran.append(name)
        if name == "bad" and ran.count("bad") == 1:
            raise Fail

    return step


@pytest.fixture
def inner(app, step):
    member = step.using(delay=10).bind("member")
    return app.batch([member], then=step.bind("then"), finally_=step.bind("finally"))


def test_cancelling_a_batch_reaches_the_batches_within_it(app, jobs, inner, ran):
    outer = app.batch([app.batch([inner])]).dispatch()
    app.cancel_batch(outer)
    jobs.finish()
    assert (ran, app.progress(outer).cancelled) == (["finally"], 1)


@pytest.mark.parametrize(
    ("allow_failures", "expected"),
    [(False, ["bad", "finally"]), (True, ["bad", "member", "then", "finally"])],
)
def test_a_failure_stops_them_too(app, jobs, step, inner, ran, allow_failures, expected):
    app.batch([step.bind("bad"), inner], allow_failures=allow_failures).dispatch()
    jobs.finish()
    assert ran == expected


def test_a_batch_that_follows_a_retry_by_hand_is_spared(app, jobs, step, inner, ran):
    outer = app.batch([app.chain(step.bind("bad"), inner)]).dispatch()
    jobs.finish()
    jobs.retry(jobs.ran()[0].id)
    jobs.finish()
    assert ran == ["bad", "bad", "member", "then", "finally"]
    assert app.progress(outer).state == "succeeded"
