"""`stoker failed`: the failed store."""

from typing import Any

import click
from msgspec.structs import replace

from stoker.admin.jobs import Filter
from stoker.cli.changes import confirm, tallying, yes_option
from stoker.cli.output import json_option, say
from stoker.cli.session import Session, SessionGroup
from stoker.cli.views import build_filter, filter_options, limit_option, list_jobs, show_job
from stoker.model.errors import Refused
from stoker.model.names import counted, quote
from stoker.model.times import HOUR, LONGEST, seconds


@click.group(cls=SessionGroup)
def failed() -> None:
    """List, retry and delete failed jobs."""


@failed.command("list")
@filter_options
@limit_option
@json_option
def list_(session: Session, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List failed jobs, newest first."""
    rows = session.admin.jobs.each(build_filter(session, "failed", **filters))
    list_jobs(session, rows, "finished", limit=limit, as_json=as_json, empty="No failed jobs.")


@failed.command()
@click.argument("job_id", metavar="ID")
@json_option
def show(session: Session, job_id: str, as_json: bool) -> None:
    """Show a failed job's payload, error, traceback and attempts."""
    row = session.admin.jobs.require(job_id)
    if not row.is_in_failed_store:
        raise Refused(
            f"The job {quote(job_id)} is not in the failed store. See `stoker jobs show`."
        )
    show_job(session, row, as_json=as_json)


@failed.command()
@click.argument("ids", metavar="[ID... | all]", nargs=-1)
@filter_options
def retry(session: Session, ids: tuple[str, ...], **filters: Any) -> None:
    """Retry failed jobs, with their tries reset. It is safe to interrupt."""
    is_all = [word.lower() for word in ids] == ["all"]
    is_filtered = any(value is not None for value in filters.values())
    if not is_all and bool(ids) == is_filtered:
        raise click.UsageError("Give ids, or `all`, or filters such as --queue.")
    jobs = session.admin.jobs
    if is_all or is_filtered:
        wanted = build_filter(session, "failed", **filters)
        with tallying("Retried") as tally:
            tally.count(jobs.retry_each(jobs.each(wanted), tally.refuse))
    else:
        with tallying("Retried", len(ids)) as tally:
            tally.apply(jobs.retry, ids)


@failed.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@yes_option
def forget(session: Session, ids: tuple[str, ...], yes: bool) -> None:
    """Delete these failed jobs."""
    if not yes:
        confirm(session, _question(len(set(ids))))
    with tallying("Deleted", len(ids)) as tally:
        tally.apply(session.admin.jobs.forget, ids)


@failed.command()
@filter_options
@yes_option
def flush(session: Session, yes: bool, **filters: Any) -> None:
    """Delete every failed job, or all that match."""
    wanted, total = build_filter(session, "failed", **filters), None
    if not yes:
        total, latest = 0, 0.0
        for row in session.admin.jobs.each(wanted):
            total, latest = total + 1, max(latest, row.finished)
        if total:
            confirm(session, _question(total))
        # Keep any job that fails while the prompt is open: the user did not agree to delete it.
        wanted = replace(wanted, finished_before=latest)
    _forget_all(session, wanted, total)


@failed.command()
@click.option(
    "--hours",
    type=click.FloatRange(0, LONGEST // HOUR),
    metavar="N",
    required=True,
    help="Keep what failed in the last N hours.",
)
@yes_option
def prune(session: Session, hours: float, yes: bool) -> None:
    """Delete old failed jobs, and old batches."""
    cutoff = max(session.admin.now() - seconds(hours * HOUR, "--hours"), 0)
    if not yes:
        confirm(session, f"delete the failed jobs and ended batches over {hours:g} hours old?")
    say(f"Deleted {counted(session.admin.batches.prune(cutoff), 'batch', 'batches')}.")
    _forget_all(session, Filter(state="failed", finished_before=cutoff))


def _forget_all(session: Session, wanted: Filter, total: int | None = None) -> None:
    jobs = session.admin.jobs
    with tallying("Deleted", total) as tally:
        tally.count(jobs.forget_each(jobs.each(wanted), tally.refuse))


def _question(total: int) -> str:
    return f"delete {counted(total, 'failed job')}, including payloads?"
