"""Ending a process that has run jobs, whatever they have left running in it."""

import atexit
import sys
import threading
from contextlib import suppress

from stoker.engine import Engine
from stoker.model.errors import JobTimeout
from stoker.process.exiting import exit_at_once

THREAD_WAIT = 3
"""How long an exit waits for the app's non-daemon threads."""
HANDLER_WAIT = 5
"""How long the app's `atexit` handlers then get."""


def release_process(engine: Engine) -> None:
    """Run Python's exit handlers now, in a process that may never reach a normal exit."""
    # These children are useless without this process, and may be working for a timed-out job.
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child in multiprocessing.active_children():
            child.kill()
    with suppress(JobTimeout):
        engine.executor.guard(HANDLER_WAIT, atexit._run_exitfuncs)


def exit_if_replacement_due(engine: Engine, status: int) -> None:
    """End the process now if it must be replaced."""
    if engine.executor.replacement:
        release_process(engine)
        exit_at_once(status)


def limit_shutdown(status: int) -> None:
    """Limit how long the coming exit waits for threads and processes left running."""

    def abandon_threads() -> None:
        for thread in threading.enumerate():
            if thread.name.startswith("stoker") and not thread.daemon:  # It is sending jobs.
                thread.join()
        others = set(threading.enumerate()) - {threading.main_thread()}
        if names := sorted(thread.name for thread in others if not thread.daemon):
            try:
                print(f"Not waiting for these threads: {', '.join(names)}.", file=sys.stderr)
                atexit._run_exitfuncs()
            finally:
                exit_at_once(status)

    for timer in (
        threading.Timer(THREAD_WAIT, abandon_threads),
        threading.Timer(THREAD_WAIT + HANDLER_WAIT, exit_at_once, [status]),
    ):
        timer.daemon = True
        timer.start()
