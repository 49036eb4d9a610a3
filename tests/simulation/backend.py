"""The back end as one process sees it. Each call waits its turn, and may meet a fault."""

from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from stoker.backends.aws.consumer import SqsConsumer
from stoker.backends.aws.sharding import ShardedStore
from stoker.backends.base import Backend
from stoker.model.errors import StaleReceipt
from tests.simulation.model import POISON

WRITES = {"put", "delete", "mark", "send", "hide", "copy"}


class Remote:
    """A service whose every method is a request of the process."""

    def __init__(self, process, name, service):
        self._process, self._name, self._service = process, name, service

    def __getattr__(self, method):
        if method == "as_transaction_item":
            return self._service.as_transaction_item
        return vars(self).setdefault(method, partial(self._request, method))

    def _request(self, method, *args, **options):
        what = method
        if self._process.world.trace is not None:
            what = f"{self._name}.{method} {' '.join(map(_brief, args))}"
        action = partial(getattr(self._service, method), *args, **options)
        return self._process.call(self._name, what, action, writes=method in WRITES)


class RemoteBlobs(Remote):
    """The bucket, in which some payloads kill whoever downloads them."""

    def get(self, key, **options):
        """Download an object, and die if it is a deadly payload."""
        data, process = self._request("get", key, **options), self._process
        if data and POISON in (payload := data.decode()):
            process.run.oracle.poisoned(process, key, payload)
            process.die("runs out of memory")
        return data


class RemoteQueues(Remote):
    """The queues, which can reject entries and receipt handles."""

    def send(self, queue, entries):
        """Send a batch, of which one entry may be rejected."""
        process, send = self._process, partial(self._request, "send")
        is_known = queue in process.version.registry.queues
        process.world.require(is_known, "a job was sent to a queue that is gone", queue)
        if seconds := process.run.faults.send_time * len(entries):
            process.sleep(seconds)
        if not process.run.faults.strikes("rejected entry", 0.1):
            rejected = send(queue, entries)
            if entries[0].attributes and process.run.faults.strikes("stall after a wake-up", 0.4):
                process.stall(process.world.pick(3, 25))
            return rejected
        rejected = process.world.random.randrange(len(entries))
        process.note(f"FAULT SQS rejects entry {rejected}")
        if rest := [*entries[:rejected], *entries[rejected + 1 :]]:
            send(queue, rest)
        return {rejected: "InternalError"}

    def hide(self, delivery, seconds):
        """Hide a message, unless its receipt handle is refused."""
        if self._process.run.faults.strikes("stale receipt", 0.2):
            self._process.note("FAULT stale receipt")
            raise StaleReceipt("stale receipt")
        self._request("hide", delivery, seconds)


class Consumer(SqsConsumer):
    """A consumer that fetches only what the platform has put in its process's inbox."""

    def __init__(self, process, *args):
        super().__init__(*args)
        self._process = process

    def exchange(self, finished, claim, queues, most=1):
        """Acknowledge and claim as AWS does, and hand over the whole inbox."""
        result = super().exchange(finished, claim, ())
        fetched, self._process.inbox = self._process.inbox, []
        return replace(result, fetched=fetched)


class Logs:
    """Telemetry that reports to the oracle."""

    def __init__(self, process):
        self._process = process

    def record(self, event):
        """Pass on an event, unless the process is dead."""
        if not self._process.dead:
            self._process.run.oracle.on_event(self._process, event)

    @contextmanager
    def scope(self, keys):
        """Add log keys for the length of a block."""
        outer = self._process.log_keys
        self._process.log_keys = outer | keys
        try:
            yield
        finally:
            self._process.log_keys = outer


def backend_of(process):
    """Make a process's back end. It shuffles the requests of a parallel step."""
    run, random = process.run, process.world.random

    def in_any_order(action, items):
        if len(items) < 2:
            return [action(item) for item in items]
        order = sorted(range(len(items)), key=lambda _: random.random())
        results = {position: action(items[position]) for position in order}
        return [results[position] for position in range(len(items))]

    return Backend(
        limits=run.limits,
        queues=RemoteQueues(process, "queues", run.queues),
        store=ShardedStore(Remote(process, "table", run.table), in_any_order),
        blobs=RemoteBlobs(process, "bucket", run.bucket),
        clock=process,
        telemetry=Logs(process),
        metrics=None,
        consumer=partial(run.setup.consumer, process),
        random=random,
        parallel=in_any_order,
    )


def _brief(value):
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, bytes):
        return f"{len(value)} bytes"
    if hasattr(value, "deduplication"):
        return f"{value.body[:60]} delay={value.delay}"
    return str(getattr(value, "key", None) or getattr(value, "message_id", value))
