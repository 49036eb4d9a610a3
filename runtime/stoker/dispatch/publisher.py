"""Handing entries to SQS: in legal batches, side by side, and again when one is rejected."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil

from stoker.backends.base import Backend, Outgoing
from stoker.model.errors import StackError
from stoker.model.names import is_fifo
from stoker.model.quotas import BATCH_ENTRIES, MAX_DELAY, MESSAGE_BYTES
from stoker.model.row import safe_key
from stoker.serialization import wire

DEFAULT_GROUP = "default"
_PAUSES = (0.1, 0.4)

OutgoingMessage = tuple[str, Outgoing]


class Publisher:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def address(
        self, queue: str, body: str, due: float, group: str | None, attributes: Mapping[str, str]
    ) -> OutgoingMessage:
        if is_fifo(queue):
            # A fresh id for each send: SQS drops a repeated one for five minutes, and says nothing.
            delay, group, deduplication = 0, group or DEFAULT_GROUP, self._backend.token()
        else:
            delay, deduplication = (
                min(max(ceil(due - self._backend.clock.now()), 0), MAX_DELAY),
                None,
            )
        entry = Outgoing(
            body=body, delay=delay, group=group, deduplication=deduplication, attributes=attributes
        )
        return queue, entry

    def send(self, outgoing_messages: Sequence[OutgoingMessage]) -> dict[int, StackError]:
        """Returns why each entry that was not sent was not, by its position."""

        def send_batch(batch: list[int]) -> dict[int, StackError]:
            pauses = iter(_PAUSES)
            while True:
                try:
                    entries = [outgoing_messages[position][1] for position in batch]
                    reasons = self._backend.queues.send(outgoing_messages[batch[0]][0], entries)
                except StackError as error:  # The SDK has tried again already.
                    return dict.fromkeys(batch, error)
                rejected = {batch[index]: reason for index, reason in reasons.items()}
                if not rejected or (pause := next(pauses, None)) is None:
                    return {p: StackError(f"SQS rejected it: {r}") for p, r in rejected.items()}
                self._backend.clock.sleep(pause)
                batch = sorted(rejected)

        results = self._backend.parallel(send_batch, list(_batches(outgoing_messages)))
        return {position: error for result in results for position, error in result.items()}


def message_group(group: str | None) -> str | None:
    return None if group is None else safe_key(group)


def _batches(outgoing_messages: Sequence[OutgoingMessage]) -> Iterator[list[int]]:
    by_queue: defaultdict[str, list[int]] = defaultdict(list)
    for position, (queue, _) in enumerate(outgoing_messages):
        by_queue[queue].append(position)
    for positions in by_queue.values():
        batch: list[int] = []
        weight = 0
        for position in positions:
            entry = outgoing_messages[position][1]
            size = wire.size(entry.body) + sum(len(v) + 32 for v in entry.attributes.values())
            if batch and (len(batch) == BATCH_ENTRIES or weight + size > MESSAGE_BYTES):
                yield batch
                batch, weight = [], 0
            batch.append(position)
            weight += size
        yield batch
