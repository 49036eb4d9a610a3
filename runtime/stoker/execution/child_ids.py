"""The ids of the work that a running job dispatches, if that job can be replayed."""

from collections.abc import Callable
from contextvars import ContextVar

from stoker.model.plans import Plan

namer: ContextVar[Callable[[Plan], str] | None] = ContextVar("stoker.child_ids", default=None)


def child_id(plan: Plan) -> str | None:
    """An id that this dispatch gets again in a replay. None outside a resumable job.

    Call it once for each dispatch, since it counts how often the same plan has been sent.
    """
    name = namer.get()
    return name(plan) if name else None
