"""Learning each job's arguments, which events never hold, by watching the harness's back end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from stoker.backends.base import Delivery, Outgoing, Record
from stoker.backends.memory import MemoryStack
from stoker.dispatch.parking import WAKE_UP
from stoker.engine import Engine
from stoker.execution.job import IncomingJob
from stoker.model.job import JobRow
from stoker.registry import read
from stoker.serialization.message import Message
from stoker.storage.payloads import owner_and_token


class MessageLog:
    """The first message that was sent, stored or delivered for each job."""

    def __init__(self, engine: Engine, stack: MemoryStack) -> None:
        self._engine = engine
        self._by_key: dict[str, Message] = {}
        self._undecoded: list[Delivery | tuple[str | None, str]] = []
        """Deliveries, and bodies with the key of their row. Decoding waits for an assertion."""
        _watch(stack.queues, "send", self._sent)
        _watch(stack.store, "put", self._stored)
        _watch(stack.blobs, "put", self._uploaded)
        _watch(engine.executor, "execute", self._delivered)  # A test may call a handler itself.

    def get(self, job_id: str) -> Message:
        """A job's message, or an empty one if none was seen."""
        undecoded, self._undecoded = self._undecoded, []
        for seen in undecoded:
            if not isinstance(seen, Delivery):
                message = read(self._engine.registry, seen[1]).message
                self._keep(seen[0] or JobRow.key(message.id or ""), message)
                continue
            job = self._engine.executor.decode(seen)
            if isinstance(job, IncomingJob) and not job.is_unopened:
                self._keep(JobRow.key(job.id), job.message)
        return self._by_key.get(JobRow.key(job_id), Message(""))

    def _keep(self, key: str, message: Message) -> None:
        if not message.workflow.payload:  # Otherwise it only points to the real message.
            self._by_key.setdefault(key, message)

    def _sent(self, queue: str, entries: Sequence[Outgoing]) -> None:
        self._undecoded += [(None, entry.body) for entry in entries]

    def _stored(self, record: Record, *_: object, **__: object) -> None:
        if record.key.startswith(f"{JobRow.kind}:"):
            with suppress(msgspec.DecodeError):
                row = msgspec.json.decode(record.data, type=JobRow)
                if row.body and not (row.body.blob or row.foreign):
                    self._undecoded.append((record.key, row.body.text))

    def _uploaded(self, key: str, data: bytes) -> None:
        self._undecoded.append((owner_and_token(key)[0], data.decode(errors="replace")))

    def _delivered(self, delivery: Delivery, *_: object, **__: object) -> None:
        if WAKE_UP not in delivery.attributes:  # A wake-up's message was seen when it was stored.
            self._undecoded.append(delivery)


def _watch(target: object, method: str, observer: Callable[..., None]) -> None:
    """Show an observer the arguments of each call of a method."""
    original = getattr(target, method)

    def watched(*args: Any, **kwargs: Any) -> Any:
        observer(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(target, method, watched)
