"""The log line of an error shows the app's frames, however many a library adds."""

import asyncio
import json
import subprocess
import sys

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from stoker import Retry
from stoker.events import JobFailed
from stoker.model.tracebacks import stack_frames
from stoker.telemetry.log import line_for

DJANGO_APP = """
import asyncio, json, sys
import django
from asgiref.sync import sync_to_async
from django.conf import settings
from stoker import App, Retry
from stoker.telemetry.log import line_for
from stoker.events import JobFailed
from stoker.testing import harness

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["django.contrib.contenttypes"])
django.setup()
from django.contrib.contenttypes.models import ContentType

app = App()
job = app.job(retry=Retry(tries=1))

def save():
    ContentType.objects.get_or_create(model="secret")  # There is no such table.

@job
def plain(): save()

@job
async def threaded(): await sync_to_async(save)()

@job
def wrapped():
    try:
        save()
    except Exception as error:
        raise RuntimeError from error

@job
async def grouped():
    async with asyncio.TaskGroup() as group:
        group.create_task(sync_to_async(save)())

with harness(app) as jobs:
    for each in (plain, threaded, wrapped, grouped):
        each.dispatch()
    jobs.drain()
    failures = jobs.events(JobFailed)
print(json.dumps({it.job: line_for(it).fields["stack_frames"] for it in failures}))
"""


def functions(frames, file):
    return {frame.rpartition(" in ")[2] for frame in frames if frame.startswith(file)}


def test_a_django_error_shows_the_job_and_the_function_that_queried():
    logged = json.loads(subprocess.check_output([sys.executable, "-c", DJANGO_APP]))
    assert {job: functions(frames, "<string>") for job, frames in logged.items()} == {
        job: {job, "save"} for job in ("plain", "threaded", "wrapped", "grouped")
    }
    assert "caused by OperationalError" in logged["wrapped"]
    assert "secret" not in json.dumps(logged)


def test_a_sqlalchemy_error_shows_the_job(app, jobs):
    @app.job(retry=Retry(tries=1))
    def query() -> None:
        with Session(create_engine("sqlite://")) as session:
            session.scalars(text("SELECT * FROM missing"))

    query.dispatch()
    jobs.drain()
    [failure] = jobs.events(JobFailed)
    assert functions(line_for(failure).fields["stack_frames"], __file__) == {"query"}


def test_a_group_shows_each_different_member_once():
    async def fail(error):
        raise error

    async def main():
        async with asyncio.TaskGroup() as group:
            for error in [*(KeyError() for _ in range(100)), OSError()]:
                group.create_task(fail(error))

    with pytest.raises(ExceptionGroup) as raised:
        asyncio.run(main())
    frames = stack_frames(raised.value)
    assert [it for it in frames if it.startswith("containing")] == [
        "containing KeyError",
        "containing OSError",
    ]
    assert {"main", "fail"} <= functions(frames, __file__)


def test_endless_recursion_and_a_cycle_of_causes_give_a_short_list():
    def recurse():
        recurse()

    with pytest.raises(RecursionError) as raised:
        recurse()
    raised.value.__cause__ = raised.value
    assert len(stack_frames(raised.value)) == 13
