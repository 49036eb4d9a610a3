"""Jobs that are not bare functions, and hints that only a type checker can resolve."""

from __future__ import annotations

import runpy
from contextlib import contextmanager
from datetime import date
from functools import partial, wraps
from typing import TYPE_CHECKING

import pytest

from stoker import App, ConfigError, InvalidCall, Retry
from stoker.model.events import Trouble
from stoker.registry import read

if TYPE_CHECKING:
    from decimal import Decimal


def passing(function):
    return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def passing_async(function):
    @wraps(function)
    async def wrapper():
        return function()

    return wrapper


def pages():
    yield 1


async def async_pages():
    yield 1


async def fetch(): ...


def restock(seen, day: date, *, price: Decimal) -> Decimal:
    seen.append(day)


class Restocker(list):
    def __call__(self, day: date) -> Decimal:
        self.append(day)


class AsyncRestocker(list):
    async def __call__(self, day: date) -> None:
        self.append(day)


@pytest.mark.parametrize("kind", [list, Restocker, AsyncRestocker])
def test_a_partial_or_a_callable_object_is_a_job(app, jobs, kind):
    seen = kind()
    body = seen if callable(seen) else partial(restock, seen, price=1)
    job = app.job(name="restock")(body)
    job.dispatch(date(2027, 1, 2))
    jobs.finish()
    assert seen == [date(2027, 1, 2)]
    with pytest.raises(InvalidCall, match="no argument 'price'"):
        job.bind(date(2027, 1, 2), price=2)


def test_one_without_a_name_is_told_to_give_one(app):
    with pytest.raises(ConfigError, match=r"partial has no name.*name="):
        app.job(partial(restock, []))


def test_an_unresolvable_parameter_hint_is_named(app):
    @app.job
    def pay(day: date, amount: Decimal): ...

    with pytest.raises(ConfigError, match=r"pay.*'amount'.*'Decimal'.*TYPE_CHECKING") as raised:
        pay.bind(date(2027, 1, 2), 1)
    assert raised.type is ConfigError


def test_what_is_certain_to_be_a_generator_is_refused(app):
    class Pager:
        def __call__(self):
            yield 1

    for body in (partial(pages), Pager(), partial(Pager())):
        with pytest.raises(ConfigError, match="cannot yield"):
            app.job(name="pages")(body)
    with pytest.raises(ConfigError, match="when cannot yield"):
        app.schedule("s", app.job(fetch).bind(), every=60, when=pages)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        (passing(pages), "generator pages"),
        (passing(async_pages), "generator async_pages"),
        (passing_async(pages), "generator pages"),
        (contextmanager(pages), "generator pages"),
        (passing_async(fetch), "never awaited"),
    ],
)
def test_a_job_whose_body_did_not_run_fails_at_once(app, jobs, body, error):
    job = app.job(retry=Retry(tries=3))(body)
    job.dispatch()
    jobs.finish()
    jobs.assert_failed(job, error=error)
    jobs.assert_ran(job, times=1)


def test_a_decorator_may_run_the_generator(app, jobs):
    job = app.job(wraps(pages)(lambda: list(pages())))
    job.dispatch()
    jobs.finish()
    jobs.assert_succeeded(job)


def test_a_hook_that_yields_is_refused_or_reported(app, jobs):
    job = app.job(name="doomed", retry=Retry(tries=1))(lambda: 1 / 0)

    def hook(failure):
        yield

    with pytest.raises(ConfigError, match="cannot yield"):
        job.on_failure(hook)
    job.on_failure(passing(hook))
    job.dispatch()
    jobs.finish()
    assert ["generator" in str(event.exception) for event in jobs.events(Trouble)] == [True]


def test_a_name_clash_names_both_modules(app, tmp_path):
    for name in ("one.py", "two.py"):
        (tmp_path / name).write_text("@app.job\ndef tidy(): ...")
    runpy.run_path(tmp_path / "one.py", {"app": app}, "shop.chores")
    with pytest.raises(ConfigError, match=r"imported twice, as shop\.chores and as chores"):
        runpy.run_path(tmp_path / "one.py", {"app": app}, "chores")
    with pytest.raises(ConfigError, match=r"a job in shop\.chores, and this is in blog"):
        runpy.run_path(tmp_path / "two.py", {"app": app}, "blog")


def test_a_call_repeated_after_its_job_is_renamed_is_recognized(app):
    app.job(name="new", aliases=["old"])(lambda n: None)
    before = App()
    before.job(name="old")(lambda n: None)
    recorded = read(before._registry, '{"job": "old", "args": {"n": 1}}').fingerprints
    repeated = read(app._registry, '{"job": "new", "args": {"n": 1}}').fingerprints
    assert set(recorded) <= set(repeated)
