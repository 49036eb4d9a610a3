"""What calls, chains and batches have in common, and the error for those that were not sent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from stoker.dispatch.dispatcher import Dispatch
from stoker.execution.child_ids import is_stale_replay
from stoker.execution.tracing import Sending
from stoker.model.errors import StackError
from stoker.model.plans import Plan


class Dispatchable(ABC):
    """Something that can be dispatched: a `Call`, a `Chain` or a `Batch`."""

    _defer: Callable[[Callable[[], str], Sequence[Dispatch]], bool]
    """Hands a send to the open transactions. Returns False if there is none."""

    def dispatch(self) -> str:
        """Enqueue it, and return its id. Inside a transaction, it is sent after the commit.

        Raises:
            DispatchError: It could not be sent, or was sent only in part.
        """
        with self._sending() as sent:
            if is_stale_replay((outgoing := self.outgoing()).id):
                return sent.one(outgoing.id)
            send = partial(self._send, outgoing)
            return sent.one(outgoing.id if self._defer(send, [outgoing]) else send())

    async def dispatch_async(self) -> str:
        """Do the same as `dispatch`, without blocking the event loop."""
        import asyncio

        with self._sending() as sent:
            if is_stale_replay((outgoing := self.outgoing()).id):
                return sent.one(outgoing.id)
            send = partial(self._send, outgoing)
            is_held = self._defer(send, [outgoing])
            return sent.one(outgoing.id if is_held else await asyncio.to_thread(send))

    @abstractmethod
    def plan(self) -> Plan:
        """Describe it as a part of a workflow or a schedule. For Stoker's own use."""

    @abstractmethod
    def outgoing(self) -> Dispatch:
        """Fix the id, the context and the depth, so that resending is safe. For Stoker's use."""

    @abstractmethod
    def _sending(self) -> Sending:
        """What a tracing library records of its dispatch."""

    @abstractmethod
    def _send(self, outgoing: Any) -> str:
        """Send what `outgoing` gave, ignoring open transactions, and return its id."""


class DispatchError(StackError):
    """Some calls, chains or batches were not sent, or were sent only in part.

    Attributes:
        unsent: What was not sent. Each keeps its id, so dispatching it again is safe.
    """

    def __init__(self, message: str, unsent: Sequence[Dispatchable] = ()) -> None:
        super().__init__(message)
        self.unsent = list(unsent)
