"""The quick parser of Stoker's own messages agrees with the tolerant one, or hands over to it."""

from decimal import Decimal
from random import Random

import pytest

from stoker import App
from stoker.model.plans import Membership, WorkflowMetadata
from stoker.registry import read
from stoker.serialization.message import Message, parse, parse_encoded, unwrap

MEMBER = WorkflowMetadata(depth=2, membership=Membership("batch", "node", 1))
MESSAGES = [
    Message("ping", {}, "a"),
    Message("ping", {"n": 7, "text": "Zoë\n", "big": 10**30, "none": None}, "a"),
    Message("ping", {"price": Decimal("0.10"), "rows": [{"a": 1, "b": [1.5]}]}, "a"),
    Message("ping", {"n": 1}, "a", 1_900_000_000.5, {"request": "r1", "share": 0.5}, MEMBER),
]


@pytest.mark.parametrize("message", MESSAGES)
def test_what_stoker_sends_is_parsed_quickly(message):
    body = message.encode()
    assert repr(parse_encoded(body)) == repr(parse(unwrap(body)))


@pytest.mark.parametrize(
    "rest",
    [
        '"args":{"n":1,"n":2}',
        '"args":{"a":[{"n":1,"n":1}]}',
        '"args":{},"job":"other"',
        '"args":{"n":NaN}',
        '"args":{"n":1e99999999999999999999}',
        f'"args":{{"n":{"9" * 5000}}}',
        '"args":{"n":"\\ud800"}',
        '"args":{"n":"\ud800"}',
        '"args":{},"at":"soon"',
        '"args":{},"stoker":{"unknown":1}',
        '"args":{},"detail-type":"x","detail":{"job":"other"}',
        '"Args":{}',
        '"args":[1]',
    ],
    ids=lambda rest: ascii(rest[:30]),
)
def test_anything_unusual_is_handed_over(rest):
    assert parse_encoded(f'{{"v":1,"id":"a","job":"ping",{rest}}}') is None


@pytest.mark.parametrize("depth", [100, 9_000, 200_000])
def test_deep_nesting_is_refused_however_deep_this_python_can_parse(app, note, depth):
    body = f'{{"v":1,"id":"a","job":"note","args":{{"value":{"[" * depth}{"]" * depth}}}}}'
    assert "nested" in str(read(app._registry, body).problem)


def test_a_damaged_body_is_never_read_differently():
    random, accepted = Random(0), 0
    for _ in range(20_000):
        body = random.choice(MESSAGES).encode()
        at, inserted = random.randrange(len(body)), random.choice(["", *'01.eE-+"\\ ,:[]{}abn'])
        body = body[:at] + inserted + body[at + random.randrange(3) :]
        if message := parse_encoded(body):
            accepted += 1
            assert repr(message) == repr(parse(unwrap(body))), body
    assert accepted > 1_000


@pytest.mark.parametrize("text", ["short", "long" * 1_000], ids=len)
def test_a_call_has_the_same_fingerprint_however_it_is_spelled(text):
    def greet(name: str, times: int = 1) -> None:
        pass

    app = App()
    app.job(greet, name="greet")
    own = read(app._registry, Message("greet", {"name": text}, "a").encode())
    other = read(app._registry, f'{{"Job": "greet", "args": {{"Name": "{text}", "times": "1"}}}}')
    assert len(own.fingerprints) == 1
    assert set(own.fingerprints) < set(other.fingerprints)
