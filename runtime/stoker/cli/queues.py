"""`stoker queues`, and maintenance mode: `stoker down` and `stoker up`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import click

from stoker.admin.queues import QueueStatus
from stoker.cli.changes import confirm, tallying, yes_option
from stoker.cli.output import json_option, listing, note, say, timestamp
from stoker.cli.params import Seconds, commas, complete_queue, queue_named, queues_named
from stoker.cli.session import Session, SessionCommand, SessionGroup
from stoker.model.names import is_fifo
from stoker.storage.pauses import FOREVER

BUSY = 3
COLUMNS = ("queue", "waiting", "in_flight", "delayed", "parked", "paused", "paused_until")

queues_argument = click.argument(
    "names", metavar="QUEUE...", nargs=-1, required=True, shell_complete=complete_queue
)
for_option = click.option(
    "--for", "duration", type=Seconds(), help="End it after this long, such as 30m."
)


@click.group(cls=SessionGroup)
def queues() -> None:
    """List, pause and clear queues."""


@queues.command("list")
@json_option
def list_(session: Session, as_json: bool) -> None:
    """Count each queue's jobs, and say which are paused."""
    statuses = session.admin.queues.status()
    listing(map(_fields, statuses), COLUMNS, as_json=as_json, empty="")
    if not statuses[0].parked_is_exact:
        note("There are too many parked jobs to count, so `parked` is a lower bound.")
    _note_maintenance(session)


@queues.command()
@queues_argument
@for_option
def pause(session: Session, names: tuple[str, ...], duration: float | None) -> None:
    """Start no more jobs from these queues. Running jobs finish, and the others wait."""
    paused = queues_named(session.registry, names)
    for queue in paused:
        until = session.admin.queues.pause(queue, duration)
        say(f"Paused {queue} until {_end(until) or 'it is resumed'}.")
    _name_untracked(session, paused)


@queues.command()
@queues_argument
def resume(session: Session, names: tuple[str, ...]) -> None:
    """Resume these queues, and enqueue the jobs that were held."""
    paused = session.admin.queues.paused()  # A deploy may have removed one of them.
    resumed = [
        name if name in paused else queue_named(session.registry, name) for name in commas(names)
    ]
    for queue in resumed:
        session.admin.queues.resume(queue)
        say(f"Resumed {queue}.")
    _note_maintenance(session)
    _release_held(session, resumed)


@queues.command()
@click.argument("name", metavar="QUEUE", shell_complete=complete_queue)
@yes_option
def clear(session: Session, name: str, yes: bool) -> None:
    """Cancel every job that is waiting on a queue, delayed and parked ones too."""
    queue = queue_named(session.registry, name)
    if not yes:
        confirm(session, f"cancel every job that is waiting on {queue}?")
    with tallying("Cancelled") as tally:
        tally.count(session.admin.queues.clear(queue))
    if session.registry.has_code:
        say("Jobs that could not be reached, such as delayed ones, are cancelled on delivery.")
    else:
        say("Queued jobs are cancelled on delivery. With --app, they would be removed now.")
    _name_untracked(session, [queue])


@queues.command()
@click.argument("names", metavar="[QUEUE]...", nargs=-1, shell_complete=complete_queue)
@click.option(
    "--max",
    "most",
    type=click.IntRange(0),
    metavar="N",
    default=1000,
    show_default=True,
    help="The most messages that may wait.",
)
@json_option
def monitor(session: Session, names: tuple[str, ...], most: int, as_json: bool) -> None:
    """Emit QueueBusy for each queue with too many jobs waiting. Exits 3 if any has."""
    with redirect_stdout(sys.stderr):  # What a listener prints must not spoil --json.
        busy = session.admin.queues.monitor(most, queues_named(session.registry, names))
    rows = [{"queue": event.queue, "waiting": event.waiting, "max": most} for event in busy]
    empty = f"No queue has more than {most:,} waiting."
    listing(rows, ("queue", "waiting", "max"), as_json=as_json, empty=empty)
    if busy:
        raise click.exceptions.Exit(BUSY)


@click.command(cls=SessionCommand)
@for_option
def down(session: Session, duration: float | None) -> None:
    """Begin maintenance, which pauses every queue and schedule."""
    until = session.admin.queues.down(duration)
    say(f"{_subject(session)} is down until {_end(until) or '`stoker up`'}.")
    _name_untracked(session, session.registry.queues)


@click.command(cls=SessionCommand)
def up(session: Session) -> None:
    """End maintenance, and enqueue the jobs that were held."""
    session.admin.queues.up()
    say(f"{_subject(session)} is up.")
    if paused := session.admin.queues.paused():
        note(f"Still paused: {', '.join(paused)}. See `stoker queues resume`.")
    _release_held(session, [queue for queue in session.registry.queues if queue not in paused])


def _release_held(session: Session, resumed: Sequence[str]) -> None:
    with tallying("Released") as tally:
        for number in session.admin.queues.release_held():
            tally.add(number)
    if fifo := [queue for queue in resumed if is_fifo(queue)]:
        note(f"Jobs held on {', '.join(fifo)} keep their order, and start within 15 minutes.")


def _name_untracked(session: Session, names: Sequence[str]) -> None:
    if untracked := session.admin.queues.cannot_hold(names):
        note(f"These jobs have track=False, so workers may still run them: {', '.join(untracked)}.")


def _note_maintenance(session: Session) -> None:
    if session.admin.controls().is_down(session.admin.now()):
        note("The stack is down for maintenance, so no queue runs. See `stoker up`.")


def _subject(session: Session) -> str:
    return str(session.location).replace("the stack", "The stack", 1)


def _end(until: float | None) -> str | None:
    return None if until == FOREVER else timestamp(until)


def _fields(status: QueueStatus) -> dict[str, Any]:
    return {
        "queue": status.name,
        "waiting": status.waiting,
        "in_flight": status.in_flight,
        "delayed": status.delayed,
        "parked": status.parked,
        "parked_is_exact": status.parked_is_exact,
        "paused": status.paused_until is not None,
        "paused_until": _end(status.paused_until),
        "down": status.down,
    }
