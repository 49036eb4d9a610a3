"""Keeps `asyncio.get_event_loop()` working in a sync job, whatever an earlier job did.

Stoker never makes its own loop the thread's current one. But a job can call `asyncio.run`, which
leaves the thread with none, or close the loop that it was given.
"""

import asyncio

from stoker.execution.libraries import Integration


class AsyncioIntegration(Integration):
    """Forgets a current loop that is missing or closed, so that the next job gets a new one."""

    def prepare(self) -> None:
        """Clear the thread's current loop if it is missing or closed."""
        # No public call can ask for the current loop without creating it, or can undo a `set`.
        policy = getattr(asyncio.events, "_event_loop_policy", None)
        thread = getattr(policy, "_local", None)
        if thread is not None and (thread._loop is None or thread._loop.is_closed()):
            vars(thread).clear()


INTEGRATION = AsyncioIntegration
