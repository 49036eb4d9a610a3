"""Enqueues jobs on command: `producer APP`.

Each line of input is `single N` or `bulk N`. The answer is when the work began and ended.
"""

import sys
import time
from importlib import import_module

WINDOW = 10_000
"""The most jobs in one bulk call."""


def main() -> None:
    app = import_module(sys.argv[1])
    app.migrate()
    for line in sys.stdin:
        how, count = line.split()
        numbers, began = range(int(count)), time.monotonic()
        if how == "bulk" and hasattr(app, "send_many"):
            for first in numbers[::WINDOW]:
                app.send_many(numbers[first : first + WINDOW])
        else:
            for n in numbers:
                app.send(n)
        print(began, time.monotonic(), flush=True)


if __name__ == "__main__":
    main()
