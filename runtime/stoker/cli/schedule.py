"""`stoker schedule`."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from textwrap import indent
from typing import Any

import click
from msgspec.structs import replace

from stoker.admin.schedules import ScheduleStatus
from stoker.backends.base import Backend
from stoker.cli.changes import confirm, yes_option
from stoker.cli.output import json_option, listing, note, say, timestamp
from stoker.cli.params import Seconds, complete_schedule
from stoker.cli.session import Session, SessionGroup, recording_with
from stoker.cli.views import TABLE_ROWS, show_job
from stoker.cli.work import exit_or_replace
from stoker.engine import Engine, EngineOptions
from stoker.model.errors import Refused, StackError
from stoker.model.events import Event, Trouble
from stoker.model.names import counted, is_fifo, quote
from stoker.model.times import MINUTE
from stoker.scheduling.slots import INLINE_LINGER, call_for_slot
from stoker.workers.replacement import Launch
from stoker.workers.signals import handling_signals
from stoker.workers.ticker import tick_each_minute
from stoker.workers.watchdog import start_watchdog

COLUMNS = (
    "name",
    "job",
    "when",
    "last_run",
    "last_state",
    "next_run",
    "missed",
    "paused",
    "source",
)

names_argument = click.argument(
    "names", metavar="[NAME]...", nargs=-1, shell_complete=complete_schedule
)


@click.group(cls=SessionGroup)
def schedule() -> None:
    """List, run, pause and delete schedules."""


@schedule.command("list")
@names_argument
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    metavar="N",
    help=f"Show the N stored schedules that are due first. A table has {TABLE_ROWS} by default, "
    "and JSON has all.",
)
@json_option
def list_(session: Session, names: tuple[str, ...], limit: int | None, as_json: bool) -> None:
    """List these schedules, or all of them, with their last and next runs."""
    schedules = session.admin.schedules
    most = TABLE_ROWS if limit is None and not as_json else limit
    stored: Iterator[ScheduleStatus] = iter(()) if names else schedules.stored_status()
    try:
        named = [found for name in _named(session, names) for found in schedules.find(name)]
        rows = [_fields(status) for status in named or schedules.status()]
        last_tick = schedules.last_tick()
    except StackError as error:
        if names:
            raise
        note(f"Only next runs are shown, and no stored schedules. {error}")
        unknown = {"missed": None, "paused": None}
        rows, stored = [_fields(status) | unknown for status in schedules.forecast()], iter(())
        is_silent = False
    else:
        is_silent = schedules.is_silent(last_tick)
    shown = chain(rows, map(_fields, islice(stored, most)))
    if as_json:
        count = _print_json_array(shown)
    else:
        count = len(table := list(shown))
        listing(table, COLUMNS, as_json=False, empty="The app has no schedules.")
        if next(stored, None):
            note(
                f"These are the {most:,} stored schedules that are due first. For more, use "
                "--limit or --json, or give a name."
            )
    if count and is_silent:
        note(f"Is the scheduler running? Its last tick: {timestamp(last_tick) or 'never'}.")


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
    engine.executor.execute(call.inline_delivery(now))
    row = engine.admin.jobs.require(job_id)
    show_job(session, row, as_json=False)
    if not row.is_finished:
        note("It is unfinished. A worker will continue it from its queue.")
    raise click.exceptions.Exit(int(row.state != "succeeded"))


@schedule.command()
@names_argument
def pause(session: Session, names: tuple[str, ...]) -> None:
    """Pause these schedules, or all of them."""
    for name in _named(session, names) or session.registry.schedules:
        session.admin.schedules.pause(name)
        say(f"Paused {name}.")
    if not names and (count := session.admin.schedules.set_all_stored_paused(paused=True)):
        say(f"Paused {counted(count, 'stored schedule')}.")


@schedule.command()
@names_argument
def resume(session: Session, names: tuple[str, ...]) -> None:
    """Resume these schedules, or all of them. The slots that passed count as missed."""
    for name in _named(session, names) or session.registry.schedules:
        session.admin.schedules.resume(name)
        say(f"Resumed {name}.")
    if not names and (count := session.admin.schedules.set_all_stored_paused(paused=False)):
        say(f"Resumed {counted(count, 'stored schedule')}.")


@schedule.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@yes_option
def delete(session: Session, names: tuple[str, ...], yes: bool) -> None:
    """Delete schedules that were made at run time."""
    stored, unique = session.admin.stored_schedules, list(dict.fromkeys(names))
    for name in unique:
        if stored.get(name) is None:
            raise Refused(
                f"There is no stored schedule {quote(name)}. "
                "One that the code defines can only be paused."
            )
    if not yes:
        confirm(session, f"delete {counted(len(unique), 'stored schedule')}?")
    for name in unique:
        stored.delete(name)
        say(f"Deleted {name}.")


def _connect(session: Session, backend: Backend) -> Engine:
    return session.connect(backend, EngineOptions(watchdog=start_watchdog(backend)))


def _named(session: Session, names: Iterable[str]) -> list[str]:
    return [session.admin.schedules.require(name).name for name in names]


def _print_json_array(rows: Iterable[dict[str, Any]]) -> int:
    """Print each row as it is read, so that any number fit in memory. Returns how many."""
    count = 0
    for count, row in enumerate(rows, 1):
        opening = "[" if count == 1 else ","
        click.echo(f"{opening}\n{indent(json.dumps(row, indent=2), '  ')}", nl=False)
    click.echo("\n]" if count else "[]")
    return count


def _fields(status: ScheduleStatus) -> dict[str, Any]:
    last, source = status.last_run, "stored" if status.schedule.is_stored else "code"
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
        "source": "overridden" if status.overridden else source,
    }
