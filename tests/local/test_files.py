import json

import pytest

from stoker.local import files
from stoker.local.files import Body, SqsEvent, Tick
from stoker.model.errors import ConfigError
from tests.local.helpers import ROOT, event

A = '{"job": "a", "args": {"n": 0.10000000000000000000001}}'
B = '{"job": "b", "args": {"text": "one\u2028line"}}'
PRETTY = '{\n  "job": "a",\n  "args": {\n    "n": 1\n  }\n}'
BROKEN = '{\n  "job": "a",\n  "args": {\n    "n": 1,\n  }\n}'


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "input.json"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return files.read([str(path)])[0].items

    return read


@pytest.mark.parametrize(
    ("content", "bodies"),
    [
        (f"{A}\n{B}\n", [A, B]),
        (f"\ufeff{A}\r\n\r\n  {B}  \r\n", [A, B]),
        (f"{A}\r{B}", [A, B]),
        (f"\ufeff{A}\n\ufeff{B}", [A, B]),
        (f"[\n  {A},\n  {B}\n]\n", [A, B]),
        (f"\n{PRETTY}\n", [PRETTY]),
        (f"{PRETTY}\n{PRETTY}\n{A}", [PRETTY, PRETTY, A]),
        (f"{BROKEN}\n{A}", [BROKEN, A]),
        (f'{A}\nnonsense\n[]\n{{"job":\n{B}', [A, "nonsense", "[]", '{"job":', B]),
        ("[" * 100_000, ["[" * 100_000]),
        (" \n", []),
    ],
    ids=range(11),
)
def test_each_body_keeps_its_exact_text(read, content, bodies):
    assert read(content) == [Body(body) for body in bodies]


def test_events_and_messages_can_share_a_file(read):
    tick = json.dumps(json.loads((ROOT / "events/tick.json").read_text()))
    wrapped = '{"detail-type": "job", "detail": {"job": "a"}}'
    items = read("\n".join([event(("1", A)), tick, wrapped]))
    assert [type(item) for item in items] == [SqsEvent, Tick, Body]


@pytest.mark.parametrize(
    "tick", ['{"detail-type": " scheduled\u00a0event"}', '{"source": "aws.scheduler"}']
)
def test_a_tick_is_known_by_its_type_or_its_source(read, tick):
    assert read(tick) == [Tick(json.loads(tick))]


def test_an_event_that_another_language_saved_has_the_same_records(read):
    saved = event(("1", A)).replace("Records", "records").replace("ARN", "Arn")
    assert read(saved.replace("messageId", "MessageId")) == read(event(("1", A)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"Records": [{"messageId": "1", "body": "{"job": "a"}"}]}', "not JSON.*column 44"),
        ('{"Records": [{"messageId": "1", "body": {"job": "a"}}]}', r"record 1 .*`str`.*body"),
        ('{"Records": [{"s3": {}}]}', "messageId.*--queue"),
        ('{"Records": []}', "one or more"),
        ('{"detail-type": "Scheduled Event",}', "not JSON"),
        (A.encode("utf-16"), "not UTF-8"),
        (f"{A}\n{'x' * 1_048_577}", "item 2: a body has 1,048,577 bytes"),
        ("{}\n" * 10_001, "at most 10,000 messages"),
    ],
    ids=range(8),
)
def test_what_could_never_reach_a_handler_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(ConfigError, match=cause):
        read(content)


def test_a_folder_gives_its_json_files_in_order(tmp_path):
    for name in ("b-again.json", "b.json", "a.JSONL", "notes.md", ".hidden.json"):
        (tmp_path / name).write_text(A)
    names = [file.name.removeprefix(f"{tmp_path}/") for file in files.read([str(tmp_path)])]
    assert names == ["a.JSONL", "b.json", "b-again.json"]
