"""`stoker batches`."""

from collections.abc import Iterator
from typing import Any

import click
from msgspec.structs import asdict

from stoker.admin.jobs import Filter
from stoker.cli.changes import confirm, tallying, yes_option
from stoker.cli.output import json_option, note, print_json, say, timestamp
from stoker.cli.session import Session, SessionGroup
from stoker.cli.views import limit_option, list_newest, show_fields
from stoker.model.names import counted, quote
from stoker.model.progress import Progress

COLUMNS = ("id", "name", "state", "percent", "total", "pending", "failed", "created")

batch_argument = click.argument("batch_id", metavar="ID")


@click.group(cls=SessionGroup)
def batches() -> None:
    """List, cancel and retry batches."""


@batches.command("list")
@limit_option
@json_option
def list_(session: Session, limit: int | None, as_json: bool) -> None:
    """List batches with their progress, newest first."""
    rows = map(_fields, _each(session))
    list_newest(rows, COLUMNS, limit=limit, as_json=as_json, empty="No batches.")


@batches.command()
@batch_argument
@json_option
def show(session: Session, batch_id: str, as_json: bool) -> None:
    """Show a batch's progress."""
    progress = session.admin.batches.progress(batch_id)
    if as_json:
        print_json(_fields(progress))
        return
    show_fields(_fields(progress))
    if progress.failed:
        say(f"\nFor the errors: stoker jobs list --state failed --batch {batch_id}")


@batches.command()
@batch_argument
@yes_option
def cancel(session: Session, batch_id: str, yes: bool) -> None:
    """Cancel the members that have not run yet. `finally_` still runs."""
    if not yes:
        pending = session.admin.batches.progress(batch_id).pending
        confirm(session, f"cancel the batch {quote(batch_id)}, with {counted(pending)} pending?")
    session.admin.batches.cancel(batch_id)
    say("The batch is cancelled. Members still in a queue are cancelled when they are delivered.")
    # Otherwise a parked member would keep `finally_` waiting until its delay was over.
    waiting = session.admin.jobs.each(Filter(state="waiting", batch=batch_id))
    with tallying("Cancelled") as tally:
        tally.count(session.admin.jobs.cancel_each(waiting, "Its batch was cancelled."))


@batches.command()
@batch_argument
def retry(session: Session, batch_id: str) -> None:
    """Retry a batch's failed members."""
    jobs, progress = session.admin.jobs, session.admin.batches.progress(batch_id)
    if progress.cancelled:
        note(f"Only failed members are retried, not the {progress.cancelled:,} cancelled.")
    with tallying("Retried", progress.failed or None) as tally:
        failed = jobs.each(Filter(state="failed", batch=batch_id))
        tally.count(jobs.retry_each(failed, tally.refuse))


def _each(session: Session) -> Iterator[Progress]:
    page = session.admin.batches.page(size=100)
    yield from page.items
    while page.cursor:
        page = session.admin.batches.page(before=page.cursor, size=100)
        yield from page.items


def _fields(progress: Progress) -> dict[str, Any]:
    ended = progress.total - progress.pending
    return asdict(progress) | {
        "pending": progress.pending,
        "percent": 100 * ended // progress.total if progress.total else 100,
        "created": timestamp(progress.created),
        "finished": timestamp(progress.finished),
    }
