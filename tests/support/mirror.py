"""A harness's stack on a real database, with the memory back end beside it as a model.

Each request goes to both. The engine gets the database's answer, tests can inspect the model, and
any difference between the two is kept in `disagreements`, since the engine would swallow an error.
"""

from collections import UserDict
from contextlib import contextmanager
from itertools import islice

from msgspec.structs import replace

from stoker.backends.limits import ANY_NUMBER
from stoker.backends.memory import MemoryStack
from stoker.backends.memory.queue_model import MemoryQueue
from stoker.model.errors import StackError, StaleReceipt


class MirroredStack(MemoryStack):
    """`connect(clock)` gives the back end of an empty database."""

    def __init__(self, connect, disagreements, queues, now):
        super().__init__(queues, now)
        real = connect(self.clock)
        model = MemoryStack(queues, now, limits=real.limits)
        model.queues._clock = model.blobs._clock = self.clock
        self.queues = Queues(real.queues, model.queues, disagreements, self.clock)
        self.store = Store(real.store, model.store, disagreements)
        self.blobs = Blobs(real.blobs, model.blobs, disagreements)
        self.backend = replace(
            self.backend, limits=real.limits, queues=self.queues, store=self.store, blobs=self.blobs
        )


class Mirror:
    def __init__(self, real, model, disagreements):
        self._real, self._model, self._disagreements = real, model, disagreements

    def _both(self, method, *args, as_compared=lambda answer: answer, **options):
        expected = getattr(self._model, method)(*args, **options)
        with self._no_error(method):
            answer = getattr(self._real, method)(*args, **options)
        self._compare(method, as_compared(answer), as_compared(expected))
        return answer

    def _compare(self, what, answer, expected):
        if answer != expected:
            self._disagreements.append(f"{what}: {answer!r:.500}, but expected {expected!r:.500}")

    @contextmanager
    def _no_error(self, what):
        try:
            yield
        except Exception as error:
            self._disagreements.append(f"{what} raised {error!r:.500}")
            raise


class WrittenThrough(UserDict):
    """A model's dictionary. What a test changes in it is changed in the database too."""

    def __init__(self, data, write, delete):
        self.data, self._write, self._delete = data, write, delete

    def __setitem__(self, key, value):
        self._write(key, value)

    def __delitem__(self, key):
        self._delete(key, self.data[key])


class Store(Mirror):
    def __init__(self, real, model, disagreements):
        super().__init__(real, model, disagreements)
        self.index, self.create_in = model.index, model.create_in
        self.records = WrittenThrough(
            model.records, self._overwrite, lambda key, old: self._write("delete", key, old.version)
        )
        self._writes = 0

    def get(self, key):
        return self._both("get", key, as_compared=_as_read)

    def get_many(self, keys):
        return self._both("get_many", keys, as_compared=lambda found: set(map(_as_read, found)))

    def put(self, record, replacing):
        return self._write("put", record, replacing)

    def delete(self, key, version):
        return self._write("delete", key, version)

    def mark(self, key, mark):
        return self._both("mark", key, mark, as_compared=_as_read)

    def list(self, query, *, page_size):
        """After a write the two may differ, since each has read ahead in its own way."""
        expected, writes = self._model.list(query, page_size=page_size), self._writes
        positions = self._real.list(query, page_size=page_size)
        while True:
            with self._no_error("list"):
                position = next(positions, None)
            if writes == self._writes:
                self._compare(f"list {query}", position, next(expected, None))
            if position is None:
                return
            yield position

    def count(self, query, *, most):
        return self._both("count", query, most=most)

    def partitions(self, prefix, cursor):
        return self._both("partitions", prefix, cursor)

    def purge(self, now):
        purged = sum(iter(lambda: self._real.purge(now), 0))
        self._compare("purge", purged, self._model.purge(now))
        self._writes += purged
        return purged

    def _write(self, method, *args):
        self._writes += 1
        return self._both(method, *args)

    def _overwrite(self, key, record):
        old = self.records.get(key)
        self._write("put", record, old and old.version)


