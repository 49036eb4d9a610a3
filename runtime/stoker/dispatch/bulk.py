"""Dispatching any number of calls in constant memory, in parallel where their order allows.

A lane is a set of calls that must stay in order: one FIFO group, or the calls with one key.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from stoker.component import Component
from stoker.dispatch.dispatcher import Dispatcher, OutgoingCall, Prepared
from stoker.dispatch.parking import NewJob
from stoker.dispatch.publisher import DEFAULT_GROUP
from stoker.model.errors import StackError, StokerError
from stoker.model.names import is_fifo
from stoker.serialization import wire

WINDOW_CALLS = 1_000
WINDOW_BYTES = 16 * 1024 * 1024
ROW_COST = 25
"""A call that needs a row takes several requests of its own, so it counts as this many others."""
URGENT_ROW_COST = WINDOW_CALLS / 160
"""Fills a round with ten rows for each of 16 threads, and then one send for each."""

Unsent = list[tuple[OutgoingCall, StokerError]]
Blocked = dict[Hashable, StokerError]
"""The lanes that are held back, each with the error of its call that was not sent."""


class Bulk(Component):
    """Sends many calls in batches."""

    dispatcher: Dispatcher

    def send(self, calls: Iterable[OutgoingCall], blocked: Blocked | None = None) -> Unsent:
        """Returns the calls that were not sent. Share `blocked` to keep order across sends."""
        source, blocked = iter(calls), {} if blocked is None else blocked
        unsent: Unsent = []
        while window := next_window(source):
            results = {p: e for done in self.rounds(window, blocked) for p, e in done.items()}
            failures = [(call, error) for p, call in enumerate(window) if (error := results[p])]
            unsent += failures
            outages = sum(isinstance(error, StackError) for _, error in failures)
            if outages == len(window):  # Nothing gets through, so stop asking.
                return unsent + [(outgoing, failures[-1][1]) for outgoing in source]
        return unsent

    def rounds(
        self, window: list[OutgoingCall], blocked: Blocked
    ) -> Iterator[dict[int, StokerError | None]]:
        """Send one round of requests at a time. Yields each call's position, with any error.

        Once a call has failed, the rest of its lane is held back.
        """
        unsaved: list[NewJob] = []
        for members in self._arrange(window):
            going = [(position, lane) for position, lane in members if lane not in blocked]
            results = {position: blocked.get(lane) for position, lane in members}
            for index, error in self._send_round([window[p] for p, _ in going], unsaved).items():
                position, lane = going[index]
                results[position] = error
                if lane is not None:
                    blocked[lane] = error
            yield results
        if unsaved:
            self.dispatcher.parking.save_new(unsaved)

    def _arrange(self, window: list[OutgoingCall]) -> Iterator[list[tuple[int, Hashable]]]:
        """The first call of every lane, then the second of each, in rounds of a bounded cost.

        A request has at most one call of each lane, since a queue can reject one entry and
        accept the next.
        """
        ranks: defaultdict[int, list[tuple[int, Hashable]]] = defaultdict(list)
        lengths: defaultdict[Hashable, int] = defaultdict(int)
        for position, outgoing in enumerate(window):
            lane = self._lane(outgoing)
            ranks[lengths[lane]].append((position, lane))
            lengths[lane] += lane is not None
        for members in ranks.values():
            first, cost = 0, 0.0
            for end, (position, _) in enumerate(members, 1):
                cost += self._cost(window[position])
                if cost >= WINDOW_CALLS or end == len(members):
                    yield members[first:end]
                    first, cost = end, 0

    def _cost(self, outgoing: OutgoingCall) -> float:
        if not self.dispatcher.needs_row(outgoing):
            return 1
        return URGENT_ROW_COST if outgoing.is_urgent else ROW_COST

    def _send_round(
        self, calls: list[OutgoingCall], unsaved: list[NewJob]
    ) -> dict[int, StokerError]:
        results = self.backend.parallel(self._prepare, calls)
        errors = {i: result for i, result in enumerate(results) if isinstance(result, StokerError)}
        ready = {i: result for i, result in enumerate(results) if isinstance(result, Prepared)}
        entries = {i: prepared.entry for i, prepared in ready.items() if prepared.entry}
        positions, unsent = list(entries), self.dispatcher.publisher.send(list(entries.values()))
        errors |= {positions[i]: error for i, error in unsent.items()}
        if parked := [prepared.parked for prepared in ready.values() if prepared.parked]:
            unsaved += self.dispatcher.parking.send_new(parked)
        for index, prepared in ready.items():
            if index not in errors:
                self.dispatcher.announce(prepared)
        return errors

    def _prepare(self, outgoing: OutgoingCall) -> Prepared | StokerError:
        try:
            return self.dispatcher.prepare(outgoing)
        except StokerError as error:
            return error

    def _lane(self, outgoing: OutgoingCall) -> Hashable:
        """What this call shares with those whose order matters: a FIFO group, or a key."""
        call = outgoing.call
        if is_fifo(call.queue):
            return call.queue, call.group or DEFAULT_GROUP
        keys = (feature.ordering_key(call) for feature in self.dispatcher.features_of(outgoing))
        return next(filter(None, keys), None)


def next_window(source: Iterator[OutgoingCall]) -> list[OutgoingCall]:
    """As many calls as are held in memory at once."""
    window, weight = [], 0
    for outgoing in source:
        window.append(outgoing)
        weight += len(wire.canonical(outgoing.call.args))
        if len(window) == WINDOW_CALLS or weight >= WINDOW_BYTES:
            break
    return window
