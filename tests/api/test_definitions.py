"""Mistakes in an app stop its import, with the cause."""

import subprocess
import sys
from datetime import timedelta

import pytest

from stoker import App, ConfigError, Debounce, Refused, Retry, StokerError, rate_limit
from stoker.backends.aws import Stack


def invoice(invoice_id: int) -> None: ...


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"queue": "hihg"}, "Did you mean 'high'"),
        ({"timout": 5}, "Did you mean 'timeout'"),
        ({"timeout": 0}, "timeout must be more than 0"),
        ({"timeout": "30"}, "seconds or a timedelta"),
        ({"retry": 3}, "must be a Retry"),
        ({"unique": "{invoice}"}, "Did you mean 'invoice_id'"),
        ({"middleware": [rate_limit("{user}", 1, per=1)]}, "'user', which is not a parameter"),
        ({"middleware": [lambda attempt: None]}, "yields once"),
        ({"unique": "a", "debounce": Debounce("a", 1)}, "choose one"),
        ({"queue": "orders.fifo", "debounce": Debounce("a", 1)}, "FIFO"),
        ({"track": False, "unique": "a"}, "track=False"),
    ],
)
def test_a_bad_job_is_refused_by_name(app, options, cause):
    with pytest.raises(ConfigError, match=f"^invoice: .*{cause}"):
        app.job(invoice, **options)
    assert not app._registry.jobs


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tries": 0}, "at least 1"),
        ({"backoff": (10, -1)}, "0 or more"),
        ({"backoff": float("nan")}, "0 or more"),
        ({"within": timedelta(0)}, "more than 0"),
        ({"never_on": (ValueError(),)}, "exception classes"),
        ({"retries": 3}, "Did you mean 'tries'"),
    ],
)
def test_a_bad_retry_is_refused(options, cause):
    with pytest.raises(ConfigError, match=cause):
        Retry(**options)


def test_a_name_or_an_alias_cannot_be_taken_twice(app):
    app.job(invoice)
    with pytest.raises(ConfigError, match="'invoice' is taken"):
        app.job(invoice, name="bill", aliases=["invoice"])


def test_a_failure_hook_must_take_the_jobs_arguments(app):
    with pytest.raises(ConfigError, match=r"must take \(failure, invoice_id\)"):
        app.job(invoice).on_failure(lambda failure: None)


def test_a_job_may_have_parameters_named_like_options(app, jobs):
    job = app.job(lambda queue, self, delay=0: None, name="job")
    job.using(queue="high").dispatch(queue="mine", self=1)
    jobs.drain()
    assert [(r.queue, r.args["queue"]) for r in jobs.succeeded()] == [("high", "mine")]


@pytest.mark.parametrize("queues", ["default", [], ["dead"], ["two words"]])
def test_bad_queues_are_refused(queues):
    with pytest.raises(ConfigError, match="queue"):
        App(queues=queues)


def test_dispatch_without_a_stack_says_what_to_set(app):
    with pytest.raises(ConfigError, match="Set STOKER_STACK"):
        app.job(invoice).dispatch(7)


def test_the_local_stack_refuses_an_endpoint_at_aws():
    with pytest.raises(ConfigError, match="never talks to AWS"):
        Stack("local", "https://sqs.eu-west-1.amazonaws.com")


def test_the_local_stack_ignores_the_shells_credentials(monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "production")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL_SQS", "http://127.0.0.1:1")
    client = Stack("local", "http://127.0.0.1:2").client("sqs")
    assert client.meta.endpoint_url == "http://127.0.0.1:2"
    url = client.generate_presigned_url("list_queues")
    assert "Credential=local%2F" in url


def test_a_failed_assertion_lists_what_did_happen(app, jobs):
    job = app.job(invoice)
    job.dispatch(7)
    with pytest.raises(AssertionError) as failure:
        jobs.assert_dispatched(job.bind(8))
    assert str(failure.value) == (
        "Expected invoice(invoice_id=8) to be dispatched at least once, but it did 0 times.\n"
        "Dispatched:\n"
        "  invoice(invoice_id=7) on default"
    )


@pytest.mark.parametrize(
    "untrue",
    [
        lambda jobs, job: jobs.assert_dispatched(job, queue="high"),
        lambda jobs, job: jobs.assert_not_dispatched(job.bind(1)),
        lambda jobs, job: jobs.assert_ran(job.bind(1), times=2),
        lambda jobs, job: jobs.assert_not_ran(job),
        lambda jobs, job: jobs.assert_succeeded(job.bind(9)),
        lambda jobs, job: jobs.assert_failed(job),
        lambda jobs, job: jobs.assert_nothing_failed(),
        lambda jobs, job: jobs.assert_chained(job.bind(2), job.bind(1)),
        lambda jobs, job: jobs.assert_batched([job.bind(3)]),
    ],
)
def test_each_assertion_can_fail(app, jobs, untrue):
    job = app.job(invoice)
    app.chain(job.bind(1), job.bind(2)).dispatch()
    app.batch([job.bind(3), job.bind(4)]).dispatch()
    jobs.send("hello")
    jobs.drain()
    jobs.assert_chained(job.bind(1), job.bind(2))
    jobs.assert_batched([job.bind(4), job.bind(3)])
    with pytest.raises(AssertionError, match="Expected"):
        untrue(jobs, job)


def test_the_pytest_fixture_finds_the_app_in_pyproject(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.stoker]\r\napp = "shop:app"\r\n')
    (tmp_path / "shop.py").write_text(
        "from stoker import App\napp = App()\n@app.job\ndef ping(): ...\n"
    )
    (tmp_path / "test_shop.py").write_text(
        "def test_ping(jobs):\n"
        "    from shop import ping\n"
        "    ping.using(delay=3 * 86400).dispatch()\n"
        "    jobs.finish()\n"
        "    jobs.assert_ran(ping)\n"
    )
    output = subprocess.check_output([sys.executable, "-m", "pytest"], cwd=tmp_path, text=True)
    assert "1 passed" in output


def test_a_misspelt_name_does_not_pass_for_a_job_that_never_ran(app, jobs):
    app.job(invoice)
    with pytest.raises(StokerError, match="Did you mean 'invoice'"):
        jobs.assert_not_ran("invoce")


def test_a_bare_resource_decorator_says_what_to_write(app):
    with pytest.raises(ConfigError, match='scope="job"'):
        app.resource(invoice)


def test_cancel_takes_any_id_that_using_does_but_not_a_batchs(app, jobs):
    job = app.job(invoice)
    job.using(id=7).dispatch(1)
    app.cancel(7)
    with pytest.raises(Refused, match="cancel_batch"):
        app.cancel(app.batch([job.bind(2)]).dispatch())
    jobs.drain()
    assert [run.args for run in jobs.ran()] == [{"invoice_id": 2}]
