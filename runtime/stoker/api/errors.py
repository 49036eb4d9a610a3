from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.model.errors import StackError

if TYPE_CHECKING:
    from stoker.api.call import Dispatchable


class DispatchError(StackError):
    """Some calls, chains or batches were not sent, or only in part. `unsent` lists them.

    Each keeps its id, so dispatching it again cannot double it.
    """

    def __init__(self, message: str, unsent: Sequence["Dispatchable"] = ()) -> None:
        super().__init__(message)
        self.unsent = list(unsent)
