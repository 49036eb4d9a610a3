"""Sending messages in parallel batches, and again if one is rejected."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil

from stoker.backends.base import Outgoing
from stoker.backends.limits import Limits
from stoker.component import Component
from stoker.model.errors import StackError
from stoker.model.names import is_fifo
from stoker.model.row import safe_key
from stoker.serialization import wire

DEFAULT_GROUP = "default"
_PAUSES = (0.1, 0.4)

OutgoingMessage = tuple[str, Outgoing]


class Publisher(Component):
    """Sends messages within the back end's limits."""

    def address(
        self, queue: str, body: str, due: float, group: str | None, attributes: Mapping[str, str]
    ) -> OutgoingMessage:
        """The message that delivers a body at `due`, or as late as the queue can delay it."""
        limits, delay, deduplication = self.limits, 0, None
        if is_fifo(queue):
            group = group or DEFAULT_GROUP
            # A new id for each send, since a message that repeats one is silently dropped.
            deduplication = self.backend.token() if limits.deduplicates else None
        else:
            delay = max(ceil(min(due - self.clock.now(), limits.delay)), 0)
        entry = Outgoing(
            body=body, delay=delay, group=group, deduplication=deduplication, attributes=attributes
        )
        return queue, entry

    def send(self, messages: Sequence[OutgoingMessage]) -> dict[int, StackError]:
        """Send messages. Returns the error of each that was not sent, by its position."""

        def send_batch(batch: list[int]) -> dict[int, StackError]:
            pauses = iter(_PAUSES)
            while True:
                try:
                    entries = [messages[position][1] for position in batch]
                    reasons = self.backend.queues.send(messages[batch[0]][0], entries)
                except StackError as error:  # The back end has retried already.
                    return dict.fromkeys(batch, error)
                rejected = {batch[index]: reason for index, reason in reasons.items()}
                if not rejected or (pause := next(pauses, None)) is None:
                    return {position: StackError(why) for position, why in rejected.items()}
                self.clock.sleep(pause)
                batch = sorted(rejected)

        results = self.backend.parallel(send_batch, list(_batches(messages, self.limits)))
        return {position: error for result in results for position, error in result.items()}


def message_group(group: str | None) -> str | None:
    """A user's name for a FIFO group, in a form that every queue accepts."""
    return None if group is None else safe_key(group)


def _batches(messages: Sequence[OutgoingMessage], limits: Limits) -> Iterator[list[int]]:
    by_queue: defaultdict[str, list[int]] = defaultdict(list)
    for position, (queue, _) in enumerate(messages):
        by_queue[queue].append(position)
    for positions in by_queue.values():
        batch: list[int] = []
        weight = 0
        for position in positions:
            entry = messages[position][1]
            size = wire.size(entry.body) + sum(len(v) + 32 for v in entry.attributes.values())
            is_full = len(batch) == limits.batch_entries or weight + size > limits.message_bytes
            if batch and is_full:
                yield batch
                batch, weight = [], 0
            batch.append(position)
            weight += size
        yield batch
