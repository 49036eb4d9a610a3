"""Telling whether threads are still doing the work of an attempt that has ended."""

import sys
import threading
from collections.abc import Collection
from traceback import walk_stack

_EXECUTOR = "concurrent.futures.thread"
_POOL = "multiprocessing.pool"


def has_working_threads(before: Collection[threading.Thread]) -> bool:
    """Whether a thread has started since `before`, or a thread pool is running a task.

    Other threads that were there already, such as an SDK's background sender, are the app's.
    """
    frames = sys._current_frames()
    for thread in threading.enumerate():
        top = frames.get(thread.ident or 0)
        if top is None or thread is threading.current_thread() or thread.name.startswith("stoker"):
            continue
        calls = [(f.f_globals.get("__name__"), f.f_code.co_name) for f, _ in walk_stack(top)]
        if (_EXECUTOR, "_worker") in calls:
            is_working = (_EXECUTOR, "run") in calls
        elif (_POOL, "worker") in calls:
            is_working = calls[0] != (_POOL, "worker")
        else:
            is_working = thread not in before
        if is_working:
            return True
    return False
