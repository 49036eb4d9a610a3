"""Dispatching from an iterable, which may be long and may raise partway through."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import cast

from stoker.api.call import Call, call_of
from stoker.api.connection import Connection
from stoker.api.dispatchable import Dispatchable, DispatchError
from stoker.api.workflows import Workflow, not_a_call
from stoker.dispatch.bulk import Blocked
from stoker.dispatch.dispatcher import OutgoingCall
from stoker.model.errors import StackError, StokerError

OUTAGE = 10
"""After this many chains or batches in a row could not be sent, the rest are not tried."""


class _Source:
    """Iterates over the user's calls, and saves an error so that earlier calls are still sent."""

    def __init__(self, calls: Iterable[Dispatchable]) -> None:
        self.count = 0
        self.error: Exception | None = None
        self._calls = calls

    def __iter__(self) -> Iterator[OutgoingCall | Workflow]:
        try:
            for call in self._calls:
                if not isinstance(call, Call | Workflow):
                    raise not_a_call(call)
                yield call.outgoing()
                self.count += 1
        except Exception as error:
            self.error = error


def dispatch_many(connection: Connection, calls: Iterable[Dispatchable]) -> int:
    """Dispatch calls and workflows in bulk, and return how many there were."""
    source = _Source(calls)

    def send(outgoing_calls: Iterable[OutgoingCall | Workflow]) -> None:
        if unsent := list(_send_in_order(connection, outgoing_calls)):
            summary = f"{len(unsent):,} of {source.count:,} calls were not sent. {unsent[0][1]}"
            raise DispatchError(summary, [item for item, _ in unsent])

    if connection.transactions():
        held = list(source)  # The iterable may be a query that ends with its transaction.
        if source.error:
            raise source.error
        if not connection.defer(partial(send, held)):
            send(held)
        return source.count
    try:
        # The source itself may begin a transaction, and yield calls from inside it.
        send(outgoing for outgoing in source if not connection.defer(partial(send, [outgoing])))
    finally:
        if source.error:  # It replaces any DispatchError, which cannot list the unread calls.
            source.error.add_note(f"dispatch_many had read the first {source.count:,} calls.")
            raise source.error
    return source.count


def _send_in_order(
    connection: Connection, outgoing_calls: Iterable[OutgoingCall | Workflow]
) -> Iterator[tuple[Dispatchable, StokerError]]:
    """Send each run of calls in bulk, and each workflow by itself. Yields what was not sent."""
    blocked: Blocked = {}
    failures: list[StackError] = []
    for is_workflow, run in groupby(outgoing_calls, lambda item: isinstance(item, Workflow)):
        if not is_workflow:
            unsent = connection.engine.dispatcher.send_many(
                cast(Iterator[OutgoingCall], run), blocked
            )
            yield from ((call_of(connection, call), error) for call, error in unsent)
            continue
        for workflow in cast(Iterator[Workflow], run):
            if len(failures) >= OUTAGE:
                yield workflow, failures[-1]
                continue
            try:
                workflow.send()
                failures.clear()
            except StokerError as error:
                failures += [error] if isinstance(error, StackError) else []
                yield workflow, error
