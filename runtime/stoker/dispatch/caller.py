"""Dispatching on the caller's own connection, when the back end is the caller's database.

These statements only insert. Taking a key in a caller's transaction would block other producers,
and under REPEATABLE READ could abort that transaction.
"""

from collections import defaultdict
from collections.abc import Sequence

from stoker.backends.base import CallerSql, Outgoing, Statement
from stoker.component import Component
from stoker.dispatch.bulk import next_window
from stoker.dispatch.dispatcher import Dispatch, Dispatcher, OutgoingCall, Prepared
from stoker.dispatch.publisher import message_group
from stoker.model.errors import InvalidCall
from stoker.model.job import JobRow
from stoker.model.names import is_fifo
from stoker.serialization import wire


class CallerWrites(Component):
    """Turns calls into statements. It needs a back end that has `caller_sql`."""

    dispatcher: Dispatcher

    def divide(self, dispatches: Sequence[Dispatch]) -> tuple[list[OutgoingCall], list[Dispatch]]:
        """The calls that need nothing but a message, and the rest, which are sent later."""
        plain: list[OutgoingCall] = []
        rest: list[Dispatch] = []
        may_overtake = False
        for one in dispatches:
            is_ordered = not isinstance(one, OutgoingCall) or is_fifo(one.call.queue)
            must_wait = is_ordered and may_overtake
            if isinstance(one, OutgoingCall) and not must_wait and self._is_plain(one):
                plain.append(one)
            else:
                rest.append(one)
                may_overtake |= is_ordered
        return plain, rest

    def messages(self, plain: Sequence[OutgoingCall]) -> tuple[list[Statement], list[Prepared]]:
        """The statements that insert plain calls, and what to give `committed` afterwards."""
        statements: list[Statement] = []
        prepared: list[Prepared] = []
        calls = iter(plain)
        while window := [self.dispatcher.prepare(call) for call in next_window(calls)]:
            by_queue: defaultdict[str, list[Outgoing]] = defaultdict(list)
            for queue, entry in filter(None, (one.entry for one in window)):
                by_queue[queue].append(entry)
            statements += [self._sql.insert(queue, entries) for queue, entries in by_queue.items()]
            prepared += window
        return statements, prepared

    def committed(self, prepared: Sequence[Prepared]) -> None:
        """Wake the workers of calls that have been inserted, and emit their events."""
        for queue in dict.fromkeys(one.entry[0] for one in prepared if one.entry):
            self._sql.notify(queue)
        for one in prepared:
            self.dispatcher.announce(one)

    def statements(self, outgoing: OutgoingCall) -> list[Statement]:
        """Everything that one call needs, for a transaction whose commit Stoker does not see."""
        queue, size = outgoing.call.queue, self._size(outgoing)
        is_message = size <= self.limits.message_bytes and queue not in self.registry.consumers
        fits_a_row = size <= self.limits.row_bytes
        if not (is_message or fits_a_row) and self._sql.vendor == "sqlite":
            # Storing a payload would wait for the write lock, which the caller holds.
            raise InvalidCall(
                f"{outgoing.call.job} got {size:,} bytes, which is too many for dispatch_in on "
                "SQLite. Store the data yourself, and pass its id."
            )
        statements: list[Statement] = []
        row: JobRow | None = None
        if not is_message or (fits_a_row and self.dispatcher.needs_row(outgoing)):
            row = self.dispatcher.send_in(statements, outgoing)
        # The whole message if possible, so that a worker notices an id that another call has.
        if row and not is_message:
            _, entry = self.dispatcher.parking.wake(row)
        else:
            self.clock.synchronize()
            message, group = outgoing.message(self.clock.now()), message_group(outgoing.call.group)
            _, entry = self.dispatcher.publisher.address(
                queue, message.encode(), message.at, group, {}
            )
        return [*statements, self._sql.insert(queue, [entry]), *self._sql.notifications(queue)]

    @property
    def _sql(self) -> CallerSql:
        assert self.backend.caller_sql is not None
        return self.backend.caller_sql

    def _is_plain(self, outgoing: OutgoingCall) -> bool:
        # The margin covers a due time that is written with more digits a moment later.
        fits = self._size(outgoing) < self.limits.message_bytes - 16
        return fits and not self.dispatcher.needs_row(outgoing)

    def _size(self, outgoing: OutgoingCall) -> int:
        return wire.size(outgoing.message(self.clock.now()).encode())
