"""What calls, chains and batches have in common, and the error for those that were not sent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from stoker.model.errors import StackError
from stoker.model.plans import Plan


class Dispatchable(ABC):
    """A call, a chain or a batch."""

    def dispatch(self) -> str:
        """Send it, or hold it for the transaction that is open. Returns its id."""
        name, send = self._prepare()
        return name if self._defer(send) else send()

    async def dispatch_async(self) -> str:
        """`dispatch`, without blocking the event loop."""
        import asyncio

        name, send = self._prepare()
        return name if self._defer(send) else await asyncio.to_thread(send)

    @abstractmethod
    def plan(self) -> Plan:
        """This, as a part of a workflow or a schedule."""

    @abstractmethod
    def _prepare(self) -> tuple[str, Callable[[], str]]:
        """Fix the id, the context and the depth now, for a send that may come later."""

    @abstractmethod
    def _defer(self, send: Callable[[], str]) -> bool:
        """Hand a send to the transactions that are open. False if none is."""


class DispatchError(StackError):
    """Some calls, chains or batches were not sent, or only in part. `unsent` lists them.

    Each keeps its id, so dispatching it again cannot double it.
    """

    def __init__(self, message: str, unsent: Sequence[Dispatchable] = ()) -> None:
        super().__init__(message)
        self.unsent = list(unsent)
