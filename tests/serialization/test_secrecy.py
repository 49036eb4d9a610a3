"""Stoker's errors and log lines name arguments, and never quote their values."""

import traceback
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest

from stoker import DispatchError, InvalidCall, rate_limit
from stoker.events import Event
from stoker.telemetry.log import line_for
from tests.serialization.test_arguments import taking
from tests.support.dispatching import requests_to

SECRET = "hunter" + "2"


class Plan(Enum):
    FREE = "free"


@dataclass
class Checked:
    code: str

    def __post_init__(self):
        raise ValueError(f"bad code {self.code}")


class Tagged(msgspec.Struct, tag=True): ...


class Model(pydantic.BaseModel):
    pins: dict[str, int] = {}
    code: str = ""

    @pydantic.field_validator("code")
    @classmethod
    def refuse(cls, code):
        raise ValueError(f"bad code {code}")


WRONG = [
    *((hint, SECRET) for hint in (int, date, UUID, Plan, Literal["a"], bytes, list[int])),
    (Annotated[str, msgspec.Meta(pattern="^a$")], SECRET),
    (dict[int, int], {SECRET: 1}),
    (dict[str, int], {SECRET: SECRET}),
    (Checked, {"code": SECRET}),
    (Tagged, {"type": SECRET}),
    (Model, {"code": SECRET}),
    (Model, {"pins": {SECRET: SECRET}}),
]


def logged(jobs):
    lines = [line for line in map(line_for, jobs.events(Event)) if line]
    assert lines
    return repr(lines)


@pytest.mark.parametrize(("hint", "value"), WRONG)
def test_a_wrong_value_is_quoted_by_neither_side(app, jobs, hint, value):
    take = taking(app, hint)
    with pytest.raises(InvalidCall, match="'value") as raised:
        take.bind(value)
    jobs.send({"job": "take", "args": {"value": value}})
    jobs.finish()
    [failure] = jobs.failed()
    assert "'value" in failure.error
    shown = "".join(traceback.format_exception(raised.value)) + failure.error + logged(jobs)
    assert SECRET not in shown


@pytest.mark.parametrize("body", [SECRET, '{"job": "note", "args": {"value": ' + SECRET + "}}"])
def test_a_broken_body_is_not_logged(jobs, note, body):
    jobs.send(body)
    jobs.drain()
    assert SECRET not in logged(jobs) + jobs.failed()[0].error


def test_keys_and_the_jobs_own_exception_stay_out_of_the_logs(app, jobs):
    @app.job(unique="{token}", middleware=[rate_limit("{token}", 1, per=3600)])
    def login(token: str):
        raise ValueError(token)

    login.dispatch(SECRET)
    login.dispatch(SECRET)
    jobs.finish()
    jobs.assert_failed(login, times=1)
    assert SECRET not in logged(jobs)


def test_a_failed_send_does_not_quote_the_call(app, jobs, note):
    requests_to(jobs, reject=lambda entry: True)
    with pytest.raises(DispatchError) as raised:
        app.dispatch_many([note.bind(SECRET)])
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert repr(raised.value.unsent) == "[<Call note(value)>]"
