import json
import os
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from unittest.mock import patch

import pytest

from stoker import App
from stoker.local.services import Services
from stoker.registry import read
from tests.local.helpers import command

app = App(queues=["default", "orders.fifo"])


@dataclass
class Address:
    zip: str


@app.job
def ship(
    order_id: int,
    note: str | None = None,
    price: Decimal | None = None,
    due: date | None = None,
    gift: bool = False,
    items: list[int] | None = None,
    to: Address | None = None,
    extra=None,
): ...


@pytest.fixture(scope="module")
def services():
    with Services(app._registry.queues) as services:
        yield services


@pytest.fixture
def send(services):
    with patch.dict(os.environ, AWS_ENDPOINT_URL=services.endpoint):
        yield lambda *arguments: command("--app", f"{__name__}:app", "send", *arguments)


def received(services, queue="default"):
    queues = services.backend().queues
    [delivery] = queues.receive(queue, most=10, wait=0, hide=60)
    queues.delete(delivery)
    return delivery


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("note=007", "007"),
        ("note=null", "null"),
        ('note={"a": "b=c"}', '{"a": "b=c"}'),
        ("note=", ""),
        ("price=12345678901234567890.10", Decimal("12345678901234567890.10")),
        ("price=null", None),
        ("due=2027-01-04", date(2027, 1, 4)),
        ("gift=True", True),
        ("items=[1, 2]", [1, 2]),
        ('to={"zip": "01234"}', Address("01234")),
        ("extra=7", 7),
        ("extra=seven", "seven"),
    ],
)
def test_values_are_read_by_the_jobs_hints(services, send, argument, value):
    result = send("ship", "order-id=7", argument)
    reading = read(app._registry, received(services).body)
    arguments = reading.call()[1]
    assert (arguments["order_id"], arguments[argument.partition("=")[0]]) == (7, value)
    assert result.stdout == f"{reading.message.id}\n"


def test_options_reach_the_message(services, send):
    send("ship", "order_id=1", "--queue", "orders.fifo", "--group", "ada", "--id", "mine")
    delivery = received(services, "orders.fifo")
    assert (delivery.group, json.loads(delivery.body)["id"]) == ("ada", "mine")
    send("ship", "order_id=1", "--at", "2020-01-04 10:00+01:00")
    assert json.loads(received(services).body)["at"] == "2020-01-04T09:00:00Z"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["shp"], "Did you mean 'ship'?"),
        (["ship"], "needs the argument 'order_id'"),
        (["ship", "7"], "as NAME=VALUE. It takes order_id, note"),
        (["ship", "ordr_id=7"], "Did you mean 'order_id'?"),
        (["ship", "order_id=7.5"], "'order_id' is not valid"),
        (["ship", "order_id=1", "orderId=2"], "'order_id' is given twice"),
        (["ship", "order_id=1", "items=[1,"], "'items' is not valid JSON"),
        (["ship", "order_id=1", "due=01/02/2027"], "is ambiguous"),
        (["ship", "order_id=1", "note=\udcff"], "'note'"),
        (["ship", "order_id=1", "--queue", "defualt"], "Did you mean 'default'?"),
        (["ship", "order_id=1", "--at", "2027-01-04T09:00"], "no time zone"),
        (["ship", "order_id=1", "--at", "tomorrow"], "--at takes a time"),
    ],
    ids=range(12),
)
def test_a_mistake_is_named_and_nothing_is_sent(services, send, arguments, error):
    result = send(*arguments)
    assert result.exit_code == 1
    assert error in result.stderr
    assert services.backend().queues.depth("default").waiting == 0
