"""The function that SQS triggers."""

import os
from collections.abc import Iterable
from math import inf
from typing import Any

from stoker.api.app import App, connection_of
from stoker.backends.base import Delivery
from stoker.engine import Engine
from stoker.execution.job import Reply
from stoker.handlers.invocation import Handler, MemoryWatch, deadline_of, recycle
from stoker.handlers.records import deliveries
from stoker.handlers.sam_local import guiding
from stoker.model.errors import StackError
from stoker.model.names import is_fifo
from stoker.model.times import count
from stoker.process.timeouts import Deadline


def queue_handler(app: App, *, max_jobs: int | None = None) -> Handler:
    """A Lambda handler for SQS. Its mapping must have `ReportBatchItemFailures`.

    The process is replaced after a timeout, near its memory limit, and after `max_jobs` attempts.
    """
    memory, most = MemoryWatch(), inf if max_jobs is None else count(max_jobs, "max_jobs")

    def handle(event: Any, context: Any) -> dict[str, Any]:
        engine = connection_of(app).engine
        stack = os.environ.get("STOKER_STACK", "")
        began = engine.clock.now()
        batch = deliveries(event, engine.registry.queues, stack, began)
        kept = _deliver_each(engine, batch, deadline_of(engine, context))
        acknowledged = (delivery for delivery in batch if delivery not in kept)
        if engine.executor.replacement:
            _delete(engine, acknowledged)
            recycle(engine, engine.executor.replacement, began)
        reason = memory.reason_to_recycle(context)
        if not reason and engine.executor.attempts >= most:
            reason = f"It has reached max_jobs={most}."
        if reason and engine.executor.owns_process and _delete(engine, acknowledged):
            recycle(engine, reason, began)
        return {"batchItemFailures": [{"itemIdentifier": d.message_id} for d in kept]}

    return guiding(app, handle)


def _deliver_each(engine: Engine, batch: list[Delivery], deadline: Deadline) -> list[Delivery]:
    """Returns the deliveries that must come again."""
    kept: list[Delivery] = []
    waiting_groups: set[str | None] = set()
    for position, delivery in enumerate(batch):
        if engine.executor.replacement or delivery.group in waiting_groups:
            # Hand it back at once. On a FIFO queue, SQS holds it behind the head of its group.
            with engine.executor.tolerating("handing a message back", delivery.message_id):
                engine.executor.release(delivery)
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
            engine.executor.acknowledge(delivery)
        except StackError as error:
            engine.executor.trouble("deleting a message", error, delivery.message_id)
            left += 1
    return not left