class Blobs(Mirror):
    def __init__(self, real, model, disagreements):
        super().__init__(real, model, disagreements)
        self.objects = WrittenThrough(
            model.objects,
            lambda key, stored: self.put(key, stored[0]),
            lambda key, _: self._both("delete", key),
        )

    def put(self, key, data):
        self._both("put", key, data)

    def get(self, key, *, most):
        return self._both("get", key, most=most)

    def copy(self, source, target):
        return self._both("copy", source, target)

    def delete(self, key):
        self._both("delete", key)

    def listing(self, *, after, most):
        return self._both("listing", after=after, most=most)


class _AnyQueue(dict):
    def __missing__(self, name):
        return self.setdefault(name, MemoryQueue(name))


class Queues(Mirror):
    """The database chooses each message, and the model checks that it was one of the next.

    Deliveries have the model's ids, since a test must know a message's id when it sends it.
    """

    def __init__(self, real, model, disagreements, clock):
        super().__init__(real, model, disagreements)
        self.queues = model.queues = _AnyQueue(model.queues)
        model._queue = self.queues.__getitem__
        self._clock = clock
        self._ids, self._identified, self._deliveries = {}, set(), {}

    def send(self, queue, entries):
        self._send(queue, entries)
        return {}

    def add(self, queue, entry):
        return self._send(queue, [entry])[0]

    def receive(self, queue, *, most, wait, hide):
        model = self.queues[queue]
        if wait:  # A database does not wait, but a worker in a test needs its clock to move.
            gap = first.visible - self._clock.now() if (first := model.first()) else wait
            self._clock.sleep(min(max(gap, 0), wait))
        now = self._clock.now()
        with self._no_error("receive"):
            received = self._real.receive(queue, most=most, wait=0, hide=hide)
        expected = [message.visible for message in islice(model._ready(now), most)]
        messages = [self._identify(delivery, model, now) for delivery in received]
        self._compare(f"receive from {queue}", sorted(m.visible for m in messages), expected)
        deliveries = []
        for message, real in zip(messages, received, strict=True):
            model.mark_received(message, now, hide)
            self._deliveries[message.receipt] = real
            deliveries.append(replace(real, message_id=message.id, receipt=message.receipt))
            self._compare("delivery", deliveries[-1], message.delivery(queue))
        return deliveries

    def hide(self, delivery, seconds):
        is_stale = _is_stale(self._real.hide, self._deliveries[delivery.receipt], seconds)
        self._compare("hide is stale", is_stale, _is_stale(self._model.hide, delivery, seconds))
        if is_stale:
            raise StaleReceipt("This delivery's message has been deleted or delivered again.")

    def delete(self, delivery):
        """A database deletes a message even if the receipt is stale."""
        with self._no_error("delete"):
            self._real.delete(self._deliveries[delivery.receipt])
        if message := self.queues[delivery.queue].messages.get(delivery.message_id):
            self.queues[delivery.queue].remove(message)

    def depth(self, queue, *, most=ANY_NUMBER):
        def capped(depth):
            return [min(count, most) for count in (depth.waiting, depth.in_flight, depth.delayed)]

        return self._both("depth", queue, most=most, as_compared=capped)

    def _send(self, queue, entries):
        with self._no_error("send"):
            self._compare("send", self._real.send(queue, entries), {})
        return [self._model.add(queue, entry) for entry in entries]

    def _identify(self, delivery, model, now):
        """The model's message for a delivery. The first time, it is known by its contents."""
        if delivery.message_id not in self._ids:
            alike = (
                message.id
                for message in model._ready(now)
                if message.id not in self._identified
                and (message.entry.body, message.sent) == (delivery.body, delivery.sent)
                and message.entry.group == delivery.group
                and message.entry.attributes == delivery.attributes
            )
            self._ids[delivery.message_id] = found = next(alike, None)
            self._identified.add(found)
        if message := model.messages.get(self._ids[delivery.message_id]):
            return message
        self._disagreements.append(f"receive gave {delivery!r:.500}, which is not ready")
        raise StackError("The model has no such message.")


def _as_read(record):
    return record and replace(record, listing=None)


def _is_stale(hide, delivery, seconds):
    try:
        hide(delivery, seconds)
    except StaleReceipt:
        return True
    return False
