"""Monitoring and pruning, each scheduled in one line."""

from collections.abc import Iterable

from stoker.admin.jobs import Filter
from stoker.api.app import App, connection_of
from stoker.model.errors import ConfigError
from stoker.model.names import is_fifo
from stoker.model.times import Duration, count, seconds

__all__ = ["monitor_queues", "prune_failed"]

_STINT = 30
"""How long one job prunes before it hands the rest to another."""


def monitor_queues(
    app: App,
    max_waiting: int,
    *,
    queues: Iterable[str] = (),
    cron: str = "*/5 * * * *",
    name: str = "stoker.monitor",
) -> None:
    """Raise `QueueBusy` for each of these queues, or of all, that has too many waiting."""
    most = count(max_waiting, "max_waiting")
    names = [queues] if isinstance(queues, str) else queues
    watched = [connection_of(app).registry.check_queue(name) for name in names]

    @app.job(name=name, queue=_plain_queue(app), timeout=10)
    def monitor() -> None:
        connection_of(app).engine.admin.queues.monitor(most, watched)

    # Inline, or it would wait behind the very backlog that it is to report.
    app.schedule(name, monitor.bind(), cron=cron, missed="skip", inline=True)


def prune_failed(
    app: App, older_than: Duration, *, cron: str = "@daily", name: str = "stoker.prune"
) -> None:
    """Delete the failed jobs and the ended batches which are older than this."""
    age = seconds(older_than, "older_than", positive=True)

    # The age is no argument, so that no message can ask for more to be deleted.
    @app.job(name=name, queue=_plain_queue(app), timeout=2 * _STINT)
    def prune() -> None:
        admin = connection_of(app).engine.admin
        jobs, began = admin.jobs, admin.now()
        cutoff = max(began - age, 0)
        for _ in jobs.forget_each(jobs.each(Filter(state="failed", finished_before=cutoff))):
            if admin.now() > began + _STINT:
                prune.dispatch()
                return
        admin.batches.prune(cutoff)

    app.schedule(name, prune.bind(), cron=cron)


def _plain_queue(app: App) -> str:
    """`default`, or else the first queue that takes any job, those of Lambda before the rest."""
    registry = connection_of(app).registry
    fit = [
        queue for queue in registry.queues if not (is_fifo(queue) or queue in registry.consumers)
    ]
    if not fit:
        raise ConfigError("Upkeep needs a queue that is not FIFO, and that no job consumes.")
    return min(fit, key=lambda queue: (queue != "default", queue in registry.resident))
