"""A database in place of AWS: its limits, its queues, and an exchange that is one transaction."""

from itertools import count

from msgspec.structs import replace

from stoker.backends.aws.sharding import ShardedStore
from stoker.backends.database.driver import Result
from stoker.backends.database.queues import DatabaseConsumer, DatabaseQueues
from stoker.backends.location import Location
from stoker.backends.memory.queues import MemoryQueues
from stoker.backends.system import in_turn
from tests.simulation.patches import LIMITS
from tests.simulation.services import Queues

SCALED = {"row_bytes": LIMITS.row_bytes, "message_bytes": LIMITS.message_bytes}
URLS = {"PostgreSQL": "postgresql://127.0.0.1:9/jobs", "Redis": "redis://127.0.0.1:9"}
# Connecting makes no request.
LIMITS_BY_NAME = {
    name: replace(Location.choose(url).connect().limits, **SCALED) for name, url in URLS.items()
}


class Tables(Queues):
    """Queues that never expire, repeat or give up on a message."""

    def __init__(self, run):
        super().__init__(run)
        self._limits, self._dead = run.limits, []
        self._receipts, self._fetches = {}, count()

    def receive(self, queue, **options):
        """Receive messages, under a receipt that is never used again."""
        receipt = f"fetch-{next(self._fetches)}"
        deliveries = MemoryQueues.receive(self, queue, **options)
        self._receipts |= {delivery.message_id: receipt for delivery in deliveries}
        return [replace(delivery, receipt=receipt) for delivery in deliveries]

    def delete(self, delivery):
        """Delete a message, whatever its receipt."""
        queue = self.queues[delivery.queue]
        if message := queue.messages.get(delivery.message_id):
            queue.remove(message)
            self._run.platform.poll_soon()

    def release(self, delivery):
        """Undo a receive, unless its receipt is stale."""
        if message := self._held(delivery):
            message.receives -= 1
            del self._receipts[message.id]
            self.queues[delivery.queue].show_at(message, message.sent)
            self._run.platform.poll_soon()

    def _held(self, delivery):
        is_latest = self._receipts.get(delivery.message_id) == delivery.receipt
        return self.queues[delivery.queue].messages.get(delivery.message_id) if is_latest else None


class Driver:
    """The part of a database's driver that a consumer uses. Each method is one request."""

    def __init__(self, process):
        self._process, self._queues = process, process.run.queues
        self._store = ShardedStore(process.run.table, in_turn)

    def exchange(self, finished, claim, fetch, now):
        """Apply all of an exchange, or none of it."""
        world = self._process.world
        what = "exchange"
        if world.trace is not None:
            what += f" {[job.delivery.message_id for job in finished]}"
            what += f" claim={claim and claim.delivery.message_id} fetch={fetch and fetch.most}"
        if claim and claim.write and finished:
            world.saw("recorded and claimed in one transaction")
        if len(finished) > 1:
            world.saw("acknowledged together")
        return self._request(what, lambda: self.transaction(finished, claim, fetch))

    def release(self, deliveries):
        """Hand messages back."""
        what = f"release {[delivery.message_id for delivery in deliveries]}"
        self._request(what, lambda: list(map(self._queues.release, deliveries)))

    def transaction(self, finished, claim, fetch):
        """What the server does for an exchange."""
        queues, recorded = self._queues, [self._put(job.write) for job in finished]
        for job, is_recorded in zip(finished, recorded, strict=True):
            if is_recorded:
                queues.delete(job.delivery)
        is_stale, claimed = bool(claim and not queues._held(claim.delivery)), False
        if claim and not is_stale:
            queues.hide(claim.delivery, claim.seconds)
            claimed = self._put(claim.write)
        return Result(recorded, is_stale, claimed, self._fetch(fetch) if fetch else [])

    def _fetch(self, fetch):
        hide = fetch.hidden_until - self._process.now()
        for queue in fetch.queues:
            if fetched := self._queues.receive(queue, most=fetch.most, wait=0, hide=max(hide, 0)):
                return fetched
        return []

    def _put(self, write):
        return write is None or self._store.put(write.record, write.replacing)

    def _request(self, what, action):
        return self._process.call("table", what, action, writes=True)


class Consumer(DatabaseConsumer):
    """The real consumer, without its metrics. The fleet wakes it, so it never waits."""

    def __init__(self, process, *_):
        driver = Driver(process)
        super().__init__(driver, DatabaseQueues(driver, process), None)

    def wait(self, queues, seconds):
        """Fetch once."""
        return self.exchange((), None, queues).fetched

    def close(self):
        """Do nothing, since there are no metrics to store."""
