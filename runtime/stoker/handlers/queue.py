"""The Lambda handler that SQS triggers."""

import os
from collections.abc import Callable, Iterable
from math import inf
from typing import Any

from stoker.api.app import App, connection_of
from stoker.backends.base import Delivery
from stoker.entry_points import Executor
from stoker.execution.job import Reply
from stoker.handlers.init_phase import prepare_worker
from stoker.handlers.invocation import Handler, MemoryWatch, deadline_of, flushing_traces, recycle
from stoker.handlers.records import deliveries
from stoker.handlers.sam_local import with_sam_local_hints
from stoker.model.errors import ConfigError, StackError
from stoker.model.names import is_fifo
from stoker.model.times import count
from stoker.process.timeouts import Deadline


def queue_handler(app: App, *, max_jobs: int | None = None) -> Handler:
    """Return a Lambda handler that runs the app's jobs from SQS events.

    The event source mapping must have `ReportBatchItemFailures`. The process is replaced after a
    job times out, when it nears its memory limit, and after `max_jobs` attempts.
    """
    memory, most = MemoryWatch(), inf if max_jobs is None else count(max_jobs, "max_jobs")

    def handle(event: Any, context: Any) -> dict[str, Any]:
        engine = connection_of(app).engine
        if engine.executor.is_on_database:
            raise ConfigError("The back end is a database: set STOKER_BACKEND=aws to use SQS.")
        executor = engine.executor
        stack = os.environ.get("STOKER_STACK", "")
        began = engine.clock.now()
        batch = deliveries(event, engine.registry.queues, stack, began)
        deadline = deadline_of(engine, context)
        reason: str | None = None

        def reason_to_recycle() -> str | None:
            nonlocal reason
            if not reason and executor.owns_process:
                is_spent = executor.attempts >= most
                limit = f"It has reached max_jobs={most}." if is_spent else None
                reason = memory.reason_to_recycle(context) or limit
            return reason

        with flushing_traces(engine, deadline):
            kept = _deliver_each(executor, batch, deadline, reason_to_recycle)
        acknowledged = (delivery for delivery in batch if delivery not in kept)
        if executor.replacement:
            _delete(executor, acknowledged)
            recycle(engine, executor.replacement, began)
        if (why := reason_to_recycle()) and _delete(executor, acknowledged):
            recycle(engine, why, began)
        return {"batchItemFailures": [{"itemIdentifier": d.message_id} for d in kept]}

    prepare_worker(app)
    return with_sam_local_hints(app, handle)


def _deliver_each(
    executor: Executor, batch: list[Delivery], deadline: Deadline, must_stop: Callable[[], object]
) -> list[Delivery]:
    """Execute each delivery, and return those whose messages must stay in the queue.

    `must_stop` is asked only after the first, so that every invocation makes progress.
    """
    kept: list[Delivery] = []
    waiting_groups: set[str | None] = set()
    if len(batch) > 1 and not is_fifo(batch[0].queue):
        # Or a message could be left for lack of time so often that it became a dead letter.
        batch = sorted(batch, key=lambda delivery: -delivery.receives)
    for position, delivery in enumerate(batch):
        if executor.replacement or delivery.group in waiting_groups or (position and must_stop()):
            # Return it at once. On a FIFO queue, SQS holds it behind the head of its group.
            with executor.tolerating("handing a message back", delivery.message_id):
                executor.release(delivery)
        elif executor.execute(delivery, deadline, whole_timeout=position > 0) is Reply.ACKNOWLEDGE:
            continue
        kept.append(delivery)
        if is_fifo(delivery.queue):
            waiting_groups.add(delivery.group)
    return kept


def _delete(executor: Executor, acknowledged: Iterable[Delivery]) -> bool:
    """Delete messages, as Lambda does not when the process ends. True if all were deleted."""
    left = 0
    for delivery in acknowledged:
        try:
            executor.acknowledge(delivery)
        except StackError as error:
            executor.trouble("deleting a message", error, delivery.message_id)
            left += 1
    return not left
