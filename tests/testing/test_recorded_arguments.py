"""The harness knows a job's arguments, however its message travelled."""

import json

import pytest

from stoker import App
from stoker.handlers import queue_handler
from stoker.testing import harness

app = App()


@app.job
def note(text: str) -> None:
    pass


def through_the_handler(jobs, text):
    body = json.dumps({"job": "note", "args": {"text": text}})
    queue_handler(app)({"Records": [{"messageId": "m", "body": body}]}, None)


ROUTES = {
    "dispatched": lambda jobs, text: note.dispatch(text),
    "parked": lambda jobs, text: note.using(delay=86_400).dispatch(text),
    "in a transaction": lambda jobs, text: jobs.commit(note.bind(text).transaction_item()),
    "from another producer": lambda jobs, text: jobs.send({"job": "note", "args": {"text": text}}),
    "through the handler": through_the_handler,
}


@pytest.mark.parametrize("size", [5, 500_000])
@pytest.mark.parametrize("route", ROUTES)
def test_a_record_has_the_arguments(route, size):
    with harness(app) as jobs:
        ROUTES[route](jobs, "x" * size)
        jobs.finish()
        assert [record.args for record in jobs.ran()] == [{"text": "x" * size}]


def test_a_call_too_large_for_a_message_is_known_before_it_runs():
    with harness(app) as jobs:
        note.dispatch("x" * 2_000_000)
        jobs.assert_dispatched(note.bind("x" * 2_000_000), times=1)


def test_a_call_whose_id_is_taken_is_reported_with_its_own_arguments():
    with harness(app) as jobs:
        for text in ("first", "second"):
            note.using(id="same").dispatch(text)
            jobs.drain()
        jobs.assert_succeeded(note.bind("first"), times=1)
        jobs.assert_failed(note.bind("second"), times=1)
