"""A web dashboard for a stack's jobs, queues, batches and schedules."""

from stoker.dashboard.server import listen
from stoker.dashboard.web import create

__all__ = ["create", "listen"]
