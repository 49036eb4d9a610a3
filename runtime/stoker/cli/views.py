"""Filtering jobs by command-line options, and printing them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import click
from msgspec.structs import asdict

from stoker.admin.display import SuspensionStatus, amount_done
from stoker.admin.jobs import Filter
from stoker.admin.status import TimelineEntry
from stoker.cli import output
from stoker.cli.output import JOB_COLUMNS, Row, job_fields, note, plain, say, timestamp
from stoker.cli.params import Seconds, combined, complete_job, complete_queue, queue_named
from stoker.cli.session import Session
from stoker.model.job import JobRow, PastAttempt, State
from stoker.model.names import clip, quote, suggest
from stoker.model.quotas import PAYLOAD_BYTES
from stoker.model.status import JobProgress

TABLE_ROWS = 50
ERROR_WIDTH = 80
TEXT_LENGTH = 20_000
BAR_WIDTH = 20
TIMELINE_COLUMNS = ("name", "kind", "state", "started", "seconds", "until", "moves")
ATTEMPT_COLUMNS = ("attempt", "started", "seconds", "outcome", "error")

limit_option = click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"Show the newest N. A table has {TABLE_ROWS} by default, and JSON has all.",
)


filter_options = combined(
    click.option("--queue", metavar="NAME", shell_complete=complete_queue, help="Only this queue."),
    click.option("--job", metavar="NAME", shell_complete=complete_job, help="Only this job."),
    click.option("--since", type=Seconds(), help="Only jobs this recent, such as 2h."),
    click.option("--older-than", type=Seconds(), help="Only jobs that ended this long ago."),
)


def build_filter(session: Session, state: State | None, **filters: Any) -> Filter:
    """The filter that a state and the values of `filter_options` describe."""
    registry, now = session.registry, session.admin.now()
    queue, job = filters["queue"], filters["job"]
    known = None if job is None else registry.find(job.strip())
    if job is not None and known is None:  # A message may have failed for an unknown name.
        note(f"The app has no job {quote(job)}.{suggest(job, registry.jobs)}")
    return Filter(
        state=state,
        queue=None if queue is None else queue_named(registry, queue),
        job=known.name if known else job,
        batch=filters.get("batch"),
        since=now - filters["since"] if filters["since"] else 0,
        finished_before=now - filters["older_than"] if filters["older_than"] else None,
    )


def list_newest(
    rows: Iterable[Row], columns: Sequence[str], *, limit: int | None, as_json: bool, empty: str
) -> None:
    """Print the first `limit` rows, and say if a table leaves some out."""
    if as_json:
        output.listing(islice(rows, limit), columns, as_json=True, empty=empty)
        return
    most = limit or TABLE_ROWS
    listed = list(islice(rows, most + 1))
    output.listing(map(_brief, listed[:most]), columns, as_json=False, empty=empty)
    if len(listed) > most:
        note(f"These are the newest {most:,}. For more, use --limit or --json.")


def list_jobs(
    session: Session,
    rows: Iterable[JobRow],
    when: str,
    *,
    limit: int | None,
    as_json: bool,
    empty: str,
) -> None:
    """Print jobs, with the time field `when` as a column."""
    columns = (*JOB_COLUMNS[:-1], when, "error")
    # One more than a table shows, so that it can say that there are more.
    listed = list(islice(rows, limit if as_json else (limit or TABLE_ROWS) + 1))
    suspensions = session.admin.suspensions(listed)
    fields = (job_fields(row, suspensions.get(row.id)) for row in listed)
    list_newest(fields, columns, limit=limit, as_json=as_json, empty=empty)


def show_job(session: Session, row: JobRow, *, as_json: bool) -> None:
    """Print one job with its progress, result, payload, traceback, timeline and attempts."""
    details = session.admin.details(row, most=PAYLOAD_BYTES)
    suspension = session.admin.suspensions([row]).get(row.id)
    fields = job_fields(row, suspension) | {"retried_by_hand": row.generation}
    progress = details.progress
    texts = {
        "result": details.result,
        "payload": session.admin.jobs.body(row),
        "traceback": (row.fault and row.fault.traceback) or None,
    }
    timeline = [_timeline_fields(entry) for entry in details.timeline]
    history = [_attempt_fields(past) for past in row.history]
    if as_json:
        reported = progress and asdict(progress) | {"fraction": progress.fraction}
        lists = {"timeline": timeline, "history": history}
        output.print_json(fields | {"progress": reported} | texts | lists)
        return
    readable = {
        "suspended": suspension and _describe(suspension),
        "retried_by_hand": row.generation or None,
        "waits_for": "a limit" if row.is_waitlisted else None,
        "progress": progress and _progress_bar(progress),
    }
    show_fields(fields | readable)
    for title, text in texts.items():
        if text:
            _show_text(title, text)
    for rows, columns in ((timeline, TIMELINE_COLUMNS), (history, ATTEMPT_COLUMNS)):
        if rows:
            say("")
            output.listing(rows, columns, as_json=False, empty="")


def show_fields(fields: Mapping[str, object]) -> None:
    """Print names and values in two columns, leaving out empty values."""
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    width = max(map(len, given))
    for name, value in given.items():
        say(f"{name.replace('_', ' '):{width}}  {plain(value)}")


def _brief(row: Row) -> Row:
    return {**row, "error": clip(row["error"], ERROR_WIDTH)} if row.get("error") else row


def _show_text(title: str, text: str) -> None:
    # Indented, so that no line of it can pass for one of the fields above.
    lines = clip(text, TEXT_LENGTH).rstrip("\n").split("\n")
    say("\n  ".join([f"\n{title.capitalize()}", *lines]))
    if len(text) > TEXT_LENGTH:
        note(f"Truncated from {len(text):,} characters. Use --json to see all of it.")


def _describe(suspension: SuspensionStatus) -> str:
    return f"{suspension.state}: {suspension.name}" if suspension.name else suspension.state


def _progress_bar(progress: JobProgress) -> str:
    text = f"{amount_done(progress)}  {progress.note}".rstrip()
    if progress.fraction is None:
        return text
    return f"[{'#' * int(progress.fraction * BAR_WIDTH):-<{BAR_WIDTH}}] {text}"


def _timeline_fields(entry: TimelineEntry) -> Row:
    times = {name: timestamp(getattr(entry, name)) for name in ("started", "ended", "until")}
    seconds = entry.ended and round(entry.ended - entry.started, 3)
    return asdict(entry) | times | {"seconds": seconds, "moves": entry.moves or None}


def _attempt_fields(past: PastAttempt) -> Row:
    return {
        "attempt": past.number,
        "started": timestamp(past.started),
        "seconds": round(past.ended - past.started, 3),
        "outcome": past.outcome,
        "error": past.error,
    }
