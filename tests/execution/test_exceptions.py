"""An exception is recorded as it was raised, whatever its class does."""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from stoker import Retry
from stoker.model import tracebacks
from stoker.model.outcome import TRACEBACK_LENGTH


@dataclass(frozen=True)
class Frozen(Exception):
    code: int = 7


@dataclass
class Unhashable(Exception):
    code: int = 7


class Proxy(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    __repr__ = __str__


class Empty(Exception):
    def __len__(self):
        return 0


class Incomparable(Exception):
    def __eq__(self, other):
        return self.args == other.args

    __hash__ = None


AWKWARD = [Frozen, Unhashable, Proxy, Unprintable, Empty, Incomparable]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_exception_is_recorded_as_raised(app, jobs, kind, is_async):
    seen = []

    def watch(attempt):
        try:
            yield
        except Exception as error:
            seen.append(type(error))
            raise

    @app.resource(scope="job")
    def connection():
        yield

    def charge():
        connection.get()
        raise kind

    async def charge_async():
        charge()

    options = {"retry": Retry(tries=3, never_on=(kind,)), "middleware": [watch, watch]}
    job = app.job(charge_async if is_async else charge, **options)
    job.on_failure(lambda failure: seen.append(type(failure.exception)))
    job_id = job.dispatch()
    jobs.finish()
    row = jobs.job(job_id)
    assert (row.state, row.tries, row.fault.type) == ("failed", 1, kind.__name__)
    assert "in charge" in row.fault.traceback
    assert seen == [kind] * 3


def fault_of(app, jobs, body):
    job_id = app.job(name="doomed", retry=Retry(tries=1))(body).dispatch()
    jobs.finish()
    return jobs.job(job_id).fault


def test_a_frozen_exception_survives_the_jobs_own_context_manager(app, jobs):
    def body():
        with contextmanager(lambda: (yield))():
            raise Frozen

    assert fault_of(app, jobs, body).type == "Frozen"


@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_cause_is_shown(app, jobs, kind):
    def body():
        error = ValueError("outer")
        error.add_note("while charging")
        raise error from kind()

    trace = fault_of(app, jobs, body).traceback
    assert trace.index(kind.__name__) < trace.index("direct cause")
    assert trace.endswith("ValueError: outer\nwhile charging\n")


def test_each_member_of_a_group_is_shown(app, jobs):
    async def task(number):
        raise ValueError(f"task {number}")

    async def body():
        async with asyncio.TaskGroup() as group:
            for number in range(2):
                group.create_task(task(number))

    trace = fault_of(app, jobs, body).traceback
    assert all(part in trace for part in ("in body", "| ValueError: task 0", "task 1"))


def library(folder, depth=150):
    """A function that calls back from the bottom of many distinct frames."""
    calls = "".join(f"def f{n}(action): return f{n + 1}(action)\n" for n in range(depth))
    names = {}
    source = f"{calls}def f{depth}(action): return action()"
    exec(compile(source, f"{folder}/orm/query.py", "exec"), names)
    return names["f0"]


@pytest.mark.parametrize("is_bundled", [False, True])
def test_a_long_traceback_keeps_the_apps_frames(app, jobs, tmp_path, monkeypatch, is_bundled):
    if is_bundled:
        (tmp_path / "orm-1.0.dist-info").mkdir()
        (tmp_path / "orm-1.0.dist-info/RECORD").write_text("orm/query.py,,\n")
        monkeypatch.setattr(tracebacks, "_STOKER", tmp_path / "stoker")
        monkeypatch.setattr(
            tracebacks, "_bundled_packages", tracebacks._bundled_packages.__wrapped__
        )
    through_library = library(tmp_path if is_bundled else tmp_path / "site-packages")

    def on_save():
        try:
            through_library(lambda: {}["x" * 20_000])
        except KeyError as error:
            raise ValueError("y" * 20_000) from error

    def place_order():
        through_library(on_save)

    trace = fault_of(app, jobs, lambda: through_library(place_order)).traceback
    assert len(trace) <= TRACEBACK_LENGTH
    assert (trace.count("in place_order"), trace.count("in on_save")) == (1, 2)
    assert all(part in trace for part in ("KeyError", "ValueError", "more frames in orm"))
