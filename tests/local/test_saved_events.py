"""SQS events as other languages and other stacks save them."""

import json

import pytest

from stoker.handlers.records import deliveries
from stoker.local import files
from stoker.model.errors import ConfigError
from tests.local.helpers import command

RECORD = {"messageId": "1", "body": '{"job": "echo"}'}
SCANNER = """
from stoker import App

app = App(queues=["default", "uploads"])

@app.job(consumes="uploads")
def scan(body: str) -> None: ...
"""
NOW = 1_800_000_000
EMPTY_PARTS = [
    part
    for empty in ([], {}, None)
    for part in (
        {"messageAttributes": empty},
        {"messageAttributes": {"tenant": empty}},
        {"messageAttributes": {"tenant": {"stringValue": empty, "binaryListValues": empty}}},
        {"attributes": empty},
        {"attributes": dict.fromkeys(("SentTimestamp", "ApproximateReceiveCount"), empty)},
        {"attributes": {"MessageGroupId": empty}},
        {"eventSourceARN": empty},
    )
]


def delivered(*records):
    return deliveries({"Records": list(records)}, ("default",), "shop", NOW)


@pytest.fixture
def read(tmp_path):
    def read(record):
        (path := tmp_path / "event.json").write_text(json.dumps({"Records": [record]}))
        return files.read([str(path)])[0].items[0].records[0]

    return read


@pytest.mark.parametrize("part", EMPTY_PARTS, ids=json.dumps)
def test_an_empty_part_is_the_same_as_a_missing_one(read, part):
    assert delivered(read(RECORD | part)) == delivered(RECORD | part) == delivered(RECORD)


def test_attributes_keep_their_values_however_their_keys_are_spelled(read):
    saved = {
        "Attributes": {"approximateReceiveCount": 3, "messageGroupId": 7},
        "MessageAttributes": {"Tenant": {"StringValue": "acme", "StringListValues": []}},
    }
    [delivery] = delivered(read(RECORD | saved))
    assert (delivery.receives, delivery.group, delivery.attributes) == (3, "7", {"Tenant": "acme"})


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ({"messageAttributes": ["tenant"]}, "messageAttributes"),
        ({"attributes": {"SentTimestamp": "yesterday"}}, "SentTimestamp"),
        ({"body": None}, "body"),
    ],
)
def test_a_part_that_makes_no_sense_is_named(read, part, cause):
    with pytest.raises(ConfigError, match=f"record 1 .*{cause}"):
        read(RECORD | part)


@pytest.mark.parametrize("queue", ["uploads", "arn:aws:sqs:eu-west-1:123456789012:prod-uploads"])
def test_the_queue_option_takes_events_from_any_stack(tmp_path, monkeypatch, queue):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "scanner.py").write_text(SCANNER)
    arn = "arn:aws:sqs:eu-west-1:123456789012"
    records = [
        {"messageId": name, "body": "a.pdf", "eventSourceARN": f"{arn}:{name}", "attributes": []}
        for name in ("inbox", "prod-default")
    ]
    arguments = ("--app", "scanner:app", "run", "--json", "--queue", queue, "-")
    result = command(*arguments, input=json.dumps({"Records": records}))
    jobs = [(job["queue"], job["state"]) for job in json.loads(result.stdout)]
    assert jobs == [("uploads", "succeeded")] * 2
