"""`stoker schedule`."""

from collections.abc import Iterable
from typing import Any

import click
from msgspec.structs import replace

from stoker.admin.schedules import ScheduleStatus
from stoker.backends.base import Backend, Delivery
from stoker.cli.output import json_option, listing, note, say, timestamp
from stoker.cli.params import Seconds, complete_schedule
from stoker.cli.session import Session, SessionGroup, recording_with
from stoker.cli.views import show_job
from stoker.cli.work import exit_or_replace
from stoker.engine import Engine, EngineOptions
from stoker.model.errors import StackError
from stoker.model.events import Event, Trouble
from stoker.model.names import is_fifo
from stoker.model.times import MINUTE
from stoker.scheduling.slots import INLINE_LINGER, call_for_slot
from stoker.workers.replacement import Launch
from stoker.workers.signals import handling_signals
from stoker.workers.ticker import tick_each_minute
from stoker.workers.watchdog import start_watchdog

COLUMNS = ("name", "job", "when", "last_run", "last_state", "next_run", "missed", "paused")

names_argument = click.argument(
    "names", metavar="[NAME]...", nargs=-1, shell_complete=complete_schedule
)


@click.group(cls=SessionGroup)
def schedule() -> None:
    """List, run and pause schedules."""


@schedule.command("list")
@json_option
def list_(session: Session, as_json: bool) -> None:
    """List schedules with their last and next runs."""
    schedules = session.admin.schedules
    try:
        rows = [_fields(status) for status in schedules.status()]
        last_tick = schedules.last_tick()
    except StackError as error:
        note(f"Only next runs are shown. {error}")
        unknown = {"missed": None, "paused": None}
        rows = [_fields(status) | unknown for status in schedules.forecast()]
    else:
        if rows and schedules.is_silent(last_tick):
            note(f"Is the scheduler running? Its last tick: {timestamp(last_tick) or 'never'}.")
    listing(rows, COLUMNS, as_json=as_json, empty="The app has no schedules.")


@schedule.command()
@click.option(
    "--max-sleep",
    type=Seconds(zero=True),
    default=MINUTE,
    show_default=True,
    help="The longest wait for the minute to start. Otherwise jobs are enqueued with a delay.",
)
def run(session: Session, max_sleep: float) -> None:
    """Run one tick. Have cron run this every minute."""
    backend, troubles = session.location.connect(), list[Trouble]()

    def record(event: Event) -> None:
        backend.telemetry.record(event)
        if isinstance(event, Trouble):
            troubles.append(event)

    _connect(session, recording_with(backend, record)).scheduler.tick(max_sleep=max_sleep)
    if troubles:
        raise click.ClickException(f"The tick had trouble {troubles[-1].doing}.")


@schedule.command()
def work(session: Session) -> None:
    """Run a tick each minute, until stopped."""
    launch = Launch()
    with handling_signals(launch.progress.signals):
        engine = _connect(session, session.backend)
        note(f"Running the schedules of {session.location}.")
        exit_or_replace(engine, launch, tick_each_minute(engine, launch.progress))


@schedule.command()
@click.argument("name", shell_complete=complete_schedule)
def test(session: Session, name: str) -> None:
    """Run a schedule's job now, in this process. Exits 1 unless it succeeds."""
    engine = session.engine
    now, found = engine.clock.now(), engine.admin.schedules.require(name)
    call = replace(
        call_for_slot(found, int(now)),
        id=f"{found.name}@test-{engine.dispatcher.new_id()[:8]}",
        call=replace(found.call, delay=0),
        linger=INLINE_LINGER,
    )
    # As with an inline schedule, the job is also enqueued, so that a worker can retry it.
    job_id, queue = engine.dispatcher.send(call), call.call.queue
    if job_id != call.id:
        raise click.ClickException("It was skipped, as the schedule's previous job is unfinished.")
    if is_fifo(queue) or queue in engine.registry.consumers:
        say(f"Sent {job_id}. A job on {queue} can only run from its queue.")
        return
    body = call.message(now).encode()
    engine.executor.execute(Delivery(queue=queue, message_id=job_id, body=body, sent=now))
    row = engine.admin.jobs.require(job_id)
    show_job(session, row, as_json=False)
    if not row.is_finished:
        note("It is unfinished. A worker will continue it from its queue.")
    raise click.exceptions.Exit(int(row.state != "succeeded"))


@schedule.command()
@names_argument
def pause(session: Session, names: tuple[str, ...]) -> None:
    """Pause these schedules, or all of them."""
    for name in _named(session, names):
        session.admin.schedules.pause(name)
        say(f"Paused {name}.")


@schedule.command()
@names_argument
def resume(session: Session, names: tuple[str, ...]) -> None:
    """Resume these schedules, or all of them. The slots that passed count as missed."""
    for name in _named(session, names):
        session.admin.schedules.resume(name)
        say(f"Resumed {name}.")


def _connect(session: Session, backend: Backend) -> Engine:
    return session.connect(backend, EngineOptions(watchdog=start_watchdog(backend)))


def _named(session: Session, names: Iterable[str]) -> list[str]:
    known = session.registry.schedules
    return [session.admin.schedules.require(name).name for name in names or known]


def _fields(status: ScheduleStatus) -> dict[str, Any]:
    last = status.last_run
    return {
        "name": status.schedule.name,
        "job": status.schedule.call.job,
        "queue": status.schedule.call.queue,
        "when": str(status.schedule.timetable),
        "last_run": timestamp(status.last_slot),
        "last_id": last and last.id,
        "last_state": last and last.state,
        "next_run": timestamp(status.next_slot),
        "missed": status.missed,
        "last_missed": timestamp(status.last_missed),
        "paused": status.paused,
    }
