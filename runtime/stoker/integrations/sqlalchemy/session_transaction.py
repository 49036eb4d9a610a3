"""One transaction of a SQLAlchemy session, and what its end means for the dispatches in it.

A session begins a transaction by itself, even to read, and code that only reads never commits.
So what is done in such a transaction decides whether it holds a dispatch, and whether it drops one.
"""

import concurrent.futures.thread  # noqa: F401  A send needs it, and at exit it is too late.
import sys
import threading
import weakref

from sqlalchemy import Connection
from sqlalchemy.orm import Session, SessionTransaction, SessionTransactionOrigin

from stoker.api.transactions import HeldDispatch, Send, Transaction, send_each
from stoker.integrations.sqlalchemy.connections import autocommits
from stoker.integrations.statements import is_read, is_write


class SessionTransactionState(Transaction):
    """The dispatches that wait for a session's transaction, and whether it has written."""

    def __init__(self, session: Session, root: SessionTransaction) -> None:
        super().__init__(key=weakref.ref(root))
        self.is_explicit = root.origin is not SessionTransactionOrigin.AUTOBEGIN
        self.is_used = self.is_explicit
        """False while it has only reloaded attributes, such as `order.id` after a commit."""
        self.has_changes = False
        self.writers: weakref.WeakSet[Connection] = weakref.WeakSet()
        """The connections that have written, and have not begun to commit."""
        self._session = weakref.ref(session)
        # Closing forgets unflushed deletions with no event, but leaves this mapping as it was.
        self._deletions = session._deleted
        self._finalizer: weakref.finalize[[], Session] | None = None

    @property
    def holds_dispatches(self) -> bool:
        """Whether a dispatch made now has to wait for this transaction."""
        self.is_used = self.is_used or self._is_dirty()
        return self.is_used

    @property
    def only_read(self) -> bool:
        """Whether the transaction began implicitly and has changed nothing."""
        return not (self.is_explicit or self.in_savepoint or self.has_changes or self._is_dirty())

    def hold(self, held: HeldDispatch) -> None:
        """Keep a dispatch until the transaction ends, or the session is garbage collected."""
        super().hold(held)
        if self._finalizer is None and (session := self._session()):
            self._finalizer = weakref.finalize(session, self._abandoned)

    def note_statement(self, connection: Connection, statement: str) -> None:
        """Record whether a statement may have written to the database."""
        if connection not in self.writers and is_write(statement) and not autocommits(connection):
            self.writers.add(connection)
        if not self.has_changes and not is_read(statement):
            self.is_used = True
            self.has_changes = not autocommits(connection)

    def rolled_back(self) -> None:
        """Drop the innermost level's dispatches, with a warning if that is probably unintended."""
        surprise = "a session that had only read was rolled back. Close or commit it instead."
        self.roll_back(surprise if self.only_read and sys.exception() is None else None)

    def closed(self) -> list[Send]:
        """End the innermost level without a commit. Its dispatches are sent if it only read."""
        if self.only_read:
            return self.commit(stored=False)
        self.roll_back(None if sys.exception() else "a session was closed without a commit.")
        return []

    def stop_waiting(self) -> list[Send]:
        """Send or drop the waiting dispatches as if the session had closed, but stay open."""
        depth = len(self._levels)
        sends = self._give_up()
        for _ in range(depth):
            self.begin_level()
        return sends

    def at_checkpoint(self) -> bool:
        """If it has only read, send its dispatches: a replay would skip the code that made them."""
        if not self.only_read:
            return False
        send_each(self.stop_waiting())
        return True

    def forget_session(self) -> None:
        """Stop watching for the session to be garbage collected."""
        if self._finalizer:
            self._finalizer.detach()

    def _is_dirty(self) -> bool:
        session = self._session()
        return bool(self._deletions or (session and (session.new or session.dirty)))

    def _give_up(self) -> list[Send]:
        if self.is_open and self.only_read:
            return self.commit(stored=False)
        while self.is_open:
            self.roll_back("a session was neither committed nor closed.")
        return []

    def _abandoned(self) -> None:
        def finish() -> None:
            send_each(self._give_up())

        if self._session():  # The process is exiting.
            finish()
        else:  # The collector can interrupt code that holds a lock which a send needs.
            threading.Thread(target=finish, name="stoker-abandoned", daemon=False).start()
