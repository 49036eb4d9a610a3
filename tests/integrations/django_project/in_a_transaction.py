"""The harness inside a test's transaction. test_django.py runs this under pytest-django."""

import pytest
from asgiref.sync import sync_to_async
from django.test import TestCase

from stoker.model.events import Trouble
from stoker.testing import harness
from tests.integrations.django_project.jobs import (
    app,
    stall,
    stall_async,
    texts,
    write,
    write_async,
)
from tests.integrations.django_project.models import Note

both_kinds = pytest.mark.parametrize("job", [write, write_async], ids=["sync", "async"])


@app.job
async def copy(text: str) -> None:
    await write_async(f"{(await Note.objects.aget(text=text)).text} again")


@app.job
def nothing() -> None: ...


@pytest.mark.django_db
@pytest.mark.parametrize("repeat", range(2))
@both_kinds
def test_what_a_job_writes_ends_with_the_test(jobs, job, repeat, django_assert_num_queries):
    assert texts() == []
    job.dispatch("a")
    with django_assert_num_queries(1):
        jobs.drain()
    assert texts() == ["a"]


@pytest.mark.django_db
def test_an_async_job_reads_what_the_test_wrote(jobs):
    write("a")
    copy.dispatch("a")
    jobs.drain()
    assert texts() == ["a", "a again"]


@pytest.mark.django_db
@pytest.mark.parametrize(
    "doomed",
    [write.bind("a"), write_async.bind("a"), stall.bind(), stall_async.bind()],
    ids=["duplicate", "async duplicate", "timeout", "async timeout"],
)
def test_a_query_that_fails_does_not_break_the_transaction(jobs, doomed):
    write("a")
    doomed.dispatch()
    write.dispatch("b")
    jobs.drain()
    assert len(jobs.failed()) == 1
    assert texts() == ["a", "b"]


def test_a_test_without_database_access_is_not_disturbed(jobs):
    nothing.dispatch()
    jobs.drain()
    jobs.assert_succeeded(nothing)
    assert not jobs.events(Trouble)


class TestWithDjangosTestCase(TestCase):
    def setUp(self):
        write("a")
        self.jobs = self.enterContext(harness(app))
        write.dispatch("b")
        copy.dispatch("a")

    def tearDown(self):
        assert texts() == ["a", "a again", "b"]

    def test_sync(self):
        self.jobs.drain()

    async def test_async(self):
        self.jobs.drain()

    async def test_async_with_the_harness_in_a_thread(self):
        await sync_to_async(self.jobs.drain)()
