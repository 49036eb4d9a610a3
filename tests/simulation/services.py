"""The table and the queues in memory, with the faults that AWS can have."""

from collections import deque
from copy import copy

import msgspec

from stoker.backends.aws.limits import RETENTION
from stoker.backends.aws.queue_names import DEAD_QUEUES
from stoker.backends.memory.queues import MemoryQueues
from stoker.model.names import is_fifo
from stoker.model.times import DAY
from tests.simulation.app import QUEUES
from tests.support.table import MemoryTable


class Table(MemoryTable):
    """Its index lags, and the oracle sees each write as it lands."""

    def __init__(self, run):
        super().__init__()
        self._run = run
        self._listed = MemoryTable()
        self._unlisted = deque()

    def put(self, record, replacing):
        """Write an item, and show it to the oracle."""
        if not super().put(record, replacing):
            self._run.world.note("", "  refused")
            return False
        self._unlisted.append((self._run.world.time, record.key, record))
        self._run.oracle.stored(record)
        return True

    def delete(self, key, version):
        """Delete an item. The index learns of it later."""
        if gone := super().delete(key, version):
            self._unlisted.append((self._run.world.time, key, None))
        return gone

    def places(self, shelf, **bounds):
        """Query one shard of the lagging index."""
        self._update_index()
        places = self._listed.places(shelf, **bounds)
        if self._unlisted and places != super().places(shelf, **bounds):
            self._run.world.saw("lagging index")
        return places

    def shelves(self, **bounds):
        """Scan the lagging index for its shards."""
        self._update_index()
        return self._listed.shelves(**bounds)

    def _update_index(self):
        known_until = self._run.world.time - self._run.faults.lag
        while self._unlisted and self._unlisted[0][0] <= known_until:
            _, key, record = self._unlisted.popleft()
            if old := self._listed.get(key):
                self._listed.delete(key, old.version)
            if record:
                self._listed.put(record, None)

    def expire(self, share):
        """Delete a share of the expired rows, since DynamoDB deletes them at its own pace."""
        world = self._run.world
        for record in list(self.records.values()):
            if record.expires and record.expires < world.time and world.chance(share):
                self.delete(record.key, record.version)


class Queues(MemoryQueues):
    """Queues that delay, duplicate and dead-letter messages."""

    def __init__(self, run):
        super().__init__(run.world, QUEUES)
        self._run, self._world, self._faults = run, run.world, run.faults
        self._generations = {}
        self._deleted = []
        self.may_expire = set()
        """The ids of messages whose expiry would be the engine's own doing, or harmless."""

    def add(self, queue, entry):
        """Enqueue a message, which may be delivered late."""
        message_id = super().add(queue, entry)
        if message := self.queues[queue].messages.get(message_id):
            self._generations[message_id] = self._run.oracle.accepted(job_id_of(message))
            if self._faults.strikes("late delivery", 0.2):
                self.show_in(queue, message, entry.delay + self._world.pick(1, 20, 200))
            elif self._faults.strikes("old message", 0.15):
                self.show_in(queue, message, RETENTION - self._world.pick(3, 8, 25, 600, DAY))
        self._run.platform.poll_soon()
        return message_id

    def receive(self, queue, **options):
        """Receive messages. One that no worker could have saved is not allowed to expire."""
        oldest = self._world.time + options["wait"] - RETENTION + 1
        for message in self.queues[queue].messages.values():
            if message.sent < oldest and message.id not in self.may_expire:
                message.sent = oldest
        deliveries = super().receive(queue, **options)
        self.may_expire -= {delivery.message_id for delivery in deliveries}
        return deliveries

    def hide(self, delivery, seconds):
        """Hide a message, and plan a poll for its return."""
        super().hide(delivery, seconds)
        self._run.platform.poll_soon()

    def delete(self, delivery):
        """Delete a message, which may still be delivered again."""
        queue, world = delivery.queue, self._world
        if (message := self._held(delivery)) is None:
            return
        self.queues[queue].remove(message)
        if not is_fifo(queue):
            self._deleted.append((queue, message))
        odds = 0.9 if queue in DEAD_QUEUES else 0.3  # Dead letters are few.
        if not is_fifo(queue) and self._faults.strikes("duplicate after deletion", odds):
            duplicate = copy(message)
            world.after(
                world.pick(0, 5, 30, 100, 13 * DAY), lambda: self._deliver_again(queue, duplicate)
            )
        self._run.platform.poll_soon()

    def dead_letter(self, queue, message):
        """Move a message to its dead-letter queue."""
        self._world.note("SQS", f"FAULT {message.id} is a dead letter")
        self._run.oracle.dead_lettered(job_id_of(message), self._generations[message.id])
        if message.id in self.queues["dead"].messages:
            self.queues[queue].remove(message)
        else:
            super().dead_letter(queue, message)

    def show_in(self, queue, message, seconds):
        """Make a message visible after this long, if it is still in its queue."""
        if self.queues[queue].messages.get(message.id) is message:
            self.queues[queue].show_at(message, self._world.time + seconds)
            self._run.platform.poll_soon()

    def redeliver(self, delivery):
        """Deliver a message again while a worker still has it."""
        if message := self.queues[delivery.queue].messages.get(delivery.message_id):
            self.show_in(delivery.queue, message, 0)

    def repeat_deleted(self):
        """Deliver a few of the latest deleted messages again."""
        for queue, message in self._deleted[-4:]:
            is_gone = message.id not in self.queues[queue].messages
            if is_gone and self._faults.strikes("duplicate after deletion", 0.9):
                self._deliver_again(queue, copy(message))

    def _deliver_again(self, queue, message):
        self._world.note("SQS", f"FAULT {message.id} is back after its deletion")
        message.visible = self._world.time
        self.may_expire.add(message.id)
        self.queues[queue].add(message)
        self._run.platform.poll_soon()
        if self._world.chance(0.5):  # SQS does not promise to deliver it once more.
            self._world.after(self._world.pick(0.1, 5), lambda: self._vanish(queue, message))

    def _vanish(self, queue, message):
        if self.queues[queue].messages.get(message.id) is message:
            self.queues[queue].remove(message)

    def _held(self, delivery):
        """An old receipt handle may work, or may not."""
        if message := super()._held(delivery):
            return message
        message = self.queues[delivery.queue].messages.get(delivery.message_id)
        if message and self._world.chance(0.5):
            self._world.saw("old receipt honoured")
            return message
        return None


def job_id_of(message):
    """The id of the job that a message carries or wakes."""
    body = message.entry.body
    fields = msgspec.json.decode(body) if body.startswith("{") else {}
    return fields.get("wakes") or fields.get("id") or message.id
