"""Where a warm job's CPU goes: `sampling HANDLER JOBS`.

It samples, since a tracing profiler slows Python's calls and not the kernel's.
"""

import json
import signal
import sys
from collections import Counter
from importlib import import_module
from traceback import walk_stack
from types import FrameType

from benchmarks.container import Context, event

ENGINE = [f"stoker.{name}" for name in ("dispatch", "execution", "features", "storage")]

# A sample belongs to the innermost frame that is in one of these.
PARTS = {
    "botocore": "botocore, and HTTP below it",
    "pynamodb": "PynamoDB",
    "aws_lambda_powertools": "Powertools",
    "stoker.process.timeouts": "Timeouts and the hard kill",
    "stoker.backends.aws": "Stoker's AWS back end",
    **dict.fromkeys(ENGINE, "Stoker's engine"),
    "stoker.handlers": "Stoker's handler and memory check",
}


def shares(name: str, jobs: int) -> dict[str, float]:
    samples = Counter[str]()

    def sample(number: int, frame: FrameType | None) -> None:
        modules = (inner.f_globals.get("__name__", "") for inner, _ in walk_stack(frame))
        parts = (PARTS[part] for module in modules for part in PARTS if module.startswith(part))
        samples[next(parts, "")] += 1

    handler = import_module(f"benchmarks.handlers.{name}").handler
    handler(event(0, "email"), Context())
    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    titles, number = dict.fromkeys(PARTS.values()), 0
    while number < jobs or not samples.keys() & titles:  # A short run can miss every clock tick.
        number += 1
        handler(event(number, "email"), Context())
    signal.setitimer(signal.ITIMER_PROF, 0)
    total = sum(samples[title] for title in titles)
    return {title: samples[title] / total for title in titles}


if __name__ == "__main__":
    print(json.dumps(shares(sys.argv[1], int(sys.argv[2]))), file=sys.stderr)
