"""Ending a process without Python's own shutdown, which waits for threads and runs cleanup."""

import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn


def flush_output() -> None:
    """Flush standard output and standard error, even if a job has closed or replaced one."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            if stream:
                stream.flush()


def exit_at_once(status: int) -> NoReturn:
    """End the process now, whatever threads it has."""
    flush_output()
    os._exit(status)


def exit_fork(error: BaseException | None) -> NoReturn:
    """End a process that user code forked, with the status that a script would have had.

    It must not unwind any further: it would close its parent's connections, record an outcome
    and go on to take jobs.
    """
    status = 1
    try:
        match error:
            case None | SystemExit(code=None):
                status = 0
            case SystemExit(code=int(code)):
                status = code & 0xFF
            case SystemExit(code=message):
                print(message, file=sys.stderr)
            case _:
                traceback.print_exception(error)
    finally:
        exit_at_once(status)
