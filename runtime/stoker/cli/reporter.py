"""Printing what the local stack does, one line for each event."""

import json
import shlex
import threading
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from stoker.backends.base import Clock
from stoker.cli.output import plain
from stoker.local.container import Crashed, Note, Notification, Printed
from stoker.local.protocol import RemoteError, Skipped
from stoker.model import events
from stoker.model.names import clip
from stoker.model.times import to_datetime

_COLOURS = {
    "succeeded": "green",
    **dict.fromkeys(("retrying", "released", "suspended", "waiting", "slot skipped"), "yellow"),
    **dict.fromkeys(("failed", "crashed", "trouble"), "red"),
    **dict.fromkeys(("started", "tick"), "cyan"),
}
_ID, _VERB = 9, 12
# Fields that Powertools and Stoker add to every log line, which would only be noise here.
_ROUTINE = ("level", "location", "timestamp", "service", "job_id", "job", "attempt", "context")

verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show tracebacks, and log lines as they were written."
)


class ConsoleReporter:
    """Prints the local stack's notifications as aligned, coloured lines."""

    def __init__(self, clock: Clock, *, stderr: bool = False, verbose: bool = False) -> None:
        self._clock, self._stderr, self._verbose = clock, stderr, verbose
        self._width = len("scheduler")
        self._lock = threading.Lock()

    def fit(self, jobs: Iterable[str]) -> None:
        """Widen the job column to fit these names."""
        self._width = min(max([self._width, *map(len, jobs)]), 30)

    def heading(self, text: str) -> None:
        """Print a heading."""
        self._print("\n" + click.style(plain(text), bold=True))

    def __call__(self, notification: Notification) -> None:
        """Print one notification."""
        match notification:
            case Note(text):
                self._print(plain(text, lines=True))
            case Skipped(seconds):
                skip = f"{self._time()}  >> skipped {span(seconds)}"
                self._print(click.style(skip, fg="magenta"))
            case Printed(text, during):
                if shown := text if self._verbose else _readable(text):
                    self._line(during, "|", shown, dim=True)
            case Crashed(how, during):
                self._line(during, "crashed", how)
            case events.Event() if described := self._describe(notification):
                self._line(notification, *described)

    def _describe(self, event: events.Event) -> tuple[str, str] | None:
        match event:
            case events.JobDispatched(not_before=due):
                is_later = due and due.timestamp() > self._clock.now()
                wait = f", due {self._in(due)}" if due and is_later else ""
                return "dispatched", f"to {event.queue}{wait}"
            case events.JobStarted():
                return "started", f"attempt {event.attempt}, on {event.queue}"
            case events.JobSucceeded():
                return "succeeded", f"in {span(event.duration or 0)}"
            case events.JobRetrying():
                return "retrying", f"{self._in(event.until)}: {self._fault(event)}"
            case events.JobReleased():
                return "released", f"again {self._in(event.until)}"
            case events.JobSuspended(until=until) if until:
                return "suspended", f"{event.reason} It is due {self._in(until)}."
            case events.JobSuspended():
                command = f"stoker jobs signal {shlex.quote(plain(event.job_id))} NAME [VALUE]"
                return "suspended", f"{event.reason} It has no timeout.\nTo send it: {command}"
            case events.JobFailed():
                return "failed", self._fault(event)
            case events.JobSkipped():
                return "skipped", event.error
            case events.JobCancelled():
                return "cancelled", event.error
            case events.JobDeferred(until=until):
                soonest = f" Next try {self._in(until)} at the earliest." if until else ""
                return "waiting", event.reason + soonest
            case events.JobDuplicate():
                return "duplicate", f"not run again: its state is {event.state}"
            case events.MessageIgnored():
                return "ignored", event.reason
            case events.TickStarted():
                return "tick", f"for {event.minute.astimezone():%H:%M}"
            case events.TickSkipped():
                return "tick skipped", f"another has taken {event.minute.astimezone():%H:%M}"
            case events.SlotSent():
                return "slot", f"{event.schedule} {'runs inline' if event.inline else 'is queued'}"
            case events.SlotSkipped():
                return "slot skipped", f"{event.schedule}: {event.reason}"
            case events.WorkerStopping():
                return "replaced", f"The next job gets a new process. {event.reason}"
            case events.Trouble():
                return "trouble", f"{event.doing}: {event.exception}"
        return None

    def _fault(self, event: events.JobSetback) -> str:
        if self._verbose and event.fault.traceback:
            return f"{event.error}\n{event.fault.traceback.rstrip()}"
        if isinstance(event.exception, RemoteError) and event.fault.cause == "exception":
            return f"{event.error}\nat {event.exception.location.removeprefix(f'{Path.cwd()}/')}"
        return event.error

    def _line(self, about: events.Event | None, verb: str, detail: str, dim: bool = False) -> None:
        job_id, who = "", "scheduler" if verb.startswith(("tick", "slot")) else ""
        if isinstance(about, events.JobEvent):
            job_id, who = plain(about.job_id), plain(about.job)[:100] or "(no job)"
        when = f"{self._time()}  {clip(job_id, _ID):{_ID}}"
        who, label = f"{who:{self._width}}", f"{verb:{_VERB}}"
        margin = "\n" + " " * len(f"{when}  {who}  {label} ")
        detail = plain(detail, lines=True).replace("\n", margin)
        label = click.style(label, fg=_COLOURS.get(verb), dim=dim)
        self._print(f"{click.style(when, dim=True)}  {who}  {label} {click.style(detail, dim=dim)}")

    def _in(self, moment: datetime) -> str:
        wait = round(moment.timestamp() - self._clock.now())
        return f"in {span(wait)}" if wait > 0 else "at once"

    def _time(self) -> str:
        return f"{to_datetime(self._clock.now()).astimezone():%H:%M:%S}"

    def _print(self, text: str) -> None:
        with self._lock:
            click.echo(text, err=self._stderr)


def span(seconds: float) -> str:
    """Format a duration in its two largest units."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 10:
        return f"{seconds:.2g} s"
    rest, parts = round(seconds), []
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1)):
        count, rest = divmod(rest, size)
        parts += [f"{count} {unit}"] if count else []
    return " ".join(parts[:2])


def _readable(line: str) -> str | None:
    """Shorten a Powertools log line. None for Stoker's own, which are shown as events."""
    try:
        fields: Any = json.loads(line)
    except (ValueError, RecursionError):
        return line
    if not isinstance(fields, dict) or not {"level", "message"} <= fields.keys():
        return line
    if fields.get("service") == "stoker":
        return None
    level = "" if fields["level"] == "INFO" else f"{fields['level']}: "
    message = fields.pop("message")
    keys = (f"  {name}={value}" for name, value in fields.items() if name not in _ROUTINE)
    return f"{level}{message}{''.join(keys)}"
