"""`stoker jobs`: jobs in any state."""

import sys
from typing import Any, get_args

import click

from stoker.cli.changes import confirm, tallying, yes_option
from stoker.cli.output import json_option, note, say
from stoker.cli.session import Session, SessionGroup
from stoker.cli.views import build_filter, filter_options, limit_option, list_jobs, show_job
from stoker.features.workflows.batch_rows import BatchRow
from stoker.model.errors import InvalidMessage
from stoker.model.job import State
from stoker.model.names import counted, quote
from stoker.serialization import wire


@click.group(cls=SessionGroup)
def jobs() -> None:
    """List, show, signal and cancel jobs."""


@jobs.command("list")
@click.option(
    "--state", type=click.Choice(get_args(State), case_sensitive=False), help="Only this state."
)
@click.option("--batch", metavar="ID", help="Only the members of this batch.")
@filter_options
@limit_option
@json_option
def list_(session: Session, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List jobs, newest first. A job is listed from its first delivery."""
    rows = session.admin.jobs.each(build_filter(session, **filters))
    empty = "No jobs. Before its first delivery, a job is only counted: see `stoker queues list`."
    list_jobs(session, rows, "created", limit=limit, as_json=as_json, empty=empty)


@jobs.command()
@click.argument("job_id", metavar="ID")
@json_option
def show(session: Session, job_id: str, as_json: bool) -> None:
    """Show a job's state, progress, result, timeline and attempts."""
    show_job(session, session.admin.jobs.require(job_id), as_json=as_json)


@jobs.command()
@click.argument("job_id", metavar="ID")
@click.argument("name")
@click.argument("value", default="true")
def signal(session: Session, job_id: str, name: str, value: str) -> None:
    """Send a signal to a resumable job, for its wait with this NAME.

    VALUE is JSON, or - to read JSON from standard input. It defaults to true.
    """
    session.admin.signal(job_id, name, _json_value(value))
    say(f"Sent {quote(name)} to the job {quote(job_id)}.")
    timeline = session.admin.details(session.admin.jobs.require(job_id), most=1).timeline
    waits = {entry.name: entry.state for entry in timeline if entry.kind == "wait"}
    if name not in waits:  # Perhaps the name is mistyped.
        note("The job has not reached a wait with that name. The signal is kept until it does.")
        for other in (other for other, state in waits.items() if state == "waiting"):
            note(f"It is waiting for {quote(other)}.")


def _json_value(text: str) -> object:
    """Only JSON is taken, because a value that was guessed wrongly would fail the job."""
    try:
        return wire.loads(sys.stdin.buffer.read().decode() if text == "-" else text)
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not UTF-8 text.") from None
    except InvalidMessage as error:
        problem = str(error).replace("The body", "VALUE")
        examples = """true, 42, '"some text"' or '{"ok": true}'"""
        raise click.UsageError(f"{problem} Write a value such as {examples}.") from None


@jobs.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@yes_option
def cancel(session: Session, ids: tuple[str, ...], yes: bool) -> None:
    """Keep jobs from starting, whether they are queued, delayed or parked.

    A chain's id stops the chain at whichever link it has reached.
    """

    def cancel_one(job_id: str) -> None:
        row = session.admin.jobs.cancel(job_id)
        if isinstance(row, BatchRow):
            note(f"The chain {quote(job_id)} had reached the batch {quote(row.id)}, now cancelled.")
        elif row.id != job_id and not row.is_leased(session.admin.now()):
            note(f"The chain {quote(job_id)} had reached the job {quote(row.id)}, now cancelled.")
        elif not row.queue:
            note(
                f"No job {quote(job_id)} has been delivered yet. The id is recorded as "
                "cancelled, so if its message is on its way, it will not run."
            )
            if untracked := session.admin.queues.cannot_hold(session.registry.queues):
                note(f"Jobs with track=False may still run: {', '.join(untracked)}.")
        elif row.is_leased(session.admin.now()):
            note(
                f"The job {quote(row.id)} is running. This attempt is its last, and stops at its "
                "next report or checkpoint, if it makes one."
            )

    if not yes:
        confirm(session, f"cancel {counted(len(set(ids)))}?")
    with tallying("Cancelled", len(ids)) as tally:
        tally.apply(cancel_one, ids)
