"""Ready-made schedules that monitor queues and delete old failed jobs."""

from collections.abc import Iterable

from stoker.admin.jobs import Filter
from stoker.api.app import App, connection_of
from stoker.model.errors import ConfigError
from stoker.model.names import is_fifo
from stoker.model.times import Duration, count, seconds

__all__ = ["monitor_queues", "prune_failed"]

_PRUNE_SECONDS = 30
"""How long one job prunes before it dispatches another for the rest."""


def monitor_queues(
    app: App,
    max_waiting: int,
    *,
    queues: Iterable[str] = (),
    cron: str = "*/5 * * * *",
    name: str = "stoker.monitor",
) -> None:
    """Add a schedule that emits `QueueBusy` for each queue with too many jobs waiting.

    Args:
        app: The app to add the schedule to.
        max_waiting: How many jobs may wait on a queue before it counts as busy.
        queues: The queues to check. By default, all of the app's.
        cron: When to check.
        name: The name of the schedule and of its job.
    """
    most = count(max_waiting, "max_waiting")
    names = [queues] if isinstance(queues, str) else queues
    watched = [connection_of(app).registry.check_queue(name) for name in names]

    @app.job(name=name, queue=_plain_queue(app), timeout=10)
    def monitor() -> None:
        connection_of(app).engine.admin.queues.monitor(most, watched)

    # Inline, or it would wait behind the backlog that it should report.
    app.schedule(name, monitor.bind(), cron=cron, missed="skip", inline=True)


def prune_failed(
    app: App, older_than: Duration, *, cron: str = "@daily", name: str = "stoker.prune"
) -> None:
    """Add a schedule that deletes old failed jobs and old finished batches.

    Args:
        app: The app to add the schedule to.
        older_than: How long to keep them, in seconds or as a `timedelta`.
        cron: When to delete them.
        name: The name of the schedule and of its job.
    """
    age = seconds(older_than, "older_than", positive=True)

    # The age is not an argument of the job, so a message cannot make it delete more.
    @app.job(name=name, queue=_plain_queue(app), timeout=2 * _PRUNE_SECONDS)
    def prune() -> None:
        admin = connection_of(app).engine.admin
        jobs, began = admin.jobs, admin.now()
        cutoff = max(began - age, 0)
        for _ in jobs.forget_each(jobs.each(Filter(state="failed", finished_before=cutoff))):
            if admin.now() > began + _PRUNE_SECONDS:
                prune.dispatch()
                return
        admin.batches.prune(cutoff)

    app.schedule(name, prune.bind(), cron=cron)


def _plain_queue(app: App) -> str:
    """The first queue that takes any job, preferring `default`, then non-resident ones."""
    registry = connection_of(app).registry
    fit = [
        queue for queue in registry.queues if not (is_fifo(queue) or queue in registry.consumers)
    ]
    if not fit:
        raise ConfigError("Upkeep needs a queue that is not FIFO, and that no job consumes.")
    return min(fit, key=lambda queue: (queue != "default", queue in registry.resident))
