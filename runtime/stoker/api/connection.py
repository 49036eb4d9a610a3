"""An app's connection to its back end, and the transactions that hold back its dispatches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from stoker.api.dispatchable import DispatchError
from stoker.api.transactions import HeldDispatch, Send, Transaction, TransactionStack
from stoker.backends.base import Backend
from stoker.backends.location import Location, configured_url
from stoker.engine import Engine, EngineOptions
from stoker.model.errors import ConfigError
from stoker.model.times import MINUTE, Duration, seconds
from stoker.registry import Registry

if TYPE_CHECKING:
    from stoker.outbox.database import Committing
    from stoker.outbox.entries import Entry
    from stoker.outbox.outbox import Outbox

SHORTEST_RETENTION = 30 * MINUTE
"""Twice the longest time for which a duplicate's message can be delayed."""

Deferrer = Callable[[], Iterable[Transaction]]
"""Gives the transactions of one database library that the running code is in."""


class Connection:
    """Gives an app's registry and engine to Stoker's own packages."""

    def __init__(self, registry: Registry, url: str | None, retention: Duration | None) -> None:
        if not isinstance(url, str | None):
            raise ConfigError(f"backend must be a URL as text, not {type(url).__name__}.")
        self.registry = registry
        self.url = url
        self.retention = None if retention is None else seconds(retention, "retention")
        if self.retention is not None and self.retention < SHORTEST_RETENTION:
            raise ConfigError("retention must be at least 30 minutes.")
        self.deferrers: list[Deferrer] = []
        self.blocks = TransactionStack[Transaction]()
        """The open `after_commit` blocks."""
        self._engine: Engine | None = None

    @cached_property
    def outbox(self) -> "Outbox":
        """The app's outbox, which only an integration and the scheduler need."""
        from stoker.outbox.outbox import Outbox

        return Outbox()

    @property
    def location(self) -> Location:
        """The back end that the environment or the app names."""
        return Location.choose(configured_url(self.url), retention=self.retention)

    @property
    def engine(self) -> Engine:
        """The engine, which connects to the default back end on first use."""
        if self._engine is None:
            engine = self._make_engine(self.location.connect())
            self._engine = self._engine or engine
        return self._engine

    @contextmanager
    def connected(self, backend: Backend, options: EngineOptions | None = None) -> Iterator[Engine]:
        """Connect the app to this back end for the length of a `with` block."""
        previous, self._engine = self._engine, self._make_engine(backend, options)
        try:
            yield self._engine
        finally:
            self._engine = previous

    def transactions(self) -> list[Transaction]:
        """The open transactions that a dispatch made here would wait for."""
        return [*self.blocks.open(), *(one for deferrer in self.deferrers for one in deferrer())]

    def defer(self, send: Send, entries: "Sequence[Entry]") -> bool:
        """Hand a send to the open transactions. Returns False if there is none.

        `entries` are what it would send, for an outbox to store instead.
        """
        held = HeldDispatch(self, entries, send)
        for transaction in self.transactions():
            transaction.hold(held)
        return not held.let_go()

    def save(self, transaction: Transaction, describe: "Callable[[], Committing | None]") -> bool:
        """Write the dispatches that a transaction's commit decides, just before that commit.

        Returns False if they stay in memory. If this raises, the transaction must roll back.
        """
        held = transaction.deciding(self)
        committing = describe() if held and self.engine.dispatcher.target else None
        if committing is None or not committing.has_written():
            return False
        entries = [entry for one in held for entry in one.unsaved]
        after_commit = self.outbox.save(self.engine, committing, entries)

        def send() -> None:
            if refusals := after_commit():
                raise DispatchError(f"{refusals[0]} The outbox has kept it.") from refusals[0]

        for one in held:
            one.saved(send if one is held[0] else lambda: None)
        return True

    def _make_engine(self, backend: Backend, options: EngineOptions | None = None) -> Engine:
        tasks = {"outboxes": lambda: self.outbox.sweep(engine)}
        engine: Engine = Engine(self.registry, backend, options, tasks)
        return engine
