"""A whole stack as a file: its table items, its messages and its objects.

`python -m tests.upgrade.snapshot` writes the released version's file. Never change one once made.
"""

import gzip
import json
from pathlib import Path

from msgspec import to_builtins

from tests.support.released import COMMIT, released
from tests.upgrade.shop import define, stop_in_every_state

RELEASED_STACK = Path(__file__).with_name(f"stack-{COMMIT}.json.gz")


def dump(stack, item=lambda record: record):
    return {
        "time": stack.clock.now(),
        "items": [_attributes(item(record)) for record in stack.store.records.values()],
        "objects": {key: [data.decode(), at] for key, (data, at) in stack.blobs.objects.items()},
        "queues": {
            name: to_builtins(list(queue.messages.values()))
            for name, queue in stack.queues.queues.items()
        },
    }


def load(snapshot, stack, *, record, outgoing):
    """Fill an empty memory stack. `record` and `outgoing` are its version's classes."""
    stack.clock.time = snapshot["time"]
    for item in snapshot["items"]:
        stack.store.put(record(**item | {"marks": frozenset(item["marks"])}), None)
    for key, (text, at) in snapshot["objects"].items():
        stack.blobs.objects[key] = text.encode(), at
    for name, messages in snapshot["queues"].items():
        queue = stack.queues.queues[name]
        for saved in messages:
            message = queue.messages[stack.queues.add(name, outgoing(**saved["entry"]))]
            message.sent, message.receives = saved["sent"], saved["receives"]
            message.source = saved["source"]
            queue.show_at(message, saved["visible"])


def _attributes(item):
    return {name: value for name, value in to_builtins(item).items() if name != "listing"}


def read(path):
    return json.loads(gzip.decompress(path.read_bytes()))


if __name__ == "__main__":
    shop = define(released())
    with released("testing").harness(shop.app) as jobs:
        stop_in_every_state(shop, jobs)
        snapshot = dump(jobs.stack) | {"ran": shop.ran}
    with RELEASED_STACK.open("xb") as file:
        file.write(gzip.compress(json.dumps(snapshot, indent=1).encode(), mtime=0))
