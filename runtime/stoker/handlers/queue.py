"""The function that SQS triggers."""

import os
from collections.abc import Iterable
from math import inf
from typing import Any

from stoker.api.app import App
from stoker.backends.base import Delivery
from stoker.engine import Engine
from stoker.execution.job import Reply
from stoker.handlers.invocation import (
    Handler,
    MemoryWatch,
    deadline_of,
    recycle,
)
from stoker.handlers.records import deliveries
from stoker.handlers.sam_local import guiding
from stoker.model.errors import StackError
from stoker.model.events import JobStarted
from stoker.model.names import is_fifo
from stoker.model.times import count
from stoker.process.timeouts import Deadline


def queue_handler(app: App, *, max_jobs: int | None = None) -> Handler:
    """A Lambda handler for SQS. Its mapping must have `ReportBatchItemFailures`.

    The process is replaced after a timeout, near its memory limit, and after `max_jobs` attempts.
    """
    memory, quota = MemoryWatch(), _Quota(app, max_jobs)

    def handle(event: Any, context: Any) -> dict[str, Any]:
        engine = app.engine
        stack = os.environ.get("STOKER_STACK", "")
        began = engine.backend.clock.now()
        batch = deliveries(event, app.registry.queues, stack, began)
        kept = _deliver_each(engine, batch, deadline_of(engine, context))
        acknowledged = (delivery for delivery in batch if delivery not in kept)
        if engine.timeouts.replacement:
            _delete(engine, acknowledged)
            recycle(engine, engine.timeouts.replacement, began)
        reason = memory.reason_to_recycle(context) or quota.reason_to_recycle()
        if reason and engine.backend.hard_kill and _delete(engine, acknowledged):
            recycle(engine, reason, began)
        return {"batchItemFailures": [{"itemIdentifier": d.message_id} for d in kept]}

    return guiding(app, handle)


class _Quota:
    def __init__(self, app: App, most: int | None) -> None:
        self._most = inf if most is None else count(most, "max_jobs")
        self._started = 0
        if most is not None:
            app.on(JobStarted)(self._count)

    def reason_to_recycle(self) -> str | None:
        return f"It has reached max_jobs={self._most}." if self._started >= self._most else None

    def _count(self, event: JobStarted) -> None:
        self._started += 1


def _deliver_each(engine: Engine, batch: list[Delivery], deadline: Deadline) -> list[Delivery]:
    """Returns the deliveries that must come again."""
    kept: list[Delivery] = []
    waiting_groups: set[str | None] = set()
    for position, delivery in enumerate(batch):
        if engine.timeouts.replacement or delivery.group in waiting_groups:
            # Hand it back at once. On a FIFO queue, SQS holds it behind the head of its group.
            with engine.bus.tolerating("handing a message back", delivery.message_id):
                engine.executor.deferrals.hide(delivery, 0)
        elif (
            engine.executor.execute(delivery, deadline, whole_timeout=position > 0)
            is Reply.ACKNOWLEDGE
        ):
            continue
        kept.append(delivery)
        if is_fifo(delivery.queue):
            waiting_groups.add(delivery.group)
    return kept


def _delete(engine: Engine, acknowledged: Iterable[Delivery]) -> bool:
    """Lambda deletes nothing for an invocation that does not return. True if all are gone."""
    left = 0
    for delivery in acknowledged:
        try:
            engine.backend.queues.delete(delivery)
        except StackError as error:
            engine.bus.trouble("deleting a message", error, delivery.message_id)
            left += 1
    return not left
