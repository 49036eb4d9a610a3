"""The function that runs each minute."""

from typing import Any

from stoker.api.app import App, connection_of
from stoker.handlers.invocation import (
    Handler,
    MemoryWatch,
    deadline_of,
    recycle,
    replacing_if_unfit,
)
from stoker.handlers.sam_local import guiding
from stoker.model.times import Duration, seconds


def schedule_handler(app: App, max_sleep: Duration = 60) -> Handler:
    """A Lambda handler for a once-a-minute trigger. It goes by the clock, and ignores the event.

    If second zero is further off than `max_sleep`, SQS delays the jobs and the function returns.
    """
    longest = seconds(max_sleep, "max_sleep")
    memory = MemoryWatch()

    def handle(event: Any, context: Any) -> dict[str, Any]:
        engine = connection_of(app).engine
        began = engine.clock.now()
        with replacing_if_unfit(engine, began):
            engine.scheduler.tick(deadline_of(engine, context), longest)
        if engine.executor.owns_process and (reason := memory.reason_to_recycle(context)):
            recycle(engine, reason, began)
        return {}

    return guiding(app, handle)
