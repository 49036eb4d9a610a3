"""Values at the edges of what the codec knows arrive unchanged, or not at all."""

from datetime import datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, ConfigDict

from stoker import App, InvalidCall
from stoker.serialization import signature
from stoker.testing import harness


class Cat(BaseModel):
    price: Decimal


class Dog(BaseModel):
    weight: float


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    price: Decimal


class Order(BaseModel):
    pet: Cat | Dog | None = None
    extra: Open | None = None
    steps: dict[str, int] = {}


def test_a_model_keeps_its_key_order_and_every_digit(app, jobs):
    @app.job
    def take(order: Order) -> None: ...

    price = '{"price": 12345678901234567.89}'
    order = f'{{"pet": {price}, "extra": {price}, "steps": {{"z": 1, "a": 2}}}}'
    jobs.send(f'{{"job": "take", "args": [{order}]}}')
    jobs.drain()
    order = jobs.succeeded()[0].args["order"]
    assert order.pet.price == order.extra.price == Decimal("12345678901234567.89")
    assert list(order.steps) == ["z", "a"]


@pytest.mark.parametrize("args", [{"when": "2027-01-04-05:00"}, {"ratio": "9007199254740993"}])
def test_a_value_that_would_change_is_refused(app, jobs, args):
    @app.job
    def take(when: datetime | None = None, ratio: float = 0) -> None: ...

    jobs.send({"job": "take", "args": args})
    jobs.drain()
    jobs.assert_failed(take, error=next(iter(args)))


def test_arguments_too_large_together_are_refused_at_bind(app, monkeypatch):
    monkeypatch.setattr(signature, "PAYLOAD_BYTES", 1_000)
    with pytest.raises(InvalidCall, match="The limit is"):
        app.job(lambda a, b: None, name="take").bind("x" * 600, "x" * 600)


def test_a_call_by_name_needs_no_default_queue():
    app = App(queues=["mail"])
    with harness(app) as jobs:
        app.call("receipt").using(queue="mail").dispatch()
        jobs.assert_dispatched("receipt", queue="mail")
        with pytest.raises(InvalidCall, match="no queue 'default'"):
            app.call("receipt").dispatch()
