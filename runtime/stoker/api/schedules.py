"""`app.schedules`: the schedules that an app makes while it runs."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct

from stoker.api import definitions
from stoker.api.call import Call
from stoker.api.connection import Connection
from stoker.api.options import plain_text
from stoker.model.errors import ConfigError
from stoker.model.names import quote
from stoker.model.schedule import Missed, Schedule
from stoker.model.times import MINUTE, Duration, to_datetime
from stoker.scheduling.stored.rows import NEVER, Definition, ScheduleEdit, ScheduleRow, Timing
from stoker.scheduling.stored.schedules import StoredSchedules
from stoker.scheduling.timetable import Cron, Every
from stoker.serialization import wire

ARGUMENT_BYTES = 16 * 1024
CRON_LENGTH = 500
IN_CODE = "the app's code defines a schedule with this name, and only a deploy can change it."


class StoredSchedule(Struct, frozen=True, kw_only=True):
    """A schedule that was made with `app.schedules.put`.

    Attributes:
        name: The schedule's name.
        job: The name of the job that it runs.
        args: The call's arguments, as JSON values.
        queue: The queue that the call was bound to.
        cron: The cron expression, or None if it has an interval.
        tz: The time zone of the cron expression.
        every: The interval in seconds, or None if it has a cron expression.
        missed: Which missed slots run late.
        overlap: Whether a slot runs while an earlier one's job is unfinished.
        paused: Whether an operator has paused it.
        next_slot: The first slot that has not been sent, or None while it is paused.
    """

    name: str
    job: str
    args: dict[str, Any]
    queue: str
    cron: str | None
    tz: str
    every: int | None
    missed: Missed
    overlap: bool
    paused: bool
    next_slot: datetime | None

    def __repr__(self) -> str:
        return f"<StoredSchedule {self.name!r}: {self.job}({', '.join(self.args)})>"


class Schedules:
    """The schedules that are made at run time, and kept in the back end. Use `app.schedules`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def put(
        self,
        name: str,
        call: Call,
        *,
        cron: str | None = None,
        tz: str = "UTC",
        every: Duration | None = None,
        missed: Missed = "latest",
        overlap: bool = True,
    ) -> None:
        """Create a schedule, or replace the one with this name. An identical put changes nothing.

        A new schedule starts with its first slot after now. Inside a transaction, the schedule is
        stored after the commit.

        Args:
            name: Printable text of up to 200 characters, such as `"digest:42"`.
            call: What to run, such as `job.bind(42)`, with up to 16 KiB of arguments.
            cron: A cron expression. Give this or `every`.
            tz: The time zone of the cron expression.
            every: An interval of at least a minute, counted from the Unix epoch.
            missed: Which missed slots to run late: `"latest"`, `"all"`, or `"skip"` for none.
            overlap: If false, skip a slot while an earlier job of this schedule is unfinished.

        Raises:
            ConfigError: Something is invalid, or the app's code defines a schedule with this name.
        """
        name = _checked(name)
        with definitions.naming(f"The schedule {quote(name)}"):
            if name in self._connection.registry.schedules:
                raise ConfigError(IN_CODE)
            if isinstance(cron, str) and len(cron) > CRON_LENGTH:
                raise ConfigError(f"cron takes at most {CRON_LENGTH} characters.")
            plan, timetable = definitions.plan_of(call), definitions.timetable_of(cron, tz, every)
            schedule = Schedule(name, plan, timetable, missed, overlap)
            definitions.check_schedule(schedule)
            definition = _definition(schedule, _timing(timetable, cron))
        self._write(ScheduleEdit(name, definition))

    def get(self, name: str) -> StoredSchedule | None:
        """Return the schedule that was put under this name, or None."""
        row = self._stored.get(_checked(name))
        return _describe(row) if row else None

    def list(self) -> Iterator[StoredSchedule]:
        """Iterate over the schedules that were put, soonest first. They are read a page at a time.

        On AWS, one that was put in the last moments can be missing. `get` always finds it.
        """
        return (_describe(row) for rows in self._stored.each() for row in rows)

    def delete(self, name: str) -> None:
        """Delete a schedule, if it exists. Inside a transaction, it is deleted after the commit.

        Raises:
            ConfigError: The name is that of a schedule in the app's code, and of no stored one.
        """
        name = _checked(name)
        if name in self._connection.registry.schedules and not self._stored.get(name):
            raise ConfigError(f"The schedule {quote(name)}: {IN_CODE}")
        self._write(ScheduleEdit(name, None))

    @property
    def _stored(self) -> StoredSchedules:
        return self._connection.engine.admin.stored_schedules

    def _write(self, edit: ScheduleEdit) -> None:
        may_have_outbox = bool(self._connection.deferrers)
        write = partial(self._stored.apply, edit, dated=may_have_outbox)
        if not self._connection.defer(write, [edit]):
            write()


def _checked(name: str) -> str:
    with definitions.naming("A schedule"):
        definitions.check_name(name)
    return str.__str__(name)  # Its text, even if it is an enum's member.


def _timing(timetable: Cron | Every, cron: str | None) -> Timing:
    if isinstance(timetable, Cron):
        return Timing(plain_text(cron), str(timetable.zone))
    if timetable.interval < MINUTE:
        raise ConfigError(
            f"every must be at least {MINUTE} seconds, not {timetable.interval}. "
            "For a shorter interval, define the schedule in code, with app.schedule."
        )
    return Timing(every=timetable.interval)


def _definition(schedule: Schedule, timing: Timing) -> Definition:
    call = schedule.call
    args = wire.dumps(call.args)
    if (size := wire.size(args)) > ARGUMENT_BYTES:
        raise ConfigError(
            f"its arguments take {size:,} bytes, and the limit is {ARGUMENT_BYTES:,}. "
            "Pass an id, and have the job load the rest."
        )
    return Definition(
        job=plain_text(call.job),
        args=args,
        queue=plain_text(call.queue),
        group=call.group,
        delay=call.delay,
        timing=timing,
        missed=schedule.missed,
        overlap=bool(schedule.overlap),
    )


def _describe(row: ScheduleRow) -> StoredSchedule:
    assert row.definition is not None
    definition, timing = row.definition, row.definition.timing
    return StoredSchedule(
        name=row.name,
        job=definition.job,
        args=wire.loads(definition.args),
        queue=definition.queue,
        cron=timing.cron,
        tz=timing.tz,
        every=timing.every,
        missed=definition.missed,
        overlap=definition.overlap,
        paused=row.paused,
        next_slot=to_datetime(row.due) if row.due < NEVER and not row.paused else None,
    )
