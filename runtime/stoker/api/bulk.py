"""Dispatching from an iterable, which may be long and may raise partway through."""

from collections.abc import Iterable, Iterator
from functools import partial

from stoker.api.call import Call, call_of
from stoker.api.connection import Connection
from stoker.api.dispatchable import Dispatchable, DispatchError
from stoker.api.workflows import Workflow, not_a_call, workflow_of
from stoker.dispatch.dispatcher import Dispatch, OutgoingCall
from stoker.execution.child_ids import is_stale_replay


class _Source:
    """Iterates over the user's calls, and saves an error so that earlier calls are still sent."""

    def __init__(self, calls: Iterable[Dispatchable]) -> None:
        self.count = 0
        self.error: Exception | None = None
        self._calls = calls

    def __iter__(self) -> Iterator[Dispatch]:
        try:
            for call in self._calls:
                if not isinstance(call, Call | Workflow):
                    raise not_a_call(call)
                if not is_stale_replay((outgoing := call.outgoing()).id):
                    yield outgoing
                self.count += 1
        except Exception as error:
            self.error = error


def dispatch_many(connection: Connection, calls: Iterable[Dispatchable]) -> int:
    """Dispatch calls and workflows in bulk, and return how many there were."""
    source = _Source(calls)

    def send(outgoing_calls: Iterable[Dispatch]) -> None:
        if unsent := list(connection.engine.dispatcher.send_in_order(outgoing_calls, {})):
            summary = f"{len(unsent):,} of {source.count:,} calls were not sent. {unsent[0][1]}"
            raise DispatchError(summary, [_rebuild(connection, one) for one, _ in unsent])

    if connection.transactions():
        held = list(source)  # The iterable may be a query that ends with its transaction.
        if source.error:
            raise source.error
        if not connection.defer(partial(send, held), held):
            send(held)
        return source.count
    try:
        # The source itself may begin a transaction, and yield calls from inside it.
        send(one for one in source if not connection.defer(partial(send, [one]), [one]))
    finally:
        if source.error:  # It replaces any DispatchError, which cannot list the unread calls.
            source.error.add_note(f"dispatch_many had read the first {source.count:,} calls.")
            raise source.error
    return source.count


def _rebuild(connection: Connection, unsent: Dispatch) -> Dispatchable:
    if isinstance(unsent, OutgoingCall):
        return call_of(connection, unsent)
    return workflow_of(connection, unsent)
