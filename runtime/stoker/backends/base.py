"""The interface that a back end implements: all that the engine needs from outside its process.

Any method raises `StackError` if the back end cannot answer. tests/backends/ is the contract.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any, Generic, Literal, Protocol, TypeVar

from msgspec import Struct

from stoker.backends.limits import ANY_NUMBER, Limits
from stoker.model.errors import StackError
from stoker.model.row import Listing, Position
from stoker.telemetry.bus import Telemetry

T = TypeVar("T")
R = TypeVar("R")

FETCH_HIDE = 45
"""For how many seconds a fetched message is hidden. `renew` then hides it for its job's lease."""
LONGEST_WAIT = 3
"""How many seconds a consumer may block before it checks whether its worker is stopping."""


class Delivery(Struct, frozen=True, kw_only=True):
    """A message as it was received. One message can be delivered many times."""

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
    """The back end's own name for the queue."""
    dead_letter_of: str | None = None


class Outgoing(Struct, frozen=True, kw_only=True):
    """A message to be sent."""

    body: str
    delay: int = 0
    group: str | None = None
    deduplication: str | None = None
    attributes: Mapping[str, str] = {}


class Depth(Struct, frozen=True):
    """Roughly how many messages a queue holds."""

    waiting: int
    in_flight: int
    delayed: int


class Queues(Protocol):
    """Named queues, which deliver each message at least once."""

    def send(self, queue: str, entries: Sequence[Outgoing]) -> Mapping[int, str]:
        """Send one batch within the limits. Returns an error for each rejection, by position."""

    def receive(self, queue: str, *, most: int, wait: int, hide: int) -> list[Delivery]:
        """Take up to `most` messages and hide them. Waits up to `wait` seconds for the first."""

    def hide(self, delivery: Delivery, seconds: int) -> None:
        """Have the message delivered again after this long. May raise `StaleReceipt`."""

    def delete(self, delivery: Delivery) -> None:
        """Acknowledge a delivery, so that its message is not delivered again."""

    def depth(self, queue: str, *, most: int = ANY_NUMBER) -> Depth:
        """Count a queue's messages. Each count may stop at `most`, if that is cheaper."""


class Record(Struct, frozen=True, kw_only=True):
    """A serialized row."""

    key: str
    version: str
    data: str
    listing: Listing | None = None
    """Where the index lists it. The engine only writes this, so a read may leave it out."""
    expires: int | None = None
    """When it may be purged. The engine ignores an expired record that is still there."""
    marks: frozenset[str] = frozenset()


class Query(Struct, frozen=True):
    """The records of some index partitions that lie strictly between two positions."""

    partitions: Sequence[str]
    after: Position | None = None
    before: Position | None = None
    newest_first: bool = False


class Page(Struct, Generic[T], frozen=True):
    """One part of a long list."""

    items: list[T]
    cursor: str | None
    """Pass it back for the next page. None on the last."""


class Records(Protocol):
    """Versioned records, by key. A read sees every write that came before it."""

    def get(self, key: str) -> Record | None:
        """Read one record."""

    def get_many(self, keys: Sequence[str]) -> Sequence[Record]:
        """Read the records that exist for these distinct keys, in any order."""

    def delete(self, key: str, version: str) -> bool:
        """Delete a record if it has that version. True if it is gone."""

    def mark(self, key: str, mark: str) -> Record | None:
        """Add to an existing record's marks, and return it. Its version does not change."""


class Store(Records, Protocol):
    """Records, and an index that lists them by partition and time. The index may lag."""

    def put(self, record: Record, replacing: str | None) -> bool:
        """Write a record if the stored one has that version, or is absent for None.

        The record's own version is accepted too, so repeating a successful write is harmless.
        """

    def create_in(self, transaction: Any, record: Record) -> None:
        """Create a record as part of the caller's own transaction, if and when that commits.

        The transaction is a list, to which this adds a write for the caller to make.
        """

    def list(self, query: Query, *, page_size: int) -> Iterator[Position]:
        """Every match, in order. It reads `page_size` at a time, as the caller advances."""

    def count(self, query: Query, *, most: int) -> int:
        """Count the matches, up to `most`."""

    def partitions(self, prefix: str, cursor: str | None) -> Page[str]:
        """The partitions with this prefix that have records. Pages may be empty, or overlap."""

    def purge(self, now: float) -> int:
        """Delete some expired records, and say how many. Each tick calls it until it returns 0."""


class Blobs(Protocol):
    """Objects that are too large for a message or a record."""

    def put(self, key: str, data: bytes) -> None:
        """Store an object."""

    def get(self, key: str, *, most: int) -> bytes | None:
        """Read at most this many bytes of an object. None if it does not exist."""

    def copy(self, source: str, target: str) -> bool:
        """Copy an object without downloading it. False if it does not exist."""

    def delete(self, key: str) -> None:
        """Delete an object, if it exists."""

    def listing(self, *, after: str, most: int) -> list[tuple[str, float]]:
        """List keys in order, each with the time at which it was written."""


class Clock(Protocol):
    """A source of time, in seconds since the epoch."""

    def now(self) -> float:
        """The current time. It must be cheap."""

    def sleep(self, seconds: float) -> None:
        """Wait for this long."""


class BackendClock(Clock, Protocol):
    """The back end's time, which dates messages and which all machines must agree on."""

    def synchronize(self) -> None:
        """Correct `now` if this machine's clock is wrong. It rarely asks, and never raises."""

    def bounds(self) -> tuple[float, float]:
        """Ask the back end for the earliest and the latest that its time can now be."""


Statistic = Literal["sum", "count", "max"]

Measure = tuple[str, Statistic]
"""The name of a metric, and a statistic of its values."""

