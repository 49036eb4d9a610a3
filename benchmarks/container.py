"""One fresh process, playing Lambda's runtime: `container HANDLER CHANNEL`.

Each line of input is a number of jobs to run. Zero only imports the handler, as Lambda's init phase
does. It reports on that turn to standard error, since standard output is the function's log.
"""

import json
import logging  # noqa: F401  # Lambda's runtime has imported this, and json, before any handler.
import sys
import time
from importlib import import_module
from itertools import count, islice


class Context:
    function_name = "Worker"
    memory_limit_in_mb = 512
    invoked_function_arn = "arn:aws:lambda:us-east-1:123456789012:function:Worker"
    aws_request_id = "c6af9ac6-7b61-11e6-9a41-93e812345678"

    def get_remaining_time_in_millis(self) -> int:
        return 120_000


def event(number: int, channel: str) -> dict[str, object]:
    message = {"job": "send_invoice", "args": {"invoice_id": number, "channel": channel}}
    now = str(int(time.time() * 1000))
    record = {
        "messageId": f"059f36b4-87a3-44ab-83d2-{number:012}",
        "receiptHandle": "AQEB" * 90,
        "body": json.dumps(message),
        "attributes": {
            "ApproximateReceiveCount": "1",
            "SentTimestamp": now,
            "SenderId": "AIDAIENQZJOLO23YVJ4VO",
            "ApproximateFirstReceiveTimestamp": now,
        },
        "messageAttributes": {},
        "md5OfBody": "e4e68fb7bd0e697a0ae8f1bb342846b3",
        "eventSource": "aws:sqs",
        "eventSourceARN": "arn:aws:sqs:us-east-1:123456789012:shop-default",
        "awsRegion": "us-east-1",
    }
    return {"Records": [record]}


def peak_memory() -> float:
    """In MB. getrusage would give the parent's peak, if that is higher."""
    with open("/proc/self/status") as status:  # noqa: PTH123  # pathlib is the handler's to import.
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def main(name: str, channel: str) -> None:
    events = (event(number, channel) for number in count())
    for line in sys.stdin:
        began, jobs = time.process_time(), int(line)
        handler = import_module(f"benchmarks.handlers.{name}").handler
        kept = sum(len(handler(e, Context())["batchItemFailures"]) for e in islice(events, jobs))
        cpu = (time.process_time() - began) * 1000 / max(jobs, 1)
        turn = {"cpu": cpu, "memory": peak_memory(), "kept": kept, "modules": list(sys.modules)}
        print(json.dumps(turn), file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
