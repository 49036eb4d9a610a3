"""The requests that a database back end makes to its server. Each one is atomic.

Times are passed in, from a clock that follows the server's, and are never read on the server.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from math import inf
from typing import NamedTuple, Protocol

from msgspec import Struct

from stoker.backends.base import (
    Blobs,
    Delivery,
    Depth,
    Finished,
    Outgoing,
    Query,
    Record,
    Records,
    Renewal,
    Schema,
)
from stoker.model.row import Position
from stoker.model.times import DAY

METRICS_RETENTION = 8 * DAY
PURGE_SIZE = 1_000
"""How many expired records one request deletes."""


class Fetch(Struct, frozen=True):
    """A request for the messages of the first of these queues that has any."""

    queues: Sequence[str]
    most: int
    hidden_until: float
    receipt: str


class Result(Struct, frozen=True):
    """The results of an exchange."""

    recorded: Sequence[bool]
    is_stale: bool
    """The claim's receipt was stale, so nothing was written for it."""
    claimed: bool
    fetched: list[Delivery]
    next_visible: float = inf
    """If a fetch found nothing, when a hidden or delayed message will be visible."""
    has_more: bool = False
    """The fetch stopped before it had looked at every new FIFO message."""


class Sample(NamedTuple):
    """The statistics of one metric of one queue, over one minute."""

    minute: int
    queue: str
    metric: str
    sum: float
    size: int
    max: float


Block = Callable[[float], object]
"""Waits until a queue may have a message, for at most this many seconds."""


class Driver(Records, Protocol):
    """One server's operations. Threads may share a driver."""

    @property
    def pauses(self) -> Sequence[float]:
        """For how long an idle worker blocks after each of its looks at the queues."""

    @property
    def blobs(self) -> Blobs:
        """The server's payloads."""

    @property
    def schema(self) -> Schema:
        """The server's tables or keys."""

    def send(self, queue: str, entries: Sequence[Outgoing], now: float) -> None:
        """Add messages to a queue, and wake its idle workers."""

    def exchange(
        self, finished: Sequence[Finished], claim: Renewal | None, fetch: Fetch | None, now: float
    ) -> Result:
        """As `Consumer.exchange`. A message is deleted even if its receipt is stale."""

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """As `Consumer.release`."""

    def listening(self, queues: Sequence[str]) -> AbstractContextManager[Block]:
        """Watch these queues for new messages, for the length of a `with` block."""

    def depth(self, queue: str, most: int, now: float) -> Depth:
        """As `Queues.depth`."""

    def free_groups(self, queue: str, most: int, now: float) -> int:
        """Count the groups of a FIFO queue whose next message could be received.

        The count may stop at `most`. Of the messages that no fetch has yet put in their groups,
        only `most` are read. Any others count as one group, since a fetch will sort them out.
        """

    def put(self, record: Record, replacing: str | None) -> bool:
        """As `Store.put`."""

    def positions(self, partition: str, query: Query, most: int) -> list[Position]:
        """The first matches of a query in one of its partitions."""

    def first_partition(self, after: str, before: str) -> str | None:
        """The first partition that has records, and whose name is strictly between these."""

    def purge(self, now: float) -> int:
        """Delete some expired records, and say how many. Old metrics go too."""

    def add_samples(self, samples: Sequence[Sample]) -> None:
        """Merge these samples into the stored ones."""

    def samples(self, queues: Sequence[str], start: int, stop: int) -> Iterable[Sample]:
        """The stored samples of these queues, for the minutes from `start` until `stop`."""
