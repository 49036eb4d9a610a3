"""The Lambda handler that runs once a minute."""

from typing import Any

from stoker.api.app import App, connection_of
from stoker.handlers.init_phase import prepare_scheduler
from stoker.handlers.invocation import (
    Handler,
    MemoryWatch,
    deadline_of,
    flushing_traces,
    recycle,
    replacing_if_needed,
)
from stoker.handlers.sam_local import with_sam_local_hints
from stoker.model.times import Duration, seconds


def schedule_handler(app: App, max_sleep: Duration = 60) -> Handler:
    """Return a Lambda handler that runs the app's schedules. Trigger it once a minute.

    It uses the clock and ignores the event. When a job is due in the coming minute, the handler
    sleeps until that minute starts. If that would take longer than `max_sleep`, it enqueues the job
    with a delay and returns.
    """
    longest = seconds(max_sleep, "max_sleep")
    memory = MemoryWatch()

    def handle(event: Any, context: Any) -> dict[str, Any]:
        engine = connection_of(app).engine
        began = engine.clock.now()
        deadline = deadline_of(engine, context)
        with replacing_if_needed(engine, began), flushing_traces(engine, deadline):
            engine.scheduler.tick(deadline, longest)
        if engine.executor.owns_process and (reason := memory.reason_to_recycle(context)):
            recycle(engine, reason, began)
        return {}

    prepare_scheduler(app)
    return with_sam_local_hints(app, handle)
