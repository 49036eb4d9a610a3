"""The ids of the work that a running job dispatches, if that job can be replayed."""

from contextvars import ContextVar
from typing import Protocol

from stoker.model.plans import Plan


class Parent(Protocol):
    """A job whose body can run again from the top."""

    def name(self, plan: Plan) -> str:
        """The id of its next dispatch of this plan."""

    def sent_long_ago(self, child: str) -> bool:
        """Whether an earlier run sent this child, whose own record may since have expired."""


parent: ContextVar[Parent | None] = ContextVar("stoker.parent", default=None)


def child_id(plan: Plan) -> str | None:
    """An id that this dispatch gets again in a replay. None outside a resumable job.

    Call it once for each dispatch, since it counts how often the same plan has been sent.
    """
    job = parent.get()
    return job.name(plan) if job else None


def is_stale_replay(child: str) -> bool:
    """Whether to leave a dispatch out, because it would no longer be recognized as a duplicate."""
    job = parent.get()
    return job is not None and job.sent_long_ago(child)
