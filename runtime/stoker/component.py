"""The services that all parts of an engine share."""

from msgspec import Struct

from stoker.backends.base import Backend, BackendClock
from stoker.backends.limits import Limits
from stoker.process.timeouts import Timeouts
from stoker.registry import Registry
from stoker.storage.index import Index
from stoker.storage.pauses import PauseState
from stoker.storage.payloads import Payloads
from stoker.storage.rows import Rows
from stoker.telemetry.bus import EventBus


class Component(Struct):
    """The base class of an engine's parts. A subclass declares only the other parts that it uses.

    `Engine` creates these services once, and passes them first: `Part(*shared, other_part)`.
    """

    registry: Registry
    backend: Backend
    clock: BackendClock
    limits: Limits
    timeouts: Timeouts
    bus: EventBus
    rows: Rows
    payloads: Payloads
    index: Index
    pauses: PauseState
