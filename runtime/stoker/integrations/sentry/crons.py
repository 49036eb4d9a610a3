"""Check-ins to Sentry's cron monitors, one for each slot of a schedule."""

import re
from hashlib import sha256
from typing import Any, TypedDict, Unpack
from weakref import WeakKeyDictionary

import sentry_sdk
from msgspec import Struct
from sentry_sdk.crons import capture_checkin

from stoker.api.app import App, connection_of
from stoker.api.definitions import naming
from stoker.model import events
from stoker.model.errors import ConfigError
from stoker.model.names import suggest
from stoker.model.schedule import Schedule
from stoker.model.times import MINUTE, count
from stoker.scheduling.slots import UNWANTED
from stoker.scheduling.timetable import Cron, Every

_SLUG = re.compile(r"[a-z0-9_-]{1,50}")
_STATUSES: dict[type[events.JobEvent], str] = {
    events.JobStarted: "in_progress",
    events.JobSucceeded: "ok",
    events.JobSkipped: "ok",
    events.JobFailed: "error",
    events.JobCancelled: "error",
}


class MonitorOptions(TypedDict, total=False):
    """The settings of a Sentry monitor, under Sentry's own names.

    Attributes:
        checkin_margin: How many minutes after its slot a job may start.
        max_runtime: How many minutes a job may take, with its retries.
        failure_issue_threshold: How many bad slots in a row open an issue.
        recovery_threshold: How many good slots in a row resolve it.
    """

    checkin_margin: int
    max_runtime: int
    failure_issue_threshold: int
    recovery_threshold: int


class _Monitor(Struct, frozen=True):
    schedule: Schedule
    slug: str
    config: Any

    def check_in(self, job_id: str, status: str, duration: float | None = None) -> None:
        # Every process derives the same id, so that a retry updates its slot's check-in.
        client = sentry_sdk.get_client()
        identity = repr((client.dsn, client.options.get("environment"), self.slug, job_id))
        check_in_id = sha256(identity.encode()).hexdigest()[:32]
        capture_checkin(self.slug, check_in_id, status, duration, self.config)


class _Monitors:
    """An app's monitors, which share one set of listeners."""

    def __init__(self, app: App) -> None:
        self.by_schedule: dict[str | None, _Monitor] = {}
        for kind in _STATUSES:
            app.on(kind)(self._on_job)
        app.on(events.SlotSkipped)(self._on_skipped_slot)

    def _on_job(self, event: events.JobEvent) -> None:
        if monitor := self.by_schedule.get(event.schedule):
            duration = event.duration if isinstance(event, events.JobOutcome) else None
            monitor.check_in(event.job_id, _STATUSES[type(event)], duration)

    def _on_skipped_slot(self, event: events.SlotSkipped) -> None:
        if (monitor := self.by_schedule.get(event.schedule)) and event.reason == UNWANTED:
            monitor.check_in(monitor.schedule.job_id(int(event.slot.timestamp())), "ok")


_monitors: WeakKeyDictionary[App, _Monitors] = WeakKeyDictionary()


def monitor(
    app: App, schedule: str, *, slug: str | None = None, **options: Unpack[MonitorOptions]
) -> None:
    """Report each slot of a schedule to a Sentry cron monitor, which the first check-in creates.

    Args:
        app: The app that has defined the schedule.
        schedule: The schedule's name.
        slug: The monitor's slug. By default, the schedule's name in lower case with hyphens.
        options: See `MonitorOptions`.

    Raises:
        ConfigError: There is no such schedule, or Sentry could not follow it.
    """
    schedules = connection_of(app).registry.schedules
    with naming(f"The monitor of {schedule!r}"):
        if schedule not in schedules:
            hint = suggest(str(schedule), schedules)
            raise ConfigError(f"there is no such schedule. Call app.schedule first.{hint}")
        config = _timing(schedules[schedule]) | _checked(options)
        slug = re.sub(r"[^a-z0-9_]+", "-", schedule.lower()).strip("-") if slug is None else slug
        if not (isinstance(slug, str) and _SLUG.fullmatch(slug)):
            raise ConfigError("give it a slug of 1 to 50 lower-case letters, digits and hyphens.")
        if app not in _monitors:
            _monitors[app] = _Monitors(app)
        monitors = _monitors[app].by_schedule
        if schedule in monitors:
            raise ConfigError("the schedule has a monitor already.")
        if any(other.slug == slug for other in monitors.values()):
            raise ConfigError(f"another schedule has the slug {slug!r}. Give it one with slug=.")
    monitors[schedule] = _Monitor(schedules[schedule], slug, config)


def _timing(schedule: Schedule) -> dict[str, Any]:
    match schedule.timetable:
        case Cron(expression=expression, zone=zone):
            return {"schedule": {"type": "crontab", "value": expression}, "timezone": str(zone)}
        case Every(interval=interval) if interval % MINUTE == 0:
            minutes = int(interval // MINUTE)
            return {"schedule": {"type": "interval", "value": minutes, "unit": "minute"}}
    raise ConfigError(f"Sentry counts in whole minutes, and it runs {schedule.timetable}.")


def _checked(options: MonitorOptions) -> dict[str, int]:
    known = MonitorOptions.__annotations__
    for name in options.keys() - known.keys():
        raise ConfigError(f"a monitor has no option {name!r}.{suggest(name, known)}")
    given: dict[str, Any] = dict(options)
    return {name: count(value, name) for name, value in given.items()}
