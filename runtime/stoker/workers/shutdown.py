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
    """Do what Python would at exit, for a process that cannot be trusted to get that far."""
    # They serve this interpreter alone, and a pool's may still be working for the timed-out job.
    if multiprocessing := sys.modules.get("multiprocessing"):
        for child in multiprocessing.active_children():
            child.kill()
    with suppress(JobTimeout):
        engine.executor.guard(HANDLER_WAIT, atexit._run_exitfuncs)


def exit_if_unfit(engine: Engine, status: int) -> None:
    """End the process now if it is due to be replaced."""
    if engine.executor.replacement:
        release_process(engine)
        exit_at_once(status)


def limit_shutdown(status: int) -> None:
    """Call just before exiting. Python would wait for ever for a thread or process left running."""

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
