"""A stored description of the app, with which an operator needs neither its code nor its secrets.

It holds names and routing, and never an argument. Ticks and resident workers keep it current.
"""

from collections.abc import Iterator
from typing import NoReturn, Self

import msgspec
from msgspec import Struct

from stoker.component import Component
from stoker.features.steps.rules import Resumable
from stoker.features.unique.rules import Unique
from stoker.model.errors import ConfigError
from stoker.model.events import QueueBusy
from stoker.model.plans import CallPlan
from stoker.model.retry import Policy
from stoker.model.row import Row
from stoker.model.rule import Rule
from stoker.model.schedule import Schedule
from stoker.registry import JobDefinition, Registry
from stoker.scheduling.stored.rows import Timing, timetable_for
from stoker.scheduling.timetable import Cron, Every
from stoker.serialization.signature import Signature

NAME = "app"
MOST_BYTES = 350_000
"""Less than a DynamoDB item holds, and enough for several thousand jobs."""


def needs_code(doing: str) -> ConfigError:
    """The error for something that the description is not enough for."""
    return ConfigError(f"{doing} needs the app's code. Name the app with --app MODULE:ATTR.")


def _missing_code() -> NoReturn:
    """Stands in for each function of an app that is only described."""
    raise needs_code("This")


class DescribedJob(Struct, frozen=True, omit_defaults=True):
    """What operations need to know about a job."""

    aliases: tuple[str, ...] = ()
    queue: str | None = None
    consumes: str | None = None
    track: bool = True
    unique: bool = False
    resumable: bool = False

    @classmethod
    def of(cls, job: JobDefinition) -> Self:
        """Describe a job."""
        unique, resumable = bool(job.rules_of(Unique)), bool(job.rules_of(Resumable))
        return cls(job.aliases, job.queue, job.consumes, job.track, unique, resumable)

    def as_definition(self, name: str) -> JobDefinition:
        """A definition that can be routed, but not run. Its rules only show that they exist."""
        rules: list[Rule] = [Unique("")] if self.unique else []
        rules += [Resumable(_missing_code)] if self.resumable else []
        return JobDefinition(
            name=name,
            function=_missing_code,
            signature=Signature(name, _missing_code),
            aliases=self.aliases,
            queue=self.queue,
            consumes=self.consumes,
            track=self.track,
            rules=tuple(rules),
        )


class DescribedSchedule(Struct, frozen=True, omit_defaults=True):
    """A schedule in the app's code, without its call's arguments."""

    job: str
    queue: str
    timing: Timing
    inline: bool = False

    @classmethod
    def of(cls, schedule: Schedule) -> Self:
        """Describe a schedule."""
        timetable = schedule.timetable
        if isinstance(timetable, Every):
            timing = Timing(every=timetable.interval)
        else:
            assert isinstance(timetable, Cron)
            timing = Timing(timetable.expression, str(timetable.zone))
        return cls(schedule.call.job, schedule.call.queue, timing, schedule.inline)

    def as_schedule(self, name: str) -> Schedule:
        """A schedule that can be shown and paused, but not run."""
        call = CallPlan(self.job, {}, self.queue)
        return Schedule(name, call, timetable_for(self.timing), inline=self.inline)


class DescriptionRow(Row, frozen=True):
    """The app, as its latest tick or resident worker had it."""

    kind = "description"

    queues: tuple[str, ...]
    retention: float
    routes: tuple[tuple[str, str], ...] = ()
    """Patterns and their queues, in the order in which they are tried."""
    jobs: dict[str, DescribedJob] = {}
    schedules: dict[str, DescribedSchedule] = {}
    hears_busy_queues: bool = False
    """It has a listener for `QueueBusy`."""

    def as_registry(self) -> Registry:
        """A registry that routes jobs as the app's does, and has none of its code."""
        registry = Registry(
            self.queues, resident=(), routes=dict(self.routes), defaults=Policy(), max_depth=0
        )
        registry.has_code = False
        for name, job in self.jobs.items():
            registry.add(job.as_definition(name))
        registry.schedules = {name: it.as_schedule(name) for name, it in self.schedules.items()}
        if self.hears_busy_queues:
            registry.listeners.append((QueueBusy, lambda _: _missing_code()))
        return registry


class DescriptionAdmin(Component):
    """Stores and reads the description."""

    def load(self) -> DescriptionRow | None:
        """The stored description, if there is one."""
        return self.rows.get(DescriptionRow, NAME).row

    def save(self) -> None:
        """Store this app's description. That takes one read, and a write only if it differs."""
        if not (self.backend.identity and self.registry.has_code):
            return  # No other process could read it, or it is only a copy of what is stored.
        row = self._describe()
        if (size := len(msgspec.json.encode(row))) > MOST_BYTES:
            # An older description would route retries by queues that the app may not have.
            self.rows.drop(self.rows.get(DescriptionRow, NAME))
            raise ConfigError(
                f"The app's description takes {size:,} bytes, and the limit is {MOST_BYTES:,}. "
                "Commands need --app until it has fewer jobs and schedules."
            )
        self.rows.update(DescriptionRow, NAME, lambda _: row)

    def refresh(self) -> Iterator[int]:
        """Save the description, as a tick's maintenance task."""
        self.save()
        yield 0

    def _describe(self) -> DescriptionRow:
        registry = self.registry
        return DescriptionRow(
            queues=registry.queues,
            retention=self.limits.retention,
            routes=tuple(registry.routes.items()),
            jobs={name: DescribedJob.of(job) for name, job in registry.jobs.items()},
            schedules={name: DescribedSchedule.of(it) for name, it in registry.schedules.items()},
            hears_busy_queues=registry.is_listening_for(QueueBusy),
        )
