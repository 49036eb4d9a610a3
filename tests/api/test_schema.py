import json
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pydantic
import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from stoker import App, context
from stoker.api.schema import message_schema
from stoker.cli.root import stoker
from tests.support.dispatching import waiting


@dataclass
class Line:
    price: Decimal


def model(kind):
    part = pydantic.create_model("Part", value=(kind, ...))
    return pydantic.create_model("Order", part=(part, ...))


Counted, Named = model(int), model(str)


@pytest.fixture
def validator(app):
    @app.job(aliases=["old/name~ é"])
    def bill(lines: list[Line], note: str = None, sentinel: object = ...):  # noqa: RUF013
        """Bill an order."""

    @app.job(name="a/b~ %")
    def twins(counted: Counted, named: Named): ...

    app.job(lambda: None, name="ping")
    schema = json.loads(json.dumps(message_schema(app._registry)))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_every_message_that_stoker_sends_fits(app, jobs, validator):
    bill = app.call("bill", lines=[Line(Decimal("1.10"))], note=None)
    with context(tenant=1):
        bill.using(id=7, delay=timedelta(minutes=1)).dispatch()
    app.call("bill", lines=[], note="x" * 2_000_000).dispatch()
    app.call(
        "a/b~ %", counted=Counted(part={"value": 1}), named=Named(part={"value": "x"})
    ).dispatch()
    app.chain(bill, app.call("ping")).dispatch()
    app.batch([app.call("ping")]).dispatch()
    assert len(waiting(jobs)) == 5
    for entry in waiting(jobs):
        validator.validate(json.loads(entry.body))


@pytest.mark.parametrize(
    ("message", "fits"),
    [
        ({"job": "ping"}, True),
        ({"job": "old/name~ é", "args": {"lines": [{"price": "1"}]}, "v": 1}, True),
        ({"job": "old/name~ é", "args": {}}, False),
        ({}, False),
        ({"job": "pong"}, False),
        ({"job": "ping", "kwargs": {}}, False),
        ({"job": "ping", "args": {"extra": 1}}, False),
        ({"job": "ping", "v": 2}, False),
        ({"job": "bill"}, False),
        ({"job": "bill", "args": {"lines": [{"price": "1", "tax": "2"}]}}, False),
        *(
            ({"job": "a/b~ %", "args": {"counted": {"part": a}, "named": {"part": b}}}, fits)
            for a, b, fits in [
                ({"value": 1}, {"value": "x"}, True),
                ({"value": "x"}, {"value": "x"}, False),
                ({"value": 1, "more": 2}, {"value": "x"}, False),
            ]
        ),
    ],
)
def test_the_schema_and_the_worker_agree(jobs, validator, message, fits):
    jobs.send(message)
    jobs.finish()
    assert validator.is_valid(message) == bool(jobs.succeeded()) == fits


def test_an_app_with_no_jobs_has_a_schema():
    Draft202012Validator.check_schema(message_schema(App()._registry))


def run(*words):
    return CliRunner().invoke(stoker, ["--app", "functions.app:app", "schema", *words])


def test_the_command_prints_the_schema_of_messages():
    validator = Draft202012Validator(json.loads(run().stdout))
    assert validator.is_valid({"job": "send_welcome", "args": {"customer_id": 7}})
    assert not validator.is_valid({"job": "send_welcome", "args": {"customer_id": "x"}})


def test_the_command_prints_one_jobs_arguments():
    assert json.loads(run("charge_card").stdout)["required"] == ["customer_id", "amount"]


def test_the_command_suggests_a_job():
    result = run("charge_crad")
    assert (result.exit_code, "Did you mean 'charge_card'" in result.stderr) == (1, True)
