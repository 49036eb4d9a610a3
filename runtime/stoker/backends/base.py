"""All that the engine asks of the world. Adapters raise `StackError` when they cannot answer."""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from stoker.telemetry.bus import Telemetry

T = TypeVar("T")
R = TypeVar("R")


class Delivery(Struct, frozen=True, kw_only=True):
    """One arrival of a message."""

    queue: str
    message_id: str
    body: str
    sent: float
    receives: int = 1
    group: str | None = None
    attributes: Mapping[str, str] = {}
    receipt: str | None = None
    """None if no queue made this delivery, as for a task run inline."""
    address: str = ""
    """The adapter's own name for the queue."""
    dead_letter_of: str | None = None


class Outgoing(Struct, frozen=True, kw_only=True):
    body: str
    delay: int = 0
    group: str | None = None
    deduplication: str | None = None
    attributes: Mapping[str, str] = {}


class Depth(Struct, frozen=True):
    waiting: int
    in_flight: int
    delayed: int


class Queues(Protocol):
    def send(self, queue: str, entries: Sequence[Outgoing]) -> Mapping[int, str]:
        """Send one legal batch. Returns why each rejected entry was, by its position."""

    def receive(self, queue: str, *, most: int, wait: int, hide: int) -> list[Delivery]: ...

    def hide(self, delivery: Delivery, seconds: int) -> None:
        """Make the message come again after this long."""

    def delete(self, delivery: Delivery) -> None: ...

    def depth(self, queue: str) -> Depth: ...

    def time(self) -> tuple[float, float]:
        """The earliest and the latest that it can now be, by the clock that dates messages."""


class Record(Struct, frozen=True, kw_only=True):
    key: str
    version: str
    data: str
    shelf: str | None = None
    place: str | None = None
    expires: int | None = None
    marks: frozenset[str] = frozenset()


class Store(Protocol):
    """Reads by key are consistent. Listings may lag."""

    def get(self, key: str) -> Record | None: ...

    def get_many(self, keys: Sequence[str]) -> list[Record]:
        """Those that exist of up to 100 keys, in any order."""

    def put(self, record: Record, replacing: str | None) -> bool:
        """Write if the row has that version, or is absent for None.

        The record's own version is accepted too, so repeating a write that landed is harmless.
        """

    def delete(self, key: str, version: str) -> bool:
        """Delete if the row has that version. True if it is gone."""

    def mark(self, key: str, mark: str) -> Record | None:
        """Add to an existing row's marks, leaving its version. Returns the row as it then is."""

    def places(
        self, shelf: str, *, after: str, before: str, newest_first: bool, most: int
    ) -> list[str]:
        """The places on a shelf that sort strictly between two bounds."""

    def shelves(self, *, after: str | None, most: int) -> list[str]:
        """Some shelves that have rows, following `after` in the store's own order.

        It reads at most `most` entries of the index. Only an empty list marks the end.
        """

    def as_transaction_item(self, record: Record) -> dict[str, Any]:
        """The creation of a row, as one item of the caller's own transaction."""


class Blobs(Protocol):
    def put(self, key: str, data: bytes) -> None: ...

    def get(self, key: str, *, most: int) -> bytes | None:
        """At most this many bytes of an object, or None if there is none."""

    def copy(self, source: str, target: str) -> bool:
        """Copy an object without downloading it. False if there is none to copy."""

    def delete(self, key: str) -> None: ...

    def listing(self, *, after: str, most: int) -> list[tuple[str, float]]:
        """Keys in order, each with the moment at which it was written."""


class Clock(Protocol):
    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...


class Parallel(Protocol):
    def __call__(self, action: Callable[[T], R], items: Sequence[T], /) -> list[R]:
        """The results in order. All the work has ended when this returns or raises."""


class Backend(Struct, frozen=True, kw_only=True):
    queues: Queues
    store: Store
    blobs: Blobs
    clock: Clock
    telemetry: Telemetry
    random: Random
    parallel: Parallel
    hard_kill: bool
    """Whether to end the process when a job ignores its timeout."""
    synchronize_clock: Callable[[], None] = lambda: None
    """Set `clock` by the back end's. Call it before this machine's time decides anything."""

    def token(self) -> str:
        return f"{self.random.getrandbits(128):032x}"