Points = Mapping[tuple[str, Measure, int], float]
"""Statistics by queue, measure and the start of their period. Empty periods are left out."""


class Metrics(Protocol):
    """The metrics that workers have recorded through `Backend.telemetry`."""

    def read(self, queues: Sequence[str], measures: Sequence[Measure], starts: range) -> Points:
        """Each measure of each queue, over the periods that begin at `starts`."""


class Parallel(Protocol):
    """Makes several requests at once, if that is faster on this back end."""

    def __call__(self, action: Callable[[T], R], items: Sequence[T], /) -> list[R]:
        """The results in order. All the work has ended when this returns or raises."""


class Write(Struct, frozen=True):
    """The arguments of one `Store.put`."""

    record: Record
    replacing: str | None


class Finished(Struct, frozen=True):
    """A delivery to acknowledge, unless the write that records its job's outcome is refused."""

    delivery: Delivery
    write: Write | None = None


class Renewal(Struct, frozen=True):
    """A delivery to hide for longer, with any write that takes or extends its job's lease."""

    delivery: Delivery
    seconds: int
    write: Write | None = None


class Exchanged(Struct, frozen=True):
    """The results of an exchange."""

    recorded: Sequence[bool]
    """For each finished delivery, false if its write was refused."""
    claimed: bool
    fetched: Sequence[Delivery]
    unacknowledged: Sequence[StackError] = ()
    """Why messages could not be deleted, if the back end does that separately from recording."""


class Consumer(Protocol):
    """One worker's source of deliveries. Queues are always given in order of priority.

    A database can run a job for each round trip. While job n runs, the message of job n+1 has been
    fetched but not claimed, so it has spent no try. One `exchange` then records and acknowledges
    n, claims n+1 and fetches n+2. The engine makes every record: a back end only applies writes.

    A fetch must give at most one message of each FIFO group, since the worker runs all it fetches.
    """

    fetches_ahead: bool
    """Whether messages are to be fetched before the worker is ready for them."""

    def exchange(
        self,
        finished: Sequence[Finished],
        claim: Renewal | None,
        queues: Sequence[str],
        most: int = 1,
    ) -> Exchanged:
        """Record and acknowledge finished jobs, claim one, and fetch up to `most` from `queues`.

        The claim is applied as by `renew`, and fails if its receipt is stale. Each part succeeds
        or is refused by itself. After an error, repeating the exchange is safe.
        """

    def wait(self, queues: Sequence[str], seconds: float) -> Sequence[Delivery]:
        """Wait for messages, and fetch them. It may return early with none, to be called again.

        Repeated calls must look at every queue about once in `seconds`.
        """

    def renew(self, renewal: Renewal) -> bool:
        """Hide a message, and then write its job's lease. False if that write is refused.

        Raises `StaleReceipt`, and writes nothing, if the message is known to be someone else's.
        """

    def release(self, deliveries: Sequence[Delivery]) -> None:
        """Hand back messages that were fetched and not run. Stale receipts are ignored.

        If the back end can, they regain their places, and the receive is not counted.
        """

    def close(self) -> None:
        """Store whatever is still in memory, as the process is about to end."""


class Schema(Protocol):
    """The tables or keys of a database. AWS has a template instead."""

    def migrate(self) -> tuple[int, int]:
        """Create or upgrade them, and return the versions before and after. Safe to repeat."""

    def script(self) -> str:
        """The SQL that creates them."""

    def queue_names(self) -> list[str]:
        """The queues that have messages. This may read every message."""


Statement = tuple[str, Sequence[object]]
"""SQL with `%s` for each value, and the values."""


class Address(Struct, frozen=True):
    """Where a connection to a database server was made, as it was configured."""

    host: str | None
    port: int | str | None
    database: str | None
    user: str | None
    """A hosted pooler may choose the server by it."""


class CallerSql(Protocol):
    """Statements that enqueue jobs on a caller's own connection, and so in its transaction."""

    vendor: str
    """Either "postgresql" or "sqlite"."""
    probe: Statement
    """A query that any database of the same vendor can answer."""

    def is_same_database(self, rows: Sequence[Sequence[Any]], address: Address | None) -> bool:
        """Whether the caller that got these rows from `probe` can run the statements below."""

    def insert(self, queue: str, entries: Sequence[Outgoing]) -> Statement:
        """Add messages to a queue."""

    def create(self, record: Record) -> Statement:
        """Create a record, unless its key has one."""

    def notifications(self, queue: str) -> list[Statement]:
        """Wake a queue's workers at the commit, for a caller that cannot `notify` after it."""

    def notify(self, queue: str) -> None:
        """Wake a queue's workers now, on the back end's own connection. It never raises."""


class Backend(Struct, frozen=True, kw_only=True):
    """One connection to a back end."""

    limits: Limits
    queues: Queues
    store: Store
    blobs: Blobs
    clock: BackendClock
    telemetry: Telemetry
    metrics: Metrics
    random: Random
    parallel: Parallel
    consumer: Callable[["Backend", Callable[[], object], bool], Consumer]
    """Makes a resident worker's consumer, from this back end, `give_up` and `thorough`.

    `give_up()` is true once the worker wants nothing more. With `thorough`, an exchange that
    fetches nothing must mean that the queues are empty.
    """
    identity: str = ""
    """As `Location.identity`. Empty for a back end that does not outlive its process."""
    schema: Schema | None = None
    caller_sql: CallerSql | None = None
    free_groups: Callable[[str], int] | None = None
    """Counts the groups of a FIFO queue whose next message could be received now, if it can."""
    prepare: Callable[[bool], None] = lambda fully: None
    """Loads what the store needs for `get` and `put`, or `fully`, and makes no request."""

    def token(self) -> str:
        """A random identifier of 32 hexadecimal digits."""
        return f"{self.random.getrandbits(128):032x}"
