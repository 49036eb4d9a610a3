"""Hints for the user of `sam local invoke`, which prints what the handler returns."""

import os
from typing import Any

from stoker.api.app import App, connection_of
from stoker.handlers.invocation import Handler
from stoker.model.errors import StackError
from stoker.model.events import Event, JobDeferred, JobDuplicate, TickSkipped

NO_STACK = (
    "This container cannot reach a local stack: start `stoker dev --services-only "
    "--docker-network stoker`, and invoke with the flags that it prints."
)
NOTES: dict[type[Event], str] = {
    JobDuplicate: (
        "This job has finished already, so it did not run. To run it again, give the event a new "
        "messageId (or a new id, if its body has one), or restart `stoker dev`."
    ),
    JobDeferred: "This job must wait, as the line above says. Invoke it again after that.",
    TickSkipped: "The tick for the coming minute has already run. Invoke it again in a minute.",
}


def with_sam_local_hints(app: App, handle: Handler) -> Handler:
    """Under `sam local`, wrap a handler so that its result explains why nothing ran."""
    if not os.environ.get("AWS_SAM_LOCAL") or os.environ.get("STOKER_STACK") != "local":
        return handle
    notes: list[str] = []
    for kind in NOTES:
        app.on(kind)(lambda event: notes.append(NOTES[type(event)]))

    def guide(event: Any, context: Any) -> dict[str, Any]:
        notes.clear()
        try:
            connection_of(app).engine.admin.controls(fresh=True)
        except StackError:
            return {"error": NO_STACK}
        answer = handle(event, context)
        return answer | {"note": " ".join(dict.fromkeys(notes))} if notes else answer

    return guide
